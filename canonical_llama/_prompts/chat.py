"""The prompt of a chat."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._checking.tables import Tables
from canonical_llama._grammars.grammar import Constraint, for_schema
from canonical_llama._native.host import Model
from canonical_llama._prompts import raw
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._prompts.shape import Shape, State, Value, ending, fixed
from canonical_llama._prompts.template import Template
from canonical_llama._requests.request import Chat, Json, Refusal

_OPEN_END = "\u2e30"  # follows a message that is continued, which also keeps a template from trimming it


class Arguments(dict[str, Any]):
    """Most templates take a call's arguments for an object, and some for its JSON. This serves as both."""

    def __init__(self, members: Json, text: str) -> None:
        super().__init__(members)
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __add__(self, other: str) -> str:
        return self._text + other

    def __radd__(self, other: str) -> str:
        return other + self._text


def _replayed(template: Template, message: Json) -> Json:
    if not isinstance(message["content"], str):
        raise Refusal("this model cannot render images or audio: it reads text only", "messages")
    shown: Json = template.shield.over(message)
    for call, shown_call in zip(message.get("tool_calls", ()), shown.get("tool_calls", ()), strict=True):
        function = shown_call["function"]
        try:
            members = template.shield.over(dict(json.loads(call["function"]["arguments"]).items()))
            function["arguments"] = Arguments(members, function["arguments"])
        except (ValueError, AttributeError):  # not an object, as when max_tokens cut the call off
            pass
    if shown.get("tool_calls") and not shown["content"] and "tool_calls" not in template.source:
        shown["content"] = "\n".join(str(call["function"]["arguments"]) for call in shown["tool_calls"])
    return shown


def _calling(chat: Chat, constraints: dict[str, Constraint]) -> Shape:
    def arguments(name: str) -> list[State]:
        then = partial(fixed, b"}", ending) if chat.tool_choice == "required" else ending
        return [Value("arguments", constraints[name].matcher, then, (("name", name.encode()),))]

    def call(name: str) -> list[State]:
        head = f'{{"name": {json.dumps(name)}, "arguments": ' if chat.tool_choice == "required" else ""
        return fixed(head.encode(), partial(arguments, name))

    return Shape([state for name in constraints for state in call(name)])


def prompt_for(model: Model, chat: Chat, grammar: LlamaGrammar | None, window: int) -> Prompt:
    template = Template.of(model)
    if not template:
        raise ValueError("this Llama has a chat handler of its own, which does not give its prompt; give ids")
    messages = [_replayed(template, message) for message in chat.messages]
    if chat.continues:
        messages[-1]["content"] += _OPEN_END
    variables = {"tools": chat.tools or None, "tool_choice": chat.tool_choice, **chat.variables}
    text = template.write(messages, **template.shield.over(variables))
    if chat.continues:
        text, found, _ = text.rpartition(_OPEN_END)
        if not found:
            raise Refusal("this model's chat format cannot continue a message", "continue_final_message")
    raw.check_length(Tables.of(model), text, window)
    ids = raw.opened(model, template.shield.ids(model.llm.tokenize, text))
    constraints = {name: for_schema(each["parameters"], "tools") for name, each in chat.functions.items()}
    if chat.must_call:
        shape, relaxed = (
            _calling(chat, constraints),
            tuple(text for each in constraints.values() for text in each.relaxed),
        )
        return Prompt(ids, was_text=True, grammar=Constraint(shape, relaxed), shape=shape)
    notes = [("tools_ignored", "this chat format cannot recognize a call")] if constraints else []
    return Prompt(ids, was_text=True, grammar=grammar, stops=template.stops, notes=notes)


def chat_ids(model: Model, messages: Sequence[Json]) -> list[int]:
    """Up to where the answer begins."""
    return prompt_for(model, Chat(messages), None, 2**30).ids
