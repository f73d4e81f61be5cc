"""Handing llama.cpp's functions to the C library, and loading models quietly."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from llama_cpp import Llama

from canonical_llama._native.compat import api, check_supported, libraries
from canonical_llama._native.library import HOST_SYMBOLS, Pointer, ffi, pointer_to
from canonical_llama._native.log import captured_log

_DEVICE_SYMBOLS = """
    ggml_tensor_overhead ggml_init ggml_free ggml_new_tensor_1d ggml_nelements ggml_cpy ggml_reshape_2d
    ggml_top_k ggml_get_rows ggml_backend_alloc_ctx_tensors_from_buft ggml_backend_buffer_free
    ggml_backend_tensor_get llama_get_sampled_logits_ith llama_get_sampled_candidates_ith"""
_MODEST_CONTEXT = 4096


def symbols(*, device: bool = False) -> tuple[Pointer, object]:
    """A `cl_symbol` list from the loaded llama.cpp, and the names, which must outlive its use."""
    loaded = libraries()
    entries = [
        (ffi.new("char[]", name.encode()), pointer_to(getattr(library, name), "void (*)(void)"))
        for name in (_DEVICE_SYMBOLS.split() if device else HOST_SYMBOLS)
        for library in loaded
        if hasattr(library, name)
    ]
    return ffi.new("cl_symbol[]", [*entries, (ffi.NULL, ffi.NULL)]), entries


def model_destructor() -> Pointer:
    return pointer_to(libraries()[0].llama_model_free, "void (*)(void *)")


@contextlib.contextmanager
def loading(path: Path) -> Iterator[None]:
    """Turn a failure to load `path` into an error that names the cause."""
    check_supported()
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path} is not a GGUF file")
    with captured_log(hides=True) as errors:
        try:
            yield
        except ValueError as error:
            cause = (errors[0] if errors else str(error)).split(": ", 1)[-1]
            message = f"cannot load {path}, which may be cut off, damaged or newer than llama.cpp: {cause}"
            raise ValueError(message) from None


def load(path: Path, **settings: Any) -> Llama:
    with loading(path):
        return Llama(str(path), **settings)


def load_without_weights(path: Path) -> Any:
    """A `llama_model` for the caller to free."""
    with loading(path):
        params = api.llama_model_default_params()
        params.vocab_only = True
        params.n_gpu_layers = 0
        model = api.llama_model_load_from_file(os.fsencode(path), params)
        if not model:
            raise ValueError("llama.cpp gave no reason")
    return model


def trained_context(path: Path) -> int:
    model = load_without_weights(path)

    def metadata(key: bytes) -> bytes:
        value = ctypes.create_string_buffer(256)
        api.llama_model_meta_val_str(model, key, value, len(value))
        return value.value

    try:
        return int(metadata(metadata(b"general.architecture") + b".context_length") or 0)
    finally:
        api.llama_model_free(model)


def modest_context(path: Path | None) -> int:
    """Return the default size of a context that cannot grow."""
    return min((path and trained_context(path)) or _MODEST_CONTEXT, _MODEST_CONTEXT)


def withdraw_buffer_type(name: bytes) -> None:
    """Take it off the CPU's list of ways to store weights, so that no model loaded later uses its kernels."""
    library, address = libraries()[0], ctypes.c_void_p
    if not hasattr(library, "ggml_backend_cpu_reg"):  # the device registry would start up a GPU's driver
        return
    registry = ctypes.CFUNCTYPE(address)(("ggml_backend_cpu_reg", library))()
    find = ctypes.CFUNCTYPE(address, address, ctypes.c_char_p)(("ggml_backend_reg_get_proc_address", library))
    name_of = ctypes.CFUNCTYPE(ctypes.c_char_p, address)(("ggml_backend_buft_name", library))
    lister = find(registry, b"ggml_backend_dev_get_extra_bufts")
    listed = ctypes.CFUNCTYPE(ctypes.POINTER(address), address)(lister)(None)
    for at, kind in enumerate([*(each for each in takewhile(bool, listed) if name_of(each) != name), None]):
        listed[at] = kind


# GCC 12 optimizes away the set-up of the AMX tiles, which then crash. Other CPUs do not list them.
withdraw_buffer_type(b"AMX")
