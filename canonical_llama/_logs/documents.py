"""Finds the JSON values in a log: one a line, run together, indented, or as server-sent events."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_DECODER = json.JSONDecoder()
_BLANKS = re.compile(r"[ \t\r\n]*")
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
_OTHER_EVENT_FIELDS = ("event:", "id:", "retry:", ":")

END_OF_STREAM = object()


@dataclass(frozen=True)
class Unreadable:
    reason: str


Found = tuple[int, object]  # a line's number, and a value, END_OF_STREAM or an Unreadable


class _Unfinished(Unreadable):
    """The value may go on in the next line."""


def _parse(number: int, text: str) -> Iterator[Found]:
    at = 0
    while (start := _BLANKS.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, at = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if error.pos == len(text) and not start:
                yield number, _Unfinished("the JSON that starts here is cut off")
            else:
                yield number + error.lineno - 1, Unreadable(f"not JSON at column {error.colno}: {error.msg}")
            return
        except (RecursionError, ValueError):
            yield number, Unreadable("nested too deeply, or a number is too long")
            return
        yield number, value


def _nesting(text: str) -> int:
    """Counts how many more brackets a line opens than it closes."""
    bare = _STRING.sub("", text)
    return bare.count("[") + bare.count("{") - bare.count("]") - bare.count("}")


class _Document:
    """A value of several lines, unless it turns out to begin with a record that was cut off."""

    def __init__(self, number: int, text: str) -> None:
        self._number, self._lines, self._last = number, [text], text
        self.depth, self.size = _nesting(text), len(text)

    def can_take(self, text: str) -> bool:
        return not text.startswith(("{", "[")) or self._last.endswith((",", ":", "["))

    def add(self, text: str) -> None:
        self._lines.append(text)
        self._last = text or self._last
        self.depth += _nesting(text)
        self.size += len(text) + 1

    def values(self) -> Iterator[Found]:
        found = list(_parse(self._number, "\n".join(self._lines).lstrip()))
        # A line that is a whole object or array is a record, since an element of an array ends in a comma.
        whole_lines = (line for line in self._lines[1:] if line[:1] + line[-1:] in ("{}", "[]"))
        if isinstance(found[0][1], Unreadable) and len(self._lines[0]) > 1 and any(whole_lines):
            for number, line in enumerate(self._lines, self._number):
                yield from _parse(number, line.lstrip())
        else:
            yield from found


def _payload(line: bytes | None, limit: int) -> str | Unreadable:
    if line is None:
        return Unreadable(f"the line is longer than the limit of {limit >> 20} MiB")
    try:
        text = line.decode("utf-8-sig").rstrip()
    except UnicodeDecodeError:
        return Unreadable("not UTF-8; save the file as UTF-8")
    if text.startswith("data:"):
        return text[5:].removeprefix(" ")
    return "" if text.startswith(_OTHER_EVENT_FIELDS) else text


def values_in(lines: Iterable[bytes | None], limit: int) -> Iterator[Found]:
    """A line that is None had more than `limit` bytes. A document that is longer ends the reading."""
    document = None
    for number, line in enumerate(lines, 1):
        text = _payload(line, limit)
        if document and isinstance(text, str) and document.can_take(text):
            document.add(text)
            if document.size > limit:
                reason = f"the document is longer than the limit of {limit >> 20} MiB; save one record a line"
                yield number, Unreadable(reason)
                return
            if document.depth <= 0:
                yield from document.values()
                document = None
            continue
        if document:
            yield from document.values()
            document = None
        if not isinstance(text, str) or text == "[DONE]":
            yield number, END_OF_STREAM if isinstance(text, str) else text
            continue
        for found in _parse(number, text.lstrip()):
            if isinstance(found[1], _Unfinished):
                document = _Document(number, text)
            else:
                yield found
    if document:
        yield from document.values()
