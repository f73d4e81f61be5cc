"""Takes a reply's text apart, as it is written, into content, reasoning and calls."""

import codecs
from collections.abc import Iterable

from canonical_llama._generation.output import Output, ToolCall
from canonical_llama._prompts.shape import COMMITMENT, Free, Part, Shape, State, as_text, chosen, onward


class Reader:
    def __init__(self, shape: Shape | None) -> None:
        """Without a shape, all is content, and so is whatever strays from one."""
        self._shape, states = shape, shape.states if shape else []
        self._ways: list[tuple[State, tuple[Part, ...]]] = [(state, ()) for state in states]
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self._undecided = b""  # text of which nothing has been given out
        self._kind, self._space = "content", ""  # of the last part, and the whitespace that it ended with
        self._news = {"content": "", "reasoning": ""}
        self._new_calls: list[ToolCall] = []
        self.content, self.calls = "", 0

    @property
    def has_news(self) -> bool:
        return any(self._news.values()) or bool(self._new_calls)

    def read(self, text: bytes, *, hidden: bool = False) -> bool:
        """Parts are held back while the text has several readings. False if a `hidden` token is lost."""
        token = self._shape.markers.get(text, text) if self._shape else text
        ways = chosen(move for state, held in self._ways for move in onward([state], token, *held))
        if hidden and not ways:
            return False
        self._undecided += b"" if hidden else text
        self._ways = [(state.settled(), held) for state, held in ways]
        if len(alike := {held for _, held in ways}) <= 1:
            parts = alike.pop() if ways else [("content", self._undecided)]
            self._add(parts)
            self._ways = [(state, ()) for state, _ in self._ways]
            self._undecided = b"" if parts else self._undecided
        return True

    def finish(self) -> None:
        for state, held in sorted(self._ways, key=lambda way: not way[0].can_end)[:1]:
            self._add([*held, *([(state.kind, as_text(state.held))] if isinstance(state, Free) else [])])
        if self._kind == "content":
            self._tell("content", self._space)

    def _add(self, parts: Iterable[Part]) -> None:
        for kind, data in parts:
            if kind == COMMITMENT or not (text := self._decoder.decode(data)):
                continue
            if kind == "name":
                self._new_calls.append(ToolCall(self.calls, text, ""))
                self.calls += 1
            elif kind == "arguments":
                last = self._new_calls.pop() if self._new_calls else ToolCall(self.calls - 1, None, "")
                self._new_calls.append(last._replace(arguments=last.arguments + text))
            elif self._shape:  # whitespace before a marker is the template's
                text = self._space * (kind == self._kind) + text
                self._tell(kind, text.rstrip())
                self._space = text[len(text.rstrip()) :]
            else:
                self._tell(kind, text)
            self._kind = kind

    def _tell(self, kind: str, text: str) -> None:
        self._news[kind] += text
        self.content += text * (kind == "content")

    def take(self) -> Output:
        output = Output(self._news["content"], self._news["reasoning"], self._new_calls)
        self._news, self._new_calls = dict.fromkeys(self._news, ""), []
        return output
