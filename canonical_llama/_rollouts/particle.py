"""One rollout, while it is being drawn and afterwards."""

import copy
from dataclasses import dataclass, replace
from typing import Literal

from canonical_llama._cache.cache import Rows
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.driver import Job, Need
from canonical_llama._generation.report import Event, engine_entry
from canonical_llama._generation.sequence import Sequence
from canonical_llama._generation.text import HIDDEN_CONTROL, STOP_STRING, Text
from canonical_llama._native.host import Model
from canonical_llama._native.library import Pointer


@dataclass(frozen=True)
class Rollout:
    """One continuation of a prompt, with its probabilities. Logarithms are natural."""

    prompt_ids: tuple[int, ...]
    ids: tuple[int, ...]
    """The tokens that were drawn, which include those of a stop string."""
    end_token: int | None
    text: str
    """The text before any stop string."""
    finish_reason: Literal["stop", "length"]
    logprobs: tuple[float, ...]
    """The logprob of each id, and of `end_token` if there is one, in the distribution it was drawn from."""
    model_logprobs: tuple[float, ...]
    """The same under the model as it is, at temperature 1."""
    log_weight: float
    """Corrects masking towards the model conditioned on a canonical output."""
    exceptions: tuple[Event, ...] = ()
    """Each place at which tokenizing `text` may not give `ids`."""


class Particle(Job):
    def __init__(
        self, model: Model, sequence: Sequence, stops: list[bytes], longest: int, waits: bool
    ) -> None:
        """If it `waits`, it keeps each row of logits, and draws only when its whole population has theirs."""
        self.sequence, self.longest, self._model, self._waits = sequence, longest, model, waits
        self.log_weight = 0.0
        self.row: Pointer | None = None
        self._tables = Tables.of(model)
        self._text = Text(sequence, self._tables, stops)
        self._draws: list[tuple[float, float]] = []  # each draw's logprob, and the model's own
        self._stop: tuple[int, int] | None = None

    def clone(self) -> "Particle":
        clone = copy.copy(self)
        clone.sequence, clone._draws = self.sequence.clone(), list(self._draws)
        clone._text = self._text.clone(clone.sequence)
        return clone

    @property
    def is_done(self) -> bool:
        return bool(self.sequence.step.end)

    def need(self) -> Need | None:
        step = self.sequence.step
        return Need(step.context, step.context_count, [step.row]) if self.row is None else None

    def read(self, rows: Rows, *, complete: bool) -> None:
        if complete and self._waits:
            self.row = self._model.copied(rows[self.sequence.step.row])
        elif complete:
            self.log_weight += self.draw(rows[self.sequence.step.row])

    def draw(self, row: Pointer) -> float:
        """Draws one token. Returns log Z, where Z is the probability of all that the mask allows."""
        sequence, step, text = self.sequence, self.sequence.step, self._text
        sequence.read(row)
        self.row = None
        self._draws.append((step.logprob, step.model_logprob))
        text.follow()
        # A stop string is looked for only where the ids can end, so that they stay canonical with it.
        if text.stops and sequence.last_ending(step.count) == step.drawn_count:
            text.update()
            self._stop = text.find_stop()
            if self._stop:
                sequence.cut(step.count, exactly=True)
        return float(step.log_z)

    def _exceptions(self) -> list[tuple[Event, bool]]:
        """Lists each exception, and whether to warn of it. A stop between two tokens needs no warning."""
        sequence, step = self.sequence, self.sequence.step
        found = [(engine_entry(event)[0], True) for event in sequence.events() if event.breaks]
        shown = self._stop[0] if self._stop else step.count
        for index, token in enumerate(sequence.ids(step.start, shown), step.start):
            if self._tables.is_hidden(token):
                found.append((Event(index, "hidden_control", HIDDEN_CONTROL, (token,)), True))
        if self._stop:
            breaks = self._text.breaks_at(*self._stop)
            detail = STOP_STRING if breaks else "the ids go on with a stop string, which the text leaves out"
            index = shown - 1 if breaks else shown
            found.append((Event(index, "stop_string", detail, tuple(sequence.ids(index))), breaks))
        return [(replace(event, index=event.index - step.start), warns) for event, warns in found]

    def rollout(self, prompt: tuple[int, ...]) -> tuple[Rollout, Event | None]:
        """Returns the finished rollout, and the first of its exceptions that is worth a warning."""
        step, ids, exceptions = self.sequence.step, self.sequence.ids(len(prompt)), self._exceptions()
        ended = step.end_token >= 0
        draws = self._draws[: len(ids)] + (self._draws[-1:] if ended else [])
        self._text.update()
        rollout = Rollout(
            prompt,
            tuple(ids),
            step.end_token if ended else None,
            self._text.between(step.start, *self._stop or (step.count,)).decode(errors="ignore"),
            "stop" if ended or self._stop else "length",
            tuple(draw[0] for draw in draws),
            tuple(draw[1] for draw in draws),
            self.log_weight,
            tuple(event for event, _ in exceptions),
        )
        return rollout, next((event for event, warns in exceptions if warns), None)
