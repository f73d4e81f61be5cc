"""`/infill`, `/completion` and `/health`, with the fields that editors send and read."""

import json

import pytest
from common import assets, llama_server
from support import files
from support.command import COMMAND, ENVIRONMENT

# As llama.vim sends them.
VIM = {"id_slot": 0, "n_predict": 8, "stop": [], "n_indent": 4, "top_k": 40, "top_p": 0.9, "stream": False}
VIM |= {"samplers": ["top_k", "top_p", "infill"], "cache_prompt": True, "t_max_prompt_ms": 500, "model": ""}
AREA = {
    "input_prefix": "def area(width, height):\n",
    "prompt": "    return width * hei",
    "input_suffix": "\n",
}


def started(model, *flags):
    return llama_server.serving(
        [COMMAND, "serve", "-m", model, "--threads", 1, "--ctx", 256, *flags], ENVIRONMENT
    )


@pytest.fixture(scope="module")
def server():
    with started(assets.smollm()) as server:
        yield server


def kinds(reply):
    return [event["kind"] for event in reply["canonical"]["exceptions"]]


def test_a_line_is_healed_for_llama_vim(server):
    fields = [
        "content",
        "timings/prompt_n",
        "timings/predicted_per_second",
        "truncated",
        "tokens_cached",
        "no/such",
    ]
    with server.request("/infill", VIM | AREA | {"response_fields": fields}) as response:
        raw = response.read()
    assert b'"content":"ght\\n"' in raw  # it looks for just that, and the next line is not indented
    assert list(json.loads(raw)) == fields[:-1]


def test_what_llama_vscode_reads(server):
    warm_up = {"input_prefix": "", "input_suffix": "", "n_predict": 0, "samplers": [], "t_max_predict_ms": 1}
    extra = {
        "input_extra": [{"text": "def volume(width, height, depth): ...", "filename": "a.py", "time": 1}]
    }
    assert server.post("/infill", **warm_up, **extra)["content"] == ""
    first, second = server.post("/infill", **VIM | AREA | extra, n_cmpl=2)
    assert (first["index"], second["index"], first["generation_settings"]["n_ctx"]) == (0, 1, 256)
    assert first["timings"]["cache_n"] >= 10
    assert first["content"].startswith("ght")
    assert (kinds(first), first["truncated"]) == (["suffix_ignored"], False)


def test_a_stream_for_continue_and_tabby(server):
    body = {
        "prompt": "Monday, Tuesday, Wednes",
        "n_predict": 3,
        "temperature": 0,
        "seed": 2**63,
        "penalty_last_n": 0,
    }
    with server.request("/completion", body | {"stream": True}) as response:
        chunks = [
            json.loads(line[5:]) for line in response if line.strip()
        ]  # Tabby fails on anything but JSON
    assert "".join(chunk["content"] for chunk in chunks) == server.post("/completion", **body)["content"]
    assert [chunk["stop"] for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert (chunks[0]["content"], chunks[-1]["stop_type"]) == ("day", "limit")


def test_the_defaults_are_rewrite_and_no_penalty(server):
    names = "UPPER: HELLO\nlower: hello\nUPPER: WINDOW\nlower: window\nUPPER: HANZI\nlower:"
    assert server.post("/completion", prompt=names, temperature=0, stop=["\n"])["content"] == " hanzi"
    body = {"prompt": "Go on: 1, 2,", "temperature": 0, "n_predict": 12}
    texts = [server.post("/completion", **body, **more)["content"] for more in ({}, {"repeat_penalty": 1})]
    assert texts[0] == texts[1] != server.post("/completion", **body, repeat_penalty=9)["content"]


def test_the_stop_string_is_named(server):
    body = {"prompt": "Sunday, Monday, Tuesday, Wednesday,", "temperature": 0, "n_predict": 6}
    stopped = server.post("/completion", **body, stop=["never", ", Fri"])
    assert (stopped["content"], stopped["stop_type"]) == (" Thursday", "word")
    assert (stopped["stopping_word"], server.post("/completion", **body)["stopping_word"]) == (", Fri", "")


def test_the_time_limit_ends_a_line(server):
    body = {"prompt": "a = 1\nb = 2\nc =", "n_predict": 20, "temperature": 0, "t_max_predict_ms": 0.001}
    assert server.post("/completion", **body)["content"] == " 3\n"


def test_markers_other_files_and_the_key():
    with started(files.tiny_model_that_fills_in(), "--api_key", "secret") as server:
        for route in ("/infill", "/completion", "/completions"):
            with server.request(route, AREA) as response:
                assert response.status == 401
    extra = [{"text": "old " * 300, "filename": "old.py"}, {"text": "B\n", "filename": "b.py"}]
    with started(files.tiny_model_that_fills_in()) as server:
        expected = "<|file_sep|>b.py\nB\n<|file_sep|>filename\n"
        expected += "<|fim_prefix|>{input_prefix}{prompt}<|fim_suffix|>\n<|fim_middle|>"
        ids = server.post("/extras/tokenize", input=expected.format(**AREA))["tokens"]
        server.post("/completion", prompt=ids, n_predict=0)
        reply = server.post("/infill", **AREA, input_extra=extra, n_predict=1)
        assert (reply["tokens_evaluated"], reply["timings"]["prompt_n"]) == (len(ids), 1)
        assert (reply["truncated"], kinds(reply)) == (True, [])
        huge = server.post("/infill", input_prefix="a = 1\n" * 10**5, input_suffix="b\n" * 10**5, n_predict=8)
        assert huge["truncated"]
        assert 128 < huge["tokens_evaluated"] <= 248
