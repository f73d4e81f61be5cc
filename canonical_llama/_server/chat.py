"""One choice of a chat completion, through whichever of the host's handlers the model has."""

import json
import uuid
from collections.abc import Generator, Iterator
from typing import Any

import jinja2

from canonical_llama._native import host
from canonical_llama._server import messages, schemas
from canonical_llama._server.bodies import ChatRequest
from canonical_llama._server.errors import Refusal
from canonical_llama._server.model import Model

_FIELDS = {"messages", "functions", "function_call", "tools", "tool_choice"}


class _Interposer:
    """Stands between a handler and the `Llama`, to cut the prompt and to see why generation ended."""

    def __init__(self, llm: Any, cut_at: str | None) -> None:
        self._tokenize, self._complete = llm.tokenize, llm.create_completion
        self._cut_at, self._has_cut = cut_at, False
        self.has_rendered = self.ran_out = False

    def tokenize(self, text: bytes, *args: Any, **kwargs: Any) -> Any:
        if self._cut_at:
            text, found, _ = text.partition(self._cut_at.encode())
            self._has_cut |= bool(found)
        return self._tokenize(text, *args, **kwargs)

    def create_completion(self, prompt: Any, **arguments: Any) -> Any:
        self.has_rendered = True
        if self._cut_at and isinstance(prompt, str):
            prompt, found, _ = prompt.partition(self._cut_at)
            self._has_cut = bool(found)
        if self._cut_at and not self._has_cut:
            raise Refusal("this model's chat format cannot continue a message", "continue_final_message")
        result = self._complete(prompt=prompt, **arguments)
        return map(self._watch, result) if isinstance(result, Iterator) else self._watch(result)

    def _watch(self, response: dict[str, Any]) -> dict[str, Any]:
        self.ran_out = response["choices"][0]["finish_reason"] == "length"
        return response


def _mark_end(arguments: dict[str, Any]) -> str:
    """Put a mark after the last message's text. It also keeps a template from trimming that text."""
    last = arguments["messages"][-1]
    if last["role"] != "assistant" or last.get("tool_calls") or last.get("function_call"):
        raise Refusal("only an assistant's message without calls can be continued", "continue_final_message")
    if _forced_call(arguments) or arguments["tool_choice"] == "required":
        raise Refusal("a continued message cannot be a forced tool call", "continue_final_message")
    mark = uuid.uuid4().hex
    last["content"] += mark
    return mark


def _forced_call(arguments: dict[str, Any]) -> str | None:
    if isinstance(arguments["function_call"], dict):
        return str(arguments["function_call"]["name"])
    choice = arguments["tool_choice"]
    return choice["function"]["name"] if isinstance(choice, dict) else None


def _functions(arguments: dict[str, Any]) -> dict[str, Any]:
    listed = arguments["functions"] or [tool["function"] for tool in arguments["tools"] or ()]
    return {function["name"]: function for function in listed}


def _choose_tool(model: Model, arguments: dict[str, Any]) -> str:
    """The host can force only a call that is named, so the model is first asked for the name."""
    names = list(_functions(arguments))
    if not names:
        raise Refusal("tool_choice is required, and there are no tools", "tool_choice")
    if len(names) == 1:
        return names[0]
    schema = {"type": "object", "properties": {"name": {"enum": names}}, "required": ["name"]}
    question = {
        **{name: arguments[name] for name in (*_FIELDS, "temperature", "top_p", "top_k", "min_p", "seed")},
        "tool_choice": None,
        "response_format": {"type": "json_object", "schema": schema},
    }
    [response] = _respond(model, question, None)
    if response["choices"][0]["finish_reason"] == "length":
        raise Refusal("the context has no room for a tool call", "messages", "context_length_exceeded")
    return str(json.loads(response["choices"][0]["message"]["content"])["name"])


def _respond(model: Model, arguments: dict[str, Any], cut_at: str | None) -> Iterator[Any]:
    between = _Interposer(model.llm, cut_at)
    hooks = {"tokenize": between.tokenize, "create_completion": between.create_completion}
    try:
        with host.replaced(model.llm, hooks):
            result = model.llm.create_chat_completion(**arguments)
            for response in result if isinstance(result, Iterator) else [result]:
                choice = response["choices"][0]
                if between.ran_out and choice["finish_reason"]:  # the host calls half a call `tool_calls`
                    choice["finish_reason"] = "length"
                yield response
    except (jinja2.TemplateError, TypeError, LookupError) as error:
        if between.has_rendered:
            raise
        raise Refusal(f"the model's chat format cannot render these messages: {error}", "messages") from None


def _name_calls_once(chunks: Iterator[Any]) -> Iterator[Any]:
    """The host repeats a call's id and name in every chunk, and clients join what they are sent."""
    named: set[int | None] = set()
    for chunk in chunks:
        delta = chunk["choices"][0]["delta"]
        if call := delta.get("function_call"):
            if None in named:
                call.pop("name", None)
            named.add(None)
        for call in delta.get("tool_calls") or ():
            if call["index"] in named:
                call.pop("id", None)
                call["function"].pop("name", None)
            named.add(call["index"])
        yield chunk


def complete(model: Model, body: ChatRequest, seed: int | None) -> Generator[Any, None, None]:
    """The chunks of a stream, or else the one response."""
    if not body.messages:
        raise Refusal("there must be at least one message", "messages")
    arguments = model.arguments(body, seed) | body.model_dump(include=_FIELDS)
    arguments["messages"] = [
        messages.for_template(each, shows_calls=model.shows_calls) for each in arguments["messages"]
    ]
    arguments["top_logprobs"] = body.top_logprobs or 0  # the host drops logprobs without it
    if body.response_format and schemas.grammar_for(body.response_format):
        # Handlers know only this spelling, and make the grammar themselves.
        schema = body.response_format.definition
        arguments["response_format"] = {"type": "json_object"} | (
            {} if schema is None else {"schema": schema}
        )
    cut_at = _mark_end(arguments) if body.continue_final_message else None
    if body.tool_choice == "required":
        arguments["tool_choice"] = {"type": "function", "function": {"name": _choose_tool(model, arguments)}}
    if name := _forced_call(arguments):
        if name not in _functions(arguments):
            raise Refusal(f"there is no tool named {name!r}", "tool_choice")
        schemas.check_bounds(_functions(arguments)[name], "tools")
    responses = _respond(model, arguments, cut_at)
    yield from _name_calls_once(responses) if body.stream else responses
