"""What the commands need to know of files."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock

MAX_LINE = 64 << 20  # and of a document of several lines
_SAMPLES, _SAMPLE_BYTES = 64, 1 << 16


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """The lock lies beside the file, where every run finds it. A device, such as a terminal, needs none."""
    with contextlib.ExitStack() as stack:
        if path.is_file() or not path.exists():
            real = path.resolve()
            real.parent.stat()  # filelock would make a folder that is missing
            lock = real.with_name(f".{real.name}.lock")
            try:
                stack.enter_context(filelock.FileLock(lock, timeout=0))
            except filelock.Timeout:
                raise FileExistsError(f"another run is writing {path}") from None
            if os.name != "nt":  # where an open file cannot be removed, and filelock does so afterwards
                stack.callback(lock.unlink, missing_ok=True)
        yield


def replace_whole(path: Path, pieces: Iterable[bytes], check: Callable[[], None] = lambda: None) -> None:
    """A crash leaves the old file or the new one. `check` comes at the last moment, and may raise."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        check()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def fingerprint(model: Path) -> str:
    """The same for a copy under any name. It reads a few megabytes, from all over the file."""
    size = model.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with model.open("rb") as file:
        for sample in range(_SAMPLES + 1):
            file.seek(max(size - _SAMPLE_BYTES, 0) * sample // _SAMPLES)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
