"""Which place is meant, when a text has a value in several."""

import re
from collections.abc import Sequence

from canonical_llama._answers.mentions import Span

_STEM = 4  # letters that two words must share, as "weight" and "weighs" do
_NEARBY = 30  # characters
_CLAUSE_END = re.compile(r"[,;.!?](?:\s|\Z)|\n|</tr>")


def _stems(text: str) -> set[str]:
    return {word[:_STEM].casefold() for word in re.findall(r"[^\W\d_]{2,}", text)} - {"the", "of", "in", "is"}


def _clause(text: str, span: Span) -> str:
    """The words around the span."""
    before, after = text[max(span[0] - _NEARBY, 0) : span[0]], text[span[1] : span[1] + _NEARBY]
    return f"{_CLAUSE_END.split(before)[-1]} {_CLAUSE_END.split(after)[0]}"


def by_cues(text: str, spans: Sequence[Span], cues: str) -> list[Span]:
    """Places come first that have more of the `cues` around them. Ties keep their order."""
    wanted = _stems(cues)
    return sorted(spans, key=lambda span: -len(wanted & _stems(_clause(text, span))))


def distance(text: str, span: Span, anchor: Span) -> tuple[int, int]:
    """How many clauses end between the two, and how many characters stand there."""
    between = text[min(span[1], anchor[1]) : max(span[0], anchor[0])]
    return len(_CLAUSE_END.findall(between)), len(between)


def by_distance(text: str, spans: Sequence[Span], anchor: Span) -> list[Span]:
    return sorted(spans, key=lambda span: distance(text, span, anchor))
