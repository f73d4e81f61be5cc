"""The C cursor with all its operations. Ids are not validated here."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import numpy.typing as npt

from canonical_llama._checking.tables import Tables
from canonical_llama._native.library import Pointer, check, ffi, lib

Rule = Literal["viable", "strict"]
SpelledSpecials = Literal["refuse", "allow"]

STRICT: int = lib.CL_STRICT
SPELL_CONTROL: int = lib.CLPY_SPELL_CONTROL


def check_choice(name: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, get_args(choices)))}, not {value!r}")


def flags_for(rule: Rule, spelled_specials: SpelledSpecials) -> int:
    check_choice("rule", rule, Rule)
    check_choice("spelled_specials", spelled_specials, SpelledSpecials)
    flags = STRICT if rule == "strict" else 0
    return flags | int(lib.CL_ALLOW_SPELLED_SPECIALS) if spelled_specials == "allow" else flags


def shared_prefix(first: Sequence[int] | npt.NDArray[np.intc], second: Sequence[int]) -> int:
    count = min(len(first), len(second))
    differences = np.flatnonzero(np.array(first[:count]) != np.array(second[:count]))
    return int(differences[0]) if len(differences) else count


class Position:
    __slots__ = ("flags", "pointer", "tables")

    def __init__(self, tables: Tables, flags: int = 0, source: "Position | None" = None) -> None:
        pointer = (
            lib.clpy_cursor_with(source.pointer, flags)
            if source
            else lib.cl_cursor_new(tables.pointer, flags)
        )
        if not pointer:
            raise MemoryError
        self.tables, self.flags = tables, flags
        self.pointer: Pointer = ffi.gc(pointer, lib.cl_cursor_free)
        self.tables.check_usable()

    def copy(self, flags: int | None = None) -> "Position":
        return Position(self.tables, self.flags if flags is None else flags, self)

    def allows(self, token: int) -> bool:
        self.tables.check_usable()
        return bool(lib.cl_cursor_allows(self.pointer, token))

    def may_choose(self, token: int) -> bool:
        """Like `allows`, but generation may end on any canonical sequence."""
        return bool(lib.clpy_cursor_may_choose(self.pointer, token))

    def can_end(self) -> bool:
        return bool(lib.cl_cursor_can_end(self.pointer))

    def push(self, token: int) -> bool:
        status = lib.cl_cursor_push(self.pointer, token)
        if status != lib.CL_NOT_ALLOWED:
            check(status)
        return not status

    def feed(self, ids: Sequence[int]) -> int:
        """Take a context as given. Returns the length up to and including its last fault, or 0."""
        return int(lib.cl_cursor_feed(self.pointer, list(ids), len(ids)))

    def follow(self, ids: list[int]) -> int:
        """Push ids while they are viable, and return how many were."""
        return int(lib.clpy_cursor_follow(self.pointer, ids, len(ids)))

    def forget(self) -> None:
        """Let anything follow, as after an unknown context."""
        self.feed([-1])

    def open_for(self, ids: list[int]) -> None:
        """Move to the end of whichever context suits these ids best."""
        lib.clpy_cursor_open(self.pointer, ids, len(ids))

    def mask(self) -> npt.NDArray[np.bool_]:
        mask = np.empty(self.tables.size, np.bool_)
        check(lib.cl_cursor_mask(self.pointer, ffi.from_buffer("bool[]", mask)))
        return mask

    @property
    def lost_its_place(self) -> bool:
        return bool(lib.clpy_cursor_lost_its_place(self.pointer))

    def spell(self, text: bytes) -> list[int] | None:
        """The tokens that write `text` from here, if any do."""
        ids, count = ffi.new("int32_t[]", 2 * len(text) + 1), ffi.new("size_t *")  # spaces may be added
        status = lib.cl_cursor_spell(self.pointer, text, len(text), ids, len(ids), count)
        if status == lib.CL_NOT_ALLOWED:
            return None
        check(status)
        return list(ffi.unpack(ids, count[0]))

    def respell(self, ids: Sequence[int], *, strip: bool = False, must_end: bool = False) -> list[int] | None:
        """The tokens that write the text of `ids`. `strip` drops whitespace as special tokens do.

        Unless they `must_end`, they may be only viable, as when the text stops inside a character.
        """
        result = lib.clpy_respell(self.pointer, list(ids), len(ids), strip)
        try:
            if result.status == lib.CL_NOT_ALLOWED:
                return None
            check(result.status)
            if must_end and not result.can_end:
                return None
            return list(ffi.unpack(result.ids, result.count)) if result.count else []
        finally:
            lib.clpy_free(result.ids)
