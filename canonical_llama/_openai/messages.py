"""From the messages and tools that OpenAI's clients send to what chat templates can render."""

import json
from typing import Any

from llama_cpp import Llama

# The keys that each role may have, besides its content. Only an assistant's are optional.
_KEYS = {
    "system": (),
    "user": (),
    "assistant": ("reasoning_content", "tool_calls", "function_call"),
    "tool": ("tool_call_id",),
    "function": ("name",),
}


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _is_text(part: dict[str, Any]) -> bool:
    return part.get("type") == "text" and isinstance(part.get("text"), str)


def _is_function(call: Any) -> bool:
    return isinstance(call, dict) and all(isinstance(call.get(key), str) for key in ("name", "arguments"))


def _is_tool_call(call: Any) -> bool:
    return isinstance(call, dict) and isinstance(call.get("id"), str) and _is_function(call.get("function"))


def simplified(message: Any) -> dict[str, Any]:
    """With a role that templates know, and a string for content unless it has images."""
    if not isinstance(message, dict):
        raise ValueError("each message must be an object")
    role = "system" if message.get("role") == "developer" else message.get("role")
    if not isinstance(role, str) or role not in _KEYS:
        raise ValueError(f"a message's role must be developer, {', '.join(_KEYS)}")
    content = "" if message.get("content") is None else message["content"]
    if not (
        isinstance(content, str)
        or (isinstance(content, list) and all(isinstance(part, dict) for part in content))
    ):
        raise ValueError("a message's content must be a string, or a list of objects")
    if isinstance(content, list) and all(map(_is_text, content)):
        content = "\n".join(part["text"] for part in content)
    kept = _without_nulls({key: message.get(key) for key in _KEYS[role]})
    if role != "assistant" and not all(isinstance(kept.get(key), str) for key in _KEYS[role]):
        raise ValueError(f"a {role}'s message needs {_KEYS[role][0]}, which is a string")
    if not isinstance(kept.get("reasoning_content", ""), str):
        raise ValueError("reasoning_content must be a string")
    calls = kept.get("tool_calls", [])
    if not (isinstance(calls, list) and all(map(_is_tool_call, calls))):
        raise ValueError(
            "each of tool_calls needs an id, and a function with a name and arguments, all strings"
        )
    if "function_call" in kept and not _is_function(kept["function_call"]):
        raise ValueError("a function_call needs a name and arguments, both strings")
    return {"role": role, "content": content, **kept}


def with_parameters(tool: Any) -> Any:
    """A tool or a bare function. To OpenAI, one without `parameters` takes none."""
    if not isinstance(tool, dict):
        return tool
    if "function" in tool:
        return tool | {"function": with_parameters(tool["function"])}
    return {"parameters": {"type": "object", "properties": {}}} | _without_nulls(tool)


class _Arguments(dict[str, Any]):
    """Most templates take a call's arguments for an object, and some for its JSON. This serves as both."""

    def __init__(self, text: str) -> None:
        super().__init__(json.loads(text))
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __add__(self, other: str) -> str:
        return self._text + other

    def __radd__(self, other: str) -> str:
        return other + self._text


def _replayed(call: dict[str, Any]) -> dict[str, Any]:
    try:
        arguments = _Arguments(call["function"]["arguments"])
    except (ValueError, TypeError):  # not an object, as when max_tokens cut the call off
        return call
    return call | {"function": call["function"] | {"arguments": arguments}}


def _with_calls(message: dict[str, Any], *, shows_calls: bool) -> dict[str, Any]:
    content, calls = message["content"], message["tool_calls"]
    if not content and not shows_calls:  # what the model wrote, so that it sees its turn and the cache hits
        content = "\n".join(call["function"]["arguments"] for call in calls)
    return message | {"content": content, "tool_calls": list(map(_replayed, calls))}


def for_template(messages: list[dict[str, Any]], llm: Llama) -> list[dict[str, Any]]:
    """Copies of simplified messages."""
    template = llm.metadata.get("tokenizer.chat_template", "")
    shows_calls = llm.chat_format != "chat_template.default" or "tool_calls" in template
    return [
        _with_calls(each, shows_calls=shows_calls) if each.get("tool_calls") else dict(each)
        for each in messages
    ]
