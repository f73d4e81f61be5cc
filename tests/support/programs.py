"""llama.cpp's own programs."""

import os
import shutil
import subprocess

import pytest
from common import llama_server


def llama_program(name):
    """From the folder in $LLAMA_CPP_BIN, or else from PATH."""
    path = shutil.which(name, path=os.environ.get("LLAMA_CPP_BIN"))
    if not path:
        pytest.skip(f"{name} is not installed: put it on PATH, or name its folder in LLAMA_CPP_BIN")
    return path


def start_server(model, *arguments, launcher=(), environment=None):
    """A context manager. `launcher` is what comes before the program on the command line."""
    settings = ["-c", 1024, "-t", 1, "-tb", 1, "--seed", 1]
    command = [*launcher, llama_program("llama-server"), "-m", model, *settings, *arguments]
    return llama_server.serving(command, environment)


def has_option(program, option):
    usage = subprocess.run([llama_program(program), "--help"], capture_output=True, text=True, timeout=300)
    return option in usage.stdout
