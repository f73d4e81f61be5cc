"""Whether the installed llama-cpp-python can be served. Every private name that we use is checked here."""

import ctypes
import re
from typing import Any, NoReturn

import llama_cpp

api: Any = llama_cpp  # its ctypes annotations do not survive strict checking

COMPLETION_HOOK = "_create_completion"
_SAMPLER_FIELDS = ["name", "accept", "apply", "reset", "clone", "free"]
_BACKEND_FIELDS = ["backend_init", "backend_accept", "backend_apply", "backend_set_input", "backend_reset"]
_PRIVATE_ATTRIBUTES = ["_model", "_ctx", "_batch", "_seed", "_logits_all", COMPLETION_HOOK]


def _sampler_fields() -> list[str]:
    return [field[0] for field in api.llama_sampler_i._fields_]


def refuse_host(reason: str) -> NoReturn:
    raise RuntimeError(f"llama-cpp-python {llama_cpp.__version__} is not supported: {reason}")


def check_supported() -> None:
    version = tuple(int(part) for part in re.findall(r"\d+", llama_cpp.__version__)[:3])
    if not (0, 3, 16) <= version < (0, 4):
        refuse_host("install 0.3.16 or a later 0.3 version")
    if _sampler_fields()[:6] != _SAMPLER_FIELDS or ctypes.sizeof(api.llama_token_data) != 12:
        refuse_host("its sampler interface has changed")


def check_llama(llm: object) -> None:
    check_supported()
    if not isinstance(llm, llama_cpp.Llama):
        raise TypeError(f"expected a llama_cpp.Llama, not {type(llm).__name__}")
    for name in _PRIVATE_ATTRIBUTES:
        if not hasattr(llm, name):
            refuse_host(f"its Llama has no {name}")


def has_backend_samplers() -> bool:
    return _sampler_fields()[6:11] == _BACKEND_FIELDS and hasattr(api, "llama_set_sampler")
