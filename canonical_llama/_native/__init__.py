"""The two libraries underneath: our own, through cffi, and llama.cpp."""

import os
import sys
from pathlib import Path


def _runs_as_command() -> bool:
    """The command imports the package before it can catch anything."""
    as_module = sys.argv[:1] == ["-m"] and "canonical_llama" in sys.orig_argv
    return as_module or (bool(sys.argv) and Path(sys.argv[0]).stem == "canonical-llama")


def _import_host() -> None:
    try:
        from llama_cpp import Llama, _internals  # noqa: F401
    except (ImportError, OSError, RuntimeError, AttributeError) as error:  # the last for a missing symbol
        folder = os.environ.get("LLAMA_CPP_LIB_PATH")
        advice = (
            "install it again"
            if folder is None
            else f"LLAMA_CPP_LIB_PATH ({folder}) must hold the llama.cpp that its version was written for"
        )
        message = " ".join(f"llama-cpp-python cannot be imported: {error}; {advice}".split())
        if _runs_as_command():
            print(f"canonical-llama: {message}", file=sys.stderr)
            raise SystemExit(2) from None
        raise ImportError(message) from error


_import_host()
