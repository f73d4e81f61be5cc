"""A text's exact probability under the canonical model, in which it has one token sequence."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from llama_cpp import Llama

from canonical_llama._cache.cache import Cache, Rows
from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._formats.messages import chat_of
from canonical_llama._generation.driver import Driver, Job, Need
from canonical_llama._generation.logprobs import log_softmax, log_sum
from canonical_llama._native.host import Model
from canonical_llama._native.library import ffi
from canonical_llama._prompts import raw
from canonical_llama._prompts.chat import chat_ids

Preceding = str | Iterable[int] | Iterable[Mapping[str, Any]] | None

MOVE_THE_SPACE = (
    "the context ends in a space, which tokenizers join to the next word: move it to the start of the text"
)


@dataclass(frozen=True)
class Score:
    """Natural logarithms, at temperature 1 without truncation."""

    ids: tuple[int, ...]
    logprob: float
    unconstrained_logprob: float
    """Of the same ids under the model as it is."""
    log_z: tuple[float, ...]
    """The allowed probability at each step: one for each id, and one for ending if that was asked for."""
    logprobs: tuple[float, ...] = ()
    """Of each step. They add up to `logprob`."""
    unconstrained_logprobs: tuple[float, ...] = ()

    @property
    def perplexity(self) -> float:
        return math.exp(-self.logprob / max(len(self.log_z), 1))

    @property
    def unconstrained_perplexity(self) -> float:
        return math.exp(-self.unconstrained_logprob / max(len(self.log_z), 1))


class _Scoring(Job):
    def __init__(
        self, model: Model, position: Position, prompt: list[int], ids: list[int], steps: int
    ) -> None:
        self._model, self._position, self._ids, self._steps = model, position, ids, steps
        self._context, self._first = ffi.new("int32_t[]", prompt + ids), len(prompt) - 1
        self.unconstrained: list[float] = []
        self.log_z: list[float] = []

    @property
    def is_done(self) -> bool:
        return len(self.log_z) == self._steps

    def need(self) -> Need:
        rows = range(self._first + len(self.log_z), self._first + self._steps)
        return Need(self._context, rows.stop, rows, floor=self._first)

    def read(self, rows: Rows, *, complete: bool) -> None:
        position, enders = self._position, self._position.tables.enders
        while (at := self._first + len(self.log_z)) in rows and not self.is_done:
            logprobs, allowed = log_softmax(self._model.as_array(rows[at])), position.mask()
            if np.isnan(logprobs).any():
                raise ValueError("the logits contain NaN or are all -inf")
            allowed[enders] = position.can_end()
            if token := self._ids[len(self.log_z) :][:1]:
                position.push(token[0])
            elif not position.can_end():
                raise ValueError("generation cannot end after this text, so that has probability 0")
            self.unconstrained.append(log_sum(logprobs[token or enders]))
            self.log_z.append(min(log_sum(logprobs[allowed]), 0.0))


def score(llm: Llama, text: str, *, context: Preceding = None, end: bool = False) -> Score:
    """Score `text` after `context`: a text, ids or chat messages. By default that is BOS, or else EOS.

    With `end`, the probability of ending there is included. What the cache holds of the context is reused.
    """
    cache = OwnCache(Model(llm))
    with cache.turns.taken(), cache.model.in_use():
        return score_in(cache, text, context, end, lambda _done, _total: None)


def _context_ids(model: Model, context: Preceding) -> list[int]:
    llm = model.llm
    given: Any = context if isinstance(context, str) else [] if context is None else list(context)
    if isinstance(given, str):
        given = raw.opened(model, llm.tokenize(given.encode(), add_bos=False, special=True))
    elif given and isinstance(given[0], Mapping):
        given = chat_ids(model, chat_of(given).messages)
    return Tables.of(model).ids(given or [llm.token_bos() if llm.token_bos() >= 0 else llm.token_eos()])


def score_in(
    cache: Cache, text: str, context: Preceding, end: bool, progress: Callable[[int, int], None]
) -> Score:
    model, tables, data = cache.model, Tables.of(cache.model), text.encode()
    prompt = _context_ids(model, context)
    position = Position(tables)
    position.feed(prompt)
    if len(data) > 1024 * cache.capacity:
        raise ValueError(f"the text is far longer than the context window of {cache.capacity} tokens")
    ids = position.spell(data)
    if ids is None:
        hint = f"; {MOVE_THE_SPACE}" if tables.piece(prompt[-1]).endswith(b" ") else ""
        raise ValueError(f"the text has no canonical tokens after this context: its probability is 0{hint}")
    if len(prompt) + len(ids) > cache.capacity:
        raise ValueError(f"{len(prompt) + len(ids)} tokens exceed the context window of {cache.capacity}")

    driver = Driver(cache)
    driver.add(job := _Scoring(model, position, prompt, ids, len(ids) + end))
    while not job.is_done:
        driver.advance()
        if job.error:
            raise job.error
        progress(len(job.log_z), len(ids) + end)
    plain, log_z = tuple(job.unconstrained), tuple(job.log_z)
    canonical = tuple(min(logprob - allowed, 0.0) for logprob, allowed in zip(plain, log_z, strict=True))
    return Score(tuple(ids), math.fsum(canonical), math.fsum(plain), log_z, canonical, plain)
