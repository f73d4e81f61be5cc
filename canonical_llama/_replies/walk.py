"""Follows a text through a reply's shape. It is the engine's grammar, and it takes the reply apart."""

import codecs
import copy
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from canonical_llama._native.callbacks import Grammar
from canonical_llama._replies.markers import FRAME_BYTES, MARKER, Markers, as_text, is_hidden
from canonical_llama._replies.progress import Progress
from canonical_llama._replies.states import (
    ANY_TEXT,
    DEAD_END,
    Free,
    Segment,
    State,
    Then,
    Verbatim,
    Way,
    any_can_end,
    continuations_of,
    ending,
    moves,
    next_chunk,
    read_all,
    span_until,
)

_MOST_FORCED = 256  # bytes in one look


@dataclass(frozen=True)
class ReplyShape:
    start: Then
    markers: Markers
    is_binding: bool = False  # whether the model is held to it, rather than only read by it
    budget: int | None = None  # tokens that a thought may take
    cut_off: Then = ending  # what follows when it has taken them

    @classmethod
    def of_answer(cls, matcher: Grammar) -> "ReplyShape":
        """The shape of a reply that is only what a constraint governs."""
        return cls(lambda: [Way(Verbatim(Progress(matcher), "content", ending))], Markers({}))


class _Held(NamedTuple):
    """The segments of a reading that may yet be ruled out. Readings share those from before they parted."""

    segments: tuple[Segment, ...]
    earlier: "_Held | None"


def _holding(segments: tuple[Segment, ...], earlier: _Held | None) -> _Held | None:
    return _Held(segments, earlier) if segments else earlier


class Walk:
    """See `Grammar` for `clone`, `check`, `accept` and `look`."""

    names_tokens = True

    def __init__(self, shape: ReplyShape, stops: Iterable[bytes] = ()) -> None:
        """Segments that begin as one of the `stops` does will say whether the reply may stop there."""
        self._shape, self._budget = shape, shape.budget
        self._stop_bytes = bytes({stop[0] for stop in stops if stop})
        self._owner = object()
        self._decided: list[Segment] = []
        self._unexplained = b""  # the text since the last segment that was decided
        self._recent = b""  # the last bytes of a thought
        self.offset = 0  # the bytes of visible text that have been read
        self._go_on([(way.state, _holding(way.segments, None)) for way in shape.start()])

    # ---- As a grammar ----

    def clone(self) -> "Walk":
        clone = copy.copy(self)
        clone._decided = self._decided[:]
        self._owner, clone._owner = object(), object()  # Neither may move the matchers that they now share.
        return clone

    def _after(self, text: bytes) -> list[Way]:
        ways = read_all(self._ways, self._shape.markers.of_token(text))
        return [way for way in ways if way.state is not DEAD_END]

    def check(self, candidates: list[bytes]) -> list[bool]:
        return list(map(self._permits, candidates))

    def _permits(self, text: bytes) -> bool:
        if not text:
            return any_can_end(self._ways)
        is_free = self._free and self._is_free_text(self._shape.markers.of_token(text))
        return bool(is_free or self._after(text))

    def _is_free_text(self, text: bytes) -> bool:
        """Most tokens of a thought or a free answer can begin nothing else, and so skip the states."""
        return len(text.translate(None, self._telling_bytes)) == len(text)

    def accept(self, text: bytes) -> None:
        was_thinking, rest = self._is_thinking, self._shape.markers.of_token(text)
        if self._free and self._is_free_text(rest):
            self.offset += len(rest)
            self._decided.append(Segment(self._free.kind, rest, self.offset))
            rest = b""
        while rest:
            chunk = next_chunk((way.state for way in self._ways), rest)
            if not MARKER.match(chunk):
                chunk = chunk[: span_until(self._stop_bytes, chunk)]
            self._accept_chunk(chunk)
            rest = rest[len(chunk) :]
        if self._budget is not None and was_thinking and self._is_thinking:
            self._budget, self._recent = self._budget - 1, (self._recent + text)[-4:]
            ends_character = codecs.utf_8_decode(self._recent, "ignore")[1] == len(self._recent)
            if self._budget <= 0 and ends_character:
                self._go_on([(way.state, self._held[-1]) for way in self._shape.cut_off()])

    def look(self, ahead: bytes) -> tuple[bytes, bytes, bool]:
        if self._shape.markers.may_begin_with(ahead):
            return b"", ANY_TEXT.first_bytes, True
        ways, forced = self._after(ahead), b""
        while True:
            texts, first_bytes = continuations_of(ways)
            can_end = any_can_end(ways)
            more = b"" if can_end else _shared_text([*texts, *_as_texts(first_bytes)])
            if not more or len(forced) >= _MOST_FORCED:
                return forced, first_bytes + bytes(map(_first_byte, texts)), can_end
            ways, forced = read_all(ways, more), forced + more

    # ---- As a parser ----

    def takes_hidden(self, piece: bytes) -> bool:
        """Says whether a token that the output hides has a meaning here."""
        return is_hidden(self._shape.markers.of_token(piece)) and bool(self._after(piece))

    @property
    def is_decided(self) -> bool:
        """Whether every segment of the text so far is known."""
        return not any(self._held)

    def finish(self) -> None:
        """Settles on one reading: the first that is whole, or else the plainest, which is the last."""
        chosen = next((at for at, way in enumerate(self._ways) if way.state.can_end), -1)
        self._go_on([(self._ways[chosen].state, self._held[chosen])])

    def take(self) -> list[Segment]:
        """Gives out the segments that have been decided since the last call."""
        segments, self._decided = self._decided, []
        return segments

    @property
    def _is_thinking(self) -> bool:
        return self._ways[-1].state.is_thinking

    def _accept_chunk(self, chunk: bytes) -> None:
        text = b"" if is_hidden(chunk) else as_text(chunk)
        self.offset += len(text)
        self._unexplained += text
        states, readings = [way.state for way in self._ways], []
        for origin, way in moves(states, chunk):
            may_stop = bool(text) and text[0] in self._stop_bytes and states[origin].can_end
            segments = tuple(
                Segment(kind, data, self.offset, may_stop and kind == "content")
                for kind, data, *_ in way.segments
            )
            readings.append((way.state, _holding(segments, self._held[origin])))
        if not readings:  # The text has strayed from a shape that does not bind it, so it is all content.
            strayed = Segment("content", self._unexplained, self.offset)
            readings = [(Free("content"), _Held((strayed,), None))]
        self._go_on(readings)

    def _go_on(self, readings: list[tuple[State, _Held | None]]) -> None:
        is_alone = len(readings) == 1
        self._ways = [Way(state.settled(self._owner, is_alone=is_alone)) for state, _ in readings]
        self._held = [held for _, held in readings]
        first = self._ways[0].state if is_alone else None
        self._free = first if isinstance(first, Free) else None
        self._telling_bytes = self._free.breaks + self._stop_bytes + FRAME_BYTES if self._free else b""
        if is_alone and (held := self._held[0]):
            newest_first = []
            while held:
                newest_first.append(held.segments)
                held = held.earlier
            self._decided += [segment for segments in reversed(newest_first) for segment in segments]
            self._held, self._unexplained = [None], b""


def _as_texts(first_bytes: bytes) -> list[bytes]:
    """Gives the lowest and the highest byte as texts, which is enough to tell whether there is a choice."""
    return [bytes([min(first_bytes)]), bytes([max(first_bytes)])] if first_bytes else []


def _shared_text(texts: list[bytes]) -> bytes:
    """Gives what they all begin with, up to any marker, since only a draw can write one."""
    plain = [MARKER.split(text, 1)[0] for text in texts]
    return os.path.commonprefix(plain) or b""  # noqa: RUF071


def _first_byte(text: bytes) -> int:
    return text[1] if MARKER.match(text) else text[0]
