"""Puts back the tokens that llama-server leaves out of its lists.

It lists a token only once the text ends with a whole character, and gives it all the bytes that it has
not sent yet. So the bytes of the missing tokens are known, and its count tells how many there were.
"""

import re
from itertools import pairwise

from canonical_llama._checking.audit import audit
from canonical_llama._logs.pieces import Pieces
from canonical_llama._logs.replies import ListedToken, LoggedReply, RecoveredTokens, Unrecoverable

Fillings = list[list[int]]  # the ways in which the missing bytes may have been written, shortest first

_AMBIGUOUS = "the tokens that the server left out could be split in several ways"
_INSIDE_CHARACTER = re.compile(rb"(?:[\xc0-\xdf]|[\xe0-\xef].?|[\xf0-\xf7].{0,2})\Z", re.DOTALL)
_MOST_WAYS = 256
_LONGEST_GAP = 128  # bytes
_NEIGHBOURS = 4  # tokens on each side that may refute a way to fill a gap


def with_omissions(
    pieces: Pieces, reply: LoggedReply, entries: list[ListedToken], count: int | None
) -> RecoveredTokens:
    listed = pieces.tables.ids(entry.id or 0 for entry in entries)
    gaps = _gaps(pieces, listed, entries)
    # A chat's stream loses the token that ends it, which adds nothing to the message.
    lost = reply.is_chat and reply.streamed and reply.finish not in (None, "length")
    if count is not None and 0 <= count - len(listed) - sum(len(ways[0]) for ways in gaps.values()) <= lost:
        gaps = {at: [way for way in ways if len(way) == len(ways[0])] for at, ways in gaps.items()}
    ids: list[int] = []
    is_refuted, edges = False, [0, *gaps, len(listed)]
    for start, at, end in zip(edges, gaps, edges[2:], strict=False):
        ids += listed[start:at]
        before, after = listed[start:at][-_NEIGHBOURS:], listed[at:end][:_NEIGHBOURS]
        innocent = (
            way for way in gaps[at] if audit(pieces.vocab, before + way + after).first_divergence is None
        )
        way = next(innocent, None)
        is_refuted |= way is None
        ids += way or gaps[at][0]
    ids += listed[edges[-2] :]
    if all(len(ways) == 1 for ways in gaps.values()):
        return RecoveredTokens(ids)
    runs = (listed[start:end] for start, end in pairwise(edges))
    if not is_refuted and all(audit(pieces.vocab, run).first_divergence is None for run in runs):
        raise Unrecoverable(_AMBIGUOUS)
    return RecoveredTokens(ids, _AMBIGUOUS)


def _gaps(pieces: Pieces, listed: list[int], entries: list[ListedToken]) -> dict[int, Fillings]:
    """Finds where tokens are missing, by the index of the token that follows each such gap.

    It finds none if the ids do not match their bytes.
    """
    gaps, owed = {}, b""  # The server holds text back while it may be the start of a stop string.
    for at, (token, (data, _, _)) in enumerate(zip(listed, entries, strict=True)):
        piece = pieces.tables.piece(token)
        if pieces.tables.is_hidden(token) and not data.endswith(piece):
            piece = b""
        owed += piece
        if not data or (at + 1 == len(entries) and owed.startswith(data)):
            continue
        if data not in (owed, owed.decode(errors="replace").encode()):
            gaps[at] = (
                _ways(pieces, data.removesuffix(piece)) if owed == piece and data.endswith(piece) else []
            )
            if not gaps[at]:
                return {}
        owed = b""
    return gaps


def _ways(pieces: Pieces, gap: bytes) -> Fillings:
    if len(gap) > _LONGEST_GAP or not _INSIDE_CHARACTER.search(gap):
        return []
    ends = [end for end in range(1, len(gap) + 1) if _INSIDE_CHARACTER.search(gap, max(end - 3, 0), end)]
    onward: dict[int, Fillings] = {len(gap): [[]]}
    for start in reversed([0, *ends[:-1]]):
        firsts = ((end, token) for end in ends for token in pieces.sharing_piece.get(gap[start:end], ()))
        onward[start] = [[token, *rest] for end, token in firsts for rest in onward[end]]
        if len(onward[start]) > _MOST_WAYS:
            raise Unrecoverable("the server left out a long run of tokens")
    return sorted(onward[0], key=len)
