"""Generates through the prompt's unsettled tail, so that `Berl` can become ` Berlin`.

A token that writes only part of the tail is weighed by how likely the model is to write the rest
after it. Otherwise ` z`, which opens many words, would beat a prompt's own ` zebra`.
"""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from canonical_llama._checking.position import STRICT, Position
from canonical_llama._generation.context import Context
from canonical_llama._generation.drawer import Drawer
from canonical_llama._generation.transcript import Transcript
from canonical_llama._native.host import Logits

_NEGLIGIBLE = 7.0  # nats below the best opener, at which looking further ahead is not worth a pass
_MOST_LOOKAHEADS = 24
_FIRST_STEP = 1 << 48  # apart from the output's steps, whose noise then matches `observe`


def log_softmax(logits: Logits) -> npt.NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max()
    result: npt.NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum())
    return result


@dataclass
class _Fork:
    tokens: npt.NDArray[np.intp]
    overshoots: npt.NDArray[np.bool_]
    weights: npt.NDArray[np.float64]  # log-probability of the token and then the rest of the tail
    logits: Logits


class Healer:
    def __init__(self, transcript: Transcript, context: Context, drawer: Drawer) -> None:
        self._transcript, self._context, self._drawer = transcript, context, drawer
        self._tables = transcript.tables
        self._forks: dict[tuple[int, ...], _Fork] = {}
        # Going back to try another branch would make a recurrent model read the whole prompt again.
        self._lookaheads = 0 if context.engine.is_recurrent else _MOST_LOOKAHEADS

    def tail(self) -> list[int] | None:
        """Tokens in place of the prompt's unsettled ones. The last may run on into the output."""
        transcript = self._transcript
        position = transcript.anchor.copy(transcript.anchor.flags & ~STRICT)
        ids, text = transcript.ids[: transcript.base].tolist(), transcript.prompt_tail
        while text:
            openers = position.openers(text, 2)
            if len(ids) + 1 >= self._context.engine.capacity or not openers:
                return None
            only = len(openers) == 1 and len(self._tables.text_after(ids[-1], openers[0])) <= len(text)
            token = openers[0] if only else self._choose(ids, position, text)
            if token is None:
                return None
            text = text[len(self._tables.text_after(ids[-1], token)) :]
            position.push(token)
            ids.append(token)
        return ids[transcript.base :]

    def _choose(self, ids: list[int], position: Position, text: bytes) -> int | None:
        fork, step = self._fork(ids, position, text), _FIRST_STEP + len(ids)
        token = self._drawer.draw_among(position, step, fork.tokens, fork.weights)
        # Processors and bias see a step only if it would write some of the output.
        if token in fork.tokens[fork.overshoots] and self._drawer.adjusts:
            change = (self._drawer.adjusted(ids, fork.logits) - fork.logits)[fork.tokens]
            weights = fork.weights + np.where(fork.overshoots, change, 0)
            token = self._drawer.draw_among(position, step, fork.tokens, weights)
        return token

    def _fork(self, ids: list[int], position: Position, text: bytes) -> _Fork:
        key = tuple(ids[self._transcript.base :])
        if key not in self._forks:
            self._context.advance(ids)
            logits = self._context.logits(len(ids)).copy()
            tokens = np.array(position.openers(text), np.intp)
            sizes = self._tables.sizes_after(ids[-1], tokens)
            fork = self._forks[key] = _Fork(tokens, sizes > len(text), log_softmax(logits)[tokens], logits)
            best = fork.weights[sizes >= len(text)].max(initial=-np.inf)
            for at in sorted(np.flatnonzero(sizes < len(text)), key=lambda at: -fork.weights[at]):
                if fork.weights[at] < best - _NEGLIGIBLE:
                    fork.weights[at] -= (
                        _NEGLIGIBLE  # a guess that leaves it possible, should bias ban the rest
                    )
                else:
                    fork.weights[at] += self._log_mass(ids, int(tokens[at]), position, text[sizes[at] :])
                    best = max(best, fork.weights[at])
        return self._forks[key]

    def _log_mass(self, ids: list[int], token: int, position: Position, rest: bytes) -> float:
        """Of the ways to write `rest` after `token`. Without a look, only the prompt's own way counts."""
        ids = [*ids, token]
        if not self._lookaheads or len(ids) >= self._context.engine.capacity:
            return 0 if ids == self._transcript.prompt[: len(ids)].tolist() else -_NEGLIGIBLE
        self._lookaheads -= 1
        position = position.copy()
        position.push(token)
        return float(np.logaddexp.reduce(self._fork(ids, position, rest).weights))
