"""Where an editor's suggestion ends: at a line that is indented too little, or once the time is up."""

import re
import time

from canonical_llama._requests.request import Request


class Limits:
    def __init__(self, request: Request) -> None:
        indent, self._seconds = request.least_indent, request.most_seconds
        self._dedent = indent > 0 and re.compile(rb"\n[ \t]{0,%d}(?=[^ \t])" % (indent - 1))
        self._seen, self._since = 0, 0.0

    def __bool__(self) -> bool:
        return bool(self._dedent or self._seconds > 0)

    def end_of(self, written: bytearray) -> int | None:
        self._since = self._since or time.perf_counter()
        line = max(written.rfind(b"\n", 0, self._seen), 0)
        if self._dedent and (found := self._dedent.search(written, line)):
            return found.end()
        line_end, self._seen = written.find(b"\n", self._seen), len(written)
        is_late = 0 < self._seconds < time.perf_counter() - self._since
        return line_end + 1 if is_late and line_end >= 0 else None
