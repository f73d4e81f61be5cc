"""The text that a sequence's output shows, kept up as its tokens change, and stop strings in it."""

import codecs
from bisect import bisect_left, bisect_right

from canonical_llama._generation.run import Run


class Output:
    def __init__(self, run: Run, stops: list[bytes]) -> None:
        self._run, self._tables, self._step = run, run.tables, run.sequence.step
        self._detokenize = run.engine.llm.detokenize if run.engine.has_own_detokenizer else None
        self._data = bytearray()
        self._offsets = [0]  # where each token's text begins, and the last one's ends
        self._start = 0
        self._stops = dict.fromkeys(stops, 0)  # the earliest offset at which each could still begin

    def visible(self, index: int) -> bytes:
        """The text of any of the sequence's ids."""
        ids, tables, start = self._step.ids, self._tables, self._step.start
        token = ids[index]
        if self._detokenize and index >= start:
            return self._detokenized(index)
        if not 0 <= token < tables.size or tables.is_hidden(token):
            return b""
        # Without the added space, the words around a hidden token would run together.
        if self._run.options.mode == "observe" or (index > start and tables.is_hidden(ids[index - 1])):
            return tables.piece(token)
        return tables.text_after(ids[index - 1] if index else None, token)

    def _detokenized(self, index: int) -> bytes:
        """A custom tokenizer may go by way of `str`, so it is given whole characters."""
        first, piece, ids = index, self._tables.piece, self._run.sequence.ids
        while first > self._step.start and b"\x80" <= piece(self._step.ids[first]) < b"\xc0":
            first -= 1
        group = ids(first, index + 1)
        data = b"".join(map(piece, group))
        is_whole = codecs.utf_8_decode(data, "ignore")[1] == len(data)
        return (
            bytes(self._detokenize(group, prev_tokens=ids(0, first)))
            if self._detokenize and is_whole
            else b""
        )

    def update(self) -> None:
        step = self._step
        kept = (
            min(self._run.unchanged - step.start, len(self._offsets) - 1) if step.start == self._start else 0
        )
        del self._offsets[max(kept, 0) + 1 :], self._data[self._offsets[-1] :]
        for index in range(step.start + max(kept, 0), step.count):
            self._data += self.visible(index)[step.skip * (index == step.start) :]
            self._offsets.append(len(self._data))
        self._start, self._run.unchanged = step.start, step.count

    def text_of(self, index: int) -> bytes:
        at = index - self._start
        return bytes(self._data[self._offsets[at] : self._offsets[at + 1]])

    def find_stop(self) -> tuple[int, int] | None:
        """The number of ids that begin before the first stop string, and the bytes by which they run over."""
        data = self._data
        matches = [at for stop, since in self._stops.items() if (at := data.find(stop, since)) >= 0]
        if matches:
            count = bisect_left(self._offsets, min(matches))
            return self._start + count, self._offsets[count] - min(matches)
        for stop, since in self._stops.items():
            while since < len(data) and not stop.startswith(data[since:]):
                following = data.find(stop[0], since + 1)
                since = len(data) if following < 0 else following
            self._stops[stop] = since
        return None

    def clear_of_stops(self) -> int:
        """The number of ids that no stop string can reach any more."""
        return (
            self._start + bisect_right(self._offsets, min(self._stops.values(), default=len(self._data))) - 1
        )
