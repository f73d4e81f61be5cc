"""Reads CSV, a workbook, JSON or plain lines as rows, in which some columns hold the text."""

import codecs
import contextlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from canonical_llama._rows import sheets
from canonical_llama._rows.names import named, unique

Row = dict[str, Any]

JSON_SUFFIXES, CSV_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
WORKBOOK_SUFFIXES, UNREAD_SUFFIXES = (".xlsx", ".xlsm"), (".xls", ".ods", ".numbers", ".parquet")
MOST_BYTES = 256 << 20


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def is_filled(value: Any) -> bool:
    return bool(as_text(value).strip())


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]
    """Each key of the rows, and its heading, which need not be unique."""
    rows: list[Row]
    text_columns: list[str]
    separator: str | None = None  # unless it was CSV
    needs_bom: bool = False
    """Whether it seems to come from Excel, which takes a CSV for UTF-8 only if that has a byte order mark."""
    is_json: bool = False
    notes: Sequence[str] = ()
    """What was left out of the file."""

    def text_of(self, row: Row) -> str:
        """What the model reads. Of several columns, each has a line that begins with its heading."""
        if len(self.text_columns) == 1:
            return as_text(row.get(self.text_columns[0]))
        return "\n".join(
            f"{key}: {as_text(row[key])}" for key in self.text_columns if is_filled(row.get(key))
        )

    def is_spacer(self, row: Row) -> bool:
        """Whether it is a sheet's row of empty cells, which keeps its place and needs no answer."""
        return not self.is_json and not any(map(is_filled, row.values()))


def _from_sheet(sheet: sheets.Sheet, columns: Sequence[str]) -> Table:
    keys = unique(sheet.headings)
    text_columns = [str(named(column, keys)) for column in columns or ["text"]]
    for key in text_columns:
        if sheet.headings.count(key) > 1:
            raise ValueError(f"{sheet.headings.count(key)} columns are called {key!r}; rename all but one")
    rows = [dict(zip(keys, cells, strict=True)) for cells in sheet.rows]
    return Table(keys, rows, text_columns, sheet.separator, notes=sheet.notes)


def _json_row(line: str) -> Row:
    """A line that is no object is kept, as a row without a text."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(row := json.loads(line), dict):
            return row
    return {"unreadable_line": line}


def _from_json(text: str, lines: list[str], columns: Sequence[str]) -> Table:
    try:  # one document, in place of lines
        whole = json.loads(text)
        lines = list(map(json.dumps, whole if isinstance(whole, list) else [whole]))
    except (ValueError, RecursionError) as error:
        if lines[0].lstrip().startswith("["):
            raise ValueError(f"it is not JSON: {error}") from None
    rows = list(map(_json_row, lines))
    keys, text_columns = {key: key for row in rows for key in row}, []
    for column in columns or ["text"]:
        if not (key := named(column, keys)):
            found = ", ".join(islice(keys, 20))
            raise ValueError(f"no line is a JSON object with {column!r}; give --column. There is {found}")
        text_columns.append(key)
    return Table(keys, rows, text_columns, is_json=True)


def _from_text(data: bytes, suffix: str, columns: Sequence[str], encoding: str | None) -> Table:
    has_bom = data.startswith(codecs.BOM_UTF8)
    # Our own output is UTF-8, and may be given as the examples for a file in another encoding.
    text = data.decode(encoding if encoding and not has_bom and suffix not in JSON_SUFFIXES else "utf-8-sig")
    lines = [line.rstrip("\n") for line in io.StringIO(text, newline=None) if line.strip()]
    if "\0" in text[:4]:
        raise UnicodeError  # UTF-16 without its mark
    if not lines:
        raise ValueError("it is empty")
    if suffix in JSON_SUFFIXES or (not suffix and lines[0].startswith("{")):
        return _from_json(text, lines, columns)
    if suffix in CSV_SUFFIXES or columns or ("\t" in lines[0] and named("text", lines[0].split("\t"))):
        table = _from_sheet(sheets.delimited(text, columns, is_tsv=suffix == ".tsv"), columns)
        return replace(table, needs_bom=has_bom or bool(encoding))
    return Table({"text": "text"}, [{"text": line} for line in lines], ["text"], needs_bom=bool(encoding))


def read(path: Path, columns: Sequence[str] = (), encoding: str | None = None) -> Table:
    """The file's ending tells its format. Failing that, it is CSV if the text's `columns` are named."""
    with path.open("rb") as file:
        data, suffix = file.read(MOST_BYTES + 1), path.suffix.lower()
    try:
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MB; split it")
        if suffix in UNREAD_SUFFIXES:
            raise ValueError("save it as .xlsx or CSV")
        if suffix in WORKBOOK_SUFFIXES:
            return replace(_from_sheet(sheets.workbook(data, columns), columns), needs_bom=True)
        return _from_text(data, suffix, columns, encoding)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text; save it as CSV UTF-8, or give its --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    except (ValueError, LookupError) as error:  # the latter is an unknown encoding
        raise ValueError(f"cannot read {path}: {error}") from None
