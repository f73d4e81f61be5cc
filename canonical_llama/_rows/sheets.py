"""Finds the header and the rows in CSV, TSV or a workbook, as people save them."""

import contextlib
import csv
import datetime
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple

from canonical_llama._rows.names import named

SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_MOST_CELL_CHARACTERS = 2**31 - 1  # the most that the csv module allows on every platform


class Record(NamedTuple):
    """A row of cells, and the lines of the file that it takes, counted from 1."""

    cells: list[Any]
    first_line: int
    last_line: int

    @property
    def filled(self) -> list[str]:
        return [text for text in map(str, self.cells) if text.strip()]


class Sheet(NamedTuple):
    headings: list[str]
    rows: list[list[Any]]
    notes: list[str]
    """What was left out."""
    separator: str | None = None


def records(lines: Iterable[str], separator: str, *, has_quotes: bool = True) -> Iterator[Record]:
    """An empty line is no record, but a line of empty cells is one."""
    csv.field_size_limit(_MOST_CELL_CHARACTERS)
    reader, line = (
        csv.reader(lines, delimiter=separator, quotechar='"' if has_quotes else None, strict=True),
        1,
    )
    try:
        for cells in reader:
            if cells and not (len(cells) == 1 and cells[0].isspace()):
                yield Record(cells, line, reader.line_num)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has a stray quotation mark ({error})") from None


def _may_be_headers(found: Iterable[Record], columns: Sequence[str]) -> Iterator[Record]:
    with contextlib.suppress(ValueError):
        for record in islice(found, _MOST_TITLE_ROWS):
            if all(named(column, record.filled) for column in columns):
                yield record


def _rank(header: Record, column: str) -> tuple[bool, int]:
    """The first comes first, unless it may be a title, or a sentence such as "call, text, or write"."""
    return len(header.filled) == 1 or str(named(column, header.filled)).startswith(" "), header.first_line


def _check_title(
    above: list[Record], header: Record, below: list[Record], column: str, named_by_user: bool
) -> None:
    """A row that happens to say "text" must not pass for the header, and the rows above it for a title."""
    above = [record for record in above if record.filled]
    adjoining, line = list[Record](), header.first_line
    for record in reversed(above):
        if record.last_line + 1 == line:
            adjoining.insert(0, record)
            line = record.first_line
    place = header.cells.index(named(column, header.filled))
    recurs = any(record.cells[place : place + 1] == [header.cells[place]] for record in below)
    if recurs or any(re.fullmatch(r"[\d\s.,:/-]+", cell) for cell in header.filled):  # as in a row of data
        rivals = [record for record in above if len(record.filled) > 1]
    else:
        rivals = []
    as_wide = [record for record in adjoining if len(record.filled) >= len(header.filled)]
    if len(as_wide) > 1 or (len(header.filled) > 1 and not named_by_user):
        rivals += as_wide
    if rivals:
        raise ValueError(
            f"line {rivals[0].first_line} looks like the header, but only line {header.first_line} has "
            f"{column!r}; give --column, or delete the lines above the header"
        )


def _sheet(found: list[Record], header: Record, column: str, named_by_user: bool) -> Sheet:
    above = list(takewhile(lambda record: record.first_line < header.first_line, found))
    below, width = found[len(above) + 1 :], len(header.cells)
    _check_title(above, header, below, column, named_by_user)
    rows = [(record.cells + [""] * width)[:width] for record in below]
    has_title = any(record.filled for record in above)
    notes = [f"the header is line {header.first_line}, and what is above it is left out"] if has_title else []
    return Sheet(list(map(str, header.cells)), rows, notes)


def _tabbed_records(lines: list[str], header: Record) -> list[Record]:
    """Spreadsheets quote a TSV's cells as in CSV. Most other programs write a quotation mark as it is."""
    width, plain = len(header.cells), list(records(lines, "\t", has_quotes=False))
    body = [record for record in plain if record.first_line > header.first_line]
    fitting = {record.first_line for record in body if min(width, 2) <= len(record.cells) <= width}
    misfits = {record.first_line for record in body} - fitting
    try:
        quoted = list(records(lines, "\t"))
    except ValueError:
        if misfits:
            raise
        return plain
    for record in quoted:
        spanned = range(record.first_line, record.last_line + 1)
        if len(spanned) == 1 or record.first_line not in fitting or misfits.intersection(spanned):
            continue
        if width > 1 and not any("\t" in cell for cell in record.cells):
            continue  # it swallowed no other row's cells
        if width > 1 and not misfits:
            return plain
        raise ValueError(
            f"lines {spanned[0]} to {spanned[-1]} may be one quoted text, or several rows with stray "
            "quotation marks; save the file as CSV"
        )
    return quoted


def delimited(text: str, columns: Sequence[str], *, is_tsv: bool) -> Sheet:
    """The header is the row that names the `columns`, or else a column `text`."""
    wanted, lines = columns or ["text"], io.StringIO(text, newline="").readlines()
    separators = sorted(SEPARATORS, key=lambda separator: is_tsv and separator != "\t")
    headers = [
        (each, header) for each in separators for header in _may_be_headers(records(lines, each), wanted)
    ]
    if not headers:
        names, first = " and ".join(map(repr, wanted)), text.strip()[:200].partition("\n")[0].strip()
        raise ValueError(f"no header has a column {names} (see --column). It begins: {first}")
    header, failures = min((header for _, header in headers), key=lambda each: _rank(each, wanted[0])), []
    width = len(header.cells)
    # A header of one column shows no separator. Then the first that splits no row will do.
    for separator in (separator for separator, other in headers if other == header):
        try:
            is_tabbed = separator == "\t" and (is_tsv or width > 1)
            found = _tabbed_records(lines, header) if is_tabbed else list(records(lines, separator))
            for cells, line, _ in found:
                if line > header.first_line and "".join(cells[width:]).strip():
                    raise ValueError(
                        f"line {line} has {len(cells)} cells under {width} headings; "
                        f"put quotation marks around a cell that holds {separator!r}"
                    )
        except ValueError as error:
            if is_tsv:
                raise
            failures.append(error)
        else:
            sheet = _sheet(found, header, wanted[0], bool(columns))
            return sheet._replace(separator=separator if width > 1 else separators[0])
    raise failures[0]


def _plain(cell: Any) -> Any:
    """A workbook's cell as a JSON value. Excel keeps a date as its midnight."""
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else cell


def _rectangle(rows: list[list[Any]]) -> list[Record]:
    """The rows and columns up to the last that are filled. Formatted empty cells may go on far beyond."""
    widths = [max((at for at, cell in enumerate(row, 1) if cell != ""), default=0) for row in rows]
    height = max((line for line, width in enumerate(widths, 1) if width), default=0)
    width = max(widths, default=0)
    return [Record((row + [""] * width)[:width], line, line) for line, row in enumerate(rows[:height], 1)]


def _worksheets(data: bytes) -> dict[str, list[Record]]:
    import openpyxl

    worksheets = {}
    try:
        book: Any = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
            worksheets[sheet.title] = _rectangle([list(map(_plain, row)) for row in sheet.values])
    except Exception as error:  # a damaged file fails in many ways, in zipfile, the XML parser or openpyxl
        raise ValueError(f"it is not a workbook, or is damaged or has a password ({error})") from None
    return worksheets


def workbook(data: bytes, columns: Sequence[str]) -> Sheet:
    """The first worksheet that has the `columns`, or else a column `text`."""
    wanted, worksheets = columns or ["text"], _worksheets(data)
    for name, found in worksheets.items():
        if headers := list(_may_be_headers(found, wanted)):
            header = min(headers, key=lambda each: _rank(each, wanted[0]))
            sheet = _sheet(found, header, wanted[0], bool(columns))
            if len(worksheets) > 1:
                sheet.notes.append(f"only the sheet {name!r} is read")
            return sheet
    raise ValueError(f"no sheet has a header with {' and '.join(map(repr, wanted))} (see --column)")
