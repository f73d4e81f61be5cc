"""Takes a reply's text apart, as it is written, into content and calls."""

import codecs

from canonical_llama._generation.output import Output, ToolCall
from canonical_llama._prompts.shape import Part, Shape, State, onward


class Reader:
    def __init__(self, shape: Shape | None) -> None:
        """Without a shape, all is content."""
        self._ways: list[tuple[State, tuple[Part, ...]]] = (
            [(state, ()) for state in shape.states] if shape else []
        )
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self._content: list[str] = []
        self._taken = 0  # of the content's parts
        self._new_calls: list[ToolCall] = []
        self.calls = 0

    @property
    def content(self) -> str:
        return "".join(self._content)

    @property
    def has_news(self) -> bool:
        return len(self._content) > self._taken or bool(self._new_calls)

    def read(self, text: bytes) -> None:
        """Parts are held back for as long as the text can be read in several ways."""
        if not self._ways:
            return self._add([("content", text)])
        self._ways = [
            (new.settled(), parts)
            for state, held in self._ways
            for new, parts in onward([state], text, *held)
        ]
        if len({held for _, held in self._ways}) == 1:
            self._add(self._ways[0][1])
            self._ways = [(state, ()) for state, _ in self._ways]
        return None

    def finish(self) -> None:
        for _, held in sorted(self._ways, key=lambda way: not way[0].can_end)[:1]:
            self._add(held)

    def _add(self, parts: "tuple[Part, ...] | list[Part]") -> None:
        for kind, data in parts:
            text = self._decoder.decode(data)
            if kind == "name":
                self._new_calls.append(ToolCall(self.calls, text, ""))
                self.calls += 1
            elif kind == "arguments":
                last = self._new_calls.pop() if self._new_calls else ToolCall(self.calls - 1, None, "")
                self._new_calls.append(last._replace(arguments=last.arguments + text))
            elif text:
                self._content.append(text)

    def take(self) -> Output:
        output = Output("".join(self._content[self._taken :]), self._new_calls)
        self._taken, self._new_calls = len(self._content), []
        return output
