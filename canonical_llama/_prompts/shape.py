"""The shape of a reply that is more than one value. It is both a grammar and a parser.

A state is a place in the reply. It never changes: reading text gives the states that may follow.
A marker's token is read with bytes around it that no UTF-8 text has, so ordinary pieces cannot stand for it.
"""

import codecs
import copy
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from canonical_llama._native.callbacks import Grammar

Part = tuple[str, bytes]  # its kind is content, reasoning, a call's name or arguments, or COMMITMENT
Moves = Iterator[tuple["State", tuple[Part, ...]]]
Then = Callable[[], list["State"]]
Outlook = tuple[bytes, bytes, bool]  # as in `Grammar.look`

COMMITMENT = "commitment"  # a way that has made one is the only way
_VISIBLE, _HIDDEN, _MARKER_END = b"\xff", b"\xfd", b"\xfe"
_MARKER = re.compile(rb"[\xff\xfd]")
_REACH = 3  # texts and values that an outlook sees past, since calls can follow each other for ever
_ANYTHING: Outlook = (b"", bytes(range(256)), True)


def marked(piece: bytes, *, hidden: bool) -> bytes:
    return (_HIDDEN if hidden else _VISIBLE) + piece + _MARKER_END


def as_text(text: bytes) -> bytes:
    """A visible marker that has no meaning where it stands is text. A hidden one stays unreadable."""
    return text.translate(None, _VISIBLE + _MARKER_END)


class State:
    """As it stands, it is the end."""

    @property
    def can_end(self) -> bool:
        return True

    def after(self, text: bytes) -> Moves:
        yield from ()

    def outlook(self, reach: int) -> Outlook:
        return b"", b"", True

    def settled(self) -> "State":
        """The same place, made quick to ask."""
        return self


def ending() -> list[State]:
    return [State()]


def onward(states: Iterable[State], text: bytes, *earlier: Part) -> Moves:
    for state in states:
        for following, parts in state.after(text) if text else [(state, ())]:
            yield following, earlier + parts


def chosen(moves: Moves) -> list[tuple[State, tuple[Part, ...]]]:
    ways = list(moves)
    return [way for way in ways if (COMMITMENT, b"") in way[1]] or ways


def _joint(outlooks: Sequence[Outlook]) -> Outlook:
    size = len(forced := os.path.commonprefix([each[0] for each in outlooks]) or b"")  # noqa: RUF071
    following = b"".join(each[0][size : size + 1] or each[1] for each in outlooks)
    return forced, following, any(each[2] and len(each[0]) == size for each in outlooks)


def _behind(text: bytes, then: Then, reach: int) -> Outlook:
    outlooks = [state.outlook(reach - 1) for state in then()] if reach else [_ANYTHING]
    forced, following, can_end = _joint(outlooks)
    return text + forced, following, can_end


def _ends_after(grammar: Grammar, text: bytes) -> bool:
    if text and not grammar.check([text])[0]:
        return False
    forced, _, can_end = grammar.look(text)
    return can_end and not forced


@dataclass(frozen=True)
class Fixed(State):
    text: bytes
    then: Then
    parts: tuple[Part, ...] = ()  # given out once it has been read
    can_end = False

    def after(self, text: bytes) -> Moves:
        if text.startswith(self.text):
            yield from onward(self.then(), text[len(self.text) :], *self.parts)
        elif self.text.startswith(text):
            yield replace(self, text=self.text[len(text) :]), ()

    def outlook(self, reach: int) -> Outlook:
        forced, *marker = _MARKER.split(self.text, 1)
        return (forced, marker[0][:1], False) if marker else _behind(forced, self.then, reach)


def fixed(text: bytes, then: Then) -> list[State]:
    return [Fixed(text, then)] if text else then()


@dataclass(frozen=True)
class Run(State):
    """From `least` to `most` of some bytes, which mean nothing."""

    among: bytes
    least: int
    most: int
    then: Then

    @property
    def can_end(self) -> bool:
        return self.least <= 0 and any(state.can_end for state in self.then())

    def after(self, text: bytes) -> Moves:
        size = min(len(text) - len(text.lstrip(self.among)), self.most)
        if size == len(text):
            yield replace(self, least=self.least - size, most=self.most - size), ()
        elif size >= self.least:
            yield from onward(self.then(), text[size:])

    def outlook(self, reach: int) -> Outlook:
        beyond = [_behind(b"", self.then, reach + 1)] if self.least <= 0 else []
        return _joint([(b"", self.among, False), *beyond])


@dataclass(frozen=True)
class Free(State):
    """Any text, up to the first of some exits."""

    kind: str
    exits: Mapping[bytes, Then]
    may_end: bool = True
    held: bytes = b""  # it may begin an exit

    @property
    def can_end(self) -> bool:
        return self.may_end

    def after(self, text: bytes) -> Moves:
        text = self.held + text
        if found := [(at, way_out) for way_out in self.exits if (at := text.find(way_out)) >= 0]:
            end, way_out = min(found)
            states, rest = self.exits[way_out](), text[end + len(way_out) :]
        else:
            begun = [size for each in self.exits for size in range(len(each)) if text.endswith(each[:size])]
            end = len(text) - max(begun, default=0)
            states, rest = [replace(self, held=text[end:])], b""
        if _HIDDEN not in text[:end]:
            yield from onward(states, rest, (self.kind, as_text(text[:end])))

    def outlook(self, reach: int) -> Outlook:
        return _ANYTHING


@dataclass(frozen=True)
class Value(State):
    """Text that a constraint governs."""

    kind: str
    matcher: Grammar
    then: Then
    opening: tuple[Part, ...] = ()  # given out with its first text
    ahead: bytes = b""  # read, but not yet by the matcher

    @cached_property
    def _is_whole(self) -> bool:
        return _ends_after(self.matcher, self.ahead)

    @property
    def can_end(self) -> bool:
        return self._is_whole and any(state.can_end for state in self.then())

    def after(self, text: bytes) -> Moves:
        if self._is_whole:
            yield from onward(self.then(), text)
        if self.matcher.check([self.ahead + (plain := as_text(text))])[0]:
            yield replace(self, opening=(), ahead=self.ahead + plain), (*self.opening, (self.kind, plain))
        for brace in re.finditer(rb"(?s)}(?=.)", text):  # a token may run on past an object
            if _ends_after(self.matcher, self.ahead + (plain := as_text(text[: brace.end()]))):
                yield from onward(self.then(), text[brace.end() :], *self.opening, (self.kind, plain))

    def outlook(self, reach: int) -> Outlook:
        forced, following, can_end = self.matcher.look(self.ahead)
        ways = [(forced, following, False)] if following or not can_end else []
        return _joint(ways + ([_behind(forced, self.then, reach)] if can_end else []))

    def settled(self) -> State:
        if not self.ahead:
            return self
        (matcher := self.matcher.clone()).accept(self.ahead)
        return replace(self, matcher=matcher, ahead=b"")


@dataclass
class Shape:
    """The engine's `Grammar`."""

    states: list[State]
    markers: Mapping[bytes, bytes]  # each marker's text, and how it is read
    budget: int | None = None  # tokens that a thought may yet take
    cut_off: Then = ending  # what follows when it has taken them
    _recent: bytes = b""
    names_tokens = True

    def clone(self) -> "Shape":
        return copy.copy(self)

    def _moves(self, text: bytes) -> Moves:
        return onward(self.states, self.markers.get(text, text))

    def check(self, candidates: list[bytes]) -> list[bool]:
        can_end = any(state.can_end for state in self.states)
        return [bool(chosen(self._moves(text))) if text else can_end for text in candidates]

    def accept(self, text: bytes) -> None:
        was_thinking = self._is_thinking
        self.states = [state.settled() for state, _ in chosen(self._moves(text))]
        if self.budget is not None and was_thinking and self._is_thinking:
            self.budget, self._recent = self.budget - 1, (self._recent + text)[-4:]
            if self.budget <= 0 and codecs.utf_8_decode(self._recent, "ignore")[1] == len(self._recent):
                self.states = self.cut_off()

    @property
    def _is_thinking(self) -> bool:
        return any(isinstance(state, Free) and state.kind == "reasoning" for state in self.states)

    def look(self, ahead: bytes) -> Outlook:
        if ahead and any(marker.startswith(ahead) for marker in self.markers):
            return _ANYTHING
        return _joint([state.outlook(_REACH) for state, _ in chosen(self._moves(ahead))])
