"""Puts back the tokens that llama-server leaves out of its lists.

It lists a token only once the text ends with a whole character, and gives it all the bytes that it has
not sent yet. So the bytes of the missing tokens are known, and its count tells how many there were.
"""

import re
from collections.abc import Iterator

from canonical_llama import Vocabulary, audit
from canonical_llama._checking.vocabulary import tables_of
from canonical_llama._logs.pieces import Pieces
from canonical_llama._logs.replies import Entry, Unrecoverable

Ids = tuple[int, ...]
Stretch = list[Ids]  # the ways in which a part of the reply may have been written

AMBIGUOUS = "the tokens that the server left out could be split in several ways"

_INSIDE_CHARACTER = re.compile(rb"(?:[\xc0-\xdf]|[\xe0-\xef].?|[\xf0-\xf7].{0,2})\Z", re.DOTALL)
_MOST_WAYS = 256
_LONGEST_GAP = 128  # bytes
_MOST_GAPS = 30_000
_NEIGHBOURS = 4  # tokens on each side that may refute a way to fill a gap


class Omissions:
    def __init__(self, vocab: Vocabulary, pieces: Pieces) -> None:
        self._vocab, self._tables, self._pieces = vocab, tables_of(vocab), pieces

    def stretches(self, entries: list[Entry]) -> list[Stretch] | None:
        """What was listed and the gaps, by turns. None if the ids do not match their bytes."""
        result: list[Stretch] = []
        listed: list[int] = []
        owed = b""  # text is held back while it may be the start of a stop string
        for at, (data, _, token) in enumerate(entries, 1):
            assert token is not None
            piece = self._tables.piece(token)
            if self._tables.is_hidden(token) and not data.endswith(piece):
                piece = b""
            owed += piece
            if not data or (at == len(entries) and owed.startswith(data)):
                listed.append(token)
                continue
            if data not in (owed, owed.decode(errors="replace").encode()):
                if owed != piece or not data.endswith(piece):
                    return None
                ways = self._ways(data[: len(data) - len(piece)])
                if not ways:
                    return None
                result += [[tuple(listed)], ways]
                listed = []
            listed.append(token)
            owed = b""
        if len(result) > 2 * _MOST_GAPS:
            raise Unrecoverable(f"the server left out tokens in more than {_MOST_GAPS:,} places")
        return [*result, [tuple(listed)]]

    def _ways(self, gap: bytes) -> Stretch:
        ends = [end for end in range(1, len(gap) + 1) if _INSIDE_CHARACTER.search(gap, max(end - 3, 0), end)]
        if len(gap) > _LONGEST_GAP or len(gap) not in ends:
            return []
        onward: dict[int, Stretch] = {len(gap): [()]}
        for start in reversed([0, *ends[:-1]]):
            onward[start] = [
                (token, *rest)
                for end in ends
                if end > start
                for token in self._pieces.sharing_piece.get(gap[start:end], ())
                for rest in onward[end]
            ]
            if len(onward[start]) > _MOST_WAYS:
                raise Unrecoverable("the server left out a long run of tokens")
        return sorted(onward[0], key=len)

    def fill(self, stretches: list[Stretch], counts: range) -> tuple[list[int], bool]:
        """Ids whose number is in `counts`, and whether no others could be meant.

        They diverge from the tokenizer's only if all that could be meant do.
        """
        plausible = [self._plausible(stretches, at) for at in range(len(stretches))]
        ranked = [
            sorted(ways, key=lambda way: way not in good)
            for ways, good in zip(stretches, plausible, strict=True)
        ]
        candidates = list(_extremes(ranked, counts))
        if not candidates:
            raise Unrecoverable("the listed tokens do not add up to the server's count")
        if len(candidates) == 1:
            return candidates[0], True
        innocent = list(_extremes(plausible, counts))
        if len(innocent) > 1:
            raise Unrecoverable(AMBIGUOUS)
        return (innocent or candidates)[0], False

    def _plausible(self, stretches: list[Stretch], at: int) -> Stretch:
        ways = stretches[at]
        if len(ways) == 1:
            return ways
        before, after = stretches[at - 1][0][-_NEIGHBOURS:], stretches[at + 1][0][:_NEIGHBOURS]
        return [way for way in ways if audit(self._vocab, before + way + after).first_divergence is None]


def _extremes(stretches: list[Stretch], counts: range) -> Iterator[list[int]]:
    """The first and, if it is another, the last way to write it all with a number of ids in `counts`."""
    if not all(stretches):
        return
    shortest = [min(map(len, ways)) for ways in stretches]
    least = sum(shortest)
    spare = min(counts.stop - least, sum(max(map(len, ways)) for ways in stretches) - least + 1)
    # Bit n: if what comes before a stretch has n ids more than it must, the rest can make up a count.
    workable = [sum(1 << extra for extra in range(max(counts.start - least, 0), spare))]
    for ways, size in zip(reversed(stretches), reversed(shortest), strict=True):
        bits = 0
        for way in ways:
            bits |= workable[-1] >> (len(way) - size)
        workable.append(bits)
    if not workable.pop() & 1:
        return
    previous = None
    for order in (1, -1):
        ids: list[int] = []
        extra = 0
        for ways, size, bits in zip(stretches, shortest, reversed(workable), strict=True):
            way = next(way for way in ways[::order] if bits >> (extra + len(way) - size) & 1)
            extra += len(way) - size
            ids += way
        if ids != previous:
            yield ids
        previous = ids
