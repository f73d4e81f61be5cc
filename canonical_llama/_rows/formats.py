"""How a row with its new columns stands in an output file, and how it is read back."""

import contextlib
import csv
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from canonical_llama._rows import sheets
from canonical_llama._rows.cells import for_spreadsheet
from canonical_llama._rows.table import (
    CSV_SUFFIXES,
    JSON_SUFFIXES,
    UNREAD_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Row,
    Table,
    as_text,
)

_SPACE = re.compile(r"[\s\ufeff]*")


class Stored(NamedTuple):
    """A row that an output file has."""

    given: object
    """The input's columns, in the form of `Format.given`."""
    new: Row
    start: int
    end: int
    is_blank: bool = False


class Format(ABC):
    """A file is the `opening`, each row with what comes `before` and `after` it, and the `closing`."""

    opening = after = closing = ""

    def __init__(self, table: Table, new_columns: list[str]) -> None:
        self._table, self._new_columns = table, new_columns

    def before(self, at: int) -> str:
        return ""

    @abstractmethod
    def given(self, row: Row) -> object:
        """An input row, as it is compared with a stored one."""

    @abstractmethod
    def line(self, row: Row, new: Row) -> str: ...

    @abstractmethod
    def body_start(self, text: str) -> int:
        """Where the opening ends, or 0 if the text does not have it."""

    @abstractmethod
    def read(self, text: str, start: int) -> Iterator[Stored]:
        """The rows from `start` on, up to the first that is unreadable or may be cut short."""


class Delimited(Format):
    after = "\r\n"

    def __init__(self, table: Table, new_columns: list[str], separator: str) -> None:
        super().__init__(table, new_columns)
        self._separator = separator
        # What was not in a CSV before must not become a formula in one.
        self._given_cell = as_text if table.separator else for_spreadsheet
        self._headings = [*map(self._given_cell, table.columns.values()), *map(for_spreadsheet, new_columns)]
        self.opening = ("\ufeff" if table.needs_bom else "") + self._joined(self._headings) + self.after

    def _joined(self, cells: Iterable[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._separator).writerow(cells)
        return line.getvalue().removesuffix(self.after)

    def given(self, row: Row) -> list[str]:
        return [self._given_cell(row.get(column)) for column in self._table.columns]

    def line(self, row: Row, new: Row) -> str:
        return self._joined([*self.given(row), *map(for_spreadsheet, new.values())])

    def _records(self, text: str, start: int, separator: str) -> Iterator[tuple[list[str], int, int]]:
        """Each record's cells, and where it starts and ends, without its line break."""
        lines = io.StringIO(text[start:], newline="").readlines()
        starts = list(accumulate(map(len, lines), initial=start))
        with contextlib.suppress(ValueError):
            for cells, first, last in sheets.records(lines, separator):
                yield cells, starts[first - 1], starts[last - 1] + len(lines[last - 1].rstrip("\r\n"))

    def body_start(self, text: str) -> int:
        """The header also tells the separator, which a spreadsheet may have changed."""
        for separator in sheets.SEPARATORS:
            cells, _, end = next(self._records(text, _skipped(text, 0), separator), ([], 0, 0))
            if cells == self._headings:
                self._separator = separator
                return end
        return 0

    def read(self, text: str, start: int) -> Iterator[Stored]:
        width = len(self._table.columns)
        for cells, row_start, end in self._records(text, start, self._separator):
            if len(cells) < len(self._headings) and end == len(text):
                return
            cells += [""] * (len(self._headings) - len(cells))
            *answer, error = self._new_columns
            new = dict(zip(answer, cells[width:], strict=False))
            new[error] = self._separator.join(cells[width + len(answer) :])  # a note may hold the separator
            yield Stored(cells[:width], new, row_start, end, is_blank=not "".join(cells).strip())


def _skipped(text: str, start: int) -> int:
    """The position after any white space at `start`."""
    space = _SPACE.match(text, start)
    return space.end() if space else start


class JsonLines(Format):
    after = "\n"

    def given(self, row: Row) -> str:
        return json.dumps(row, sort_keys=True)

    def line(self, row: Row, new: Row) -> str:
        return json.dumps(row | new, ensure_ascii=False)

    def body_start(self, text: str) -> int:
        return 0

    def _object_at(self, text: str, start: int) -> Stored | None:
        start = _skipped(text, start)
        with contextlib.suppress(ValueError, RecursionError):
            row, end = json.JSONDecoder().raw_decode(text, start)
            if isinstance(row, dict) and any(column in row for column in self._new_columns):
                new = {column: row.pop(column, None) for column in self._new_columns}
                return Stored(self.given(row), new, start, end)
        return None

    def read(self, text: str, start: int) -> Iterator[Stored]:
        while stored := self._object_at(text, start):
            yield stored
            start = stored.end


class JsonArray(JsonLines):
    opening, after, closing = "[", "", "\n]\n"

    def before(self, at: int) -> str:
        return ",\n" if at else "\n"

    def body_start(self, text: str) -> int:
        start = _skipped(text, 0)
        return start + 1 if text.startswith("[", start) else 0

    def read(self, text: str, start: int) -> Iterator[Stored]:
        while stored := self._object_at(text, start):
            following = _skipped(text, stored.end)
            if not text.startswith((",", "]"), following):
                return
            yield stored
            start = following + 1


def format_for(path: Path, table: Table, new_columns: list[str], stored: str) -> Format:
    """The file's ending tells its format, or else the input's does. `stored` is what the file has now."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES + UNREAD_SUFFIXES:
        raise ValueError(f"cannot write {suffix} files; give -o a .csv, .tsv, .jsonl or .json file")
    # Release 0.4.0 wrote JSON lines under this ending too.
    if suffix == ".json" and not stored.startswith("{", _skipped(stored, 0)):
        return JsonArray(table, new_columns)
    if suffix in JSON_SUFFIXES or (suffix not in CSV_SUFFIXES and table.is_json):
        return JsonLines(table, new_columns)
    separator = table.separator or ","
    separator = {".tsv": "\t", ".csv": separator.replace("\t", ",")}.get(suffix, separator)
    return Delimited(table, new_columns, separator)
