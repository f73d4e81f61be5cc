"""Turns the input items and tools of OpenAI's Responses API into those of a chat."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from canonical_llama._formats.messages import Listed, without_nulls
from canonical_llama._requests.request import Json, Refusal

KEEPS_NO_STATE = "nothing is stored here, so send the whole conversation in input"


def _only(field: str, *types: str) -> BeforeValidator:
    """Refuses an object of any other type by its name. One that has no type gets the first of `types`."""

    def check(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        kind = given.get("type") or types[0]
        if kind not in types:
            advice = KEEPS_NO_STATE if kind == "item_reference" else f"use {' or '.join(types)}"
            raise Refusal(f"{field}: the type {str(kind)[:40]!r} is not supported; {advice}", field)
        return without_nulls(given) | {"type": kind}

    return BeforeValidator(check)


class _InputText(BaseModel):
    type: Literal["input_text", "output_text", "text"]
    text: str

    def for_chat(self) -> Json:
        return {"type": "text", "text": self.text}


class _RefusalText(BaseModel):
    type: Literal["refusal"]
    refusal: str

    def for_chat(self) -> Json:
        return self.model_dump()


class _Image(BaseModel):
    type: Literal["input_image"]
    image_url: str

    def for_chat(self) -> Json:
        return {"type": "image_url", "image_url": {"url": self.image_url}}


_ContentPart = Annotated[
    _InputText | _RefusalText | _Image,
    Field(discriminator="type"),
    _only("input", "input_text", "output_text", "text", "refusal", "input_image"),
]


def _chat_parts(content: str | list[_ContentPart]) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return [part.for_chat() for part in content]


class _MessageItem(BaseModel):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Listed[_ContentPart]

    def for_chat(self) -> Json:
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": _chat_parts(self.content)}


class _FunctionCallItem(BaseModel):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str

    def for_chat(self) -> Json:
        call = {"id": self.call_id, "function": {"name": self.name, "arguments": self.arguments}}
        return {"role": "assistant", "tool_calls": [call]}


class _FunctionResultItem(BaseModel):
    type: Literal["function_call_output"]
    call_id: str
    output: str | Listed[_ContentPart]

    def for_chat(self) -> Json:
        return {"role": "tool", "tool_call_id": self.call_id, "content": _chat_parts(self.output)}


class _ReasoningText(BaseModel):
    text: str


class _ReasoningItem(BaseModel):
    type: Literal["reasoning"]
    content: Listed[_ReasoningText] = Field([])
    summary: Listed[_ReasoningText] = Field([], description="It stands in for content that is left out.")

    def for_chat(self) -> Json | None:
        """None if there is no text, as in reasoning that OpenAI has encrypted."""
        thought = "\n".join(part.text for part in self.content or self.summary)
        return {"role": "assistant", "reasoning_content": thought} if thought else None


InputItem = Annotated[
    _MessageItem | _FunctionCallItem | _FunctionResultItem | _ReasoningItem,
    Field(discriminator="type"),
    _only("input", "message", "function_call", "function_call_output", "reasoning"),
]


def chat_messages(instructions: str | None, items: str | list[InputItem]) -> list[Json]:
    """An assistant's reasoning, text and calls are separate items, and become one message.

    Neighbouring system messages become one too, since many templates take only one.
    """
    if isinstance(items, str):
        items = [_MessageItem(type="message", role="user", content=items)]
    messages = [{"role": "system", "content": _chat_parts(instructions)}] if instructions else []
    for message in filter(None, (item.for_chat() for item in items)):
        if messages and message["role"] == messages[-1]["role"] in ("system", "assistant"):
            _extend(messages[-1], message)
        else:
            messages.append(message)
    return messages


def _extend(message: Json, following: Json) -> None:
    for key in following.keys() & {"content", "tool_calls"}:
        message.setdefault(key, []).extend(following[key])
    if thought := following.get("reasoning_content"):
        earlier = message.get("reasoning_content")
        message["reasoning_content"] = f"{earlier}\n{thought}" if earlier else thought


class _Function(BaseModel):
    type: Literal["function"]
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = Field(None, description="Arguments are held to the schema either way.")

    def for_chat(self) -> Json:
        return {"type": "function", "function": self.model_dump(exclude={"type", "strict"})}


FunctionTool = Annotated[_Function, _only("tools", "function")]


class NamedTool(BaseModel):
    type: Literal["function"]
    name: str = Field(min_length=1)


class AllowedTools(BaseModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Listed[Annotated[NamedTool, _only("tool_choice", "function")]]


ToolChoice = Annotated[
    Literal["none", "auto", "required"] | NamedTool | AllowedTools,
    _only("tool_choice", "function", "allowed_tools"),
]


def chat_tools(tools: list[FunctionTool], choice: ToolChoice) -> Json:
    """Returns a chat's `tools` and `tool_choice`."""
    chosen: Any = choice
    if isinstance(choice, NamedTool):
        chosen = {"type": "function", "function": {"name": choice.name}}
    elif isinstance(choice, AllowedTools):
        allowed = {tool.name for tool in choice.tools}
        if unknown := allowed - {tool.name for tool in tools}:
            raise Refusal(f"there is no tool named {min(unknown)!r}", "tool_choice")
        tools, chosen = [tool for tool in tools if tool.name in allowed], choice.mode
    return {"tools": [tool.for_chat() for tool in tools], "tool_choice": chosen}
