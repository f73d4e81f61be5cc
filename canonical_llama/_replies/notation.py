"""Learns how a template writes arguments, where that is not as JSON.

It renders a call with one member of each kind. What the renderings share belongs to the container, and the
rest to that kind of value. Arrays and objects inside are learned in the same way.
"""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from canonical_llama._grammars.grammar import for_schema
from canonical_llama._replies.arguments import Container, ValueForm, ValueKind, translated
from canonical_llama._replies.probe import KEY, PLAIN_ARGUMENTS, WORD, Probe, type_of
from canonical_llama._replies.progress import Progress
from canonical_llama._replies.states import ending, read_all
from canonical_llama._requests.request import Json

_NEXT_KEY, _INNER_KEY, _OUTER_KEY = "sentinel_l", "sentinel_i", "sentinel_o"
_NUMBER, _NEXT_NUMBER, _FRACTION = 7314159, 7271828, 7161.25
_SPECIAL = "\\\"'\n\r\t<>&é"  # characters that a template may escape
_STRINGS = (WORD, f"{WORD}'{WORD}", WORD.join(["", *_SPECIAL, ""]))
# What has been learned must read this back. Its keys are in order, since some templates sort them.
TRIAL: Json = {
    "a": "12",
    "b": 'One "two"\n<b>it\'s</b> & \\ é',
    "c": -1.5,
    "d": True,
    "e": ["x y", "it's", "a\nb"],
    "f": {"g": [{"h": False, "i": [None]}, [1, 2]], "j": {"k": {"l": "m"}}},
}


Render = Callable[[Json], str]  # writes a turn with one call, which has these arguments
# The arguments themselves are (). An array among them is (list,), and an object inside that is (list, dict).
Path = tuple[type, ...]


class Notation(NamedTuple):
    outermost: Container  # has the arguments as its one value
    example: str  # `PLAIN_ARGUMENTS`, as the template writes them


class Unlearnable(ValueError):
    """The template's renderings do not fit any notation that can be read."""


def around_json(text: str, value: object) -> tuple[str, str] | None:
    """Gives what stands before and after the value, if the text has it as JSON."""
    for opening in re.finditer(re.escape(json.dumps(value)[0]), text):
        with contextlib.suppress(ValueError):
            found, end = json.JSONDecoder().raw_decode(text, opening.start())
            if found == value:
                return text[: opening.start()], text[end:]
    return None


def _split(text: str, sentinel: object) -> tuple[str, str]:
    before, found, after = text.partition(str(sentinel))
    if not found:
        raise Unlearnable
    return before, after


def _within(text: str, start: str = "", end: str = "") -> str:
    if not (text.startswith(start) and text.endswith(end) and len(start + end) <= len(text)):
        raise Unlearnable
    return text[len(start) : len(text) - len(end)]


def _holding(kind: type, value: object, key: str = KEY) -> Any:
    return {key: value} if kind is dict else [value]


def _path_inside(path: Path, kind: type) -> Path:
    """However deep a container lies, it is taken to be written as at the first depth that it can have."""
    return (kind,) if not path or path[0] is kind else (path[0], kind)


class _Member(NamedTuple):
    """A `ValueForm` whose text is not yet split at the key."""

    kind: ValueKind
    json: str
    before: str
    after: str
    inner: Container | None = None


class _Learner:
    """Learns one container."""

    def __init__(self, probe: Probe, render: Render, path: Path, known: "dict[Path, _Learner]") -> None:
        self._probe, self._render, self._path, self._known = probe, render, path, known
        self._kind = path[-1] if path else dict
        self.container = Container(has_keys=self._kind is dict, is_nested=bool(path))
        self._learn_frame()
        known[path] = self  # It may contain itself.
        self._learn_forms()

    def _rendered(self, members: Any) -> str:
        for kind in self._path[-2::-1]:
            members = _holding(kind, members, _OUTER_KEY)
        return self._render({_OUTER_KEY: members} if self._path else members)

    def _learn_frame(self) -> None:
        """Learns the text before the first member, between two, and after the last, by way of numbers."""
        probe, has_keys = self._probe, self.container.has_keys
        number, *others = (self._rendered(_holding(self._kind, value)) for value in (_NUMBER, WORD, True))
        self.start = probe.shared(_split(number, KEY if has_keys else _NUMBER)[0], *others)
        self.before_number, after = _split(_within(number, self.start), _NUMBER)
        pair = {KEY: _NUMBER, _NEXT_KEY: _NEXT_NUMBER} if has_keys else [_NUMBER, _NEXT_NUMBER]
        between = _split(_split(self._rendered(pair), _NUMBER)[1], _NEXT_NUMBER)[0]
        between = _within(between, end=self.before_number.replace(KEY, _NEXT_KEY))
        self.after_number = probe.shared(between, after)
        self.end = _within(after, self.after_number)
        self.container.separator = probe.markers.of_template(_within(between, self.after_number))

    def _text_of(self, value: object) -> str:
        """Gives the text of a member that has this value."""
        text = _within(self._rendered(_holding(self._kind, value)), self.start, self.end)
        if self.container.has_keys and KEY not in text:
            raise Unlearnable
        return text

    def _learn_forms(self) -> None:
        members = [*self._literals(), *self._numbers(), *self._nested(list), *self._nested(dict)]
        members = list(dict.fromkeys(members + self._strings()))
        container, read, key_end = self.container, self._probe.markers.of_template, ""
        if container.has_keys:
            key_end = self._probe.shared(*(_split(member.before, KEY)[1] for member in members))
            container.key_end = read(key_end)
            container.key_is_tag = f"<{KEY}" in self.start + self.before_number
        for kind, meaning, before, closer, inner in members:
            lead, opener = _split(before, KEY + key_end) if container.has_keys else ("", before)
            if (container.has_keys and not key_end) or (inner and not opener):
                raise Unlearnable  # Nothing would tell where a key ends, or how deep a value is nested.
            form = ValueForm(kind, meaning.encode(), read(lead), read(opener), read(closer), inner)
            container.forms.append(form)

    def _literal(self, value: object) -> _Member:
        try:
            text = self._text_of(value)
        except Unlearnable:  # The template leaves such a member out, so it is written as a number would be.
            text = self.before_number + json.dumps(value) + self.after_number
        closer = self.after_number if text.endswith(self.after_number) else ""
        return _Member("literal", json.dumps(value), _within(text, end=closer), closer)

    def _literals(self) -> list[_Member]:
        """Models may write JSON's words even where their template prints Python's."""
        members = {value: self._literal(value) for value in (True, False, None)}
        as_json = [
            each._replace(before=each.before.replace(str(value), each.json))
            for value, each in members.items()
        ]
        return [*members.values(), *as_json]

    def _numbers(self) -> list[_Member]:
        return [_Member("number", "", *_split(self._text_of(value), value)) for value in (_NUMBER, _FRACTION)]

    def _as_json(self, value: object) -> list[_Member]:
        around, first = around_json(self._text_of(value), value), json.dumps(value)[0]
        return [_Member("json", first, around[0] + first, around[1])] if around else []

    def _strings(self) -> list[_Member]:
        """A template may choose its quotes by what a string holds."""
        if members := self._as_json(_STRINGS[-1]):
            return members
        for string in _STRINGS:
            if len(pieces := self._text_of(string).split(WORD)) != string.count(WORD) + 1:
                raise Unlearnable
            before, *characters, after = pieces
            if self._path and not after:
                raise Unlearnable  # Nothing would tell where the string ends.
            members.append(_Member("string", '"', before, after))
        written = zip(_SPECIAL, characters, strict=True)
        self.container.escapes = {each.encode(): text.encode() for each, text in written if len(text) > 1}
        return members

    def _nested(self, kind: type) -> list[_Member]:
        sample = _holding(kind, [_STRINGS[-1], None], _INNER_KEY)
        if members := self._as_json(sample):
            return members
        path = _path_inside(self._path, kind)
        inner = self._known.get(path) or _Learner(self._probe, self._render, path, self._known)
        before, after = _split(self._text_of(_holding(kind, _NUMBER, _INNER_KEY)), _NUMBER)
        before = _within(before, end=inner.before_number.replace(KEY, _INNER_KEY))
        after = _within(after, inner.after_number.replace(KEY, _INNER_KEY))
        first = json.dumps(sample)[0]
        members = [self._literal(kind()), _Member("container", first, before, after, inner.container)]
        if not self._path and repr(sample) in self._text_of(sample):  # Here too, a model may write JSON.
            members.append(_Member("json", first, self.before_number + first, self.after_number))
        return members


def _schema_of(value: object) -> Json:
    if isinstance(value, dict):
        return {"properties": {key: _schema_of(each) for key, each in value.items()}, "required": [*value]}
    if isinstance(value, list):
        return {"prefixItems": list(map(_schema_of, value)), "items": False}
    return {"type": type_of(value)}


def _reads_back(outermost: Container, text: bytes) -> bool:
    progress = Progress(for_schema(_schema_of(TRIAL), "tools").matcher.clone())
    whole = [way for way in read_all(translated(outermost, progress, ending), text) if way.state.can_end]
    return bool(whole) and json.loads(b"".join(segment.data for segment in whole[0].segments)) == TRIAL


def learn_notation(probe: Probe, render: Render) -> Notation | None:
    """Gives None unless the notation reads back what the template writes."""
    read = probe.markers.of_template
    with contextlib.suppress(Unlearnable):
        learner, empty = _Learner(probe, render, (), {}), render({})
        head = probe.shared(learner.start, empty)
        tail = probe.shared(learner.end, empty[len(head) :], ending=True)
        opener, closer = read(_within(learner.start, head)), read(_within(learner.end, end=tail))
        forms = [
            ValueForm("literal", b"{}", b"", read(_within(empty, head, tail)), b""),
            ValueForm("container", b"{", b"", opener, closer, learner.container),
        ]
        outermost = Container(has_keys=False, is_nested=False, forms=forms)
        if _reads_back(outermost, read(_within(render(TRIAL), head, tail))):
            return Notation(outermost, _within(render(PLAIN_ARGUMENTS), head, tail))
    return None
