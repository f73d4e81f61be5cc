"""`canonical-llama batch`."""

import hashlib
import json
import os
import signal
import subprocess
import tempfile
import time

import pytest
import typer
from openai.types.responses import Response
from support import files
from support.api import SCHEMA, TOOLS
from support.command import COMMAND, ENVIRONMENT

from canonical_llama._cli.app import app


def line(name, url="/v1/completions", **body):
    return json.dumps(
        {"custom_id": name, "method": "POST", "url": url, "body": {"seed": 1, "max_tokens": 3, **body}}
    )


def chat_line(name, **body):
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Grüße"}]},
        {"role": "user", "content": "a"},
    ]
    return line(name, "/v1/chat/completions", model="gpt-4o", messages=messages, user="x", stop=None, **body)


class Batch:
    def __init__(self, folder, model=None):
        self.input, self.output = folder / "requests.jsonl", folder / "replies.jsonl"
        self.arguments = [
            "batch",
            self.input,
            "-o",
            self.output,
            "-m",
            model or files.tiny_model("gpt-2"),
            "--threads",
            1,
        ]

    def run(self, lines=None, **saving):
        """The exit status."""
        if lines is not None:
            self.input.write_text("\n".join(lines), **{"encoding": "utf-8"} | saving)
        return typer.main.get_command(app)(list(map(str, self.arguments)), standalone_mode=False)

    @property
    def replies(self):
        return [json.loads(each) for each in self.output.read_bytes().splitlines()]


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


def test_replies_have_openais_form(batch):
    wanted = {"type": "json_schema", "json_schema": {"name": "way", "schema": SCHEMA}}
    flat = {"type": "json_schema", **wanted["json_schema"]}
    lines = [
        chat_line("record", response_format=wanted, max_completion_tokens=40),
        chat_line("call", tools=TOOLS, tool_choice="required", parallel_tool_calls=False, max_tokens=80),
        line("many", prompt=["a", "b"], n=2, logprobs=1, return_token_ids=True),
        line("new", "/v1/responses", input="a", text={"format": flat}, max_output_tokens=40),
    ]
    assert batch.run(lines) == 0
    assert all(reply.keys() == {"id", "custom_id", "response", "error"} for reply in batch.replies)
    bodies = {reply["custom_id"]: reply["response"]["body"] for reply in batch.replies}
    assert json.loads(bodies["record"]["choices"][0]["message"]["content"]).keys() == {"Richtung"}
    assert bodies["call"]["choices"][0]["finish_reason"] == "tool_calls"
    assert json.loads(Response.model_validate(bodies["new"]).output_text).keys() == {"Richtung"}
    many = bodies["many"]
    assert [choice["index"] for choice in many["choices"]] == [0, 1, 2, 3]
    assert many["usage"]["completion_tokens"] == sum(len(choice["token_ids"]) for choice in many["choices"])
    assert all(choice["canonical"]["canonical"] for choice in many["choices"])


def test_a_bad_line_gets_an_error_with_its_number_once(batch):
    causes = {
        "{": "not JSON",
        "[]": "custom_id",
        line("good", prompt="b"): "that of line 1",
        line("url", "/v1/embeddings"): "url",
        line("long", prompt="word " * 600): "context window",
        line("hot", prompt="a", temperature="hot"): "temperature",
        line("bare"): "needs prompt",
    }
    assert batch.run([line("good", prompt="a"), "", *causes]) == 1
    errors = {reply["error"]["line"]: reply["error"]["message"] for reply in batch.replies if reply["error"]}
    assert len(batch.replies) == len(errors) + 1
    for number, cause in enumerate(causes.values(), 3):
        assert errors[number].startswith(f"line {number}: ")
        assert cause in errors[number]
    before = batch.output.read_bytes()
    assert (batch.run(), batch.output.read_bytes()) == (1, before)


def test_it_goes_on_after_a_torn_line_however_the_input_is_saved(batch):
    lines = [line(f"row {number}", prompt=f"Row {number}") for number in range(4)]
    batch.run(lines)
    whole = batch.replies
    first, second, *_ = batch.output.read_bytes().splitlines(keepends=True)
    for torn in (second[:5], second[:-9], second[:-1]):
        batch.output.write_bytes(first + torn)
        assert batch.run(["", *lines, " ", ""], encoding="utf-8-sig", newline="\r\n") == 0
        assert batch.replies[0] == whole[0]
        assert sorted(reply["id"] for reply in batch.replies) == sorted(reply["id"] for reply in whole)


@pytest.mark.parametrize("content", [b"my notes", b"my notes\n", b'{"id": "batch_req_1"}\n', b"\0\0", None])
def test_it_never_overwrites_another_file(batch, content):
    request = line("a", prompt="a")
    batch.output.write_bytes(content := content or request.encode())
    with pytest.raises(FileExistsError, match="left alone"):
        batch.run([request])
    assert batch.output.read_bytes() == content


def test_a_changed_request_is_not_taken_for_answered(batch):
    batch.run([line("a", prompt="One")])
    with pytest.raises(FileExistsError, match="another request"):
        batch.run([line("a", prompt="Two")])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--mode", "sample"], "another mode, rewrite"),
        (["-m", "llama-spm"], "another model, tiny-llama-gpt-2"),
    ],
)
def test_replies_of_another_model_or_mode_are_not_mixed_in(batch, flags, cause):
    batch.run([line("a", prompt="One")])
    batch.arguments += [flags[0], files.tiny_model(flags[1]) if flags[0] == "-m" else flags[1]]
    with pytest.raises(FileExistsError, match=cause):
        batch.run([line("a", prompt="One"), line("b", prompt="Two")])
    assert len(batch.replies) == 1


def test_a_file_of_format_1_resumes(batch):
    lines = [line("a", prompt="One"), line("b", prompt="Two")]
    identity = f"batch_req_cl_{hashlib.sha256(lines[0].encode()).hexdigest()[:24]}_1"
    old = {
        "id": identity,
        "custom_id": "a",
        "response": {"status_code": 200, "request_id": "1", "body": {}},
        "error": None,
    }
    batch.output.write_text(json.dumps(old) + "\n", encoding="utf-8")
    assert batch.run(lines) == 0
    assert (batch.replies[0], [reply["custom_id"] for reply in batch.replies]) == (old, ["a", "b"])


def test_a_larger_context_answers_a_long_row_and_keys_may_be_sorted(batch):
    lines = [line("short", prompt="a"), line("long", prompt="word " * 300)]
    batch.arguments += ["--ctx", 256]
    assert batch.run(lines) == 1
    batch.arguments[-1] = 512
    assert batch.run([json.dumps(json.loads(each), sort_keys=True) for each in lines]) == 0
    assert sorted((reply["custom_id"], bool(reply["error"])) for reply in batch.replies) == [
        ("long", False),
        ("long", True),
        ("short", False),
    ]


def test_bare_carriage_returns_end_lines_and_an_array_is_named(batch):
    lines = [line("a", prompt="One"), line("b", prompt="Two")]
    with pytest.raises(ValueError, match="is a JSON array"):
        batch.run([json.dumps(list(map(json.loads, lines)), indent=1)])
    assert (batch.run(lines, newline="\r"), len(batch.replies)) == (0, 2)


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_keeps_what_is_done(batch, monkeypatch, tmp_path):
    batch.input.write_text(
        "\n".join(line(str(number), prompt="a") for number in range(20_000)), encoding="utf-8"
    )
    with subprocess.Popen([COMMAND, *map(str, batch.arguments)], env=ENVIRONMENT) as process:
        while not (batch.output.exists() and batch.output.stat().st_size):
            assert process.poll() is None
            time.sleep(0.05)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        with pytest.raises(FileExistsError, match="another run"):
            batch.run()
        process.send_signal(signal.SIGINT)
        assert process.wait(300) == 130
    assert 0 < len(batch.replies) < 20_000
