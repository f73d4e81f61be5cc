"""Tool calls and LangChain, against `canonical-llama serve`."""

import json
from typing import Literal

import pydantic
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from support.api import TOOLS, TURN, ask, choices, client_fixture, ids_of, send, streamed_or_not, text_of
from support.serving import post

client = client_fixture()


@pytest.mark.parametrize("model", ["smol", "caller"])
def test_a_streamed_call_is_named_once_and_can_be_replayed(client, model):
    messages = [{"role": "user", "content": "Wohin?"}]
    settings = {"model": model, "temperature": 0, "max_tokens": 60}
    chunks = ask(client, messages, tools=TOOLS, tool_choice=TURN, stream=True, **settings)
    deltas = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    name, arguments = (
        "".join(getattr(delta.function, part) or "" for delta in deltas) for part in ("name", "arguments")
    )
    assert name == "turn"
    assert json.loads(arguments).keys() == {"Richtung"}
    [call_id] = [delta.id for delta in deltas if delta.id]

    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": call_id, "content": "Done."}
    for content in ({}, {"content": None, "refusal": None, "function_call": None}):
        replay = [*messages, {"role": "assistant", "tool_calls": [call], **content}, result]
        for stream in (False, True):
            assert text_of(send(client, "chat", stream, replay, model=model))


@pytest.mark.parametrize("tools", [TOOLS, TOOLS[1:]], ids=["two", "one"])
def test_a_required_call(client, tools):
    choice = ask(client, "Halt!", tools=tools, tool_choice="required", max_tokens=60, seed=1).choices[0]
    [call] = choice.message.tool_calls
    keys = {"turn": ["Richtung"], "halt": []}[call.function.name]
    assert (choice.finish_reason, list(json.loads(call.function.arguments))) == ("tool_calls", keys)


@streamed_or_not
def test_a_call_that_is_cut_off_says_so(client, stream):
    parts = send(client, "chat", stream, tools=TOOLS, tool_choice=TURN, max_tokens=2)
    assert choices(parts)[-1]["finish_reason"] == "length"


def test_what_a_template_is_given(client):
    call = {"id": "1", "type": "function", "function": {"name": "turn", "arguments": '{"a":1}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "assistant", "content": "So "},
    ]
    fields = {"continue_final_message": True, "return_token_ids": True, "canonical": {"boundary": "joint"}}
    prompt, _ = ids_of(send(client, "chat", False, messages, model="tiny", **fields))
    rendered = post(client, "/extras/detokenize", {"model": "tiny", "tokens": prompt})["text"]
    assert rendered.lstrip() == 'system:A\nB;assistant:turn:{"a": 1}|{"a":1}|{"a":1}|a=1;assistant:So '


@pytest.fixture
def langchain(client):
    settings = {"temperature": 0, "max_tokens": 60, "max_retries": 0}
    return ChatOpenAI(model="smol", base_url=str(client.base_url), api_key="secret", **settings)


@pytest.mark.parametrize("streaming", [False, True])
def test_langchain_completes_a_tool_call(client, langchain, streaming):
    @tool
    def weather(city: Literal["Paris", "Berlin"]) -> str:
        """The weather in a city."""
        return f"It is sunny in {city}."

    model = langchain.model_copy(update={"streaming": streaming, "stream_usage": True})
    question = HumanMessage("What is the weather in Berlin?")
    asked = model.bind_tools([weather], tool_choice="any").invoke([question])
    [call] = asked.tool_calls
    assert (call["name"], call["args"]) == ("weather", {"city": "Berlin"})
    # So small a model would call again.
    no_call = dict.fromkeys(post(client, "/tokenize", {"content": "<"})["tokens"], -100)
    history = [question, asked, weather.invoke(call)]
    answer = model.bind_tools([weather]).invoke(history, max_tokens=16, logit_bias=no_call)
    assert answer.content
    assert answer.usage_metadata["input_token_details"]["cache_read"] >= asked.usage_metadata["input_tokens"]


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain_gets_a_structured_output(langchain, method):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    structured = langchain.with_structured_output(Person, method=method)
    assert structured.invoke("Alice is 30 years old. Give her name and age.") == Person(name="Alice", age=30)
