"""A batch's output file, which a later run goes on with."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from canonical_llama._generation.completion import Json
from canonical_llama._logs.lines import MAX_LINE
from canonical_llama._openai.batch_lines import ID_PREFIX, Line

_OPENING = f'{{"id": "{ID_PREFIX}'.encode()


class Output:
    def __init__(self, path: Path) -> None:
        """Reads what is there, and changes nothing."""
        self._path = path
        self.failed: dict[str, bool] = {}  # by the id of each line that is there
        self._answered: dict[str | int, str] = {}  # the id of each custom_id's reply
        self._size, self._ends_line = 0, True
        if path.is_file():
            with path.open("rb") as file:
                self._read(file)

    def _read(self, file: BinaryIO) -> None:
        for number, raw in enumerate(iter(lambda: file.readline(16 * MAX_LINE), b""), 1):
            try:
                if raw.strip():
                    self._note(json.loads(raw))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                torn = raw.rstrip(b"\0")  # a crash of the machine can leave zeros
                if (
                    raw.endswith(b"\n")
                    or not (torn or self.failed)
                    or torn[: len(_OPENING)] != _OPENING[: len(torn)]
                ):
                    message = f"line {number} of {self._path} is not a reply that this command wrote"
                    raise FileExistsError(f"{message}, so the file is left alone; give -o another") from None
                return
            self._size, self._ends_line = self._size + len(raw), raw.endswith(b"\n")

    def _note(self, reply: Json) -> None:
        if not reply["id"].startswith(ID_PREFIX):
            raise ValueError
        self.failed[reply["id"]] = bool(reply["error"])
        if not reply["error"]:
            self._answered[reply["custom_id"]] = reply["id"]

    def has(self, line: Line) -> bool:
        if not line.problem and self._answered.get(line.custom_id, line.id) != line.id:
            raise FileExistsError(
                f"{self._path} answers another request under the custom_id of line {line.number}; "
                "give -o another file, or delete that reply"
            )
        return line.id in self.failed

    @contextlib.contextmanager
    def appending(self) -> Iterator[None]:
        with self._path.open("ab", buffering=0) as self._file:
            if self._path.is_file():
                self._file.truncate(self._size)
            self._file.write(b"" if self._ends_line else b"\n")
            yield

    def write(self, reply: Json) -> None:
        data = memoryview(json.dumps(reply).encode() + b"\n")
        while data:
            data = data[self._file.write(data) :]
        self._note(reply)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Output]:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:24]
    try:
        lock = filelock.FileLock(Path(tempfile.gettempdir(), f"canonical-llama-{name}.lock")).acquire(
            timeout=0
        )
    except filelock.Timeout:
        raise FileExistsError(f"another run is writing {path}") from None
    with lock:
        yield Output(path)
