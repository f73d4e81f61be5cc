"""The devices on which ggml runs a `Llama`."""

import ctypes
import os
from typing import Any

from canonical_llama._native.compat import api, libraries


def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    loaded = [*libraries(), *([ctypes.CDLL("ggml.dll", winmode=0)] if os.name == "nt" else [])]
    library = next(each for each in loaded if hasattr(each, name))
    return ctypes.CFUNCTYPE(result, *map(type, arguments))((name, library))(*arguments)


def is_offloaded(llm: Any) -> bool:
    return bool(llm.model_params.n_gpu_layers and api.llama_supports_gpu_offload())


def devices_of(llm: Any) -> dict[str, str]:
    """Return ggml's name for each, such as CPU or CUDA0, with its description."""
    found = {}
    for at in range(_ggml("ggml_backend_dev_count", ctypes.c_size_t)):
        device = ctypes.c_void_p(_ggml("ggml_backend_dev_get", ctypes.c_void_p, ctypes.c_size_t(at)))
        name, description = (
            _ggml(f"ggml_backend_dev_{part}", ctypes.c_char_p, device).decode(errors="replace").strip()
            for part in ("name", "description")
        )
        if name == "CPU" or is_offloaded(llm):
            found[name] = description
    return found
