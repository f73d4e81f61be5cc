"""What the package does to the process that imports it: finalizers, Ctrl-C, and the CPU's kernels."""

import signal
import subprocess
import sys

import pytest
from common import assets
from support import files
from support.command import COMMAND, ENVIRONMENT

unix = pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=60)


def test_a_finalizer_may_call_the_library_in_the_middle_of_any_lookup():
    """A dropped `Llama` is closed whenever the collector runs, so here one runs at every call."""
    code = """
import sys
from canonical_llama._native.library import ffi, lib
names = [name for name in dir(lib) if name.startswith("cl_")]
def finalizer(*_):
    getattr(lib, names.pop()), ffi.new(f"int[{len(names)}]")
sys.setprofile(lambda *_: names and finalizer())
lib.clpy_vocab_flags, ffi.new("cl_error[3]")
print("done")
"""
    assert python(code).stdout == "done\n"


@unix
@pytest.mark.parametrize("load", ["cl.Vocabulary.from_gguf(path)", "Llama(path, verbose=False)"])
def test_ctrl_c_in_our_log_callback_or_the_hosts_is_not_lost(load):
    code = f"""
import signal, sys, time, canonical_llama as cl
from llama_cpp import Llama
def interrupt(frame, event, _):
    if event == "call" and frame.f_code.co_name in ("collect", "llama_log_callback"):
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
path = sys.argv[1]
sys.setprofile(interrupt)
try:
    {load}, time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted")
"""
    result = python(code, files.tiny_model("gpt-2"))
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


@unix
@pytest.mark.parametrize("command", [[COMMAND], [sys.executable, "-m", "canonical_llama"]])
@pytest.mark.parametrize("module", ["numpy.version", "typer.main"])
def test_ctrl_c_while_the_command_imports_prints_nothing(command, module):
    with subprocess.Popen(
        [*command, "doctor", "-m", assets.vocabulary("gpt-2")],
        env=ENVIRONMENT | {"PYTHONPROFILEIMPORTTIME": "1"},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.split()[-1] == module)
        process.send_signal(signal.SIGINT)
        assert [line for line in process.stderr if not line.startswith("import time")] == []
    assert process.returncode in (-signal.SIGINT, 130)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' compilers keep the AMX set-up")
def test_a_withdrawn_buffer_type_is_not_offered_to_a_users_llama():
    """Few CPUs list AMX, so the type that all of them list stands in for it."""
    code = """
import sys
from canonical_llama._native import loading
from llama_cpp import Llama
for name in (b"AMX", b"CPU_REPACK"):
    loading.withdraw_buffer_type(name)
    print("LOADING", file=sys.stderr)
    Llama(sys.argv[1], n_threads=1, n_threads_batch=1)("Hello", max_tokens=1)
"""
    result = python(code, files.tiny_model("gpt-2"))
    _, before, after = result.stderr.split("LOADING")
    assert result.returncode == 0
    assert "buffer type CPU_REPACK" in before
    assert "CPU_REPACK" not in after and "buffer type AMX" not in result.stderr
