"""The demo's first and last scenes: two outputs from the same noise, and the draw at which they part."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from llama_cpp import Llama

from canonical_llama import attach
from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.logprobs import log_softmax
from canonical_llama._generation.report import Report
from canonical_llama._native.host import Model
from canonical_llama._requests.settings import Mode

_MOST_SEEDS = 12
SAMPLING: dict[str, Any] = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0.05}
_CANDIDATES = 8


@dataclass(frozen=True)
class Stretch:
    """One token, or several with what the tokenizer would have written in their place."""

    pieces: list[bytes]
    instead: list[bytes] | None = None


@dataclass(frozen=True)
class ShownCandidate:
    piece: bytes
    probability: float
    verdict: str  # allowed, not allowed, rejected or chosen


@dataclass(frozen=True)
class Story:
    model: str
    prompt: str
    seed: int
    example: Stretch | None
    unconstrained: list[Stretch]
    canonical: list[Stretch]
    before_step: list[bytes]
    candidates: list[ShownCandidate]  # empty if nothing was rejected
    was_searched: bool = False

    @property
    def caveat(self) -> str:
        searched = "The seed was searched for a split, so this shows what one does, not how common it is."
        return searched if self.was_searched else ""


def _example(tables: Tables) -> Stretch | None:
    start = Position(tables)
    start.forget()
    whole, first, second = (start.spell(text) for text in (b" western", b" west", b"ern"))
    if not whole or not first or not second or whole == first + second:
        return None
    return Stretch(
        [tables.piece(token) for token in first + second], [tables.piece(token) for token in whole]
    )


def _stretches(tables: Tables, prompt: list[int], ids: list[int]) -> list[Stretch]:
    position = Position(tables)
    position.feed(prompt)
    proper = position.respell(ids)
    if proper is None:
        position.forget()
        proper = position.respell(ids)
    if proper is None:  # not valid text, so mark only the tokens that cannot follow
        return [Stretch([tables.piece(token)], [] if position.feed([token]) else None) for token in ids]
    written, expected = list(map(tables.piece, ids)), list(map(tables.piece, proper))
    ends, proper_ends = (list(accumulate(map(len, each), initial=0)) for each in (written, expected))
    counts = {end: count for count, end in enumerate(proper_ends)}
    meetings = [(count, counts[end]) for count, end in enumerate(ends[:-1]) if end in counts]
    return [
        Stretch(written[a:b], None if ids[a:b] == proper[c:d] else expected[c:d])
        for (a, c), (b, d) in pairwise([*meetings, (len(ids), len(proper))])
        if a < b
    ]


def _candidates(
    cache: OwnCache, tables: Tables, ids: list[int], rejected: int, chosen: int
) -> list[ShownCandidate]:
    position = Position(tables)
    position.feed(ids)
    probabilities = np.exp(log_softmax(next(cache.logits_from(ids, len(ids) - 1))))
    shown = {*np.argsort(-probabilities)[:_CANDIDATES].tolist(), rejected, chosen}
    named = {rejected: "rejected", chosen: "chosen"}
    return [
        ShownCandidate(
            tables.piece(token),
            float(probabilities[token]),
            named.get(token) or ("allowed" if position.may_choose(token) else "not allowed"),
        )
        for token in sorted(shown, key=lambda token: -probabilities[token])
    ]


def tell(llm: Llama, text: str, prompt: str | list[int], seed: int | None, length: int, mode: Mode) -> Story:
    """Without a seed, take the first one at which one of the likeliest tokens is rejected."""
    cache = OwnCache(Model(llm))
    tables = Tables.of(cache.model)

    def generate(mode: Mode, seed: int) -> Report:
        cache.rewind(0, 0)  # the same evaluation each time gives the same logits
        with attach(llm, mode=mode) as handle:
            llm.create_completion(prompt, max_tokens=length, seed=seed, **SAMPLING)
        assert handle.last
        return handle.last

    for used in range(1, _MOST_SEEDS + 1) if seed is None else [seed]:
        masked = generate("sample", used)
        ids, before, candidates = list(masked.ids), [], []
        if step := next((event for event in masked.rejections if 0 <= event.index < len(ids)), None):
            before = ids[: step.index]
            context = [*masked.prompt_ids, *before]
            candidates = _candidates(cache, tables, context, step.tokens[0], ids[step.index])
        if any(candidate.verdict == "rejected" for candidate in candidates[:_CANDIDATES]):
            break
    unconstrained, canonical = (
        _stretches(tables, list(report.prompt_ids), list(report.ids))
        for report in (generate("observe", used), masked if mode == "sample" else generate(mode, used))
    )
    name, shown = Path(llm.model_path).stem, list(map(tables.piece, before[-8:]))
    return Story(
        name, text, used, _example(tables), unconstrained, canonical, shown, candidates, seed is None
    )
