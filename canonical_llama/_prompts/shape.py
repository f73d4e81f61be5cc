"""The shape of a reply that is more than one value. It is both a grammar and a parser.

A state is a place in the reply. It never changes: reading text gives the states that may follow.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from canonical_llama._native.callbacks import Grammar

Part = tuple[str, bytes]  # its kind is content, or a call's name or arguments
Moves = Iterator[tuple["State", tuple[Part, ...]]]
Then = Callable[[], list["State"]]
Outlook = tuple[bytes, bytes, bool]  # as in `Grammar.look`


class State:
    """As it stands, it is the end."""

    @property
    def can_end(self) -> bool:
        return True

    def after(self, text: bytes) -> Moves:
        yield from ()

    def outlook(self) -> Outlook:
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


def _joint(outlooks: Sequence[Outlook]) -> Outlook:
    size = len(forced := os.path.commonprefix([each[0] for each in outlooks]) or b"")  # noqa: RUF071
    following = b"".join(each[0][size : size + 1] or each[1] for each in outlooks)
    return forced, following, any(each[2] and len(each[0]) == size for each in outlooks)


def _behind(text: bytes, then: Then) -> Outlook:
    forced, following, can_end = _joint([state.outlook() for state in then()])
    return text + forced, following, can_end


def ends_after(grammar: Grammar, text: bytes) -> bool:
    if text and not grammar.check([text])[0]:
        return False
    forced, _, can_end = grammar.look(text)
    return can_end and not forced


@dataclass(frozen=True)
class Fixed(State):
    text: bytes
    then: Then
    can_end = False

    def after(self, text: bytes) -> Moves:
        if text.startswith(self.text):
            yield from onward(self.then(), text[len(self.text) :])
        elif self.text.startswith(text):
            yield Fixed(self.text[len(text) :], self.then), ()

    def outlook(self) -> Outlook:
        return _behind(self.text, self.then)


def fixed(text: bytes, then: Then) -> list[State]:
    return [Fixed(text, then)] if text else then()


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
        return ends_after(self.matcher, self.ahead)

    @property
    def can_end(self) -> bool:
        return self._is_whole and any(state.can_end for state in self.then())

    def after(self, text: bytes) -> Moves:
        if self._is_whole:
            yield from onward(self.then(), text)
        if self.matcher.check([self.ahead + text])[0]:
            yield replace(self, opening=(), ahead=self.ahead + text), (*self.opening, (self.kind, text))
        for end in (
            brace.end() for brace in re.finditer(rb"(?s)}(?=.)", text)
        ):  # a token may run past an object
            if ends_after(self.matcher, self.ahead + text[:end]):
                yield from onward(self.then(), text[end:], *self.opening, (self.kind, text[:end]))

    def outlook(self) -> Outlook:
        forced, following, can_end = self.matcher.look(self.ahead)
        ways = [(forced, following, False)] if following or not can_end else []
        return _joint(ways + ([_behind(forced, self.then)] if can_end else []))

    def settled(self) -> State:
        if not self.ahead:
            return self
        (matcher := self.matcher.clone()).accept(self.ahead)
        return replace(self, matcher=matcher, ahead=b"")


class Shape:
    """The engine's `Grammar`."""

    def __init__(self, states: list[State]) -> None:
        self.states = states

    def clone(self) -> "Shape":
        return Shape(self.states)

    def check(self, candidates: list[bytes]) -> list[bool]:
        can_end = any(state.can_end for state in self.states)
        return [any(onward(self.states, text)) if text else can_end for text in candidates]

    def accept(self, text: bytes) -> None:
        self.states = [state.settled() for state, _ in onward(self.states, text)]

    def look(self, ahead: bytes) -> Outlook:
        return _joint([state.outlook() for state, _ in onward(self.states, ahead)])
