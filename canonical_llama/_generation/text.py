"""The text that a sequence's output shows, kept up as its tokens change, and stop strings in it."""

import codecs
import copy
from bisect import bisect_left, bisect_right
from collections.abc import Callable

from canonical_llama._checking.tables import Tables
from canonical_llama._generation.sequence import Sequence

STOP_STRING = "a stop string ended the text where the tokenizer would write it otherwise"
HIDDEN_CONTROL = "this token is left out of the text"


class Text:
    def __init__(
        self,
        sequence: Sequence,
        tables: Tables,
        stops: list[bytes],
        *,
        detokenize: Callable[..., bytes] | None = None,
        keeps_spaces: bool = False,
    ) -> None:
        """With `keeps_spaces`, a space after a special token is text, and not one that SentencePiece adds."""
        self._sequence, self._step, self._tables = sequence, sequence.step, tables
        self._detokenize, self._keeps_spaces = detokenize, keeps_spaces
        self.data = bytearray()
        self._offsets = [0]  # where each token's text begins, and the last one's ends
        self._start = self._unchanged = 0
        self.stops = dict.fromkeys(stops, 0)  # the earliest offset at which each could still begin

    def clone(self, sequence: Sequence) -> "Text":
        clone = copy.copy(self)
        clone._sequence, clone._step = sequence, sequence.step
        clone.data, clone._offsets, clone.stops = self.data[:], self._offsets[:], dict(self.stops)
        return clone

    def visible(self, index: int) -> bytes:
        """The text of any of the sequence's ids."""
        ids, tables, start = self._step.ids, self._tables, self._step.start
        token = ids[index]
        if self._detokenize and index >= start:
            return self._detokenized(self._detokenize, index)
        if not 0 <= token < tables.size or tables.is_hidden(token):
            return b""
        # Without the added space, the words around a hidden token would run together.
        if self._keeps_spaces or (index > start and tables.is_hidden(ids[index - 1])):
            return tables.piece(token)
        return tables.text_after(ids[index - 1] if index else None, token)

    def _detokenized(self, detokenize: Callable[..., bytes], index: int) -> bytes:
        """A custom tokenizer may go by way of `str`, so it is given whole characters."""
        first, piece, ids = index, self._tables.piece, self._sequence.ids
        while first > self._step.start and b"\x80" <= piece(self._step.ids[first]) < b"\xc0":
            first -= 1
        group = ids(first, index + 1)
        data = b"".join(map(piece, group))
        is_whole = codecs.utf_8_decode(data, "ignore")[1] == len(data)
        return bytes(detokenize(group, prev_tokens=ids(0, first))) if is_whole else b""

    def follow(self) -> None:
        """Call this each time that the sequence has moved."""
        self._unchanged = min(self._unchanged, self._step.unchanged)

    def update(self) -> None:
        step = self._step
        kept = min(self._unchanged - step.start, len(self._offsets) - 1) if step.start == self._start else 0
        del self._offsets[max(kept, 0) + 1 :], self.data[self._offsets[-1] :]
        for index in range(step.start + max(kept, 0), step.count):
            self.data += self.visible(index)[step.skip if index == step.start else 0 :]
            self._offsets.append(len(self.data))
        self._start, self._unchanged = step.start, step.count

    def between(self, first: int, end: int, overhang: int = 0) -> bytes:
        """The text of these ids of the output, less its last `overhang` bytes."""
        offsets, start = self._offsets, self._start
        return bytes(self.data[offsets[first - start] : offsets[end - start] - overhang])

    def place_of(self, offset: int) -> tuple[int, int]:
        """The number of ids that begin before that byte, and the bytes by which they run over."""
        count = bisect_left(self._offsets, offset)
        return self._start + count, self._offsets[count] - offset

    def find_stop(self, may_stop: Callable[[int, int], bool] = lambda *_: True) -> tuple[int, int] | None:
        """The place of the first stop string at which the text may stop."""
        data = self.data
        while matches := [
            (at, stop) for stop, since in self.stops.items() if (at := data.find(stop, since)) >= 0
        ]:
            at, stop = min(matches)
            if may_stop(*self.place_of(at)):
                return self.place_of(at)
            self.stops[stop] = at + 1
        for stop, since in self.stops.items():
            while since < len(data) and not stop.startswith(data[since:]):
                following = data.find(stop[0], since + 1)
                since = len(data) if following < 0 else following
            self.stops[stop] = since
        return None

    def breaks_at(self, length: int, overhang: int) -> bool:
        """Whether the tokenizer would write the text before such a stop in other tokens."""
        return bool(overhang) or length != self._sequence.last_ending(length)

    def clear_of_stops(self) -> int:
        """The number of ids that no stop string can reach any more."""
        earliest = min(self.stops.values(), default=len(self.data))
        return self._start + bisect_right(self._offsets, earliest) - 1
