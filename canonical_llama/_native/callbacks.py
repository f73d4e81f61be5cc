"""Lets the C engine ask a grammar that is written in Python."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from canonical_llama._native.library import Pointer, ffi, lib

_MOST_FORCED = len(ffi.new("cl_outlook *").forced)


class Grammar(Protocol):
    """A place in a grammar over bytes. Only `accept` moves it.

    One that sets `names_tokens` is asked about control tokens like any others.
    """

    def clone(self) -> "Grammar": ...

    def check(self, candidates: list[bytes]) -> list[bool]:
        """Whether each may come next. An empty one stands for the end of the text."""

    def accept(self, text: bytes) -> None: ...

    def look(self, ahead: bytes) -> tuple[bytes, bytes, bool]:
        """After `ahead`: the forced bytes, the bytes that may follow those, and whether the end may."""


class _Results(threading.local):
    """What callbacks leave for the Python code that called the engine."""

    failure: BaseException | None = None
    clone: Pointer = None


_results = _Results()


def _keep_failure(_kind: object, failure: BaseException, _traceback: object) -> None:
    _results.failure = failure


def raise_failure() -> None:
    """Raise what a callback raised, if one did."""
    failure, _results.failure = _results.failure, None
    if failure:
        raise failure


def take_clone() -> Pointer:
    """The grammar that the engine has just cloned, if any. It must outlive the new sequence."""
    clone, _results.clone = _results.clone, None
    return clone


def _clone(state: Pointer, copy: Pointer) -> int:
    copy[0] = _results.clone = ffi.new_handle(ffi.from_handle(state).clone())
    return 0


def _check(state: Pointer, candidates: Pointer, count: int, permitted: Pointer) -> int:
    texts = [ffi.unpack(each.bytes, each.size) for each in candidates[0:count]]
    permitted[0:count] = ffi.from_handle(state).check(texts)
    return 0


def _accept(state: Pointer, text: Pointer) -> int:
    ffi.from_handle(state).accept(ffi.unpack(text.bytes, text.size))
    return 0


@functools.lru_cache(maxsize=256)
def _flags(following: bytes) -> bytes:
    return bytes(byte in following for byte in range(256))


def _look(state: Pointer, ahead: Pointer, size: int, outlook: Pointer) -> int:
    forced, following, can_end = ffi.from_handle(state).look(ffi.unpack(ahead, size))
    outlook.names_tokens = getattr(ffi.from_handle(state), "names_tokens", False)
    outlook.forced_size = min(len(forced), _MOST_FORCED)
    ffi.memmove(outlook.forced, forced, outlook.forced_size)
    if len(forced) <= _MOST_FORCED:
        ffi.memmove(outlook.next, _flags(bytes(following)), 256)
        outlook.can_end = can_end
    return 0


def _callback(field: str, function: Callable[..., int]) -> Pointer:
    kind = dict(ffi.typeof("cl_grammar").fields)[field].type
    return ffi.callback(kind, function, lib.CL_GRAMMAR_FAILED, _keep_failure)


_FUNCTIONS: dict[str, Any] = {"clone": _clone, "check": _check, "accept": _accept, "look": _look}
_CALLBACKS = {field: _callback(field, function) for field, function in _FUNCTIONS.items()}


@contextlib.contextmanager
def lent(grammar: Grammar) -> Iterator[Pointer]:
    """A `cl_grammar`, from which to make a sequence."""
    state = ffi.new_handle(grammar)
    try:
        fields = {"size": ffi.sizeof("cl_grammar"), "state": state, "follows_intent": True}
        yield ffi.new("cl_grammar *", fields | _CALLBACKS)
    except ValueError:
        raise_failure()
        raise
