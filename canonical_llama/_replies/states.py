"""The pieces that a reply's shape is made of.

A state is a place in a reply. It never changes: reading a chunk of text gives the ways to go on. A text may
have several readings for a while, as `<tool` has. Ways are always listed with the preferred reading first.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from canonical_llama._replies.markers import MARKER, as_text, is_hidden
from canonical_llama._replies.progress import Progress

Kind = Literal["content", "reasoning", "name", "arguments"]


class Segment(NamedTuple):
    """A bit of the output. Arguments are JSON, however the model wrote them."""

    kind: Kind
    data: bytes
    end: int = 0  # the bytes of visible text that had been read when it was made
    may_stop: bool = False  # whether a stop string that begins here ends the reply


@dataclass(eq=False)
class Commitment:
    """Marks the ways that have just read a text which can mean only one thing, such as a call's opening tag.

    All other readings are then dropped. The reading as a thought stays, unless the text `ends_thought`.
    """

    ends_thought: bool = False


class Way(NamedTuple):
    """One reading of the text so far."""

    state: "State"
    segments: tuple[Segment, ...] = ()  # what this reading adds to the output
    commitment: Commitment | None = None


Then = Callable[[], list[Way]]  # gives the ways through what comes next


class Continuations(NamedTuple):
    """What may come next: one of some texts, or any text that begins with one of some bytes."""

    texts: Sequence[bytes] = ()
    first_bytes: bytes = b""


ANY_TEXT = Continuations(first_bytes=bytes(range(256)))


class State:
    """This base class is the end of a reply."""

    is_thinking = False

    @property
    def can_end(self) -> bool:
        return True

    def span(self, text: bytes) -> int:
        """Says how many bytes of the text `read` can take as one chunk, which is at least one."""
        return len(text)

    def read(self, chunk: bytes) -> list[Way]:
        return []

    def continuations(self) -> Continuations:
        return Continuations()

    def settled(self, owner: object, *, is_alone: bool) -> "State":
        """Gives the same state, with its matcher brought up to date. See `Progress.settled`."""
        return self


# ---- Moving ----


def next_chunk(states: Iterable[State], text: bytes) -> bytes:
    """Gives the marker that the text begins with, or else as much plain text as all the states can take."""
    if marker := MARKER.search(text):
        if marker.start() == 0:
            return marker[0]
        text = text[: marker.start()]
    return text[: min(state.span(text) for state in states)]


def moves(states: Sequence[State], chunk: bytes) -> list[tuple[int, Way]]:
    """Lists the ways that go on after a chunk, each with the index of the state that it came from."""
    found = [(origin, way) for origin, state in enumerate(states) for way in state.read(chunk)]
    first = next((way.commitment for _, way in found if way.commitment), None)
    if first is None:
        return found
    return [
        (origin, way)
        for origin, way in found
        if way.commitment is first or (way.state.is_thinking and not first.ends_thought)
    ]


def read_all(ways: list[Way], text: bytes) -> list[Way]:
    while text and ways:
        states = [way.state for way in ways]
        chunk = next_chunk(states, text)
        ways = [
            Way(way.state, ways[origin].segments + way.segments, way.commitment or ways[origin].commitment)
            for origin, way in moves(states, chunk)
        ]
        text = text[len(chunk) :]
    return ways


def any_can_end(ways: Iterable[Way]) -> bool:
    return any(way.state.can_end for way in ways)


def continuations_of(ways: Iterable[Way], *more: Continuations) -> Continuations:
    each = [*(way.state.continuations() for way in ways), *more]
    return Continuations(
        [text for one in each for text in one.texts], b"".join(one.first_bytes for one in each)
    )


@functools.lru_cache(maxsize=256)
def chunk_pattern(breaks: bytes) -> re.Pattern[bytes]:
    """Matches one of these bytes alone, or else all that comes before the first of them."""
    return re.compile(b"[^%s]+|." % re.escape(breaks) if breaks else b".+", re.DOTALL)


def span_until(breaks: bytes, text: bytes) -> int:
    found = chunk_pattern(breaks).match(text)
    return found.end() if found else 0


# ---- Building ----


def ending() -> list[Way]:
    return [Way(State())]


def fixed(text: bytes, then: Then) -> list[Way]:
    return [Way(Fixed(text, then))] if text else then()


def committing(text: bytes, then: Then, *, ends_thought: bool = False) -> list[Way]:
    """Like `fixed`, but once the text has been read, no other reading of it is left."""

    def committed() -> list[Way]:
        commitment = Commitment(ends_thought)
        return [way._replace(commitment=commitment) for way in then() or [Way(DEAD_END)]]

    return fixed(text, committed if text else then)


def giving(segment: Segment, ways: Iterable[Way]) -> list[Way]:
    return [way._replace(segments=(segment, *way.segments)) for way in ways]


# ---- Kinds of state ----


@dataclass(frozen=True)
class Fixed(State):
    text: bytes
    then: Then
    can_end = False

    def span(self, text: bytes) -> int:
        return len(self.text)

    def read(self, chunk: bytes) -> list[Way]:
        return fixed(self.text[len(chunk) :], self.then) if self.text.startswith(chunk) else []

    def continuations(self) -> Continuations:
        return Continuations([self.text])


# Where a commitment leads that nothing may follow, so that the text which would make it is refused.
DEAD_END = Fixed(b"\xfe", list)


@dataclass(frozen=True)
class Filler(State):
    """From `least` to `most` of some bytes, which mean nothing. It takes as many as it can."""

    among: bytes
    least: int
    most: int
    then: Then

    def _exits(self) -> list[Way]:
        return self.then() if self.least <= 0 else []

    @property
    def can_end(self) -> bool:
        return any_can_end(self._exits())

    def span(self, text: bytes) -> int:
        return 1

    def read(self, chunk: bytes) -> list[Way]:
        if self.most and chunk in self.among:
            return [Way(Filler(self.among, self.least - 1, self.most - 1, self.then))]
        return read_all(self._exits(), chunk)

    def continuations(self) -> Continuations:
        return continuations_of(self._exits(), Continuations(first_bytes=self.among if self.most else b""))


class Free(State):
    """Any text. Wherever one of the `exits` may begin, that is a second reading."""

    def __init__(self, kind: Kind, exits: Sequence[Way] = (), *, may_end: bool = True) -> None:
        self.kind, self._exits, self._may_end = kind, list(exits), may_end
        self.breaks = bytes({text[0] for text in continuations_of(exits).texts})  # bytes that begin an exit
        self.is_thinking = kind == "reasoning"

    @property
    def can_end(self) -> bool:
        return self._may_end

    def span(self, text: bytes) -> int:
        return span_until(self.breaks, text)

    def read(self, chunk: bytes) -> list[Way]:
        ways = read_all(self._exits, chunk) if chunk[0] in self.breaks else []
        return ways if is_hidden(chunk) else [*ways, Way(self, (Segment(self.kind, as_text(chunk)),))]

    def continuations(self) -> Continuations:
        return ANY_TEXT


@dataclass(frozen=True)
class Constrained(State):
    """The base of states whose text a constraint governs."""

    progress: Progress

    def settled(self, owner: object, *, is_alone: bool) -> State:
        progress = self.progress.settled(owner, is_alone=is_alone)
        return self if progress is self.progress else replace(self, progress=progress)


@dataclass(frozen=True)
class Verbatim(Constrained):
    """All the text that a constraint governs, which is given out as it is written."""

    kind: Kind
    then: Then

    def _exits(self) -> list[Way]:
        return self.then() if self.progress.is_whole else []

    @property
    def can_end(self) -> bool:
        return any_can_end(self._exits())

    def span(self, text: bytes) -> int:
        return text.find(b"}") + 1 or len(text)  # A token may run on past the end of an object.

    def read(self, chunk: bytes) -> list[Way]:
        ways = read_all(self._exits(), chunk)
        if progress := self.progress.after(text := as_text(chunk)):
            ways = [*ways, Way(Verbatim(progress, self.kind, self.then), (Segment(self.kind, text),))]
        return ways

    def continuations(self) -> Continuations:
        if self.progress.forced:
            return Continuations([self.progress.forced])
        return continuations_of(self._exits(), Continuations(first_bytes=self.progress.next_bytes))
