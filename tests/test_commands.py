"""The commands, end to end. test_audit.py and test_server.py have the other two."""

import json
import re
import subprocess
import sys

import llama_cpp
import pytest
from common import assets
from support import files
from support.command import ENVIRONMENT, run

import canonical_llama as cl
from canonical_llama._cli import demo, options, scenes, story, terminal
from canonical_llama._measuring import trials

HOSTILE = "<script>alert(1)</script>\x1b[31m[bold]"


def test_generate_uses_the_default_model_quietly():
    assets.smollm()  # the first use says that it downloads
    result = run("generate", "-t", 0, "What is the capital of France?")
    assert (result.returncode, result.stderr) == (0, "")
    assert "Paris" in result.stdout


def test_generate_raw_as_json(gpt2):
    report = json.loads(
        run("generate", "-m", assets.gpt2(), "--raw", "--json", "-n", 8, "--seed", 1, "Gestern war").stdout
    )
    assert gpt2.oracle.encode("Gestern war" + report["text"])[-len(report["ids"]) :] == report["ids"]


def test_errors_take_one_line(tmp_path):
    (tmp_path / "cut.gguf").write_bytes(files.tiny_model("gpt-2").read_bytes()[:-5000])
    for model, cause in [
        (tmp_path / "none.gguf", "no file"),
        (__file__, "not a GGUF"),
        (tmp_path / "cut.gguf", "cut off"),
    ]:
        result = run("generate", "-m", model, "Hello")
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
        assert cause in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "choose",
        "extract",
        "generate",
        "demo",
        "measure",
        "chat",
        "serve",
        "audit",
        "score",
        "doctor",
        "model-path",
    ],
)
def test_help_has_an_example(command):
    result = subprocess.run(
        [sys.executable, "-m", "canonical_llama", command, "--help"], capture_output=True, env=ENVIRONMENT
    )
    assert f"Example: canonical-llama {command}".encode() in result.stdout


def test_chat_reports_the_cache_and_drops_old_turns():
    questions = [
        "Name a colour.",
        "Name an animal.",
        "long " * 300,
        "Name a river.",
        "Name a city.",
        "Name a tree.",
    ]
    result = run("chat", "--ctx", 128, "-n", 16, "--seed", 1, stdin="\n".join(questions))
    cached = list(map(int, re.findall(r"\[(\d+) of \d+ prompt tokens came from the cache", result.stderr)))
    assert (result.returncode, len(cached), cached[0]) == (0, 5, 0)
    assert cached[1] > 30
    assert "dropped the oldest" in result.stderr
    assert "longer than the context" in result.stderr
    assert "; 0 cached tokens were lost;" in result.stderr
    assert "were lost, since turns were dropped" in result.stderr


def test_chat_answers_help_itself():
    result = run("chat", "-m", files.tiny_model("gpt-2"), stdin="/help\n/exit\nHello")
    assert result.stdout.startswith("/help shows this.")
    assert "generated" not in result.stderr


def test_chat_says_when_the_template_is_the_cause(tmp_path):
    """This one leaves out earlier replies, as those of reasoning models leave out the reasoning."""
    template = "{% for m in messages %}{% if m.role == 'user' %}Q: {{ m.content }} A:{% endif %}{% endfor %}"
    model = files.write_model(tmp_path / "chat.gguf", files.tokenizer_of("gpt-2"), chat_template=template)
    result = run("chat", "-m", model, "-n", 6, "--seed", 1, stdin="one\ntwo")
    assert re.search(r"[1-9] cached tokens were lost, since the chat template", result.stderr)


def test_demo(tmp_path):
    result = run("demo", "-n", 50, "--html", tmp_path / "demo.html")
    page = (tmp_path / "demo.html").read_text(encoding="utf-8")
    assert '" west" "ern" where the tokenizer writes " western"' in result.stdout
    assert "\x1b" not in result.stdout
    for shown in (result.stdout, page):
        assert "rejected" in shown
        stock, ours = map(int, re.findall(r"\d+ tokens, (\d+) split", shown))
        assert stock > ours == 0
        assert shown.index(" split") < shown.index("tokens/s") < shown.index("Finish a cut line")
        assert re.search(r"choose\W.*right", shown) and re.search(r"delivery \d+%", shown)
        assert re.search(r"sample\W.*changed", shown) and re.search(r"rewrite\W.*kept", shown)
        assert re.search(r"Stock\W.*wrong", shown)
        assert re.search(r"Attached\W.*right", shown)
        for unit in ("tokens/s", "s"):
            stock, ours = map(int, re.findall(rf"(\d+) passes, [\d.]+ {unit}\b", shown))
            assert ours < stock / 2.5
        assert " s, wrong" not in shown
        assert shown.count("The seed was searched for a split") == 2
        stock, ours = map(int, re.findall(r"(\d+) tokens evaluated again", shown))
        assert stock > ours == 0
    assert "http" not in page
    red = re.findall(r'<section class="wrong">\s*<h3>.*"figure">(.*?)<', page)
    assert red
    assert set(red) <= {"wrong", "changed"}


def test_demo_heals_a_prompt_of_the_users_own():
    result = run("demo", "--raw", "--mode", "rewrite", "--seed", 1, "-n", 4, "The capital of Germany is Berl")
    stock, ours = map(float, re.findall(r"a word of probability ([\d.e-]+)", result.stdout))
    assert stock < 0.01 < ours
    assert "The capital of Germany is Berlin" in result.stdout
    assert "No gain" not in result.stdout


def test_a_scene_without_a_gain_says_so(smollm):
    assert scenes.cut_line(smollm, "observe").verdict == "No gain on this run."


def test_no_timing_decides_the_records_verdict(smollm, monkeypatch):
    def slow_but_in_few_passes(*_arguments):
        return trials.Filled("{}", True, True, 40, 6.0), trials.Filled("{}", True, True, 6, 35.0)

    monkeypatch.setattr(trials, "filled_in_both_ways", slow_but_in_few_passes)
    scene = scenes.record(trials.Bench(smollm, {}))
    assert scene.gain
    assert scene.ours.figure == "6 passes, 35.00 s"


def test_hostile_text_stays_text(capsys):
    piece = HOSTILE.encode()
    stretches = [story.Stretch([piece]), story.Stretch([piece], [piece])]
    told = story.Story(
        HOSTILE, HOSTILE, 1, None, stretches, stretches, [piece], [story.ShownCandidate(piece, 1, "chosen")]
    )
    scene = scenes.Scene("", HOSTILE, True, scenes.Side(HOSTILE, ""), scenes.Side(HOSTILE, ""), None)
    demo._show_scene(scene)
    demo._show_tokens(told)
    demo._show_step(told)
    terminal.write(HOSTILE)
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert "\\x1b[31m[bold]" in shown
    assert "<script>" not in demo.page(told, [scene])


def test_score():
    result = json.loads(
        run("score", "--json", "--end", "--context", "The capital of France is", " Paris.").stdout
    )
    assert len(result["log_z"]) == len(result["ids"]) + 1
    assert result["logprob"] >= result["unconstrained_logprob"]
    assert sum(result["logprobs"]) == pytest.approx(result["logprob"])
    assert sum(result["unconstrained_logprobs"]) == pytest.approx(result["unconstrained_logprob"])
    table = run("score", "--threads", 1, "--context", "The capital of France is", " Paris.").stdout
    shown = re.search(r'" Paris" +(\S+)', table)[1]
    assert float(shown) == pytest.approx(result["logprobs"][0], abs=0.1)
    assert run("score", "-", stdin="\ufeffa\r\nb").stdout == run("score", "a\r\nb").stdout != ""


@pytest.mark.parametrize(("text", "status"), [("Paris", 2), ("1", 0)])
def test_score_says_to_move_a_trailing_space(text, status):
    result = run("score", "-m", assets.smollm(), "--context", "It is ", text)
    assert (result.returncode, result.stderr.count("move it to the start of the text")) == (status, 1)


def test_model_path(monkeypatch):
    assert run("model-path").stdout == f"{assets.smollm()}\n"
    monkeypatch.setenv("CANONICAL_LLAMA_CACHE", str(assets.MODELS))
    assert cl.model_path("openai-community/gpt2") == cl.model_path(assets.gpt2()) == str(assets.gpt2())
    with pytest.raises(FileNotFoundError, match=r"no file gpt3.*SmolLM2-1\.7B-Instruct"):
        cl.model_path("gpt3")


def test_threads_reach_the_context():
    with options.opened(str(files.tiny_model("gpt-2")), 0, 64, threads=3) as llm:
        assert llama_cpp.llama_n_threads(llm.ctx) == llama_cpp.llama_n_threads_batch(llm.ctx) == 3


def test_doctor(tmp_path):
    healthy = run("doctor").stdout
    assert re.search(r"path +native\nself-test +passed", healthy)
    assert json.loads(run("doctor", "--json", "-m", assets.vocabulary("aquila")).stdout)[
        "missing_pre_tokenizer"
    ]
    # GPT-2 has tokens of several digits, which this pre-tokenizer cuts apart.
    wrong = json.loads(run("doctor", "--json", "-m", files.relabel("gpt-2", "smollm", tmp_path)).stdout)
    assert {"id": 1065, "piece": "12", "cause": "unreachable"} in wrong["unproducible"]
