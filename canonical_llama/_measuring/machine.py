"""What a measurement was taken on. Nothing here names the user, or a folder of theirs."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llama_cpp import Llama

from canonical_llama._native.compat import api
from canonical_llama._native.devices import devices_of, is_offloaded


def describe(llm: Llama) -> dict[str, Any]:
    return {
        "canonical_llama": version("canonical-llama"),
        "llama_cpp_python": api.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "model": Path(llm.model_path).name,
        "backend": " and ".join(f"{name} ({kind})" for name, kind in devices_of(llm).items()),
        "offloaded": is_offloaded(llm),
        "threads": llm.n_threads,
        "context": llm.n_ctx(),
    }
