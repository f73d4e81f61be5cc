"""`canonical-llama run`: becomes one of llama.cpp's own programs, with the filter loaded into it."""

import os
import re
import shutil
import signal
import stat
import struct
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from canonical_llama._cli import terminal

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # as a shell has them
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_INTERP = 3
_INTERPRETER = re.compile(rb"#![ \t]*([^\s\0]+)")
_PART_OF_MACOS = re.compile("/(System|bin|sbin|usr(?!/local/))/")  # under System Integrity Protection
_NO_WAY_IN = "so no library can be loaded into it"


def _say(message: str) -> None:
    print(f"canonical-llama: {terminal.one_line(message)}", file=sys.stderr, flush=True)


def _head(program: Path) -> bytes:
    """Empty for a program that may be run but not read."""
    if not os.access(program, os.R_OK):
        return b""
    with program.open("rb") as file:
        return file.read(1 << 16)


def _is_static(head: bytes) -> bool:
    """Whether this start of a file is that of an executable that names no dynamic loader."""
    if not head.startswith(_ELF_64_LITTLE_ENDIAN):
        return False
    start, size, count = struct.unpack_from("<32xQ14xHH", head)
    return all(struct.unpack_from("<I", head, start + at * size) != (_PT_INTERP,) for at in range(count))


def _is_privileged(program: Path) -> bool:
    status = program.stat()
    if status.st_mode & stat.S_ISUID and status.st_uid != os.getuid():
        return True
    if status.st_mode & stat.S_ISGID and status.st_gid != os.getgid():
        return True
    if sys.platform == "linux":
        return os.getuid() != 0 and "security.capability" in os.listxattr(program)
    describe = ["/usr/bin/codesign", "-dv", "--entitlements", "-", str(program)]
    signature = subprocess.run(describe, capture_output=True, check=False)
    return b"runtime)" in signature.stderr and b"allow-dyld-environment-variables" not in signature.stdout


def _obstacle(name: str, program: Path) -> str | None:
    """Why the loader will ignore the library, which then cannot say so itself."""
    try:
        if interpreter := _INTERPRETER.match(_head(program)):
            program = Path(os.fsdecode(interpreter[1]))
            name = f"{name} is run by {program}, which"
        if sys.platform == "darwin" and _PART_OF_MACOS.match(str(program.resolve())):
            return (
                f"{name} is protected by macOS and drops DYLD_INSERT_LIBRARIES, also for what it starts. "
                "Put `canonical-llama run --` directly before the llama.cpp program"
            )
        if _is_privileged(program):
            kinds = "set-user-ID, set-group-ID, given capabilities or hardened"
            return f"{name} is protected ({kinds}), {_NO_WAY_IN}"
        return f"{name} is linked statically, {_NO_WAY_IN}" if _is_static(_head(program)) else None
    except (OSError, struct.error):
        return None  # starting it gives the better error


def _prepend(environment: dict[str, str], name: str, value: object) -> None:
    environment[name] = ":".join(filter(None, [str(value), environment.get(name)]))


def _environment(yield_above: float) -> dict[str, str]:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    library = Path(str(files("_canonical_llama") / f"libcanonical_llama_preload.{suffix}"))
    if ":" in str(library):
        raise RuntimeError(f"the loader cannot take a path with a colon: install elsewhere than {library}")
    environment = {**os.environ, "CANONICAL_LLAMA_YIELD_ABOVE": str(yield_above), "CANONICAL_LLAMA_RUN": "1"}
    if sys.platform == "darwin":
        _prepend(environment, "DYLD_INSERT_LIBRARIES", library)
    elif " " in str(library):  # LD_PRELOAD splits at spaces, and the search path does not
        _prepend(environment, "LD_LIBRARY_PATH", library.parent)
        _prepend(environment, "LD_PRELOAD", library.name)
    else:
        _prepend(environment, "LD_PRELOAD", library)
    return environment


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- PROGRAM [ARGS]...", show_default=False)],
    yield_above: Annotated[
        float,
        typer.Option(
            metavar="P",
            envvar="CANONICAL_LLAMA_YIELD_ABOVE",
            help="Leave a step unmasked if more than P of its probability would be rejected, which keeps "
            "the model's word. From 0 to 1; 1 always masks.",
        ),
    ] = 0.5,
) -> None:
    """Start llama-server, llama-cli or another of llama.cpp's programs with canonical sampling.

    Example: canonical-llama run -- llama-server -m model.gguf
    """
    if sys.platform not in ("linux", "darwin"):
        raise RuntimeError("run works on Linux and macOS only. Use `canonical-llama serve` instead.")
    if not 0 <= yield_above <= 1:
        raise ValueError(f"--yield-above must be from 0 to 1, not {yield_above}")
    environment = _environment(yield_above)
    program = shutil.which(command[0])
    if program and (obstacle := _obstacle(command[0], Path(program))):
        _say(f"NOT active: {obstacle}")

    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        _say(f"cannot run {command[0]}: {error.strerror}")
        raise typer.Exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE) from None
