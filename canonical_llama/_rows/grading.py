"""How many answers agree with the user's own, and what a threshold on the probability would buy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from canonical_llama._answers.shapes import Path
from canonical_llama._rows.cells import Layout
from canonical_llama._rows.table import Row, folded

_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def _plain(value: Any) -> Any:
    """Case, spacing and null fields make no difference."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return folded(value) if isinstance(value, str) else value


def _share(marks: Sequence[bool]) -> str:
    return f"{sum(marks) / len(marks):.1%} ({sum(marks):,} of {len(marks):,})" if marks else "no rows"


def report(layout: Layout, answers: Sequence[Row], truths: Mapping[int, dict[Path, Any]]) -> Iterator[str]:
    """`truths` are by row. A row with an error is wrong, and is left to check."""
    probabilities = [float(row[layout.probability] or 0) for row in answers]
    marks = {}
    for at, truth in truths.items():
        found, failed = layout.answered(answers[at]), answers[at][layout.error]
        marks[at] = {path: not failed and _plain(found[path]) == _plain(truth[path]) for path in truth}
    yield f"Accuracy: {_share([all(row.values()) for row in marks.values()])}"
    for path, name in layout.names.items():
        options, given = layout.shapes[path].options, [truth.get(path) for truth in truths.values()]
        if options and (others := [value for value in given if value not in (*options, None)]):
            yield f"  {len(others):,} rows have a true {name} that was not offered, such as {others[0]!r}"
        if path and (of_field := [row[path] for row in marks.values() if path in row]):
            yield f"  {name}: {_share(of_field)}"
    yield "Threshold  Rows left to check  Accuracy of the rest"
    for threshold in _THRESHOLDS:
        left = sum(probability < threshold for probability in probabilities)
        rest = [all(row.values()) for at, row in marks.items() if probabilities[at] >= threshold]
        yield f"{threshold:>9.2f}  {f'{left:,} of {len(answers):,}':>18}  {_share(rest)}"
