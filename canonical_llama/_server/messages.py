"""From the messages and tools that OpenAI's clients send to what chat templates can render."""

import json
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import BaseModel

_Item = TypeVar("_Item")
Listed = Annotated[list[_Item], pydantic.Field(fail_fast=True)]


class Function(BaseModel):
    name: str
    arguments: str


class ToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: Function


class Message(BaseModel):
    role: Literal["developer", "system", "user", "assistant", "tool", "function"]
    content: str | Listed[dict[str, Any]] | None = None
    reasoning_content: str | None = None
    tool_calls: Listed[ToolCall] | None = None
    function_call: Function | None = None
    tool_call_id: str | None = None
    name: str | None = None

    @pydantic.model_validator(mode="after")
    def _simplify(self) -> "Message":
        """To a role that templates know, and a string for content unless it has images."""
        if (needed := {"tool": "tool_call_id", "function": "name"}.get(self.role)) and getattr(
            self, needed
        ) is None:
            raise ValueError(f"a {self.role}'s message needs {needed}")
        self.role = "system" if self.role == "developer" else self.role
        self.name = self.name if self.role == "function" else None
        if isinstance(self.content, list) and all(map(_is_text, self.content)):
            self.content = "\n".join(part["text"] for part in self.content)
        self.content = self.content or ""
        return self


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _is_text(part: dict[str, Any]) -> bool:
    return part.get("type") == "text" and isinstance(part.get("text"), str)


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


def for_template(given: Message, *, shows_calls: bool) -> dict[str, Any]:
    message = given.model_dump(exclude_none=True)
    calls = message.get("tool_calls")
    if not calls:
        return message
    content = message["content"]
    if not content and not shows_calls:  # what the model wrote, so that it sees its turn and the cache hits
        content = "\n".join(call["function"]["arguments"] for call in calls)
    return message | {"content": content, "tool_calls": list(map(_replayed, calls))}
