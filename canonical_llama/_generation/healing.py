"""Generates through the prompt's unsettled tail, so that `Berl` can become ` Berlin`.

A token that writes only part of the tail is weighed by how likely the model is to write the rest
after it. Otherwise ` z`, which opens many words, would beat a prompt's own ` zebra`.

Processors and bias see the prompt as it was given, once. What they do to the first token there is
done to each token that runs on past the prompt, and their effect on the total to stopping at its end.
"""

from dataclasses import dataclass
from typing import Any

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


def log_sum(values: npt.NDArray[np.floating[Any]]) -> float:
    top = float(values.max(initial=-np.inf))
    return top if np.isinf(top) else top + float(np.log(np.exp(values.astype(np.float64) - top).sum()))


def log_softmax(logits: Logits) -> npt.NDArray[np.float64]:
    return logits.astype(np.float64) - log_sum(logits)


@dataclass
class _Fork:
    tokens: npt.NDArray[np.intp]
    weights: npt.NDArray[np.float64]  # log-probability of the token and then the rest of the tail


class Healer:
    def __init__(self, transcript: Transcript, context: Context, drawer: Drawer) -> None:
        self._transcript, self._context, self._drawer = transcript, context, drawer
        self._tables = transcript.tables
        self._forks: dict[tuple[int, ...], _Fork] = {}
        # Going back to try another branch would make a recurrent model read the whole prompt again.
        self._lookaheads = 0 if context.engine.is_recurrent else _MOST_LOOKAHEADS
        self._going_on, self._stopping = np.zeros(self._tables.size, np.float32), 0.0
        if drawer.adjusts:
            context.advance(transcript.prompt)
            logits = context.logits(len(transcript.prompt))
            adjusted = drawer.adjust_ahead(transcript.prompt, logits).clip(max=1e30)
            self._going_on, self._stopping = adjusted - logits, log_sum(adjusted) - log_sum(logits)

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
        fork = self._fork(ids, position, text)
        return self._drawer.draw_among(position, _FIRST_STEP + len(ids), fork.tokens, fork.weights)

    def _fork(self, ids: list[int], position: Position, text: bytes) -> _Fork:
        key = tuple(ids[self._transcript.base :])
        if key not in self._forks:
            self._context.advance(ids)
            tokens = np.array(position.openers(text), np.intp)
            sizes = self._tables.sizes_after(ids[-1], tokens)
            fork = self._forks[key] = _Fork(tokens, log_softmax(self._context.logits(len(ids)))[tokens])
            fork.weights += np.where(sizes > len(text), self._going_on[tokens], self._stopping)
            best = fork.weights[sizes >= len(text)].max(initial=-np.inf)
            for at in sorted(np.flatnonzero(sizes < len(text)), key=lambda at: -fork.weights[at]):
                if fork.weights[at] < best - _NEGLIGIBLE:
                    fork.weights[at] -= _NEGLIGIBLE
                else:
                    rest = self._log_mass(ids, int(tokens[at]), position, text[sizes[at] :])
                    fork.weights[at] += rest - self._stopping
                    best = max(best, fork.weights[at])
        return self._forks[key]

    def _log_mass(self, ids: list[int], token: int, position: Position, rest: bytes) -> float:
        """Of the ways to write `rest` after `token`. Without a look, only the prompt's own way counts."""
        ids = [*ids, token]
        if not self._lookaheads or len(ids) >= self._context.engine.capacity:
            return self._stopping - _NEGLIGIBLE * (ids != self._transcript.prompt[: len(ids)].tolist())
        self._lookaheads -= 1
        position = position.copy()
        position.push(token)
        return log_sum(self._fork(ids, position, rest).weights)
