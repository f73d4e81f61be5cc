"""Takes a reply apart, as it is written, into content, reasoning and calls."""

import codecs
from collections import deque
from typing import Any

from canonical_llama._checking.tables import Tables
from canonical_llama._generation.output import Output, ToolCall
from canonical_llama._generation.sequence import Sequence
from canonical_llama._generation.text import Text
from canonical_llama._replies.states import Segment
from canonical_llama._replies.walk import Walk


class OutputBuilder:
    """Gathers what has been released into the next part of a stream, or into a whole reply."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self._kind, self._space = "content", ""  # of the last segment, and the whitespace that it ended with
        self._texts: dict[str, list[str]] = {"content": [], "reasoning": []}
        self._calls: list[tuple[int, str | None, list[str]]] = []
        self._taken_content: list[str] = []
        self.call_count = 0

    def add_text(self, text: str, kind: str = "content") -> None:
        if text:
            self._texts[kind].append(text)

    def add_segment(self, segment: Segment) -> None:
        if not (text := self._decoder.decode(segment.data)):
            return
        if segment.kind == "name":
            self._calls.append((self.call_count, text, []))
            self.call_count += 1
        elif segment.kind == "arguments":
            self._calls = self._calls or [(self.call_count - 1, None, [])]
            self._calls[-1][2].append(text)
        else:  # Whitespace is held back, since before a marker it is the template's.
            text = self._space + text if segment.kind == self._kind else text
            self.add_text(text.rstrip(), segment.kind)
            self._space = text[len(text.rstrip()) :]
        self._kind = segment.kind

    def finish(self) -> None:
        if self._kind == "content":
            self.add_text(self._space)

    @property
    def has_news(self) -> bool:
        return any(self._texts.values()) or bool(self._calls)

    def take(self) -> Output:
        content, reasoning = map("".join, self._texts.values())
        calls = [ToolCall(number, name, "".join(arguments)) for number, name, arguments in self._calls]
        self._texts, self._calls = {kind: [] for kind in self._texts}, []
        self._taken_content.append(content)
        return Output(content, reasoning, calls)

    @property
    def content(self) -> str:
        """All that has been taken so far."""
        return "".join(self._taken_content)


class ReplyText(Text):
    """The text of a reply that is all content. A stop string may end it wherever its constraint is met."""

    def __init__(
        self, sequence: Sequence, tables: Tables, stops: list[bytes], walk: Walk | None, **settings: Any
    ) -> None:
        """`walk` follows the constraint, if there is one. It is moved only when a stop string turns up."""
        super().__init__(sequence, tables, stops, **settings)
        self._walk = walk
        self._stop_places: set[int] = set()

    def offset_of(self, length: int, overhang: int = 0) -> int:
        """Gives the bytes of text before a place. It is the opposite of `place_of`."""
        return self._offsets[length - self._start] - overhang

    @property
    def is_decided(self) -> bool:
        """Whether it is known of all the text so far where it belongs."""
        return True

    def may_stop_at(self, offset: int) -> bool:
        if self._walk:
            self._walk.accept(bytes(self.data[self._walk.offset :]))
            self._take_segments(self._walk)
        return not self._walk or offset in self._stop_places

    def _take_segments(self, walk: Walk) -> list[Segment]:
        segments = walk.take()
        self._stop_places.update(segment.end - len(segment.data) for segment in segments if segment.may_stop)
        return segments

    def is_lost(self, index: int) -> bool:
        """Says whether the token at an index leaves no trace in the output."""
        return self._tables.is_hidden(self._step.ids[index])

    def release(self, text: str, offset: int, output: OutputBuilder) -> None:
        """Adds a final token to the output. It completes these characters, and ends at this offset."""
        output.add_text(text)


class ShapedText(ReplyText):
    """The text of a reply that has a shape. A stop string applies only to its answer."""

    _walk: Walk

    def __init__(
        self, sequence: Sequence, tables: Tables, stops: list[bytes], walk: Walk, *, keeps_spaces: bool
    ) -> None:
        """A walk that is the sequence's grammar is moved by the engine. Any other is moved here."""
        super().__init__(sequence, tables, stops, walk, keeps_spaces=keeps_spaces)
        self._moves_walk = walk is not sequence.grammar
        self._unreleased: deque[Segment] = deque()
        self._last_hidden = -1  # the index of the last hidden token that was offered to the walk
        self._lost: set[int] = set()

    def visible(self, index: int) -> bytes:
        """Gives an id's text as a grammar reads it, so without the space that is added after a marker."""
        ids, tables = self._step.ids, self._tables
        if tables.is_hidden(ids[index]):
            return b""
        if self._keeps_spaces and not self._moves_walk:
            return tables.piece(ids[index])
        return tables.text_after(ids[index - 1], ids[index])

    def update(self) -> None:
        first_new = max(self._unchanged, self._step.start)
        super().update()
        if self._moves_walk:
            for index in range(first_new, self._step.count):
                self._walk_over(index)
        if self._step.end:
            self._walk.finish()
        self._unreleased += self._take_segments(self._walk)

    def _walk_over(self, index: int) -> None:
        """Respelling changes tokens but never their text, so text that has been walked over is skipped."""
        token = self._step.ids[index]
        if not self._tables.is_hidden(token):
            self._walk.accept(bytes(self.data[self._walk.offset : self.offset_of(index + 1)]))
        elif index > self._last_hidden:
            self._last_hidden = index
            if self._walk.takes_hidden(piece := self._tables.piece(token)):
                self._walk.accept(piece)
            else:
                self._lost.add(index)

    @property
    def is_decided(self) -> bool:
        return self._walk.is_decided

    def may_stop_at(self, offset: int) -> bool:
        return offset in self._stop_places

    def is_lost(self, index: int) -> bool:
        return index in self._lost

    def release(self, text: str, offset: int, output: OutputBuilder) -> None:
        segments = self._unreleased
        while segments and segments[0].end <= offset:
            output.add_segment(segments.popleft())
        # Text that was written in other tokens than it is released in may straddle the offset.
        if segments and segments[0].kind in ("content", "reasoning"):
            segment = segments[0]
            if (size := len(segment.data) - (segment.end - offset)) > 0:
                output.add_segment(segment._replace(data=segment.data[:size]))
                segments[0] = segment._replace(data=segment.data[size:])
