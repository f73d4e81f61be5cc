"""The two libraries underneath: our own, through cffi, and llama.cpp. The package imports this first."""

import os
import signal
import sys
from pathlib import Path

# The command imports the package before it can catch anything.
_IS_COMMAND = (sys.argv[:1] == ["-m"] and "canonical_llama" in sys.orig_argv) or any(
    Path(program).stem == "canonical-llama" for program in sys.argv[:1]
)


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
        if _IS_COMMAND:
            print(f"canonical-llama: {message}", file=sys.stderr)
            raise SystemExit(2) from None
        raise ImportError(message) from error


if _IS_COMMAND and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback; `main` puts Python's handler back
_import_host()
