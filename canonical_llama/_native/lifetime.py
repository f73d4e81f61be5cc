"""The owner of everything that we make on a loaded model, which must all be freed before the model is."""

import atexit
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

_BY_MODEL: "weakref.WeakKeyDictionary[Any, Lifetime]" = weakref.WeakKeyDictionary()
_REGISTRY_LOCK = threading.RLock()


class Lifetime:
    """Enter it while using the model. If the `Llama` is closed meanwhile, it is freed once all have left.

    So `llm.close()` is safe from any thread and from any callback, and it never blocks.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._users: list[int] = []  # A thread is listed once for each time that it has entered.
        self._is_closed = False
        self._exiting_thread: int | None = None
        self._contexts: list[Callable[[], None]] = []  # Each of these frees one.
        self._on_close = ExitStack()
        self._postponed = ExitStack()  # This holds the rest of a `close` that had to wait.

    @classmethod
    def of(cls, llm: Any) -> "Lifetime":
        with _REGISTRY_LOCK:
            if (lifetime := _BY_MODEL.get(llm._model)) is None:
                lifetime = _BY_MODEL[llm._model] = cls()
                # Some programs close the inner model directly. On both stacks the last callback runs first.
                for stack in (llm._model._exit_stack, llm._stack):
                    stack.callback(partial(lifetime._close, stack))
            return lifetime

    @property
    def is_open(self) -> bool:
        return not self._is_closed and self._exiting_thread in (None, threading.get_ident())

    def __enter__(self) -> None:
        with self._changed:
            self._users.append(threading.get_ident())

    def __exit__(self, *_exception: object) -> None:
        with self._changed:
            self._users.remove(threading.get_ident())
            if self._users:
                return
            if self._exiting_thread:
                self._changed.notify_all()
            if self._is_closed:
                self._release()
                self._postponed.close()

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call back just before the model is freed."""
        self._on_close.callback(callback)

    def own_context(self, free: Callable[[], None]) -> None:
        """`free` is called once: by `free_context`, before the model is freed, or when Python exits."""
        with self._changed:
            self._contexts.append(free)

    def free_context(self, free: Callable[[], None]) -> None:
        with self._changed:
            if free in self._contexts:
                self._contexts.remove(free)
                free()

    def _free_contexts(self) -> None:
        for free in list(self._contexts):
            self.free_context(free)

    def _release(self) -> None:
        self._free_contexts()
        self._on_close.close()

    def _close(self, stack: ExitStack) -> None:
        with self._changed:
            self._is_closed = True
            if self._users:
                self._postponed.push(stack.pop_all())
            else:
                self._release()

    def free_contexts_at_exit(self) -> None:
        """A thread that is still at work gets an error at its next step, and is waited for until then."""
        with self._changed:
            if self._contexts:
                self._exiting_thread = threading.get_ident()
                self._changed.wait_for(lambda: set(self._users) <= {self._exiting_thread})
                self._free_contexts()


@atexit.register
def _free_all_contexts() -> None:
    """Metal aborts the process if a context outlives Python, and finalizers may no longer run by then."""
    for lifetime in list(_BY_MODEL.values()):
        lifetime.free_contexts_at_exit()
