"""The values that one field could have in one text, and the lines by which the model may name each."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from canonical_llama._answers.fields import FieldSpec
from canonical_llama._answers.mentions import Span, overlaps
from canonical_llama._answers.notation import plain, shown
from canonical_llama._answers.numbers import CURRENCY
from canonical_llama._answers.passage import Passage
from canonical_llama._answers.walk import Tape, TapePlace

_MOST_WORDS = 40  # from one start that are tried against a string's pattern, format or least length
_COUNT = re.compile(r"\A\d+(?: ?[x×])? | (?:\(\d+\)|[x×] ?\d+)\Z")
_UNIT_BEFORE = re.compile(rf"(?:[A-Z]{{0,2}}{CURRENCY}|\b[A-Z]{{2,3}}|#) ?\Z")


@dataclass(eq=False)
class Candidate:
    readings: tuple[Any, ...]  # It has several if the words leave the value open, and none if they give none.
    words: str  # as the record has it
    spans: list[Span] = field(default_factory=list)  # the one that is meant first
    probability: float = 0.0  # the model's own
    is_quotation: bool = False


class Taken(NamedTuple):
    """What the earlier items of a list have taken."""

    spans: tuple[Span, ...] = ()  # No later item may overlap these.
    repeats: tuple[Span, ...] = ()  # These have the same words, and may only be part of a longer item.


NOTHING_TAKEN = Taken()


def _spellings(passage: Passage, span: Span, readings: Sequence[Any], *, is_number: bool) -> Iterator[str]:
    """The text's words, or the plain form. Before a number may come its currency, or a dollar sign."""
    forms = [passage.quote(span), *map(str, readings), *(shown(plain(each)) for each in readings)]
    forms += [f"{each:,}" for each in readings if is_number]
    if any(isinstance(each, datetime) for each in readings):  # Its time alone points at it too.
        forms += [
            passage.quote(time.span) for time in passage.mentions("time") if overlaps(time.span, [span])
        ]
    if not is_number:  # A line counts as soon as it has one form, so a longer one would count it twice.
        forms = [each for each in forms if not any(each.startswith(other) for other in set(forms) - {each})]
    unit = _UNIT_BEFORE.search(passage.text, max(span[0] - 4, 0), span[0])
    for before in ["", "$", unit[0] if unit else ""] if is_number else [""]:
        yield from (shown(before + each) for each in forms)


def pointers(spec: FieldSpec, passage: Passage, used: Sequence[Span]) -> dict[Tape, Candidate]:
    """The text's numbers, dates or times, except for those whose words are `used`."""
    candidates: dict[tuple[Any, ...], Candidate] = {}
    tapes = defaultdict[Candidate, dict[str, Tape]](dict)
    for form in sorted(spec.forms - {"string"}):
        is_number = form in ("number", "decimal")
        for span, readings in passage.mentions(form):
            if overlaps(span, used):
                continue
            permitted = tuple(each for each in readings if spec.permits(plain(each)))
            candidate = candidates.setdefault(permitted, Candidate(permitted, shown(passage.quote(span))))
            candidate.spans.append(span)
            for words in _spellings(passage, span, permitted, is_number=is_number):
                tapes[candidate][words] = Tape(words, then="no digit" if is_number else "anything")
    return {tape: candidate for candidate in tapes for tape in tapes[candidate].values()}


def without_counts(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Where a count has its own field, "6 x cups" counts for "cups", if the model considers that too."""
    by_words, kept = {each.words: each for each in candidates}, []
    for each in candidates:
        bare = by_words.get(_COUNT.sub("", each.words), each)
        if bare is each:
            kept.append(each)
        else:
            bare.probability += each.probability
    return kept


def quotation_starts(spec: FieldSpec, passage: Passage, used: Sequence[Span]) -> Iterator[TapePlace]:
    """Those from which some run of words meets the schema, so that no search is begun in vain."""
    if "string" not in spec.forms:
        return
    for at, (start, place) in enumerate(passage.starts().items()):
        for _, end in passage.words[at : at + _MOST_WORDS]:
            opened = json.dumps(shown(passage.text[start:end]), ensure_ascii=False)[:-1].encode()
            may_go_on, may_end = spec.matcher.check([opened, opened + b'"'])
            if overlaps((start, end), used) or not may_go_on:
                break
            if may_end:
                yield place
                break
