"""One choice of a chat completion, through whichever of the host's handlers the model has."""

import logging
import uuid
from collections.abc import Iterator

import jinja2

from canonical_llama._generation.chats import forced_call, functions_of
from canonical_llama._generation.completion import Json
from canonical_llama._openai import messages
from canonical_llama._openai.choices import name_calls
from canonical_llama._server import arguments
from canonical_llama._server.bodies import ChatRequest
from canonical_llama._server.choice import Choice
from canonical_llama._server.errors import Refusal

_FIELDS = {"functions", "function_call", "tools", "tool_choice"}
_TOOLS_IGNORED = (
    "A request's tools were ignored: %s. llama-server knows each model's own way of calling tools, "
    "and `canonical-llama run -- llama-server --jinja -m MODEL` starts it with canonical sampling."
)


def _mark_end(given: Json) -> str:
    """Put a mark after the last message's text. It also keeps a template from trimming that text."""
    last = given["messages"][-1]
    if last["role"] != "assistant" or last.get("tool_calls") or last.get("function_call"):
        raise Refusal("only an assistant's message without calls can be continued", "continue_final_message")
    if forced_call(given) or given["tool_choice"] == "required":
        raise Refusal("a continued message cannot be a forced tool call", "continue_final_message")
    mark = uuid.uuid4().hex
    last["content"] += mark
    return mark


def _respond(choice: Choice, given: Json) -> Iterator[Json]:
    try:
        result = choice.llama().create_chat_completion(**given)
        for response in result if isinstance(result, Iterator) else [result]:
            part = response["choices"][0]
            if choice.ran_out and part["finish_reason"]:  # the host calls half a call `tool_calls`
                part["finish_reason"] = "length"
            yield response
    except (jinja2.TemplateError, TypeError, LookupError) as error:
        if choice.logs:
            raise
        raise Refusal(f"the model's chat format cannot render these messages: {error}", "messages") from None


def complete(choice: Choice, body: ChatRequest, seed: int | None) -> Iterator[Json]:
    """The chunks of a stream, or else the one response."""
    if not body.messages:
        raise Refusal("there must be at least one message", "messages")
    loaded = choice.loaded
    given = arguments.shared(loaded, body, seed) | body.model_dump(include=_FIELDS)
    given["messages"] = messages.for_template(body.messages, loaded.llm)
    given["top_logprobs"] = body.top_logprobs or 0  # the host drops logprobs without it
    given["response_format"] = body.wanted_format
    choice.template_variables = body.chat_template_kwargs
    choice.cut_at = _mark_end(given) if body.continue_final_message else None
    if body.tool_choice == "required" and not functions_of(given):
        raise Refusal("tool_choice is required, and there are no tools", "tool_choice")
    if (name := forced_call(given)) and name not in functions_of(given):
        raise Refusal(f"there is no tool named {name!r}", "tool_choice")
    yield from name_calls(_respond(choice, given))
    if functions_of(given) and not loaded.has_told_of_tools:
        for event in choice.report.exceptions:
            if event.kind == "tools_ignored":
                loaded.has_told_of_tools = True
                logging.getLogger("uvicorn.error").warning(_TOOLS_IGNORED, event.detail)
