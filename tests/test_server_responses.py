"""`POST /v1/responses`, on a tiny model with Qwen 3's template that is made to write given replies."""

import asyncio
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import openai
import pydantic
import pytest
from common import assets, shop_agents
from openai.types.responses import Response, ResponseStreamEvent, response_create_params
from support import templates
from support.api import streamed_or_not
from support.serving import post, serving_in_a_thread
from support.templates import CITY, THOUGHT

from canonical_llama._formats import bodies, fields
from canonical_llama._formats.responses import ResponsesBody

TOOLS = [{"type": "function", **tool["function"], "strict": True} for tool in templates.TOOLS]
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def thinking(rest):
    return f"<think>\n{THOUGHT}\n</think>\n\n{rest}"


def calling(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    path = tmp_path_factory.mktemp("responses") / "model.gguf"
    templates.write_model(path, assets.templates()["Qwen-Qwen3-0.6B"])
    with serving_in_a_thread({"model": str(path), "n_ctx": 2048}) as client:
        yield client


@pytest.fixture
def script(client, monkeypatch):
    """The model's next replies. One that is not a text is a list of logits processors."""
    replies, original = [], bodies.as_llama_server

    def scripted(*arguments):
        reply = replies.pop(0) if replies else "Yes."
        processors = (
            templates.dictating(client.served._loaded.llm, reply) if isinstance(reply, str) else reply
        )
        return replace(original(*arguments), logits_processor=processors)

    monkeypatch.setattr(bodies, "as_llama_server", scripted)
    return replies


@pytest.fixture
def prompts(client, script, monkeypatch):
    """The text of each prompt that the model is given."""
    texts, loaded = [], client.served._loaded
    original = loaded.prompt_for

    def recorded(request):
        texts.append(templates.text_of_ids(loaded.llm, (prompt := original(request)).ids))
        return prompt

    monkeypatch.setattr(loaded, "prompt_for", recorded)
    return texts


def events_of(client, **body):
    """Each is checked against the openai package's types."""
    with client.responses.with_streaming_response.create(model="", stream=True, **body) as response:
        blocks = [block.split("\n") for block in response.read().decode().strip().split("\n\n")]
    blocks = [lines for lines in blocks if not lines[0].startswith(":")]
    events = [json.loads(data.removeprefix("data: ")) for _, data in blocks]
    assert [name for name, _ in blocks] == [f"event: {event['type']}" for event in events]
    assert [EVENT.validate_python(event).sequence_number for event in events] == list(range(len(events)))
    return events


def respond(client, stream=False, input="Hello", **body):
    if not stream:
        return Response.model_validate(post(client, "/v1/responses", {"input": input, **body}))
    events = events_of(client, input=input, extra_body=body)
    whole = events[-1]["response"]
    assert [event["item"] for event in events if event["type"].endswith("item.done")] == whole["output"]
    for item in whole["output"]:
        text = "".join(event.get("delta", "") for event in events if event.get("item_id") == item["id"])
        assert text == (item["content"][0]["text"] if "content" in item else item["arguments"])
    return Response.model_validate(whole)


@streamed_or_not
def test_a_thought_a_text_and_two_calls_come_back_and_can_be_replayed(client, script, prompts, stream):
    turn = thinking(f"Let me see.\n{calling('weather', city='Oslo')}\n{calling('time', city='Rome')}")
    script += [turn, thinking("It is warm.")]
    history = [{"role": "user", "content": f"Is it warm? {stream}"}]
    first = respond(client, stream, history, tools=TOOLS)
    thought, _, *calls = first.output
    assert (first.status, thought.content[0].text, first.output_text) == ("completed", THOUGHT, "Let me see.")
    assert [(call.name, json.loads(call.arguments)) for call in calls] == templates.CALLS
    assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens / 4
    assert first.canonical["canonical"]

    history += [item.to_dict() for item in first.output]
    history += [{"type": "function_call_output", "call_id": call.call_id, "output": "20"} for call in calls]
    second = respond(client, stream, history, tools=TOOLS)
    assert second.output_text == "It is warm."
    assert prompts[1].startswith(prompts[0] + turn)
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens


def test_the_order_of_events(client, script):
    script += [thinking(f"So.\n{calling('time', city='Rome')}")]
    kinds = [event["type"].removeprefix("response.") for event in events_of(client, input="Hi", tools=TOOLS)]
    expected = """created in_progress
        output_item.added content_part.added reasoning_text.done content_part.done output_item.done
        output_item.added content_part.added output_text.done content_part.done output_item.done
        output_item.added function_call_arguments.done output_item.done completed"""
    assert [kind for kind in kinds if not kind.endswith(".delta")] == expected.split()


def test_the_clients_own_helpers_parse_a_schemas_reply(client, script):
    class Place(pydantic.BaseModel):
        city: str

    script += [thinking('{"city": "Rome", "more": 1}')] * 2
    request = {"model": "", "input": "Where?", "text_format": Place, "max_output_tokens": 60}
    with client.responses.stream(**request) as stream:
        assert stream.get_final_response().output_parsed == Place(city="Rome")
    assert client.responses.parse(**request).output_parsed == Place(city="Rome")


@streamed_or_not
def test_a_reply_that_is_cut_off_is_incomplete_and_an_empty_one_has_a_message(client, script, stream):
    script += ["a b c d", ""]
    cut = respond(client, stream, max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (cut.output[0].status, cut.output_text, cut.usage.output_tokens) == ("incomplete", "a b", 2)
    assert [(item.type, item.content[0].text) for item in respond(client, stream).output] == [("message", "")]


def test_a_failure_in_a_stream_is_an_event(client, script):
    def failing_late():
        [dictate], calls = templates.dictating(client.served._loaded.llm, "a b c d e f g h"), iter(range(5))
        return [lambda ids, logits: dictate(ids, logits) + 0 * next(calls, float("nan"))]

    script += [failing_late(), failing_late()]
    *_, error, failed = events_of(client, input="Hi")
    assert (error["type"], failed["type"], failed["response"]["status"]) == (
        "error",
        "response.failed",
        "failed",
    )
    assert "NaN" in error["message"]
    with pytest.raises(openai.APIError, match="NaN"):
        list(client.chat.completions.create(model="", messages=templates.QUESTION, stream=True))


def test_what_codex_sends_is_the_same_chat(client, prompts):
    def message(role, kind, text):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    summary = [{"type": "summary_text", "text": "Hmm."}]
    items = [
        message("developer", "input_text", "Ask first."),
        message("user", "input_text", "Break in."),
        {"role": "assistant", "id": "msg_1", "content": [{"type": "refusal", "refusal": "No."}]},
        {"role": "user", "content": "Weather?"},
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "abc"},
        {"type": "reasoning", "summary": summary},
        message("assistant", "output_text", "Looking.") | {"phase": "commentary"},
        {"type": "function_call", "name": "weather", "arguments": '{"city": "Oslo"}', "call_id": "call_1"},
        {
            "type": "function_call_output",
            "call_id": "call_1",
            "output": [{"type": "input_text", "text": "20"}],
        },
    ]
    extras = {"store": False, "include": ["reasoning.encrypted_content"], "prompt_cache_key": "a"}
    extras |= {"reasoning": {"effort": "none", "summary": "auto"}, "text": {"verbosity": "low"}}
    respond(client, True, items, instructions="Be brief.", tools=TOOLS, previous_response_id=None, **extras)

    call = {"id": "call_1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    for refusal in (
        {"content": [{"type": "refusal", "refusal": "No."}]},
        {"content": None, "refusal": "No."},
    ):
        messages = [
            {"role": "system", "content": "Be brief.\nAsk first."},
            {"role": "user", "content": "Break in."},
            {"role": "assistant", **refusal},
            {"role": "user", "content": "Weather?"},
            {"role": "assistant", "reasoning_content": "Hmm.", "content": "Looking.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": "20"},
        ]
        client.chat.completions.create(
            model="", messages=messages, tools=templates.TOOLS, reasoning_effort="none"
        )
    assert prompts == [prompts[0]] * 3
    assert "assistant\nNo.<|im_end|>" in prompts[0]
    assert prompts[0].endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "time"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "time"}]},
    ],
    ids=lambda choice: choice["type"],
)
def test_a_call_can_be_demanded(client, script, choice):
    script += [calling("weather", city="Oslo")]
    tools = [tool | {"parameters": None} for tool in TOOLS]
    settings = {"tool_choice": choice, "parallel_tool_calls": False, "reasoning": {"effort": "none"}}
    [call] = respond(client, tools=tools, **settings).output
    assert (call.name, json.loads(call.arguments)) == ("time", {})


def part(**fields):
    return [{"role": "user", "content": [fields]}]


@pytest.mark.parametrize(
    ("body", "param", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"conversation": {"id": "conv_1"}}, "conversation", "whole conversation"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input", "whole conversation"),
        ({"input": [{"type": "web_search_call"}]}, "input", "web_search_call"),
        ({"input": [{"role": "robot", "content": "a"}]}, "input", "role"),
        ({"input": part(type="input_file", file_id="a")}, "input", "input_file"),
        ({"input": part(type="input_image", image_url="file:///a.png")}, "input", "data: URL"),
        ({"input": part(type="input_image", image_url="data:image/png;base64,")}, "input", "text only"),
        ({"input": []}, "input", "at least one"),
        ({"input": None}, "input", "required"),
        ({"input": "word " * 3000}, "input", "maximum context length"),
        ({"tools": [*TOOLS, {"type": "web_search"}]}, "tools", "web_search"),
        ({"tools": [{"type": "custom", "name": "patch"}]}, "tools", "custom"),
        ({"tools": templates.TOOLS}, "tools", "name"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice", "file_search"),
        ({"tool_choice": {"type": "function", "name": "a"}}, "tool_choice", "no tool named 'a'"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": 1}}}}, "text.format", "malformed"),
        ({"text": {"format": {"type": "json_schema", "schema": CITY}}, "regex": "a"}, "regex", "both"),
        ({"include": ["message.output_text.logprobs"]}, "include", "logprobs"),
        ({"top_logprobs": 2}, "top_logprobs", "not supported"),
        ({"background": True}, "background", "not supported"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt", "not supported"),
        ({"n": 2}, "n", "not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_named(client, script, body, param, cause):
    with pytest.raises(openai.BadRequestError) as caught:
        post(client, "/v1/responses", {"input": "Hello", "stream": True} | body)
    assert caught.value.body["param"] == param
    assert cause in caught.value.body["message"]


def test_every_field_of_openai_is_known():
    known = {*fields.IGNORED, *fields.REFUSED, *fields.RESPONSES_REFUSED, *fields.RESPONSES_STATE}
    known |= {"top_logprobs", *fields.RESPONSES_IGNORED, *fields.honoured(ResponsesBody)}
    assert response_create_params.ResponseCreateParamsBase.__annotations__.keys() - known == set()


@pytest.mark.parametrize("library", ["agents", "pydantic_ai", "langchain"])
def test_agent_libraries_finish_a_loop_and_keep_the_cache(client, script, prompts, monkeypatch, library):
    pytest.importorskip(library)
    run = {
        "agents": shop_agents.with_openai_agents,
        "pydantic_ai": shop_agents.with_pydantic_ai,
        "langchain": lambda *task: shop_agents.with_langchain(*task, use_responses_api=True),
    }[library]
    monkeypatch.setenv("OPENAI_BASE_URL", str(client.base_url))
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("OPENAI_DEFAULT_MODEL", "local")  # or openai-agents turns thinking off
    replies = [calling("get_price", item="lamp"), calling("get_stock", item="lamp"), "Both."]

    async def check():  # in one event loop, since the libraries keep their connections
        for stream in (False, True):
            drops_thoughts = library == "langchain" and stream
            script.extend(replies if drops_thoughts else map(thinking, replies))
            answer, [_, (_, read, written), (cached, _, _)] = await run("A lamp?", stream)
            assert answer == "Both."
            assert "12 euros" in prompts[-1]
            assert "37 in stock" in prompts[-1]
            assert cached >= read + written

    asyncio.run(check())


def test_the_recipe_in_the_docs(client, script, prompts):
    page = (Path(__file__).parents[1] / "docs" / "serve.md").read_text(encoding="utf-8")
    [recipe] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    script += [calling("get_stock", item="mug"), "There are 37."] * 2
    command = [sys.executable, "-c", recipe.replace("http://127.0.0.1:8000/v1", str(client.base_url))]
    assert subprocess.check_output(command, text=True, timeout=120).splitlines()[-2:] == ["There are 37."] * 2
    assert ["<tool_response>\n37\n" in prompt for prompt in prompts] == [False, True] * 2
