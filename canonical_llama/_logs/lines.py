"""Reads a log a line at a time, unpacking it if need be."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from canonical_llama._files import MAX_LINE


def _lines(file: BinaryIO) -> Iterator[bytes | None]:
    """Yields each line, or None in the place of one that is too long."""
    while line := file.readline(MAX_LINE + 1):
        if len(line) <= MAX_LINE:
            yield line
            continue
        while line and not line.endswith(b"\n"):
            line = file.readline(MAX_LINE)
        yield None


def lines_of(source: io.BufferedReader, name: str) -> Iterator[bytes | None]:
    try:
        file: Any = gzip.GzipFile(fileobj=source) if source.peek(2).startswith(b"\x1f\x8b") else source
        encoding = json.detect_encoding(file.peek(4)[:4])
        if not encoding.startswith("utf-8"):
            raise ValueError(f"{name} is in {encoding[:6].upper()}; save it as UTF-8")
        yield from _lines(file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is a damaged or cut-off gzip file: {error}") from None
