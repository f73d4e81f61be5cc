"""From the messages and tools that OpenAI's clients send to what chat templates can render."""

import json
from typing import Any

_ROLES = ("system", "user", "assistant", "tool", "function")


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def simplified(message: Any) -> dict[str, Any]:
    """With a role that templates know, and a string for content unless it has images."""
    if not isinstance(message, dict):
        raise ValueError("each message must be an object")
    role = "system" if message.get("role") == "developer" else message.get("role")
    if role not in _ROLES:
        raise ValueError(f"a message's role must be developer, {', '.join(_ROLES)}")
    content = message.get("content")
    if isinstance(content, list) and all(map(_is_text, content)):
        content = "\n".join(part["text"] for part in content)
    return _without_nulls(message) | {"role": role, "content": "" if content is None else content}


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


def for_template(message: dict[str, Any], *, shows_calls: bool) -> dict[str, Any]:
    calls = message.get("tool_calls")
    if not calls:
        return message
    content = message["content"]
    if not content and not shows_calls:  # what the model wrote, so that it sees its turn and the cache hits
        content = "\n".join(call["function"]["arguments"] for call in calls)
    return message | {"content": content, "tool_calls": list(map(_replayed, calls))}
