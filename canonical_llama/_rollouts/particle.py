"""One rollout, while it is being drawn and afterwards."""

import copy
from dataclasses import dataclass
from typing import Literal

from canonical_llama._checking.tables import Tables
from canonical_llama._generation.sequence import Sequence
from canonical_llama._native.library import Pointer


@dataclass(frozen=True)
class Rollout:
    """Logarithms are natural."""

    prompt_ids: tuple[int, ...]
    ids: tuple[int, ...]
    """With the tokens of a stop string, which were drawn too."""
    end_token: int | None
    text: str
    """Up to any stop string."""
    finish_reason: Literal["stop", "length"]
    logprobs: tuple[float, ...]
    """Of the distribution drawn from: one for each id, and one for `end_token` if there is one."""
    model_logprobs: tuple[float, ...]
    """The same under the model as it is, at temperature 1."""
    log_weight: float
    """Corrects masking towards the model conditioned on a canonical output."""


class Particle:
    def __init__(self, sequence: Sequence, tables: Tables, stops: list[bytes]) -> None:
        self.sequence, self._tables, self._stops = sequence, tables, stops
        self.log_weight = 0.0
        self._draws: list[tuple[float, float, int]] = []  # both logprobs, and the size of the text after it
        self._data = b""
        self._searched = 0
        self._stop_at: int | None = None

    def clone(self) -> "Particle":
        clone = copy.copy(self)
        clone.sequence, clone._draws = self.sequence.clone(), list(self._draws)
        return clone

    @property
    def is_live(self) -> bool:
        return not self.sequence.step.end

    @property
    def last_token(self) -> int:
        return int(self.sequence.step.drawn[self.sequence.step.drawn_count - 1])

    def draw(self, row: Pointer) -> float:
        """Returns the step's log Z."""
        step, tables, previous = self.sequence.step, self._tables, self.last_token
        self.sequence.read(row)
        token = self.last_token
        if not tables.is_hidden(token) and not tables.ends_generation(token):
            # Without SentencePiece's added space, the words around a hidden token would run together.
            keeps_space = self._draws and tables.is_hidden(previous)
            self._data += tables.piece(token) if keeps_space else tables.text_after(previous, token)
        self._draws.append((step.logprob, step.model_logprob, len(self._data)))
        if self._stops and self.sequence.last_ending(step.count) == step.drawn_count:
            self._look_for_stop()
        return float(step.log_z)

    def _look_for_stop(self) -> None:
        """Only where the ids can end, so that a stop string never breaks the guarantee."""
        starts = (self._data.find(stop, max(self._searched - len(stop), 0)) for stop in self._stops)
        self._stop_at = min((start for start in starts if start >= 0), default=None)
        self._searched = len(self._data)
        if self._stop_at is not None:
            self.sequence.cut(self.sequence.step.count, exactly=True)

    def rollout(self, prompt: tuple[int, ...]) -> Rollout:
        step, ids = self.sequence.step, self.sequence.ids(len(prompt))
        draws = self._draws[: len(ids)]
        size = self._stop_at if self._stop_at is not None else draws[-1][2] if draws else 0
        ended = step.end_token >= 0
        draws += self._draws[-1:] * ended
        return Rollout(
            prompt,
            tuple(ids),
            step.end_token if ended else None,
            self._data[:size].decode(errors="ignore"),
            "stop" if ended or self._stop_at is not None else "length",
            tuple(draw[0] for draw in draws),
            tuple(draw[1] for draw in draws),
            self.log_weight,
        )
