"""Lets threads take turns with a `Llama`'s own context."""

import contextlib
import threading
import time
from collections.abc import Iterator

_PATIENCE = 0.5  # seconds that a stream may go unread before others get a turn


class Turns:
    def __init__(self) -> None:
        self._free = threading.Condition()
        self._keepers: tuple[object, ...] = ()
        self._kept_until = 0.0

    @contextlib.contextmanager
    def taken(self, stream: int | None = None) -> Iterator[None]:
        """A `stream` keeps its turn between steps, since each change of turns evaluates a prompt again."""
        thread = threading.get_ident()
        with self._free:
            while thread not in self._keepers and stream not in self._keepers:
                if (left := self._kept_until - time.monotonic()) <= 0:
                    break
                self._free.wait(left)
            self._keepers = (thread,)  # so that it may take its turn again meanwhile
            try:
                yield
            finally:
                self._keepers = (thread, stream) if stream else ()
                self._kept_until = time.monotonic() + _PATIENCE if stream else 0
                self._free.notify_all()
