"""Listens to llama.cpp's log, which is the only place where some failures are told."""

import contextlib
import ctypes
import logging
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from canonical_llama._native.compat import api
from canonical_llama._native.library import Pointer, ffi, pointer_to, text_at

_ERROR = 4  # This is GGML_LOG_LEVEL_ERROR.
_CALLBACK = "void (*)(int, const char *, void *)"


class _Capture(NamedTuple):
    errors: list[str]
    hides: bool


class _ThisThread(threading.local):
    capture: _Capture | None = None
    interruption: BaseException | None = None


class _Listener:
    """llama.cpp has one log callback for the whole process. Ours is in place only while a thread listens."""

    def __init__(self) -> None:
        self.this_thread = _ThisThread()
        self._lock, self._listening = threading.RLock(), 0
        self._callback = ffi.callback(_CALLBACK, self._hear, onerror=self._keep_interruption)
        self._replaced: tuple[Any, Any] = (None, None)

    @cached_property
    def _for_ctypes(self) -> Any:
        """It is not made at import, since a host that lacks this type must get as far as being refused."""
        return api.llama_log_callback(int(ffi.cast("uintptr_t", self._callback)))

    def _hear(self, level: int, text: Pointer, data: Pointer) -> None:
        capture = self.this_thread.capture
        if capture and level == _ERROR:
            capture.errors.append(text_at(text).strip())
        if not (capture and capture.hides):
            pointer_to(self._replaced[0], _CALLBACK)(level, text, data)

    def _keep_interruption(self, _kind: object, interruption: BaseException, _traceback: object) -> None:
        """Python would drop a Ctrl-C that lands in a callback from C."""
        self.this_thread.interruption = interruption

    def __enter__(self) -> None:
        with self._lock:
            if not self._listening:
                self._replaced = _current_callback()
                api.llama_log_set(self._for_ctypes, self._replaced[1])
            self._listening += 1

    def __exit__(self, *_exception: object) -> None:
        with self._lock:
            self._listening -= 1
            if not self._listening:
                api.llama_log_set(*self._replaced)


def _current_callback() -> tuple[Any, Any]:
    """Return it with its data. An old llama.cpp cannot be asked, so there it is llama-cpp-python's."""
    if not hasattr(api, "llama_log_get"):
        return api._logger.llama_log_callback, None
    callback, data = api.llama_log_callback(), ctypes.c_void_p()
    api.llama_log_get(ctypes.byref(callback), ctypes.byref(data))
    return callback, data


_listener = _Listener()


@contextlib.contextmanager
def captured_log(*, hides: bool) -> Iterator[list[str]]:
    """List the errors that llama.cpp logs in this thread. If it `hides` them, nothing is printed."""
    this_thread, errors = _listener.this_thread, list[str]()
    outer, this_thread.capture = this_thread.capture, _Capture(errors, hides)
    try:
        with _listener:
            yield errors
    finally:
        this_thread.capture = outer
        interruption, this_thread.interruption = this_thread.interruption, None
        if interruption:
            raise interruption


def silence() -> None:
    """Hide llama.cpp's log, including the warnings that `verbose=False` lets through."""
    api._logger.logger.setLevel(logging.CRITICAL + 1)
