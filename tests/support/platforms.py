"""What shows that the tests are on the platform that `scripts/test-platform` set up."""

import contextlib
import platform
import re
import sys

import llama_cpp
from common.assets import open_llama

import canonical_llama as cl
from support import files


@contextlib.contextmanager
def llama_log():
    """Lists all that llama.cpp logs."""
    parts = []
    callback = llama_cpp.llama_log_callback(
        lambda _level, text, _: parts.append(text.decode(errors="replace"))
    )
    llama_cpp.llama_log_set(callback, None)
    try:
        yield parts
    finally:
        llama_cpp.llama_log_set(llama_cpp._logger.llama_log_callback, None)


def devices_of_layers(log):
    return set(re.findall(r"layer +\d+ assigned to device (\w+)", log))


def _offloaded(device):
    with llama_log() as log, open_llama(files.tiny_model("gpt-2")):
        return {"the set of the layers' devices": (devices_of_layers("".join(log)), {device})}


def _windows():
    return {"the system": (sys.platform, "win32")}


def _arm64():
    kernels = cl.Vocabulary.from_gguf(files.tiny_model("gpt-2"))._tables.kernels
    return {"the processor": (platform.machine(), "aarch64"), "the kernels' name": (kernels, "neon")}


CHECKS = {
    "vulkan": lambda: _offloaded("Vulkan0"),
    "cuda": lambda: _offloaded("CUDA0"),
    "windows": _windows,
    "arm64": _arm64,
}
