"""Metal's two traps, under an imitation: it aborts if a context outlives Python, and fails in silence."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import openai
import pytest
from common.llama_server import free_port
from support import files
from support.command import COMMAND, ENVIRONMENT
from support.serving import serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the imitation is preloaded")

OPENING = """
import os, sys, threading, pathlib, pytest, canonical_llama as cl
from llama_cpp import Llama
llm = Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False)
once, always = (pathlib.Path(os.environ["FAULTS"], name) for name in ("once", "always"))
requests = [{"prompt": f"Row {row}", "max_tokens": 4 + row, "temperature": 0} for row in range(12)]
def texts(results):
    return [result.response["choices"][0]["text"] for result in results]
"""


@pytest.fixture(scope="module")
def imitation(tmp_path_factory):
    library, source = (
        tmp_path_factory.mktemp("metal") / "like_metal.so",
        Path(__file__).parent / "support/like_metal.c",
    )
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-Wall", "-Werror"]
    subprocess.run([*compiler, source, "-o", library, "-ldl"], check=True)
    return library


@pytest.fixture
def metal(imitation, tmp_path):
    """The variables that put the imitation in place. Faults are asked for in `tmp_path`."""
    maps = Path("/proc/self/maps").read_text().split()
    base = next(path for path in maps if "libggml-base" in path)
    return {"LD_PRELOAD": str(imitation), "GGML_BASE": base, "FAULTS": str(tmp_path)}


def outcome(metal, *command):
    result = subprocess.run(
        list(map(str, command)), env=ENVIRONMENT | metal, capture_output=True, text=True, timeout=120
    )
    return result.returncode, result.stderr


def program(metal, code):
    return outcome(metal, sys.executable, "-c", OPENING + textwrap.dedent(code), files.tiny_model("gpt-2"))


def test_the_imitation_has_both_traps(metal):
    code = """
        import llama_cpp
        llm.eval([5, 6])
        once.touch()
        llm.reset(), llm.eval([7, 8])
        assert not once.exists()
        llama_cpp.llama_synchronize(llm.ctx)
        pytest.raises(RuntimeError, llm.eval, [9])
        llama_cpp.llama_init_from_model(llm.model, llm.context_params)
    """
    status, log = program(metal, code)
    assert status < 0
    assert log.endswith("a context is alive at exit\n") and "Traceback" not in log


def test_no_context_is_alive_at_exit(metal):
    code = """
        cl.choose(llm, "I was charged twice.", ["billing", "delivery"])
        unfinished = cl.batch(llm, requests), cl.choose(llm, ["Text"] * 500, ["yes", "no"])
        next(unfinished[0]), next(unfinished[1])
        cl.attach(llm, draft=sys.argv[1])
        next(stream := llm("Monday", stream=True))
    """
    assert program(metal, code) == (0, "")
    status, log = program(metal, textwrap.dedent(code) + "raise LookupError(llm)")
    assert status == 1 and log.splitlines()[-1].startswith("LookupError")


def test_a_pool_is_freed_at_exit_while_a_daemon_thread_uses_it(metal):
    """The thread keeps the `Llama` itself alive, as it would a stock one, so the program closes that."""
    code = """
        import atexit, itertools
        from canonical_llama._native import lifetime
        results = cl.batch(llm, itertools.cycle(requests))
        next(results)
        def work():
            with pytest.raises(ValueError, match="closed"):
                list(results)
        threading.Thread(target=work, daemon=True).start()
        atexit.unregister(lifetime._free_all_contexts)
        atexit.register(llm._ctx.close)
        atexit.register(lifetime._free_all_contexts)
    """
    assert program(metal, code) == (0, "")


def test_serve_leaves_no_context_when_its_port_is_taken(metal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, log = outcome(metal, COMMAND, "serve", "-m", files.tiny_model("gpt-2"), "--port", port)
    assert status > 0
    assert "in use" in log and "alive" not in log


def test_the_jobs_of_a_failed_pass_are_done_again_or_get_its_cause(metal):
    code = """
        labels, rows = ["billing", "delivery", "other"], [f"Row {row}" for row in range(6)]
        def answers():
            return [answer.probabilities["other"] for answer in cl.choose(llm, rows, labels)]
        right, right_answers = texts(cl.batch(llm, requests)), answers()
        right_answer = cl.choose(llm, "Row 0", labels).probabilities["other"]
        right_rollouts = [each.ids for each in cl.rollouts(llm, "Row", n=3, max_tokens=4, seed=1)]

        results = cl.batch(llm, requests)
        first = next(results)
        once.touch()
        assert texts([first, *results]) == right and not once.exists()
        once.touch()
        assert answers() == pytest.approx(right_answers, rel=0.05)
        cl.choose(llm, "Another text", labels)
        once.touch()
        assert cl.choose(llm, "Row 0", labels).probabilities["other"] == pytest.approx(right_answer, rel=0.05)
        once.touch()
        assert [each.ids for each in cl.rollouts(llm, "Row", n=3, max_tokens=4, seed=1)] == right_rollouts

        always.touch()
        for result in (*cl.batch(llm, requests[:3]), *cl.choose(llm, rows[:2], labels)):
            assert "Insufficient Memory" in str(result.error)
        pytest.raises(RuntimeError, cl.choose, llm, "Row 1", labels).match("Insufficient Memory")
        always.unlink()
        assert cl.choose(llm, "Row 0", labels).probabilities["other"] == pytest.approx(right_answer, rel=0.05)
    """
    status, log = program(metal, code)
    assert status == 0, log


def test_an_attached_llama_raises_the_cause_and_then_works_again(metal):
    code = """
        cl.attach(llm)
        def text():
            return llm("Monday, Tuesday", max_tokens=6, temperature=0)["choices"][0]["text"]
        right = text()
        calls = [
            lambda: llm("Another prompt"),
            lambda: list(llm("Another prompt", stream=True)),
            lambda: llm.create_chat_completion([{"role": "user", "content": "Hello"}]),
            lambda: next(llm.generate([5, 6, 7])),
            lambda: llm.eval([5, 6, 7]),
            lambda: Llama.eval(llm, [5, 6, 7]) or llm.sample(),
            lambda: cl.score(llm, " text"),
        ]
        for call in calls:
            once.touch()
            pytest.raises(RuntimeError, call).match("Insufficient Memory")
            assert text() == right
    """
    status, log = program(metal, code)
    assert status == 0, log


@pytest.mark.parametrize("flags", [[], ["--cache", "true"]], ids=["pool", "own context"])
def test_the_server_recovers_and_health_tells_the_truth(metal, tmp_path, flags):
    def text(prompt="Monday, Tuesday"):
        return client.completions.create(model="", prompt=prompt, max_tokens=6, temperature=0).choices[0].text

    def health():
        return client.get("/health", cast_to=object)

    port = free_port()
    with serving(port, "-m", files.tiny_model("gpt-2"), "--port", port, *flags, **metal) as client:
        right = text()
        (tmp_path / "always").touch()
        with pytest.raises(openai.InternalServerError, match="Insufficient Memory"):
            text("Another prompt")
        with pytest.raises(openai.InternalServerError, match=r"503.*Insufficient Memory"):
            health()
        (tmp_path / "always").unlink()
        assert health() == {"status": "ok"}
        assert text() == right
