"""How a value stands in a cell, and an answer in a row."""

import contextlib
import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations
from typing import Any

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.fields import FieldSpec, Path, dotted, value_at
from canonical_llama._answers.notation import ABSENT, shown
from canonical_llama._rows.names import folded, named, unique
from canonical_llama._rows.table import Row, Table, as_text, is_filled

_PREFIX = "answer_"
_FORMULA = r"\s*[=+\-@]"


def for_spreadsheet(value: Any) -> str:
    """An apostrophe keeps a string from being run as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else as_text(value)


def _unescaped(cell: Any) -> str:
    return re.sub(f"^'(?={_FORMULA})", "", as_text(cell))


def error_of(new: Row) -> str:
    """What the last of a row's new columns says."""
    return _unescaped([*new.values()][-1])


def has_failed(new: Row) -> bool:
    """Whether a row's new columns hold an error and nothing else, not even an answer that a person typed."""
    *answer, error = new.values()
    return is_filled(error) and not any(map(is_filled, answer))


def tags_of(spec: FieldSpec) -> Sequence[Any]:
    """The values that a list's items may have, if they can be listed."""
    return spec.parts[0].options if spec.kind == "list" and spec.parts[0].kind == "closed" else ()


def _tags(text: str, item: FieldSpec) -> list[Any]:
    """A JSON list, or the tags as a person types them: with commas or semicolons between them."""
    with contextlib.suppress(ValueError):
        if isinstance(listed := json.loads(text), list):
            return [_value(each, item) for each in listed]
    if (only := _value(text, item)) in item.options:
        return [only]
    cells = (
        cell for row in csv.reader(text.strip("[] ").splitlines(), skipinitialspace=True) for cell in row
    )
    parts = (part for cell in cells for part in ([cell] if cell in item.options else cell.split(";")))
    return [] if folded(text) == ABSENT else [_value(part, item) for part in parts if part.strip()]


def _value(cell: Any, spec: FieldSpec) -> Any:
    """The same for a cell of CSV and for a JSON value, so that the label "1" is also the number 1."""
    text = _unescaped(cell)
    if tags_of(spec):
        return _tags(text, spec.parts[0]) or None
    if text in spec.options:
        return text
    for option in spec.options:
        if folded(text) in (folded(as_text(option)), folded(shown(option))):
            return option
    if spec.kind in ("list", "number"):
        with contextlib.suppress(ValueError):
            return None if (value := json.loads(text)) == [] else value
    if spec.kind == "list" and text.strip():
        raise ValueError(f'a list is written as JSON, such as ["a", "b"], and not as {text}')
    return text.strip() or None


def _parts(spec: FieldSpec, path: Path = ()) -> Iterator[tuple[Path, FieldSpec]]:
    """An object has a column for each field. A list is JSON in one cell."""
    if spec.kind != "object":
        yield path, spec
    else:
        yield from (each for key, part in spec.parts.items() for each in _parts(part, (*path, key)))


def _bare(column: str) -> str:
    """A new column's name, without the prefix that keeps it apart from the input's."""
    return re.sub(f"^({_PREFIX})+", "", column)


class Layout:
    """The new columns: a value and a probability for each field, and then the row's probability and error."""

    def __init__(self, spec: FieldSpec, whole: str, taken: Iterable[str], tags: Sequence[Any] = ()) -> None:
        """`whole` names a value that has no fields. Each of the `tags` gets a column for its probability."""
        self.fields, self._tags, taken = dict(_parts(spec)), tags, list(taken)
        self.names = {path: dotted(path) or whole for path in self.fields}
        wanted = []
        for path, name in self.names.items():
            wanted += [name, f"{name}_probability"] if path else [name]
        wanted += [f"{as_text(tag)}_probability" for tag in tags]
        self.columns = list(unique([*wanted, "probability", "error"]))
        while any(named(column, taken) for column in self.columns):
            self.columns = [_PREFIX + column for column in self.columns]
        self.probability, self.error = self.columns[-2:]

    def cells(self, answer: Answer) -> Row:
        if answer.error:
            return {**dict.fromkeys(self.columns), self.error: str(answer.error) or repr(answer.error)}
        cells = []
        for path, name in self.names.items():
            related = (
                field.probability
                for key, field in answer.fields.items()
                if f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.")
            )
            cells.append(value_at(answer.value, path))
            if path:
                cells.append(round(math.prod(related), 4))
        cells += [round(answer.probabilities[tag], 4) for tag in self._tags]
        return dict(zip(self.columns, [*cells, round(answer.probability, 4), None], strict=True))

    def answered(self, row: Row) -> dict[Path, Any]:
        """The fields' values in a row that has the new columns."""
        columns = zip(self.fields.items(), self.columns[::2], strict=False)
        return {path: _value(row[column], spec) for (path, spec), column in columns}

    def _place(self, column: str) -> Path:
        """The field or inner object that a column is named as, or else the whole answer."""
        places = [path[:depth] for path in self.fields for depth in range(len(path), 0, -1)]
        matches = (
            place for name in (column, _bare(column)) for place in places if named(dotted(place), [name])
        )
        return next(matches, ())

    def labelled(self, row: Row, columns: Sequence[str]) -> dict[Path, Any]:
        """The values that a user gives: in a column for a field, or in one with JSON objects."""
        cells: dict[Path, Any] = {}
        for column in columns:
            cell, place = row.get(column), self._place(column)
            inner = {path: path[len(place) :] for path in self.fields if path[: len(place)] == place}
            if place not in self.fields and as_text(cell).strip():
                with contextlib.suppress(ValueError):
                    cell = json.loads(as_text(cell))
                if not isinstance(cell, dict) or (
                    cell and not any(key in cell for key, *_ in inner.values())
                ):
                    raise ValueError(f"the column {column!r} must be named as a field, or hold JSON records")
            if place or as_text(cell).strip():
                cells |= {path: value_at(cell, rest) for path, rest in inner.items()}
        return {path: _value(cell, self.fields[path]) for path, cell in cells.items()}

    def _answer_columns(self, table: Table, truth: Sequence[str]) -> list[str]:
        """Those of a file of examples. It may be an earlier output, with `answer_label` beside `label`."""
        others = [column for column in table.columns if column not in table.text_columns]
        columns = [each for each in others if self._place(each) or named(_bare(each), self.names.values())]
        columns += [each for each in others if named(each, truth) and each not in columns]
        if not columns and len(others) != 1:
            raise ValueError(f"the examples need their answers under {', '.join(self.names.values())}")
        used = [each for each in columns if any(is_filled(row.get(each)) for row in table.rows)]
        for first, second in combinations(used, 2):
            if self._place(first) != self._place(second):
                continue
            for number, row in enumerate(table.rows, 1):
                one, other = self.labelled(row, [first]), self.labelled(row, [second])
                if one and other and one != other:
                    raise ValueError(
                        f"the examples have answers under both {first!r} and {second!r}, which differ in "
                        f"row {number:,}; delete the column that does not hold your corrections"
                    )
        return used or columns or others

    def examples(self, table: Table, truth: Sequence[str]) -> list[tuple[str, Any]]:
        """Pairs of a text and its answer. Rows without a text, or without a label, are passed over."""
        columns, examples = self._answer_columns(table, truth), []
        for row in table.rows:
            root: dict[Any, Any] = {}
            for path, value in self.labelled(row, columns).items():
                *outer, last = (None, *path)
                reduce(lambda record, key: record.setdefault(key, {}), outer, root)[last] = value
            takes_labels = self._tags or (() in self.fields and self.fields[()].kind == "closed")
            if (text := table.text_of(row)).strip() and (root or not takes_labels):
                examples.append((text, (root[None] or []) if self._tags else root.get(None)))
        if not examples:
            raise ValueError("no row of the examples has both a text and an answer")
        return examples
