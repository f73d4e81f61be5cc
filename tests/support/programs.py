"""llama.cpp's own programs."""

import os
import shutil

import pytest


def llama_program(name):
    """From the folder in $LLAMA_CPP_BIN, or else from PATH."""
    path = shutil.which(name, path=os.environ.get("LLAMA_CPP_BIN"))
    if not path:
        pytest.skip(f"{name} is not installed: put it on PATH, or name its folder in LLAMA_CPP_BIN")
    return path
