"""The hidden file beside an output, which says what run wrote it.

Its first line is a JSON object with a digest of each argument. Each further line is the digest of an error
message that was written, by which a later run tells a failed row from a person's note.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canonical_llama._files import replace_whole

# A run file of release 0.4.0 has only the first line, so that release's messages are known by their form.
_UNLISTED_ERRORS = re.compile(
    r"the row has no text, or its line is not a JSON object"
    r"|the text and its answer need [\d,]+ tokens; the context has [\d,]+"
    r"|a text can have [\d,]+ characters, and this has [\d,]+"
    r"|a value had not ended after [\d,]+ tokens"
    r"|the list \S* had not ended after \d+ items"
    r"|the model found no value that meets the field's schema"
    r"|the likeliest record does not meet the schema: \{.*\}"
)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class RunFile:
    def __init__(self, output: Path, run: Mapping[str, str]) -> None:
        """`run` has a digest for each argument that the answers depend on."""
        self._path, self._run = output.with_name(f".{output.name}.run"), run
        self._errors: set[str] = set()

    def save(self) -> None:
        replace_whole(self._path, ["\n".join([json.dumps(self._run), *sorted(self._errors)]).encode()])

    def resume(self) -> None:
        """Raise `ValueError`, with what is wrong with the output, unless the same run wrote it."""
        if not self._path.exists():
            raise ValueError("is there already, and not from this command")
        first, _, errors = self._path.read_text("utf-8-sig", errors="replace").partition("\n")
        try:
            theirs = json.loads(first)
        except (ValueError, RecursionError):
            theirs = None
        if not isinstance(theirs, dict):
            raise ValueError(f"cannot be resumed, because {self._path} is damaged")
        if "--locale" in self._run:  # it may be added, since a row's error can ask for it
            theirs.setdefault("--locale", self._run["--locale"])
        if differing := [name for name in {**self._run, **theirs} if theirs.get(name) != self._run.get(name)]:
            raise ValueError(f"was written with another {' and '.join(differing)}")
        self._errors = set(errors.split())

    def record_error(self, message: str) -> None:
        if digest(message) not in self._errors:
            self._errors.add(digest(message))
            with self._path.open("a") as file:
                file.write(f"\n{digest(message)}")

    def wrote_error(self, message: str) -> bool:
        return digest(message) in self._errors or bool(_UNLISTED_ERRORS.fullmatch(message))
