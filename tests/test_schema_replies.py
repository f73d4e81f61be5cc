"""Replies under a JSON schema, by every way of giving one."""

import json
import random

import instructor
import jsonschema
import pydantic
import pytest
from common import assets
from common.chains import UNTRUNCATED
from common.llama_server import free_port
from common.messages import json_request, messages, record
from support import files
from support.command import run
from support.loading import kinds, text_of
from support.orders import Order, asking
from support.schemas import random_schema
from support.serving import serving

import canonical_llama as cl
from canonical_llama._checking.tables import Tables
from canonical_llama._grammars.grammar import for_schema, started

pytestmark = pytest.mark.filterwarnings("ignore:in the schema in")

HELLO = [{"role": "user", "content": "Hello"}]


def closing(llm):
    """A bias that makes random weights finish their strings, numbers, arrays and objects."""
    return {token: 9.0 for token, piece in enumerate(llm.oracle.pieces) if piece in (b'"', b"]", b"}", b",")}


@pytest.mark.parametrize(("model", "seeds"), [("tiny", range(40)), ("tiny_spm", range(40, 60))])
def test_replies_to_random_schemas_are_valid_and_canonical(request, model, seeds):
    llm, checked = request.getfixturevalue(model), 0
    settings = {"max_tokens": 80, "logit_bias": closing(llm), **UNTRUNCATED}
    for seed in seeds:
        schema = random_schema(random.Random(seed))
        with cl.attach(llm, mode=["sample", "rewrite"][seed % 2]) as handle:
            wanted = {"type": "json_object", "schema": schema}
            reply = llm.create_chat_completion(HELLO, response_format=wanted, seed=seed, **settings)
        if reply["choices"][0]["finish_reason"] == "stop":
            value = json.loads(text_of(reply))
            assert handle.last.canonical, handle.last
            if "schema_relaxed" not in kinds(handle.last.exceptions):
                jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())
                checked += 1
    assert checked > len(seeds) / 3


@pytest.mark.parametrize("schema", [record(a={"const": 1}), {"enum": ["yes"]}, {"const": True}], ids=str)
@pytest.mark.parametrize("prompt", [[1], "JSON:", "JSON: "], ids=repr)
def test_sentencepiece_adds_no_space_before_the_json(tiny_spm, prompt, schema):
    with cl.attach(tiny_spm) as handle:
        text = text_of(tiny_spm(prompt, grammar=for_schema(schema, "schema"), seed=1))
    assert text[0] in '{"t'

    jsonschema.validate(json.loads(text), schema)
    assert handle.last.canonical, handle.last


def test_a_grammar_resumes_only_after_what_it_permits(tiny_spm):
    grammar = for_schema(record(a={"type": "boolean"}), "schema")
    arguments = grammar, Tables.from_file(files.tiny_model("llama-spm")), tiny_spm.model
    resumed = started(*arguments, tiny_spm.tokenize(b'{"a": t', add_bos=False))
    assert resumed.look(b"")[0] == b"rue"
    with pytest.raises(ValueError, match="cannot resume"):
        started(*arguments, tiny_spm.tokenize(b'{"b', add_bos=False))


def test_a_model_that_wants_digits_for_ever_finishes(tiny):
    schema = record(a={"type": "integer"}, b={"type": "number", "exclusiveMinimum": 0, "maximum": 0.5})
    bias = dict.fromkeys(tiny.oracle.ids("0", "00", "1"), 30) | dict.fromkeys(tiny.oracle.ids("000"), 60)
    with cl.attach(tiny):
        reply = tiny("JSON:", grammar=for_schema(schema, "schema"), logit_bias=bias, max_tokens=99, seed=1)
    jsonschema.validate(json.loads(text_of(reply)), schema)


class Node(pydantic.BaseModel):
    on: bool
    child: "Node | None"


@pytest.mark.parametrize(
    "schema",
    [
        record(a={"pattern": "[0-9]", "maxLength": 3}),
        record(a={"description": "any"}),
        Node.model_json_schema(),
    ],
    ids=["unanchored", "untyped", "recursive"],
)
def test_a_forced_tool_fits_its_schema(tiny, schema):
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    with cl.attach(tiny) as handle:
        reply = tiny.create_chat_completion(
            HELLO, tools=[tool], tool_choice=tool, seed=1, logit_bias=closing(tiny), max_tokens=200
        )
    [call] = reply["choices"][0]["message"]["tool_calls"]
    jsonschema.validate(json.loads(call["function"]["arguments"]), schema)
    assert not handle.last.exceptions


def test_a_relaxed_keyword_is_in_every_report(tiny):
    request = json_request("", "Hello", record(a={"type": "array", "uniqueItems": True}))
    with cl.attach(tiny) as handle:
        for _ in range(2):
            tiny.create_chat_completion(**request, max_tokens=2)
            [event] = handle.last.exceptions
            assert (event.kind, handle.last.canonical) == ("schema_relaxed", True)
            assert event.detail.startswith("uniqueItems at #/properties/a ")


def test_a_poem_has_no_raw_line_break(smollm):
    request = json_request("Answer as JSON.", "Write a two-line poem.", record(poem={"maxLength": 40}))
    bias = dict.fromkeys(smollm.oracle.ids("\n"), 30)
    with cl.attach(smollm):
        assert json.loads(text_of(smollm.create_chat_completion(**request, logit_bias=bias, seed=1)))["poem"]


def test_a_pydantic_model_through_the_openai_client_and_instructor():
    settings = {"model": "smol", "temperature": 0, "max_tokens": 200}
    first, second = messages(2)
    with serving(port := free_port(), "-m", assets.smollm(), "--port", port) as client:
        reply = client.chat.completions.parse(messages=asking(first), response_format=Order, **settings)
        called = instructor.from_openai(client).create(
            messages=asking(second), response_model=Order, max_retries=0, **settings
        )
    assert reply.choices[0].message.parsed.line.quantity == first.quantity
    assert called.line.quantity == second.quantity


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command_takes_a_schema_as_windows_saves_it(tmp_path, encoding):
    schema = record(é={"const": "a\x85b", "format": "colour"})
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(schema, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    done = run("generate", "-m", files.tiny_model("gpt-2"), "--threads", 1, "--schema", path, "Hello")
    assert "".join(done.stdout.split()) == '{"é":"a\\u0085b"}'
    assert done.stderr.count("format at #/properties/é is not enforced") == 1


def test_the_command_names_a_schema_that_is_not_json(tmp_path):
    (path := tmp_path / "schema.json").write_text('{\n"type": "object",\n}', "utf-8")
    done = run("generate", "--schema", path, "Hello")
    assert done.returncode == 2
    assert f"the schema in {path} is not JSON" in done.stderr
