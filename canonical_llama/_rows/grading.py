"""How many answers agree with the user's own, and what a threshold on the probability would buy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from canonical_llama._answers.fields import FieldSpec, Path
from canonical_llama._rows.cells import Layout, has_failed, tags_of
from canonical_llama._rows.names import folded
from canonical_llama._rows.table import Row, as_text

Truths = Mapping[int, dict[Path, Any]]  # by row

_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_CONFIDENCE = 0.95


def lower_bound(right: int, total: int) -> float:
    """The accuracy at which so many right answers would be a 5% chance (Clopper-Pearson, one-sided)."""
    counts = np.arange(total + 1)
    log_factorials = np.log(counts.clip(1)).cumsum()
    log_ways = log_factorials[-1] - log_factorials - log_factorials[::-1]
    low, high = 0.0, 1.0
    while high - low > 1e-6:
        accuracy = (low + high) / 2
        chances = np.exp(log_ways + counts * np.log(accuracy) + counts[::-1] * np.log1p(-accuracy))
        low, high = (accuracy, high) if chances[right:].sum() < 1 - _CONFIDENCE else (low, accuracy)
    return low


def _plain(value: Any) -> Any:
    """Case, spacing and null fields make no difference."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return folded(value) if isinstance(value, str) else value


def _agree(found: Any, true: Any, spec: FieldSpec) -> bool:
    """Tags may be in any order."""
    if tags_of(spec):
        return set(map(as_text, found or ())) == set(map(as_text, true or ()))
    return bool(_plain(found) == _plain(true))


def _marks(layout: Layout, answer: Row, truth: dict[Path, Any]) -> dict[Path, bool]:
    """Whether each field is right. In a row that failed, none is."""
    found = layout.answered(answer)
    return {
        path: not has_failed(answer) and _agree(found[path], truth[path], layout.fields[path])
        for path in truth
    }


def _probability(cell: Any) -> float:
    """A person may have emptied the cell or typed over it, and a spreadsheet may write a decimal comma."""
    try:
        return float(as_text(cell).replace(",", "."))
    except ValueError:
        return 0.0


def _share(marks: Sequence[bool]) -> str:
    return f"{sum(marks) / len(marks):.1%} ({sum(marks):,} of {len(marks):,})" if marks else "no rows"


def accuracy(layout: Layout, answers: Mapping[int, Row], truths: Truths) -> str:
    return _share([all(_marks(layout, answers[at], truth).values()) for at, truth in truths.items()])


def by_field(layout: Layout, answers: Mapping[int, Row], truths: Truths) -> Iterator[str]:
    marks = [_marks(layout, answers[at], truth) for at, truth in truths.items()]
    for path, name in layout.names.items():
        options, given = layout.fields[path].options, [truth.get(path) for truth in truths.values()]
        if tags := tags_of(layout.fields[path]):
            options, given = (
                tags,
                [next((tag for tag in row or () if tag not in tags), None) for row in given],
            )
        if options and (others := [value for value in given if value not in (*options, None)]):
            yield f"  {len(others):,} rows have a true {name} that was not offered, such as {others[0]!r}"
        if path and (of_field := [row[path] for row in marks if path in row]):
            yield f"  {name}: {_share(of_field)}"


def by_threshold(layout: Layout, answers: Mapping[int, Row], truths: Truths) -> Iterator[str]:
    probabilities = {at: _probability(row[layout.probability]) for at, row in answers.items()}
    is_right = {at: all(_marks(layout, answers[at], truth).values()) for at, truth in truths.items()}
    yield f"Threshold  Rows left to check  {'Accuracy of the rest':<24}  Lower bound at {_CONFIDENCE:.0%}"
    for threshold in _THRESHOLDS:
        left = sum(probability < threshold for probability in probabilities.values())
        rest = [is_right[at] for at in truths if probabilities[at] >= threshold]
        bound = f"{lower_bound(sum(rest), len(rest)):.1%}" if rest else ""
        to_check = f"{left:,} of {len(answers):,}"
        yield f"{threshold:>9.2f}  {to_check:>18}  {_share(rest):<24}  {bound}".rstrip()
