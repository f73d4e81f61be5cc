"""Loads the C library, with its own headers as the declarations."""

import ctypes
import io
import re
import sys
from importlib.resources import files
from typing import Any

import cffi
from cffi.recompiler import make_py_source

Pointer = Any  # cffi's values have no useful static type

_PACKAGE = files("_canonical_llama")
_PUBLIC_HEADER = (_PACKAGE / "canonical_llama.h").read_text(encoding="utf-8")
_NOT_FOR_CFFI = re.compile(r"^#ifdef __cplusplus\n.*\n|^#(.*\\\n)*.*|\bCL_API\b", re.MULTILINE)
_SUFFIX = {"win32": "dll", "darwin": "dylib"}.get(sys.platform, "so")


def _declared(headers: str) -> Any:
    """cffi's out-of-line kind of FFI. The other takes a lock, on which a finalizer can deadlock."""
    parser: Any = cffi.FFI()
    parser.cdef(_NOT_FOR_CFFI.sub("", headers))
    source, module = io.StringIO(), dict[str, Any]()
    make_py_source(parser, "declarations", source)
    exec(source.getvalue(), module)
    return module["ffi"]


ffi: Any = _declared(_PUBLIC_HEADER + (_PACKAGE / "binding.h").read_text(encoding="utf-8"))
lib: Any = ffi.dlopen(str(_PACKAGE / f"canonical_llama.{_SUFFIX}"))

HOST_SYMBOLS = re.findall(r"CL_SYMBOL\((\w\w+)\)", _PUBLIC_HEADER)


class BadLogits(ValueError):
    """The model's fault, unless a logits processor made them."""


_FAILURES: dict[int, tuple[type[Exception], str]] = {
    lib.CL_OUT_OF_MEMORY: (MemoryError, "out of memory"),
    lib.CL_NOT_ALLOWED: (RuntimeError, "no token that the logits permit keeps the text canonical"),
    lib.CL_BAD_LOGITS: (BadLogits, "the logits contain NaN or are all -inf"),
    lib.CL_HOST_CLOSED: (ValueError, "the Llama is closed, and this vocabulary needs its tokenizer"),
    lib.CL_GRAMMAR_FAILED: (ValueError, "no token of this vocabulary can continue the grammar's text"),
    lib.CL_CONFLICT: (
        ValueError,
        "the grammar conflicts with logit bias or logits processors: they forbid every token that it permits",
    ),
}


def pointer_to(value: Any, kind: str = "void *") -> Pointer:
    """Convert a pointer from ctypes to cffi."""
    return ffi.cast(kind, ctypes.cast(value, ctypes.c_void_p).value or 0)


def text_at(pointer: Pointer) -> str:
    return str(ffi.string(pointer), errors="replace")


def check(status: int) -> None:
    if status:
        kind, message = _FAILURES.get(status, (ValueError, "bad argument"))
        raise kind(message)


def create(constructor: Any, *arguments: Any) -> Pointer:
    """Call a constructor whose last parameter is a `cl_error`."""
    error = ffi.new("cl_error *")
    pointer = constructor(*arguments, error)
    if not pointer:
        raise (MemoryError if error.status == lib.CL_OUT_OF_MEMORY else ValueError)(text_at(error.message))
    return pointer
