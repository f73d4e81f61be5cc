"""Where a text has a run of words, and which field gets words that several would quote."""

import heapq
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from canonical_llama._answers.answer import Field
from canonical_llama._answers.tree import shares

Span = tuple[int, int]

_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"  # Thai to Hangul
_WORD = re.compile(rf"(?:[^\W\d_{_UNSPACED}][\u0300-\u036f]*)+|\d+|\S")
_RECORDS = 256  # ways to fill the fields that are kept


class Source:
    """A quotation is of whole words. It is looked up in lower case, with one space for any whitespace."""

    def __init__(self, text: str) -> None:
        self.text, self._folded = text, bytearray()
        self._starts, self._ends = (
            dict[int, int](),
            dict[int, int](),
        )  # from places in `_folded` to the text's
        for word in _WORD.finditer(text):
            self._folded += b" " * text[word.start() - 1].isspace()
            self._starts[len(self._folded)] = word.start()
            self._folded += word[0].encode().lower()
            self._ends[len(self._folded)] = word.end()

    def _places(self, line: bytes) -> Iterator[int]:
        at = -1
        while (at := self._folded.find(line, at + 1)) >= 0:
            if at in self._starts:
                yield at

    def begins(self, line: bytes) -> bool:
        return next(self._places(line), None) is not None

    def spans(self, line: bytes) -> list[Span]:
        places = self._places(line) if line else ()
        return [
            (self._starts[at], self._ends[at + len(line)]) for at in places if at + len(line) in self._ends
        ]


class Candidate(NamedTuple):
    value: Any
    score: float
    spans: Sequence[Span] = ()
    is_allowed: bool = True  # a required field may seem absent, and then gets its best value all the same
    overlap: float = 5.0  # nats that it costs if another field has its words


def overlaps(span: Span, taken: Sequence[Span | None]) -> bool:
    return any(other and other[0] < span[1] and span[0] < other[1] for other in taken)


def _placed(candidate: Candidate, taken: Sequence[Span | None]) -> tuple[float, Span | None]:
    for span in candidate.spans:
        if not overlaps(span, taken):
            return candidate.score, span
    return (
        (candidate.score - candidate.overlap, candidate.spans[0])
        if candidate.spans
        else (candidate.score, None)
    )


def decide(fields: Sequence[Sequence[Candidate]], taken: Sequence[Span | None]) -> list[Field]:
    """The best candidates for all fields together, given the spans that are already taken."""
    records: list[tuple[float, tuple[int, ...], tuple[Span | None, ...]]] = [(0.0, (), ())]
    for candidates in fields:
        longer = (
            (total + score, (*chosen, at), (*spans, span))
            for total, chosen, spans in records
            for at, candidate in enumerate(candidates)
            for score, span in [_placed(candidate, (*taken, *spans))]
        )
        records = heapq.nlargest(_RECORDS, longer, key=lambda record: record[0])
    totals, choices, placed = zip(*records, strict=True)
    weights, decided = shares(np.array(totals)), []
    for candidates, column, span in zip(fields, np.array(choices).T, placed[0], strict=True):
        best = column[0]
        if not candidates[best].is_allowed:
            allowed = {
                at: _placed(each, (*taken, *placed[0]))
                for at, each in enumerate(candidates)
                if each.is_allowed
            }
            best = max(allowed, key=lambda at: allowed[at][0])
            span = allowed[best][1]
        decided.append(Field(candidates[best].value, min(float(weights[column == best].sum()), 1.0), span))
    return decided
