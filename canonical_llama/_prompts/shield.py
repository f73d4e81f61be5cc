"""Keeps a message's text apart from the template's, so that only the template writes markers.

A dot goes after each character that could begin a marker, and is taken out again as the prompt is tokenized.
"""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from canonical_llama._checking.position import Position, flags_for
from canonical_llama._checking.tables import Tables
from canonical_llama._requests.request import Refusal

DOT = "\u2e31"  # printable, so that a template which prints a Python object does not escape it
_DOTS = re.compile(f"{DOT}({DOT}?)")

Tokenize = Callable[..., list[int]]


def _parsed(tokenize: Tokenize, text: str) -> list[int]:
    return tokenize(text.encode(), add_bos=False, special=True)


class Shield:
    def __init__(self, tables: Tables, template: str) -> None:
        """Markers are control tokens, and added tokens that the template uses. Gemma's `<b>` is neither."""
        self._tables = tables
        texts = {token: tables.piece(token).decode(errors="replace").strip() for token in tables.specials}
        self.markers = {
            token: text
            for token, text in texts.items()
            if len(text) > 1
            if tables.is_hidden(token)
            or tables.ends_generation(token)
            or text[:2] == "<|"
            or text in template
        }
        leads = {
            f"{text[0]}(?={re.escape(text[1:])})" if text[0].isalnum() else re.escape(text[0])
            for text in self.markers.values()
        }
        self._leads = re.compile("|".join([DOT, *leads]))

    def over(self, value: Any, wanted: Callable[[str], bool] = bool) -> Any:
        """Copies a JSON value, with dots that break up any marker in the strings that are `wanted`."""
        if isinstance(value, dict):
            return {self.over(key, wanted): self.over(each, wanted) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.over(each, wanted) for each in value]
        if isinstance(value, str) and self._leads.search(value) and wanted(value):
            return self._leads.sub(rf"\g<0>{DOT}", value)
        return value

    def among(self, ids: list[int]) -> list[int]:
        return [token for token in ids if token in self.markers]

    def ids(self, tokenize: Tokenize, text: str) -> list[int]:
        """Tokenizes a prompt without its dots, so that markers in messages stay text. It adds no BOS."""
        ids = _parsed(tokenize, bare := _DOTS.sub(r"\1", text))
        if bare == text or self.among(ids) == self.among(shielded := _parsed(tokenize, text)):
            return ids
        return self.without_dots(tokenize, shielded)

    def without_dots(self, tokenize: Tokenize, shielded: Sequence[int]) -> list[int]:
        ids: list[int] = []
        for are_markers, group in groupby(shielded, self.markers.__contains__):
            text = b"".join(self._tables.texts(run := list(group))).decode(errors="replace")
            if not are_markers and DOT in text:
                run = _parsed(tokenize, text := _DOTS.sub(r"\1", text))
                run = self._spelled(ids, text) if self.among(run) else run
            ids += run
        return ids

    def _spelled(self, before: list[int], text: str) -> list[int]:
        position = Position(self._tables, flags_for("viable", "allow"))
        position.feed(before[-1:])
        ids = position.spell(text.encode())
        if ids is None or self.among(ids):
            raise Refusal("a message holds a marker that this vocabulary cannot write as text", "messages")
        return ids
