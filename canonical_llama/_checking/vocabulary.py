"""The public vocabulary and cursor."""

import codecs
import os
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import numpy as np
import numpy.typing as npt
from llama_cpp import Llama

from canonical_llama._checking.position import SPELL_CONTROL, Position, Rule, SpelledSpecials, flags_for
from canonical_llama._checking.tables import Tables
from canonical_llama._native.host import Model

CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Cursor:
    """A position in a token sequence. Get one from `Vocabulary.cursor`."""

    __slots__ = ("_position",)

    def __init__(self, position: Position) -> None:
        self._position = position

    def allows(self, token: int) -> bool:
        """Whether the sequence can still become canonical after this token."""
        return self._position.allows(self._position.tables.token(token))

    def can_end(self) -> bool:
        """Whether the sequence is canonical as it stands."""
        return self._position.can_end()

    def push(self, token: int) -> None:
        """Move past a token. Raises ValueError, and changes nothing, if it is not allowed."""
        tables = self._position.tables
        token = tables.token(token)
        if not self._position.push(token):
            raise ValueError(f"token {token} ({tables.piece(token)!r}) is not allowed here")

    def mask(self) -> npt.NDArray[np.bool_]:
        """`allows` for every token."""
        return self._position.mask()

    def copy(self) -> "Cursor":
        return Cursor(self._position.copy())

    __copy__ = copy

    def __deepcopy__(self, _memo: object) -> "Cursor":
        return self.copy()


class Vocabulary:
    """A model's tokenizer, as tables for checking. Threads may share it."""

    def __init__(self, tables: Tables, owner: Llama | None = None) -> None:
        self._tables = tables
        self._owner = owner  # a Llama closes its model when it is collected

    @classmethod
    def from_gguf(cls, path: str | os.PathLike[str]) -> "Vocabulary":
        """Read a GGUF file's vocabulary, and none of its weights."""
        return cls(Tables.from_file(Path(path)))

    @classmethod
    def from_llama(cls, llm: Llama) -> "Vocabulary":
        """The vocabulary of a loaded model, whose file must still be there."""
        return cls(Tables.of(Model(llm), for_checking=True), llm)

    def __len__(self) -> int:
        return self._tables.size

    def is_canonical(self, ids: Iterable[int]) -> bool:
        """Whether the tokenizer would write exactly these ids for their text."""
        return self._tables.is_canonical(self._tables.ids(ids))

    def canonicalize(self, ids: Iterable[int]) -> list[int]:
        """The tokenizer's ids for the same text, except that ordinary pieces never become a control token.

        Raises ValueError if the ids are not text that the tokenizer can write.
        """
        return canonicalize(Position(self._tables), self._tables.ids(ids))

    def cursor(
        self, ids: Iterable[int] = (), *, rule: Rule = "viable", spelled_specials: SpelledSpecials = "refuse"
    ) -> Cursor:
        """A cursor after `ids`. If they are not viable, they are taken as given and checking resumes."""
        position = Position(self._tables, flags_for(rule, spelled_specials))
        position.feed(self._tables.ids(ids))
        return Cursor(position)


def tables_of(vocab: Vocabulary) -> Tables:
    if not isinstance(vocab, Vocabulary):
        raise TypeError(f"expected a canonical_llama.Vocabulary, not {type(vocab).__name__}")
    return vocab._tables


def canonicalize(start: Position, ids: list[int]) -> list[int]:
    result = start.copy(start.flags | SPELL_CONTROL).respell(ids, strip=True, must_end=bool(ids))
    if result is None:
        raise ValueError(f"the ids have no canonical form: {_why_unwritable(start, ids)}")
    return result


def _why_unwritable(start: Position, ids: list[int]) -> str:
    pieces = list(map(start.tables.piece, ids))
    data = b"".join(pieces)
    text = data if start.can_end() else data.lstrip(CONTINUATION_BYTES)
    try:
        if codecs.utf_8_decode(text)[1] < len(text):
            return "they end inside a character, so they are not UTF-8 text"
    except UnicodeDecodeError as error:
        at = bisect_right(list(accumulate(map(len, pieces))), len(data) - len(text) + error.start)
        return f"they are not UTF-8 text, at index {at} ({pieces[at]!r})"
    kept = " around their special tokens" * any(map(start.tables.is_barrier, ids))
    return f"the tokenizer cannot write their text{kept}"
