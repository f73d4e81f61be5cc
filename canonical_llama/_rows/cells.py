"""How a value stands in a cell, and an answer in a row."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.shapes import Path, Shape, dotted, shown
from canonical_llama._rows.table import Row, Table, folded, named, unique

_FORMULA = r"\s*[=+\-@]"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def for_spreadsheet(value: Any) -> str:
    """An apostrophe keeps a string from being run as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else as_text(value)


def _value(cell: Any, shape: Shape) -> Any:
    """The same for a cell of CSV and for a JSON value, so that the label "1" is also the number 1."""
    text = re.sub(f"^'(?={_FORMULA})", "", as_text(cell))
    if text in shape.options:
        return text
    for option in shape.options:
        if folded(text) in (folded(as_text(option)), folded(shown(option))):
            return option
    if shape.kind == "list" or shape.schema.get("type") in ("integer", "number"):
        with contextlib.suppress(ValueError):
            return None if (value := json.loads(text)) == [] else value
    if shape.kind == "list" and text.strip():
        raise ValueError(f'a list is written as JSON, such as ["a", "b"], and not as {text}')
    return text.strip() or None


def _parts(shape: Shape, path: Path = ()) -> Iterator[tuple[Path, Shape]]:
    """An object has a column for each field. A list is JSON in one cell."""
    if shape.kind != "object":
        yield path, shape
    else:
        yield from (each for key, part in shape.parts.items() for each in _parts(part, (*path, key)))


def _inside(value: Any, path: Path) -> Any:
    return reduce(lambda outer, key: outer.get(key) if isinstance(outer, dict) else None, path, value)


class Layout:
    """The new columns: a value and a probability for each field, and then the row's probability and error."""

    def __init__(self, shape: Shape, whole: str, taken: Iterable[str]) -> None:
        """`whole` names a value that has no fields."""
        self.shapes, taken = dict(_parts(shape)), list(taken)
        self.names = {path: dotted(path) or whole for path in self.shapes}
        wanted = [
            f"{name}{end}"
            for path, name in self.names.items()
            for end in ("", "_probability")[: 1 + bool(path)]
        ]
        self.columns = list(unique([*wanted, "probability", "error"]))
        while any(named(column, taken) for column in self.columns):
            self.columns = [f"answer_{column}" for column in self.columns]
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
            cells += [_inside(answer.value, path), round(math.prod(related), 4)][: 1 + bool(path)]
        return dict(zip(self.columns, [*cells, round(answer.probability, 4), None], strict=True))

    def answered(self, row: Row) -> dict[Path, Any]:
        """The fields' values in a row that has the new columns."""
        columns = zip(self.shapes.items(), self.columns[::2], strict=False)
        return {path: _value(row[column], shape) for (path, shape), column in columns}

    def _place(self, column: str) -> Path:
        """The field or inner object that a column is named as, or else the whole answer."""
        places = (path[:depth] for path in self.shapes for depth in range(len(path), 0, -1))
        return next((place for place in places if named(dotted(place), [column])), ())

    def labelled(self, row: Row, columns: Sequence[str]) -> dict[Path, Any]:
        """The values that a user gives: in a column for a field, or in one with JSON objects."""
        cells: dict[Path, Any] = {}
        for column in columns:
            cell, place = row.get(column), self._place(column)
            inner = {path: path[len(place) :] for path in self.shapes if path[: len(place)] == place}
            if place not in self.shapes and as_text(cell).strip():
                with contextlib.suppress(ValueError):
                    cell = json.loads(as_text(cell))
                if not isinstance(cell, dict) or (
                    cell and not any(key in cell for key, *_ in inner.values())
                ):
                    raise ValueError(f"the column {column!r} must be named as a field, or hold JSON records")
            if place or as_text(cell).strip():
                cells |= {path: _inside(cell, rest) for path, rest in inner.items()}
        return {path: _value(cell, self.shapes[path]) for path, cell in cells.items()}

    def examples(self, table: Table, truth: Sequence[str]) -> list[tuple[str, Any]]:
        """A row with no text is none, and nor is one with no label."""
        others = [column for column in table.columns if column != table.text_column]
        columns = [each for each in others if self._place(each) or named(each, self.names.values())]
        columns += [each for each in others if named(each, truth)]
        if not columns and len(others) != 1:
            raise ValueError(f"the examples need their answers under {', '.join(self.names.values())}")
        examples = []
        for row in table.rows:
            root: dict[Any, Any] = {}
            for path, value in self.labelled(row, columns or others).items():
                *outer, last = (None, *path)
                reduce(lambda record, key: record.setdefault(key, {}), outer, root)[last] = value
            is_unlabelled = not root and () in self.shapes and self.shapes[()].kind == "closed"
            if (text := as_text(row.get(table.text_column))).strip() and not is_unlabelled:
                examples.append((text, root.get(None)))
        if not examples:
            raise ValueError("no row of the examples has both a text and an answer")
        return examples
