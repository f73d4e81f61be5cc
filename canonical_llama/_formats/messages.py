"""Chats, predictions and constraints, which have the same form in Python and in a body."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from llama_cpp.llama_grammar import LlamaGrammar
from pydantic import AliasChoices, BaseModel, Field

from canonical_llama._grammars.grammar import for_choices, for_regex, for_schema
from canonical_llama._requests.request import Chat, Json, Refusal

_Value = TypeVar("_Value")
_Model = TypeVar("_Model", bound=BaseModel)
# A list fails at its first bad item, since a million errors take seconds and gigabytes to make.
Listed = Annotated[list[_Value], Field(fail_fast=True)]


def describe(errors: Sequence[Mapping[str, Any]]) -> Refusal:
    """Turns pydantic's errors into one refusal. Values are left out, since they may be secret or huge."""
    for each in errors:
        if isinstance(refusal := each.get("ctx", {}).get("error"), Refusal):
            return refusal
    # Each branch of a union fails. The one that got furthest is the one that was meant.
    error = max(errors, key=lambda each: (len(each["loc"]), each["type"] != "literal_error"))
    if error["type"] == "json_invalid":
        return Refusal(f"the body is not JSON: {error['ctx']['error']}")
    path = [str(part) for part in error["loc"] if str(part).isdigit() or str(part).isidentifier()]
    path = path[1:] if path[:1] == ["body"] else path
    message = error["msg"].removeprefix("Value error, ")
    return Refusal(f"{'.'.join(path)}: {message}", path[0]) if path else Refusal(message)


def validated(kind: type[_Model], values: Mapping[str, Any]) -> _Model:
    try:
        return kind(**values)
    except pydantic.ValidationError as error:
        raise describe(error.errors()) from None


def without_nulls(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def known_as(*names: str, default: Any = None, **more: Any) -> Any:
    """Makes a field that has several names. The first that is given wins."""
    return Field(default, validation_alias=AliasChoices(*names), **more)


def _encoded(given: Any) -> Any:
    return json.dumps(given, ensure_ascii=False) if isinstance(given, dict) else given


class _CalledFunction(BaseModel, from_attributes=True):
    name: str
    arguments: Annotated[str, pydantic.BeforeValidator(_encoded)]


class _EarlierCall(BaseModel, from_attributes=True):
    id: str = "000000000"
    type: str = "function"
    function: _CalledFunction


def _refusal_as_text(part: Json) -> Json:
    return {"type": "text", "text": part.get("refusal")} if part.get("type") == "refusal" else part


class Message(BaseModel, extra="allow", from_attributes=True):
    """A chat's message. Keys that are not listed here are passed on to the template."""

    role: str
    content: str | Listed[dict[str, Any]] | None = None
    reasoning_content: str | None = known_as("reasoning_content", "reasoning")
    refusal: str | None = None
    tool_calls: Listed[_EarlierCall] | None = None
    tool_call_id: str | None = None
    function_call: _CalledFunction | None = None

    def for_template(self) -> Json:
        """Returns it with a role that templates know, and a string for content unless it has images."""
        message = without_nulls(self.model_dump(exclude={"refusal"}))
        content = self.content or self.refusal or ""
        if isinstance(content, list):
            content = list(map(_refusal_as_text, content))
            if all(isinstance(part.get("text"), str) for part in content):
                content = "\n".join(part["text"] for part in content)
        if not self.tool_calls:  # templates ask whether the key is there
            message.pop("tool_calls", None)
        if call := message.pop("function_call", None):
            message.setdefault("tool_calls", [_EarlierCall(function=call).model_dump()])
        if self.role == "function":
            message.setdefault("tool_call_id", _EarlierCall.model_fields["id"].default)
        role = {"developer": "system", "function": "tool"}.get(self.role, self.role)
        return message | {"role": role, "content": content}


def _function(given: Json) -> Json:
    """Templates print it, so its keys keep their order. To OpenAI, one without `parameters` takes none."""
    if not (given.get("name") and isinstance(given["name"], str)):
        raise ValueError("a function needs a name, which is a string")
    function = without_nulls(given)
    function.setdefault("parameters", {"type": "object", "properties": {}})
    return function


_Function = Annotated[dict[str, Any], pydantic.AfterValidator(_function)]


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


_BUDGETS = ("reasoning_budget", "reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class TemplateFields(BaseModel):
    """The fields that a chat shares with the Responses API."""

    chat_template_kwargs: dict[str, Any] = Field({}, description="More variables for the chat template.")
    parallel_tool_calls: bool = True
    reasoning_budget: int = known_as(*_BUDGETS, default=-1, ge=-1, description="-1 is no limit.")


class ChatFields(TemplateFields):
    messages: Listed[Message]
    tools: Listed[_Tool] = Field([])
    tool_choice: Literal["none", "auto", "required"] | _Tool | None = None
    functions: Listed[_Function] = Field([])
    function_call: Literal["none", "auto"] | _Function | None = None
    continue_final_message: bool = Field(False, description="Go on with the last, assistant's, message.")
    add_generation_prompt: bool = True
    reasoning_effort: Effort | None = None

    def check_for_server(self) -> None:
        """Refuses what only a Python caller may send: roles of their own, and images that must be fetched."""
        for message in self.messages:
            if message.role not in _ROLES:
                raise Refusal(f"a message's role must be {', '.join(_ROLES)}", "messages")
            if message.role == "tool" and message.tool_call_id is None:
                raise Refusal("a tool's message needs tool_call_id, which is a string", "messages")
            for part in message.content if isinstance(message.content, list) else ():
                image = part.get("image_url", "data:")
                if not str(image.get("url") if isinstance(image, dict) else image).startswith("data:"):
                    raise Refusal("an image_url must be a data: URL, since nothing is fetched", "messages")

    def chat(self, variables: Json | None = None) -> Chat:
        """`variables` are the defaults for the template."""
        functions = [tool.function for tool in self.tools] or self.functions
        tools = [{"type": "function", "function": function} for function in functions]
        choice: Any = self.tool_choice or self.function_call
        if choice and not isinstance(choice, str):
            named = choice.function if isinstance(choice, _Tool) else choice
            choice = {"type": "function", "function": {"name": named["name"]}}
        messages = [message.for_template() for message in self.messages]
        variables = (variables or {}) | self.chat_template_kwargs
        if not (self.add_generation_prompt or self.continue_final_message):
            variables["add_generation_prompt"] = False
        thinking = (self.reasoning_effort, None if self.reasoning_budget < 0 else self.reasoning_budget)
        is_parallel = self.parallel_tool_calls and not self.functions  # the older form has room for one call
        chat = Chat(messages, tools, choice, variables, self.continue_final_message, is_parallel, *thinking)
        if chat.must_call and not chat.functions:
            named = choice != "required" and f"there is no tool named {choice['function']['name']!r}"
            raise Refusal(named or "tool_choice is required, and there are no tools", "tool_choice")
        last = messages[-1] if messages else {}
        if chat.continues and (last.get("role") != "assistant" or last.get("tool_calls") or chat.must_call):
            raise Refusal("only an assistant's text can be continued", "continue_final_message")
        return chat


def chat_of(messages: object) -> Chat:
    return validated(ChatFields, {"messages": messages}).chat()


class _TextPart(BaseModel):
    type: Literal["text"] = "text"
    text: str


class _PredictedContent(BaseModel):
    type: Literal["content"] = "content"
    content: str | Listed[_TextPart]


class PredictionField(BaseModel):
    prediction: str | _PredictedContent | None = Field(None, description="A text that the reply may repeat.")

    def predicted_text(self) -> str | None:
        if not isinstance(self.prediction, _PredictedContent):
            return self.prediction
        content = self.prediction.content
        return "".join(part.text for part in content) if isinstance(content, list) else content


def _of_format(wanted: Any, field: str) -> LlamaGrammar | None:
    """Reads a `response_format` in OpenAI's form or llama.cpp's, or one that is a class."""
    if not isinstance(wanted, Mapping):
        return for_schema(wanted, field)
    kind, holder = wanted.get("type"), wanted.get("json_schema") or wanted
    if kind == "text" or not wanted:
        return None
    if not isinstance(holder, Mapping) or kind not in ("json_object", "json_schema"):
        raise Refusal(f"{field} needs the type text, json_object or json_schema", field)
    if kind == "json_schema" and holder is wanted and "schema" not in wanted:
        raise Refusal(f"{field}: the type json_schema needs a json_schema", field)
    return for_schema(holder.get("schema"), field)


def _of_rules(rules: Any, _field: str) -> LlamaGrammar | None:
    is_text = rules and isinstance(rules, str)
    return LlamaGrammar.from_string(rules, verbose=False) if is_text else rules or None


_CONSTRAINTS: dict[str, Any] = {
    **dict.fromkeys(("response_format", "text.format"), _of_format),
    "grammar": _of_rules,
    **dict.fromkeys(("json_schema", "json"), for_schema),
    **dict.fromkeys(("choices", "choice"), for_choices),
    "regex": for_regex,
}


def grammar_among(fields: Mapping[str, Any]) -> LlamaGrammar | None:
    given = {
        name: make(fields[name], name) for name, make in _CONSTRAINTS.items() if fields.get(name) is not None
    }
    names = list(without_nulls(given))
    if names[1:] and names != ["response_format", "grammar"]:  # llama-cpp-python takes the first of those two
        raise Refusal(f"{names[0]} and {names[1]} cannot both constrain the reply", names[1])
    return given[names[0]] if names else None
