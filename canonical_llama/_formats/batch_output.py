"""A batch's output file, which a later run goes on with."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from canonical_llama._files import MAX_LINE
from canonical_llama._formats.batch_lines import ID_PREFIX, BatchLine
from canonical_llama._requests.request import Json

_OPENING = f'{{"id": "{ID_PREFIX}'.encode()


class BatchOutputFile:
    def __init__(self, path: Path, run: Json) -> None:
        """Reads what is there, and changes nothing. Its replies must come from a `run` like this one."""
        self._path, self._run = path, run
        self._causes: dict[str, str | None] = {}  # for each id, the cause of its last line's error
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
                is_ours = torn[: len(_OPENING)] == _OPENING[: len(torn)] and (torn or self._causes)
                if raw.endswith(b"\n") or not is_ours:
                    message = f"line {number} of {self._path} is not a reply that this command wrote"
                    raise FileExistsError(f"{message}, so the file is left alone; give -o another") from None
                return
            self._size, self._ends_line = self._size + len(raw), raw.endswith(b"\n")

    def _note(self, reply: Json) -> None:
        if not reply["id"].startswith(ID_PREFIX):
            raise ValueError
        self._causes[reply["id"]] = _cause(reply)
        if not reply["error"]:
            self._answered[reply["custom_id"]] = reply["id"]
            theirs = reply["response"].get("run", self._run)
            for key, name in (("fingerprint", "model"), ("mode", "mode")):
                if theirs[key] != self._run[key]:
                    raise FileExistsError(
                        f"{self._path} has replies from another {name}, {theirs[name]}, and this run's is "
                        f"{self._run[name]}; give -o another file"
                    )

    def answers(self, line: BatchLine) -> bool:
        answered = None if line.problem else self._answered.get(line.custom_id)
        if answered and answered not in line.ids:
            raise FileExistsError(
                f"{self._path} answers another request under the custom_id of line {line.number}; "
                "give -o another file, or delete that reply"
            )
        return bool(answered)

    @contextlib.contextmanager
    def appending(self) -> Iterator[None]:
        with self._path.open("ab", buffering=0) as self._file:
            if self._path.is_file():
                self._file.truncate(self._size)
            self._file.write(b"" if self._ends_line else b"\n")
            yield

    def write(self, line: BatchLine, reply: Json) -> None:
        """A line that failed is tried in every run, but the same error is written once."""
        if reply["error"] and _cause(reply) in map(self._causes.get, line.ids):
            return
        data = memoryview(json.dumps(reply).encode() + b"\n")
        while data:
            data = data[self._file.write(data) :]
        self._note(reply)


def _cause(reply: Json) -> str | None:
    """Returns an error's message without the line's number, which changes as the input is edited."""
    return reply["error"]["message"].partition(": ")[2] if reply["error"] else None
