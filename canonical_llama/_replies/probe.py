"""Has a template render made-up messages. Their sentinels show where its own text begins and ends."""

import contextlib
import json
import re
from collections.abc import Callable
from itertools import product
from typing import Any

from canonical_llama._replies.markers import TAG, Markers
from canonical_llama._requests.request import Json

NAME, ID = "sentinel_a", "sentinel1"  # They stand for a call's name and id in a form.
NEXT_NAME, NEXT_ID = "sentinel_b", "sentinel2"
QUESTION, THOUGHT, ANSWER, RESULT, RULE = (f"Sentinel{letter}" for letter in "QTARS")
THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning")
THINKING = {on: {"enable_thinking": on, "thinking": on} for on in (False, True)}
KEY, WORD = "sentinel_k", "SentinelV"
PLAIN_ARGUMENTS = {KEY: WORD}
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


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


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "null")


def call_of(arguments: Json, name: str = NAME, identity: str = ID) -> Json:
    function = {"name": name, "arguments": Arguments(arguments, json.dumps(arguments))}
    return {"id": identity, "type": "function", "function": function}


def tools_for(arguments: Json) -> list[Json]:
    properties = {key: {"type": type_of(value), "description": "Key"} for key, value in arguments.items()}
    parameters = {"type": "object", "properties": properties}
    return [
        {"type": "function", "function": {"name": name, "description": "Tool", "parameters": parameters}}
        for name in (NAME, NEXT_NAME)
    ]


TOOLS = tools_for(PLAIN_ARGUMENTS)


class Probe:
    def __init__(self, write: Callable[..., str], source: str, markers: Markers, ends: list[str]) -> None:
        """`write` renders messages with the template's `source`. `ends` are the tokens that end a turn."""
        self._write, self.source, self.markers, self._ends = write, source, markers, ends
        units = [*map(re.escape, markers.within(source)), TAG.pattern, r"\w+", "."]
        self._unit = re.compile("|".join(units), re.DOTALL)
        self.prompt = self.turn()

    def whole(self, messages: list[Json], **variables: Any) -> str:
        """Gives "" if the template refuses. Some insist on tools, and some on a thought in each turn."""
        thoughtful = [{"reasoning_content": ""} | message for message in messages]
        for given, more in product((messages, thoughtful), ({}, {"tools": TOOLS})):
            with contextlib.suppress(ValueError):
                return self._write(given, **more | variables)
        return ""

    def turn(self, *later: Json, **variables: Any) -> str:
        """Gives what follows the question: these messages, or else the opening of a reply."""
        messages = [{"role": "user", "content": QUESTION}, *later]
        return self.whole(messages, add_generation_prompt=not later, **variables).rpartition(QUESTION)[2]

    def reply(self, content: str | None = ANSWER, **fields: Any) -> str:
        variables: Json = dict(THINKING[True]) if fields.keys() & THOUGHT_KEYS else {}
        if calls := fields.get("tool_calls"):
            variables["tools"] = tools_for(calls[0]["function"]["arguments"])
        return self.turn({"role": "assistant", "content": content, **fields}, **variables)

    def before_end(self, text: str) -> str | None:
        """Gives the text up to the token that ends the turn, or None if it has no such token."""
        places = [text.index(end) for end in self._ends if end in text]
        return text[: min(places)] if places else None

    def shared(self, *texts: str, ending: bool = False) -> str:
        """Gives the whole markers, tags and words with which all the texts begin, or end."""
        order, units = -1 if ending else 1, []
        for each in zip(*(self._unit.findall(text)[::order] for text in texts), strict=False):
            if len(set(each)) > 1:
                break
            units.append(each[0])
        return "".join(units[::order])

    def beyond(self, text: str, other: str) -> str:
        return text[len(self.shared(text, other)) :]
