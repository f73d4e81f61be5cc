"""Reads CSV, JSON lines or plain lines as rows, in which one column holds the text."""

import codecs
import contextlib
import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any

Row = dict[str, Any]

JSON_SUFFIXES, CSV_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
MOST_BYTES = 256 << 20
_MOST_TITLE_ROWS = 50


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]
    """Each key of the rows, and its heading, which need not be unique."""
    rows: list[Row]
    text_column: str
    separator: str | None = None  # unless it was CSV
    has_bom: bool = False
    is_json: bool = False


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def named(name: str, columns: Iterable[str]) -> str | None:
    alike = [column for column in columns if folded(column) == folded(name)]
    return name if name in alike else next(iter(alike), None)


def unique(names: Iterable[str]) -> dict[str, str]:
    """Each name, under a key of its own."""
    keys: dict[str, str] = {}
    for name in names:
        keys[next(key for n in count(1) if (key := f"{name}_{n}" if n > 1 else name) not in keys)] = name
    return keys


def records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with the number of its first line."""
    csv.field_size_limit(MOST_BYTES)
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True), 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has a stray quotation mark ({error})") from None


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _headers(text: str, column: str | None) -> list[tuple[str, int, list[str]]]:
    """The separator, line and cells of each row that may be the header, the likeliest first."""
    found = []
    for separator in ",;\t|":
        with contextlib.suppress(ValueError):
            for line, cells in islice(records(text, separator), _MOST_TITLE_ROWS):
                if heading := named(column or "text", cells):
                    # It may be a title, or a sentence such as "call, text, or write".
                    is_doubtful = _filled(cells) == 1 or heading.startswith(" ")
                    found.append((is_doubtful, separator, line, cells))
    return [header[1:] for header in sorted(found, key=lambda header: (header[0], header[2]))]


def _check_title(text: str, separator: str, start: int, header: list[str]) -> None:
    """A row that happens to say "text" must not pass for the header, and the rows above it for a title."""
    above = list(takewhile(lambda record: record[0] < start, records(text, separator)))
    is_adjoining = above and above[-1][0] + "".join(above[-1][1]).count("\n") + 1 == start
    if is_adjoining and _filled(above[0][1]) >= max(_filled(header), 2):
        raise ValueError(
            f"line {above[0][0]} looks like the header, but only line {start} has 'text'; give --column"
        )


def _csv(text: str, column: str | None, has_bom: bool) -> Table:
    headers, failures = _headers(text, column), []
    if not headers:
        first = text.strip()[:200].partition("\n")[0].strip()
        raise ValueError(f"no header has a column {column or 'text'!r} (see --column). It begins: {first}")
    if not column:
        _check_title(text, *headers[0])
    # A header of one column shows no separator, so the rows must tell.
    for separator, start, header in (each for each in headers if each[1:] == headers[0][1:]):
        columns, rows = unique(header), []
        try:
            for line, cells in records(text, separator):
                if line > start and "".join(cells[len(header) :]).strip():
                    raise ValueError(
                        f"line {line} has {len(cells)} cells under {len(header)} headings; "
                        f"put quotation marks around a cell that holds {separator!r}"
                    )
                if line > start:
                    rows.append(dict(zip(columns, cells + [""] * len(header), strict=False)))
        except ValueError as error:
            failures.append(error)
            continue
        key = str(named(column or "text", columns))
        if header.count(key) > 1:
            raise ValueError(f"{header.count(key)} columns are called {key!r}; rename all but one")
        return Table(columns, rows, key, separator, has_bom)
    raise failures[0]


def _json_row(line: str) -> Row:
    """A line that is no object is kept, as a row without a text."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(row := json.loads(line), dict):
            return row
    return {"unreadable_line": line}


def _json(text: str, lines: list[str], column: str | None) -> Table:
    try:  # one document, in place of lines
        whole = json.loads(text)
        lines = list(map(json.dumps, whole if isinstance(whole, list) else [whole]))
    except (ValueError, RecursionError) as error:
        if lines[0].lstrip().startswith("["):
            raise ValueError(f"it is not JSON: {error}") from None
    rows = list(map(_json_row, lines))
    columns = {key: key for row in rows for key in row}
    if not (key := named(column or "text", columns)):
        found = ", ".join(islice(columns, 20))
        raise ValueError(
            f"no line is a JSON object with {column or 'text'!r}; give --column. There is {found}"
        )
    return Table(columns, rows, key, is_json=True)


def read(path: Path, column: str | None) -> Table:
    """The file's ending tells its format. Failing that, it is CSV if the text's column is named."""
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    try:
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MB; split it")
        text, suffix = data.decode("utf-8-sig"), path.suffix.lower()
        lines = [line.rstrip("\n") for line in io.StringIO(text, newline=None) if line.strip()]
        if "\0" in text[:4]:
            raise UnicodeError  # UTF-16 without its mark
        if not lines:
            raise ValueError("it is empty")
        if suffix in JSON_SUFFIXES or (not suffix and lines[0].startswith("{")):
            return _json(text, lines, column)
        if suffix in CSV_SUFFIXES or column or ("\t" in lines[0] and named("text", lines[0].split("\t"))):
            return _csv(text, column, data.startswith(codecs.BOM_UTF8))
        return Table({"text": "text"}, [{"text": line} for line in lines], "text")
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as that, or as CSV UTF-8") from None
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
