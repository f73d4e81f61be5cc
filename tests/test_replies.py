"""Arguments in a template's own notation, calls inside thoughts, and stop strings around them."""

import json
import random

import jsonschema
import pytest
from common import assets
from support.templates import (
    ANSWER,
    QUESTION,
    TOOLS,
    calls_in,
    dictating,
    model_with,
    reply_to,
    text_of_ids,
    tool,
    turn_of,
)

import canonical_llama as cl
from canonical_llama._formats.messages import ChatFields
from canonical_llama._logs.records import Judge
from canonical_llama._logs.replies import read_response
from canonical_llama._native.host import Model
from canonical_llama._prompts.rendering import render
from canonical_llama._replies.walk import Walk
from canonical_llama._requests.request import Chat, Request

ALL = assets.templates()
# One template for each way of writing arguments: tags, typed tags, Gemma's braces and Python's calls.
NOTATIONS = [
    "Qwen3.5-4B",
    "GLM-4.7-Flash",
    "deepseek-ai-DeepSeek-V3.2",
    "google-gemma-4-31B-it",
    "LFM2.5-8B-A1B",
]
STRINGS = [
    "12",
    "true",
    "None",
    "",
    "a\nb",
    "<b>",
    '"',
    'so "a',
    "[1]",
    '{"a":\n\n 1',
    " a ",
    "\nx\n",
    "a\\n",
    "ö😀",
]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def tools_taking(**properties):
    described = {key: schema | {"description": "A key"} for key, schema in properties.items()}
    return [tool("note", {"type": "object", "properties": described, "required": [*properties]})]


def attached(name):
    with model_with(ALL[name]) as llm, cl.attach(llm) as llm.handle:
        yield llm


@pytest.fixture(scope="module", params=NOTATIONS)
def caller(request):
    yield from attached(request.param)


@pytest.fixture(scope="module")
def tagger():
    yield from attached("Qwen3.5-4B")


@pytest.fixture(scope="module")
def thinker():
    yield from attached("Qwen-Qwen3-0.6B")


# ---- Arguments ----


def test_a_string_comes_back_as_that_string(caller):
    arguments = {f"k{number:02}": text for number, text in enumerate(STRINGS)}
    tools = tools_taking(**{key: {"type": "string"} for key in arguments})
    text, _ = turn_of(caller, [("note", arguments)], tools)
    for stream in (False, True):
        assert calls_in(reply_to(caller, text, stream, tools=tools)) == [("note", arguments)]
        assert list(caller.handle.last.ids) == caller.tokenize(text.encode(), False, True)


def test_a_call_that_was_cut_off_can_be_sent_back(caller):
    for arguments, is_shown in (('{"city": "Trondh', True), ("oops", False), ("[1]", False)):
        call = {"id": "1", "function": {"name": "weather", "arguments": arguments}}
        later = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "That is not valid JSON."},
        ]
        caller.create_chat_completion([*QUESTION, *later], tools=TOOLS, max_tokens=1)
        prompt = text_of_ids(caller, caller.handle.last.prompt_ids)
        assert "not valid JSON" in prompt
        assert ("Trondh" in prompt) == is_shown


def test_a_model_that_draws_at_random_still_meets_the_schema(caller):
    row = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    tools = tools_taking(
        code={"type": "string", "pattern": "^[0-9]{3}$"},
        days={"type": "integer", "minimum": 3, "maximum": 40},
        kind={"enum": ["a b", "12", 12.5, None]},
        rows={"type": "array", "items": row | {"additionalProperties": False}, "maxItems": 2},
    )
    settings = {"tool_choice": "required", "parallel_tool_calls": False, "reasoning_effort": "none"}
    for seed in range(3):
        reply = reply_to(caller, "", tools=tools, logits_processor=None, temperature=1, seed=seed, **settings)
        [(name, arguments)] = calls_in(reply)
        jsonschema.validate(arguments, tools[0]["function"]["parameters"])
        assert (name, reply[1], caller.handle.last.canonical) == ("note", "tool_calls", True)


def test_fixed_text_around_arguments_is_forced(tagger):
    tools = tools_taking(first_key={"const": "Oslo"}, second_key={"enum": ["x", "y"]})
    settings = {"tool_choice": "required", "parallel_tool_calls": False, "reasoning_effort": "none"}
    [result] = cl.batch(tagger, [{"messages": QUESTION, "tools": tools, "seed": 1, **settings}])
    forced = sum(len(event.tokens) for event in result.report.rewrites if event.kind == "forced")
    assert forced > 0.7 * len(result.report.ids)


def test_a_call_in_any_notation_can_be_audited(caller):
    tools = tools_taking(city={"type": "string"}, days={"type": "integer"})
    text, _ = turn_of(caller, [("note", {"city": "Oslo", "days": 12})], tools)
    reply = caller.create_chat_completion(
        QUESTION, tools=tools, temperature=0, logits_processor=dictating(caller, text)
    )
    judge, [choice] = Judge(cl.Vocabulary.from_llama(caller)), reply["choices"]
    choice["token_ids"] = list(caller.handle.last.ids)
    assert judge.judge_response(read_response(reply)).audit.canonical is True
    choice["message"]["tool_calls"][0]["function"]["arguments"] = '{"city": "Rome", "days": 12}'
    assert judge.judge_response(read_response(reply)).audit.canonical is None


def test_a_clone_of_a_walk_goes_its_own_way(tagger):
    """The engine clones its grammar, and a walk moves a matcher in place when it alone has that one."""
    tools = tools_taking(city={"type": "string", "maxLength": 6}, days={"type": "integer"})
    shape = render(Model(tagger), Request(Chat(QUESTION, tools, "required", effort="none")), 8192).shape

    def pieces(city, days):
        text, _ = turn_of(tagger, [("note", {"city": city, "days": days})], tools)
        ids = tagger.tokenize(text[text.index("<tool_call>") :].encode(), False, True)
        return [text_of_ids(tagger, [token]).encode() for token in ids]

    wanted, other = pieces("ab c d", 12), pieces("ab x y", 345)
    walk, rng = Walk(shape), random.Random(0)
    for done, piece in enumerate(wanted):
        clone = walk.clone()
        rest = other[done:] if other[:done] == wanted[:done] else wanted[done:]
        for guess in rest[: rng.randint(1, 9)]:
            assert clone.check([guess]) == [True]
            clone.accept(guess)
        clone.take()
        assert walk.check([piece]) == [True]
        walk.accept(piece)
    walk.finish()
    arguments = b"".join(segment.data for segment in walk.take() if segment.kind == "arguments")
    assert json.loads(arguments) == {"city": "ab c d", "days": 12}


# ---- Thoughts ----


def test_qwq_thinks_unless_it_is_told_not_to():
    with model_with(ALL["Qwen-QwQ-32B"]) as llm, cl.attach(llm) as handle:
        assert reply_to(llm, "Hmm.\n</think>\n\nYes.")[0] == ("Hmm.", "Yes.", [])
        assert text_of_ids(llm, handle.last.prompt_ids).endswith("assistant\n<think>\n")
        assert reply_to(llm, "Yes.", chat_template_kwargs={"enable_thinking": False})[0] == (None, "Yes.", [])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("settings", [{}, {"tools": TOOLS}], ids=["plain", "tools"])
def test_a_stop_string_applies_to_the_answer_alone(thinker, stream, settings):
    text = "<think>\nOne.\n\nTwo.\n</think>\n\nYes.\n\nAnd more."
    assert reply_to(thinker, text, stream, stop=["\n\n"], **settings) == (
        ("One.\n\nTwo.", "Yes.", []),
        "stop",
    )


def test_a_stop_string_does_not_cut_a_call(thinker):
    reply = reply_to(thinker, CALL, tools=TOOLS, stop=["Oslo", "\n"])
    assert calls_in(reply) == [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_that_ends_an_open_thought_counts(thinker, stream, choice):
    reply = reply_to(thinker, f"<think>\nI will ask.\n{CALL}", stream, tools=TOOLS, tool_choice=choice)
    assert reply == (("I will ask.", "", [("weather", '{"city": "Oslo"}')]), "tool_calls")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("thought", [f"Maybe {CALL}", f"{CALL}\nNo.", "A <tool_call> is of no use."])
def test_a_call_that_is_rehearsed_in_a_closed_thought_is_none(thinker, stream, thought):
    reply = reply_to(thinker, f"<think>\n{thought}\n</think>\n\n{ANSWER}", stream, tools=TOOLS)
    assert reply == ((thought, ANSWER, []), "stop")


def test_bytes_that_are_not_utf8_do_not_pass_for_a_marker(thinker):
    shape = render(Model(thinker), Request(Chat(QUESTION)), 8192).shape
    walk, pieces = Walk(shape), [b"<think>", b"a", b"\xfd", b"b\xff</think>\xfe", b"c"]
    for piece in pieces:
        walk.accept(piece)
    assert walk.offset == len(b"".join(pieces))
    assert {segment.kind for segment in walk.take()} == {"reasoning"}


# ---- Templates that have no place for calls ----


def test_a_model_that_may_not_call_answers_from_the_result(smollm):
    call = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    messages = [
        {"role": "user", "content": "What is the weather in Oslo?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "It is 9 degrees and raining."},
    ]
    with cl.attach(smollm) as handle:
        reply = smollm.create_chat_completion(
            messages, tools=TOOLS, tool_choice="none", temperature=0, max_tokens=20
        )
        assert "tool_call" not in text_of_ids(smollm, [*handle.last.prompt_ids, *handle.last.ids])
    assert "Oslo" in reply["choices"][0]["message"]["content"]


def test_a_call_in_the_plain_form_keeps_its_ids_when_a_client_drops_its_spaces():
    text = f'<tool_call>[{{"name": "time", "arguments": {ANSWER}}}]</tool_call>'
    call = {"id": "1", "function": {"name": "time", "arguments": ANSWER.replace(" ", "")}}
    later = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "9"},
    ]
    with model_with(ALL["google-gemma-2-2b-it"]) as llm, cl.attach(llm) as handle:
        reply_to(llm, text, tools=TOOLS)
        first = handle.last.prompt_ids + handle.last.ids
        reply_to(llm, "It is 9.", messages=[*QUESTION, *later], tools=TOOLS)
        assert handle.last.prompt_ids[: len(first)] == first


def test_a_model_without_calls_of_its_own_is_told_when_it_repeats_one():
    def step(city, result):
        call = {"id": "1", "function": {"name": "weather", "arguments": {"city": city}}}
        return [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": result},
        ]

    def is_told(*messages):
        prompt = render(
            Model(llm), Request(ChatFields(messages=[*QUESTION, *messages], tools=TOOLS).chat()), 8192
        )
        return "already had this result" in text_of_ids(llm, prompt.ids)

    first, again = step("Oslo", "9"), [{"role": "assistant", "content": "It is 9."}, *QUESTION]
    with model_with(ALL["google-gemma-2-2b-it"]) as llm:
        assert is_told(*first, *step("Rome", "20"), *first)
        assert not is_told(*first, *step("Rome", "9"), *step("Oslo", "10"))
        assert not is_told(*first, *again, *first)
