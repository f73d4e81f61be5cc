"""The rows with their new columns, in a file that belongs to the person who reads and corrects it.

1. A run adds rows at the end, in the input's order. The bytes of the rows that are there stay as they are.
2. The one exception is a failed row that is exactly as a run wrote it. That is replaced by a new attempt.
3. An end that cannot be read is overwritten only by a row that begins with the same text.
4. Nothing is written once another program has saved the file. The next run goes on from what that saved.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from canonical_llama._files import replace_whole
from canonical_llama._rows.cells import error_of, has_failed
from canonical_llama._rows.formats import format_for
from canonical_llama._rows.run_file import RunFile
from canonical_llama._rows.table import Row, Table, as_text

_LINE_BREAKS = re.compile(r"\s*\n|\r(?=.)")


def _encoded(text: str) -> bytes:
    """Text of ours, in which a lone surrogate from a JSON input is written as its escape."""
    return text.encode(errors="backslashreplace")


def _without_fractions(data: bytes) -> bytes:
    """A probability's digits differ from run to run, by llama.cpp's rounding."""
    return re.sub(rb"\b0\.\d*", b"0", data)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    """What changes when a file is saved, whether in place or by renaming another."""
    return status.st_ino, status.st_size, status.st_mtime_ns


class OutputFile:
    def __init__(self, path: Path, table: Table, new_columns: list[str], run: Mapping[str, str]) -> None:
        """Reads what is there, and changes nothing. The last of the `new_columns` is for errors."""
        self._path, self._real, self._table = path, path.resolve(), table
        self._is_device = path.exists() and not path.is_file()
        self._run_file, self._blank = RunFile(self._real, run), dict.fromkeys(new_columns)
        self._stamp = self._current_stamp()
        data = path.read_bytes().rstrip(b"\0") if path.is_file() else b""  # a crash can leave zeros
        self._text = data.decode(errors="surrogateescape")
        self._format = format_for(path, table, new_columns, self._text)
        self.answers: list[Row] = []
        """The new columns of each row that the file has."""
        self._spans: dict[int, tuple[int, int]] = {}  # of the stored rows, in the text
        self._retried: dict[int, Row] = {}
        self._end = 0  # the byte at which the next row goes
        self._lead = self._format.opening  # what the file lacks before that row
        self._torn = b""  # what it has after that byte, and cannot be read
        if data:
            try:
                self._run_file.resume()
            except ValueError as error:
                raise self._refusal(str(error)) from None
            self._read()

    def _refusal(self, cause: str, remedy: str = "give -o another file") -> FileExistsError:
        return FileExistsError(f"{self._path} {cause}, so it is left alone; {remedy}")

    def _unreadable(self) -> FileExistsError:
        cause = f"cannot be read after row {len(self.answers):,}"
        return self._refusal(cause, "mend or delete what follows that row, or give -o another file")

    # ---- Reading ----

    def _read(self) -> None:
        text, form, rows = self._text, self._format, self._table.rows
        end = form.body_start(text)
        if form.opening and not end and not _encoded(form.opening).startswith(self._stored(0, len(text))):
            raise self._refusal("has other columns than this run would write")
        for stored in form.read(text, end) if end or not form.opening else ():
            at, end = len(self.answers), stored.end
            while at < len(rows) and self._table.is_spacer(rows[at]) and stored.given != form.given(rows[at]):
                at += 1  # the file lacks this row of empty cells
            if at < len(rows) and stored.given == form.given(rows[at]):
                self.answers += [self._blank] * (at - len(self.answers)) + [stored.new]
                self._spans[at] = stored.start, stored.end
            elif not stored.is_blank:
                raise self._refusal(f"does not match the input at row {at + 1:,}")
        if end and form.after:
            line_breaks = _LINE_BREAKS.match(text, end)
            self._lead, end = ("", line_breaks.end()) if line_breaks else (form.after, end)
        elif end:
            self._lead = ""
        self._end = len(self._stored(0, end))
        if text[end:].strip() not in ("", form.closing.strip()):
            self._torn = self._stored(end, len(text))
            if len(self.answers) == len(rows):
                raise self._unreadable()

    def _stored(self, start: int, end: int) -> bytes:
        return self._text[start:end].encode(errors="surrogateescape")

    def unanswered(self) -> list[int]:
        """The rows that failed and that nobody has edited since, and then those that are missing."""
        failed = [
            at
            for at, new in enumerate(self.answers)
            if has_failed(new) and self._run_file.wrote_error(error_of(new))
        ]
        return [*failed, *range(len(self.answers), len(self._table.rows))]

    # ---- Writing ----

    def _current_stamp(self) -> tuple[int, int, int] | None:
        return _stamp(self._path.stat()) if self._path.is_file() else None

    def _check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            remedy = "close it, and the same command does the rest"
            raise self._refusal("was changed by another program during the run", remedy)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        self._check_unchanged()
        if not self._is_device:
            self._run_file.save()
        try:
            with self._path.open("r+b" if self._stamp else "wb") as file:
                self._file: BinaryIO = file
                self._stamp = self._current_stamp()
                yield
        except FileExistsError:
            self._retried.clear()  # a refusal leaves the file alone
            raise
        finally:
            if self._retried:
                self._replace_retried()
        self._check_unchanged()

    def write(self, at: int, new: Row) -> None:
        """Write one of the `unanswered` rows, which come in order."""
        if has_failed(new) and not self._is_device:
            self._run_file.record_error(error_of(new))
        if at < len(self.answers):
            if list(map(as_text, new.values())) != list(map(as_text, self.answers[at].values())):
                self._retried[at] = self.answers[at] = new
            return
        form = self._format
        self._append(
            _encoded(self._lead + form.before(at) + form.line(self._table.rows[at], new) + form.after)
        )
        self.answers.append(new)

    def _append(self, entry: bytes) -> None:
        data = entry + _encoded(self._format.closing)
        if not _without_fractions(data).startswith(_without_fractions(self._torn)):
            raise self._unreadable()
        self._check_unchanged()
        if not self._is_device:
            self._file.seek(self._end)
            self._file.truncate()
        self._file.write(data)
        self._file.flush()
        if not self._is_device:
            self._stamp = _stamp(os.fstat(self._file.fileno()))
        self._end, self._lead, self._torn = self._end + len(entry), "", b""

    def _replace_retried(self) -> None:
        pieces, position, stored_bytes = [], 0, 0
        for at, new in self._retried.items():
            start, end = self._spans[at]
            pieces += [self._stored(position, start), _encoded(self._format.line(self._table.rows[at], new))]
            stored_bytes += len(self._stored(position, end))
            position = end
        self._check_unchanged()
        pieces.append(self._real.read_bytes()[stored_bytes:])
        replace_whole(self._real, pieces, check=self._check_unchanged)
        self._stamp = self._current_stamp()
