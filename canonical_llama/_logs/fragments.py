"""Lists of tokens as text, which cannot hold part of a character.

Some servers write U+FFFD for such a part. Others wait, and list the character with its last token.
Either way the split is lost, and all that can be asked is whether a given one would look like the list.
"""

import codecs
import re
from collections.abc import Iterator, Sequence

REPLACEMENT = "\ufffd".encode()
_REPLACEMENTS = re.compile(b"(?:" + REPLACEMENT + b")+")


def is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _whole_characters(pieces: Sequence[bytes]) -> Iterator[slice]:
    """The shortest runs of pieces that end between characters."""
    start, open_bytes = 0, b""
    for end, piece in enumerate(pieces, 1):
        data = open_bytes + piece
        open_bytes = data[codecs.utf_8_decode(data, "ignore")[1] :]
        if not open_bytes or end == len(pieces):
            yield slice(start, end)
            start = end


def _is_delayed(pieces: Sequence[bytes], listed: Sequence[bytes]) -> bool:
    """Whether the list has the same text, and none of it before its token."""
    lag = 0
    for piece, shown in zip(pieces, listed, strict=True):
        lag += len(piece) - len(shown)
        if lag < 0:
            return False
    return b"".join(pieces) == b"".join(listed)


def _is_replaced(pieces: Sequence[bytes], listed: Sequence[bytes]) -> bool:
    def alike(piece: bytes, shown: bytes) -> bool:  # decoders differ in how many they write for a part
        replaced = piece.decode(errors="replace").encode()
        return _REPLACEMENTS.sub(REPLACEMENT, replaced) == _REPLACEMENTS.sub(REPLACEMENT, shown)

    *most, last = zip(pieces, listed, strict=True)
    return alike(*last) and all(not shown or alike(piece, shown) for piece, shown in most)


def fits(pieces: Sequence[bytes], listed: Sequence[bytes]) -> bool:
    """Whether a server that generated `pieces` might list them so."""
    return len(pieces) == len(listed) and all(
        _is_delayed(pieces[run], listed[run]) or _is_replaced(pieces[run], listed[run])
        for run in _whole_characters(pieces)
    )


def restored(listed: Sequence[bytes], text: bytes) -> bytes | None:
    """The list's text, with what U+FFFD stands for taken from the reply's."""
    joined = b"".join(listed)
    if REPLACEMENT not in joined:
        return joined
    if REPLACEMENT in text:  # which is how bytes that are no text end up too
        return None
    # Servers trim the reply, or cut it at a stop string, but list every token.
    head, tail = joined.partition(REPLACEMENT)[0], joined.rpartition(REPLACEMENT)[2]
    start = next(at for at in _overlaps(head) if text.startswith(head[at:]))
    cut = next(at for at in _overlaps(tail) if text.endswith(tail[: len(tail) - at]))
    return head[:start] + text + tail[len(tail) - cut :]


def _overlaps(data: bytes) -> list[int]:
    """How many bytes the reply may lack at one end, to be tried in order."""
    return [*range(min(len(data), 256)), len(data)]
