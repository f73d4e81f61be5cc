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


INTERRUPT_IN_THE_LOG = """
import signal, sys, time, canonical_llama as cl
def interrupt(frame, event, _):
    if event == "call" and frame.f_code.co_name == sys.argv[1]:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
"""


@unix
def test_ctrl_c_in_our_log_callback_is_not_lost():
    code = """
sys.setprofile(interrupt)
try:
    cl.Vocabulary.from_gguf(sys.argv[2]), time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted")
"""
    result = python(INTERRUPT_IN_THE_LOG + code, "_hear", files.tiny_model("gpt-2"))
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


@unix
def test_the_command_does_not_lose_ctrl_c_in_the_hosts_log_callback():
    code = """
from llama_cpp import Llama
from canonical_llama._cli import app
app.app = lambda **_: (sys.setprofile(interrupt), Llama(sys.argv[2], verbose=False), time.sleep(0.1))
app.main()
"""
    result = python(INTERRUPT_IN_THE_LOG + code, "llama_log_callback", files.tiny_model("gpt-2"))
    assert (result.returncode, result.stderr) == (130, "")


def test_a_program_keeps_its_hooks_and_its_log_callback():
    code = """
import signal, sys, llama_cpp
def hooks():
    return sys.unraisablehook, sys.excepthook, signal.getsignal(signal.SIGINT)
before, lines = hooks(), []
import canonical_llama as cl
callback = llama_cpp.llama_log_callback(lambda _level, text, _data: lines.append(text))
llama_cpp.llama_log_set(callback, None)
llm = llama_cpp.Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False)
cl.choose(llm, "Text", ["yes", "no"])
lines.clear()
llama_cpp.llama_perf_context_print(llm.ctx)
print(hooks() == before, bool(lines) or not hasattr(llama_cpp, "llama_log_get"))
"""
    assert python(code, files.tiny_model("gpt-2")).stdout == "True True\n"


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
