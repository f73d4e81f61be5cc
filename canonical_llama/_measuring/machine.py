"""What a measurement was taken on. Nothing here names the user, or a folder of theirs."""

import ctypes
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llama_cpp import Llama

from canonical_llama._native.compat import api, libraries


def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    loaded = [*libraries(), *([ctypes.CDLL("ggml.dll", winmode=0)] if os.name == "nt" else [])]
    library = next(each for each in loaded if hasattr(each, name))
    return ctypes.CFUNCTYPE(result, *map(type, arguments))((name, library))(*arguments)


def _devices() -> dict[str, str]:
    """ggml's name for each, such as CPU or CUDA0, and its description."""
    found = {}
    for at in range(_ggml("ggml_backend_dev_count", ctypes.c_size_t)):
        device = ctypes.c_void_p(_ggml("ggml_backend_dev_get", ctypes.c_void_p, ctypes.c_size_t(at)))
        name, description = (
            _ggml(f"ggml_backend_dev_{part}", ctypes.c_char_p, device).decode(errors="replace").strip()
            for part in ("name", "description")
        )
        found[name] = description
    return found


def describe(llm: Llama) -> dict[str, Any]:
    is_offloaded = bool(llm.model_params.n_gpu_layers and api.llama_supports_gpu_offload())
    used = {name: kind for name, kind in _devices().items() if is_offloaded or name == "CPU"}
    return {
        "canonical_llama": version("canonical-llama"),
        "llama_cpp_python": api.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "model": Path(llm.model_path).name,
        "backend": " and ".join(f"{name} ({kind})" for name, kind in used.items()),
        "offloaded": is_offloaded,
        "threads": llm.n_threads,
        "context": llm.n_ctx(),
    }
