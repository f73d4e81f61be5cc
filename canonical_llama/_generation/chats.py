"""What a chat's schema and tools mean for the completions that its handler asks for."""

import re
from typing import Any

from llama_cpp.llama_grammar import JSON_GBNF

from canonical_llama._grammars.grammar import for_schema
from canonical_llama._native.host import Model

Json = dict[str, Any]

_MOST_REPEATS = 10_000
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")
_LONG_REPEAT = re.compile(r"\{[\d,]*\d{5}")
_CALLING_FORMATS = ("chatml-function-calling", "functionary")
_NAME_REACH = 32  # characters that a handler may put between a tool's name and its arguments


def functions_of(arguments: Json) -> dict[str, Json]:
    listed = arguments.get("functions") or [tool["function"] for tool in arguments.get("tools") or ()]
    return {function["name"]: function for function in listed}


def forced_call(arguments: Json) -> str | None:
    if isinstance(arguments.get("function_call"), dict):
        return str(arguments["function_call"]["name"])
    choice = arguments.get("tool_choice")
    return choice["function"]["name"] if isinstance(choice, dict) else None


def question_of_name(arguments: Json) -> Json:
    """The same chat, but asking which tool to call."""
    schema = {
        "type": "object",
        "properties": {"name": {"enum": list(functions_of(arguments))}},
        "required": ["name"],
    }
    unsteered = dict.fromkeys(
        ("tool_choice", "max_tokens", "grammar", "logits_processor", "logit_bias", "logprobs")
    )
    return (
        arguments
        | unsteered
        | {"stream": False, "stop": [], "response_format": {"type": "json_object", "schema": schema}}
    )


def grammar_of_format(response_format: Json | None) -> Any:
    """From OpenAI's form or the host's."""
    kind = response_format.get("type") if response_format else "text"
    if not response_format or kind == "text":
        return None
    if kind == "json_object":
        return for_schema(response_format.get("schema"), "response_format")
    if kind != "json_schema" or not isinstance(response_format.get("json_schema"), dict):
        raise ValueError(
            "response_format needs the type text or json_object, or json_schema with a json_schema"
        )
    return for_schema(response_format["json_schema"].get("schema"), "response_format")


def _is_huge(key: str, value: Any) -> bool:
    if key == "pattern" and isinstance(value, str):
        return bool(_LONG_REPEAT.search(value))
    return key in _BOUNDS and isinstance(value, int | float) and value > _MOST_REPEATS


def _tamed(value: Any) -> Any:
    """A handler converts schemas itself, though we discard the result, and writes out each repeat."""
    if isinstance(value, dict):
        return {key: _tamed(part) for key, part in value.items() if not _is_huge(key, part)}
    return list(map(_tamed, value)) if isinstance(value, list) else value


class Chat:
    def __init__(self, model: Model, arguments: Json) -> None:
        """`arguments` are what `Llama.create_chat_completion` hands to its handler."""
        self.handler, self._format = model.chat_handler(), model.llm.chat_format or ""
        self._is_hosts = getattr(self.handler, "__module__", "").startswith("llama_cpp")
        self._functions, self._forced = functions_of(arguments), forced_call(arguments)
        self._wants_calls = "none" not in (arguments.get("tool_choice"), arguments.get("function_call"))
        self._model_chooses = "auto" in (arguments.get("tool_choice"), arguments.get("function_call"))
        self._given = arguments.get("grammar")
        self._wanted = grammar_of_format(wanted := arguments.get("response_format"))
        self.arguments = dict(arguments)
        if self._wanted:
            schema = {} if self._is_hosts else wanted.get("json_schema", wanted)  # type: ignore[union-attr]
            shown = {"schema": schema["schema"]} if "schema" in schema else {}
            self.arguments |= {"grammar": self._wanted, "response_format": {"type": "json_object", **shown}}
        if self._forced in self._functions:
            self._wanted = self._for_tool(self._forced)
        for name in ("tools", "functions"):
            if arguments.get(name):
                self.arguments[name] = _tamed(arguments[name])

    def _for_tool(self, name: str) -> Any:
        return for_schema(self._functions[name].get("parameters"), "tools")

    def grammar_in_place_of(self, grammar: Any, prompt: object) -> Any:
        """Where the handler has made a grammar from a schema, or given up and asked for any JSON."""
        if grammar is None or grammar is self._given or grammar is self._wanted:
            return grammar
        if grammar._grammar != JSON_GBNF and "\nspace ::= " not in f"\n{grammar._grammar}":
            return grammar
        if isinstance(prompt, str) and (
            self._model_chooses or not self._wanted
        ):  # the model has just named the tool
            ends = {name: prompt.rfind(name) + len(name) for name in self._functions if name in prompt}
            name = max(ends, key=lambda each: (ends[each], len(each)), default=None)
            if name and ends[name] >= len(prompt) - _NAME_REACH:
                return self._for_tool(name)
        return self._wanted or grammar

    def why_tools_are_ignored(self, prompt: bytes) -> str | None:
        if not self._functions or self._forced or not self._wants_calls:
            return None
        if not all(name.encode() in prompt for name in self._functions):
            return "this chat format did not show the tools to the model"
        if self._is_hosts and not self._format.startswith(_CALLING_FORMATS):
            return "this chat format cannot recognize a call, so whatever the model writes is content"
        return None
