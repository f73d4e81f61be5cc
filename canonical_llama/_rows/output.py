"""The rows with their new columns, in a file that a later run goes on with."""

import contextlib
import csv
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from canonical_llama._rows.cells import as_text, for_spreadsheet
from canonical_llama._rows.table import CSV_SUFFIXES, JSON_SUFFIXES, Row, Table, records


class OutputFile:
    """Its rows are in the input's order. A hidden file beside it says which run wrote them."""

    def __init__(self, path: Path, table: Table, new_columns: list[str], run: dict[str, str]) -> None:
        """Reads what is there, and changes nothing."""
        self._path, self._table, self._new, self._run = path, table, new_columns, run
        self._is_file = path.is_file() or not path.exists()
        self._real, suffix = path.resolve(), path.suffix.lower()
        if suffix in (".xlsx", ".xls", ".ods", ".parquet"):
            raise ValueError(f"cannot write {suffix} files; give -o a .csv or .jsonl file")
        self._run_file = self._real.with_name(f".{self._real.name}.run")
        self._is_json = suffix in JSON_SUFFIXES or (suffix not in CSV_SUFFIXES and table.is_json)
        separator = table.separator or ","
        self._separator = {".tsv": "\t", ".csv": separator.replace("\t", ",")}.get(suffix, separator)
        # What was not in a spreadsheet before must not become a formula in one.
        self._given_cell = as_text if table.separator else for_spreadsheet
        self._headings = [*map(self._given_cell, table.columns.values()), *map(for_spreadsheet, new_columns)]
        self._header = "" if self._is_json else "\ufeff" * table.has_bom + self._csv_line(self._headings)
        self.answers: list[Row] = []
        self._is_mended = False
        if path.is_file() and (data := path.read_bytes().rstrip(b"\0")):  # a crash can leave zeros
            self._check_run()
            self._read(data)

    def _refusal(self, cause: str) -> FileExistsError:
        return FileExistsError(f"{self._path} {cause}, so it is left alone; give -o another file")

    def _check_run(self) -> None:
        if not self._run_file.exists():
            raise self._refusal("is there already, and not from this command")
        theirs = json.loads(self._run_file.read_bytes())
        if differing := [name for name in self._run if theirs.get(name) != self._run[name]]:
            raise self._refusal(f"was written with another {' and '.join(differing)}")

    def _read(self, data: bytes) -> None:
        opening = (self._header or self._line(0, {})[:-2]).encode(errors="backslashreplace")
        if b"\n" not in data and not opening.startswith(data[: len(opening)]):
            raise self._refusal("is not what this command wrote")
        try:
            text = data[: data.rfind(b"\n") + 1].decode("utf-8-sig")  # without a torn line
            for at, (given, new) in enumerate(
                self._json_rows(text) if self._is_json else self._csv_rows(text)
            ):
                if at >= len(self._table.rows) or given != self._given(at):
                    raise self._refusal(f"does not match the input at row {at + 1:,}")
                self.answers.append(new)
        except (ValueError, LookupError, AttributeError, TypeError):
            raise self._refusal(f"is damaged after row {len(self.answers):,}") from None

    def _json_rows(self, text: str) -> Iterator[tuple[object, Row]]:
        for row in map(json.loads, filter(str.strip, text.split("\n"))):
            new = {column: row.pop(column) for column in self._new}
            yield json.dumps(row, sort_keys=True), new

    def _csv_rows(self, text: str) -> Iterator[tuple[object, Row]]:
        while text.count('"') % 2:  # torn after a line break inside a cell
            text = text[: text.rfind("\n", 0, text.rfind('"')) + 1]
        rows, width = (cells for _, cells in records(text, self._separator)), len(self._table.columns)
        if next(rows, self._headings) != self._headings:
            raise self._refusal("has other columns than this run would write")
        yield from ((cells[:width], dict(zip(self._new, cells[width:], strict=True))) for cells in rows)

    def _given(self, at: int) -> list[str] | str:
        row = self._table.rows[at]
        if self._is_json:
            return json.dumps(row, sort_keys=True)
        return [self._given_cell(row.get(column)) for column in self._table.columns]

    def _csv_line(self, cells: Iterable[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._separator).writerow(cells)
        return line.getvalue()

    def _line(self, at: int, new: Row) -> str:
        if self._is_json:
            return json.dumps(self._table.rows[at] | new, ensure_ascii=False) + "\n"
        return self._csv_line([*self._given(at), *new.values()])

    def _open(self, path: Path, mode: str) -> io.TextIOBase:
        return path.open(mode, encoding="utf-8", errors="backslashreplace", newline="")  # type: ignore[return-value]

    def _rewrite(self) -> None:
        """It is replaced whole or not at all."""
        partial = self._real.with_name(f".{self._real.name}.partial")
        with self._open(partial, "w") as file:
            if self._real.exists():
                shutil.copymode(self._real, partial)
            file.writelines([self._header, *map(self._line, range(len(self.answers)), self.answers)])
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._real)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        if self._is_file:
            if not self.answers:
                self._run_file.write_text(json.dumps(self._run))
            self._rewrite()
        try:
            with self._open(self._path, "a") as self._file:
                self._file.write("" if self._is_file else self._header)
                yield
        finally:
            if self._is_mended:
                self._rewrite()

    def write(self, at: int, new: Row) -> None:
        """The next row, or one that failed in an earlier run."""
        new = new if self._is_json else {column: for_spreadsheet(cell) for column, cell in new.items()}
        self._is_mended |= at < len(self.answers) and self.answers[at] != new
        if at == len(self.answers):
            self._file.write(self._line(at, new))
            self._file.flush()
        self.answers[at : at + 1] = [new]
