"""Saved states, by which a recurrent or hybrid model takes tokens back."""

import ctypes
from typing import Any, NamedTuple

from canonical_llama._native.compat import api
from canonical_llama._native.host import Engine

_SPACING = 16  # tokens between states; a large model's is 150 MB to copy
_PARTIAL_ONLY = 1  # the part that cannot be trimmed


class _Checkpoint(NamedTuple):
    length: int
    ids: bytes
    state: Any


class Checkpoints:
    """At most two: one that no rewrite goes behind, and a later one that will take its place."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._saved: list[_Checkpoint] = []

    def _call(self, name: str, *arguments: Any) -> int:
        partial = getattr(api, f"llama_state_seq_{name}_ext", None)  # older hosts save everything
        context = self._engine.llm.ctx
        if partial:
            return int(partial(context, *arguments, 0, _PARTIAL_ONLY))
        return int(getattr(api, f"llama_state_seq_{name}")(context, *arguments, 0))

    def lengths(self) -> list[int]:
        """Of the states that still lie on the cached tokens, ascending."""
        cached = self._engine.cached.tobytes()
        self._saved = [each for each in self._saved if cached.startswith(each.ids)]
        return [each.length for each in self._saved]

    def forget(self) -> None:
        self._saved = []

    def next_wanted(self, floor: int) -> int | None:
        """The length at which to save next, given that nothing before `floor` will be taken back."""
        here, lengths = self._engine.llm.n_tokens, self.lengths()
        if floor >= here:
            return floor if floor and (not lengths or floor - lengths[-1] >= _SPACING) else None
        return here if not lengths or lengths[-1] <= min(floor, here - _SPACING) else None

    def save(self) -> None:
        cached = self._engine.cached
        self._saved = self._saved[-1:]
        state = (ctypes.c_uint8 * self._call("get_size"))()
        if self._call("get_data", state, len(state)) != len(state):
            raise RuntimeError("llama.cpp could not save the model's state")
        self._saved.append(_Checkpoint(len(cached), cached.tobytes(), state))

    def restore(self, most: int) -> bool:
        """Go back to the latest state of up to `most` tokens, if there is one."""
        usable = [each for each in self._saved if each.length <= most] if self.lengths() else []
        if not usable:
            return False
        state = usable[-1].state
        restored = self._call("set_data", state, len(state)) and self._engine.trim(usable[-1].length)
        if not restored:
            self._engine.trim(0)
            raise RuntimeError("llama.cpp could not restore the model's state")
        return True
