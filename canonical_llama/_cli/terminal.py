"""Printing, such that text from users and models cannot steer the terminal."""

import io
import json
import re
import sys
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.progress import Progress

# Control characters but for newline and tab, and those that reorder what is displayed.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def use_utf8() -> None:
    """For pipes and files, which Windows would give its ANSI code page. A terminal keeps what it displays."""
    for stream, encoding, errors in (
        (sys.stdin, "utf-8-sig", "strict"),
        (sys.stdout, "utf-8", "backslashreplace"),
        (sys.stderr, "utf-8", "backslashreplace"),
    ):
        if isinstance(stream, io.TextIOWrapper):  # a closed one is None
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else encoding, errors=errors)


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def progress_bar(*, shown: bool = True) -> Progress:
    errors = console(stderr=True)
    return Progress(
        console=errors, transient=True, redirect_stdout=False, disable=not (shown and errors.is_terminal)
    )


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(piece: bytes | str) -> str:
    text = piece if isinstance(piece, str) else piece.decode(errors="backslashreplace")
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def quoted(pieces: Iterable[bytes]) -> str:
    return " ".join(f'"{one_line(piece)}"' for piece in pieces)


def write(text: str) -> None:
    print(safe(text), end="", flush=True)


def aside(text: str) -> None:
    """A model's thought, which stays out of the answer."""
    print(safe(text), end="", file=sys.stderr, flush=True)


def note(text: str) -> None:
    console(stderr=True).print(one_line(text), style="dim", soft_wrap=True)


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value) + "\n")
