"""How a model marks its thoughts and its calls. A template tells, when it is given sentinels to render."""

import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from canonical_llama._requests.request import Json

NAME, ID = "sentinel_a", "sentinel1"  # they stand for a call's name and id in a form
_OTHER_NAME, _OTHER_ID = "sentinel_b", "sentinel2"
_QUESTION, _THOUGHT, _ANSWER, _RESULT, _RULE = (f"Sentinel{letter}" for letter in "QTARS")
_ARGUMENTS = re.compile(r'\{\s*"sentinel_key"\s*:\s*"SentinelV"\s*\}')
TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_WORD = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)
_THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning")
THINKING = {on: {"enable_thinking": on, "thinking": on} for on in (False, True)}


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


class CallForm(NamedTuple):
    """The text around the arguments of calls, which are JSON."""

    openings: tuple[str, ...]
    between: tuple[str, ...]  # none if there is one call at most
    closings: tuple[str, ...]


_HEAD = f'{{"name": "{NAME}", "arguments": '
NAME_AND_ARGUMENTS = CallForm((_HEAD,), (), ("}",))
# The first of each is ours. The others are what many models have learnt, whatever their template says.
_PLAIN_CALLS = CallForm(
    tuple(f"<tool_call>{gap}{_HEAD}" for gap in ("[", "\n", "")),
    (f"}}, {_HEAD}", *(f"}}{gap}</tool_call>\n<tool_call>{gap}{_HEAD}" for gap in ("\n", ""))),
    tuple(f"}}{gap}</tool_call>" for gap in ("]", "\n", "")),
)


@dataclass(frozen=True)
class Dialect:
    thought: tuple[str, str] | None = None  # what opens one, and what closes it
    thought_key: str | None = None  # under which the template finds a message's
    answer: tuple[str, str] = ("", "")
    has_switch: bool = False  # for thinking
    calls: CallForm | None = _PLAIN_CALLS  # None if we cannot recognize them
    renders_calls: bool = False  # and their results
    shows_tools: bool = False
    no_content: str | None = ""  # beside calls
    takes_system: bool = True


def _shared(first: str, second: str, *, ending: bool = False) -> str:
    """The whole tags and words with which both begin, or end."""
    order, words = -1 if ending else 1, []
    for one, other in zip(_WORD.findall(first)[::order], _WORD.findall(second)[::order], strict=False):
        if one != other:
            break
        words.append(one)
    return "".join(words[::order])


def _beyond(text: str, other: str) -> str:
    return text[len(_shared(text, other)) :]


def first_tag(text: str) -> str:
    """Or else all of it, without the space around."""
    found = TAG.search(text)
    return (text[: found.end()] if found else text).strip()


def _call(name: str, identity: str) -> Json:
    members = {"sentinel_key": "SentinelV"}
    function = {"name": name, "arguments": Arguments(members, json.dumps(members))}
    return {"id": identity, "type": "function", "function": function}


_PARAMETERS = {"type": "object", "properties": {"sentinel_key": {"type": "string", "description": "Key"}}}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Tool", "parameters": _PARAMETERS}}
    for name in (NAME, _OTHER_NAME)
]


class _Probe:
    def __init__(self, write: Callable[..., str], ends: list[str]) -> None:
        self._write, self._ends = write, ends
        self.prompt = self.turn()

    def whole(self, messages: list[Json], **variables: Any) -> str:
        """Some templates insist on tools, and some on a thought in each turn."""
        thoughtful = [{"reasoning_content": ""} | message for message in messages]
        for given, more in product((messages, thoughtful), ({}, {"tools": _TOOLS})):
            with contextlib.suppress(ValueError):
                return self._write(given, **variables | more)
        return ""

    def turn(self, *later: Json, **variables: Any) -> str:
        """What follows the question: these messages, or else the opening of a reply."""
        messages = [{"role": "user", "content": _QUESTION}, *later]
        return self.whole(messages, add_generation_prompt=not later, **variables).rpartition(_QUESTION)[2]

    def reply(self, content: str | None = _ANSWER, **fields: Any) -> str:
        tools = {"tools": _TOOLS} if "tool_calls" in fields else {}
        thinks = THINKING[True] if fields.keys() & _THOUGHT_KEYS else {}
        return self.turn({"role": "assistant", "content": content, **fields}, **tools, **thinks)

    def before_end(self, text: str) -> str | None:
        """None if no token ends the turn."""
        places = [text.index(end) for end in self._ends if end in text]
        return text[: min(places)] if places else None


def _opener_of(closer: str) -> str:
    return closer.replace("/", "").replace("END", "START")


def _with_thought(probe: _Probe, source: str) -> Dialect:
    plain, _, tail = probe.reply().partition(_ANSWER)
    off, on = (probe.turn(**variables) for variables in THINKING.values())
    thought, key, rest = None, None, ""
    with_call: Json = {"content": "", "tool_calls": [_call(NAME, ID)]}  # some templates keep no other thought
    for fields, key in product(({}, with_call), _THOUGHT_KEYS):
        before, found, after = probe.reply(**fields, **{key: _THOUGHT}).partition(_THOUGHT)
        closer, base = first_tag(after.partition(_ANSWER)[0]), _shared(_shared(before, plain), off)
        paired = re.search(rf"{re.escape(_opener_of(closer))}\s*$", before)
        opener = paired[0] if paired else _beyond(before, base) or _beyond(on, base)
        if found and opener.strip() and closer and not closer.startswith(opener):
            space, _, rest = after.partition(_ANSWER)[0].partition(closer)
            thought, rest = (opener, space + closer), "" if fields else rest
            break
    else:  # it only mentions its tags
        tags = (tag for tag in TAG.findall(source) if re.search("(?i)think|thought", tag))
        closer, key = next((tag for tag in tags if _opener_of(tag) != tag), ""), None
        thought = (f"{_opener_of(closer)}\n", f"\n{closer}\n") if closer else None
    opening = _beyond(plain, probe.prompt) if thought or plain.startswith(probe.prompt) else ""
    if thought:  # what follows a thought may open the answer, or belong to the thought's end
        opening = _shared(rest, plain[len(base) :], ending=True) if rest else opening.rpartition(closer)[2]
        thought = (thought[0], thought[1] + (rest.removesuffix(opening) if opening.strip() else rest))
    answer = (opening, (probe.before_end(tail) or "").strip()) if opening.strip() else ("", "")
    return Dialect(thought, key, answer)


def _call_form(probe: _Probe, dialect: Dialect, one: str, two: str) -> CallForm | None:
    ending = probe.reply().partition(_ANSWER)[2]
    first, *tails = _ARGUMENTS.split(one)
    first = _beyond(first, probe.prompt)
    if closer := dialect.thought and dialect.thought[1]:  # an empty thought
        first = first.rpartition(closer if closer in first else first_tag(closer))[2]
    elif not one.startswith(probe.prompt):  # the reply is not written where it is shown
        return None
    if len(tails) != 1 or NAME not in first or probe.before_end(first) is not None:
        return None
    between: tuple[str, ...] = ()
    if len(parts := _ARGUMENTS.split(two)) == 3:
        between = (parts[1].replace(_OTHER_NAME, NAME).replace(_OTHER_ID, ID),)
        tails.append(parts[2].replace(_OTHER_ID, ID))
    closings = []
    for tail in tails:
        if (closing := probe.before_end(tail)) is None:
            closing = tail.removesuffix(_shared(tail, ending, ending=True))
        # A last marker may be one that ends the turn.
        closings += [closing.rstrip(), re.sub(r"<\|[^<>]+>$", "", closing.rstrip())]
    # A name that comes before an answer's header, as in gpt-oss, is also written inside it.
    header = TAG.match(dialect.answer[0])
    moved = header and re.sub(rf"^( \S+{NAME})({re.escape(header[0])}\w+)", r"\2\1", first)
    return CallForm(tuple(dict.fromkeys([first, moved or first])), between, tuple(dict.fromkeys(closings)))


def discover(write: Callable[..., str], source: str, ends: list[str]) -> Dialect:
    """`write` renders messages with the template's `source`, and `ends` are the tokens that end a turn."""
    probe, calls = _Probe(write, ends), [_call(NAME, ID), _call(_OTHER_NAME, _OTHER_ID)]
    question = {"role": "user", "content": _QUESTION}
    takes_system = _RULE in probe.whole([{"role": "system", "content": _RULE}, question])
    off, on = (probe.whole([question], **variables) for variables in THINKING.values())
    dialect = replace(_with_thought(probe, source), takes_system=takes_system, has_switch=off != on)
    for content in ("", None):
        result = {"role": "tool", "tool_call_id": ID, "name": NAME, "content": _RESULT}
        asked = {"role": "assistant", "content": content, "tool_calls": calls[:1]}
        one = probe.reply(content, tool_calls=calls[:1])
        if NAME in one and _RESULT in probe.turn(asked, result, tools=_TOOLS):
            form = _call_form(probe, dialect, one, probe.reply(content, tool_calls=calls))
            shows = NAME in probe.whole([question], tools=_TOOLS)
            return replace(dialect, calls=form, renders_calls=True, shows_tools=shows, no_content=content)
    return dialect
