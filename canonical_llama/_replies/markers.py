"""Tags, and the tokens that a template uses as markers.

A marker's token is read with bytes around it that no UTF-8 text has, so ordinary pieces cannot stand for it.
"""

import re
from collections.abc import Mapping

TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_VISIBLE, _HIDDEN, _END = b"\xff", b"\xfd", b"\xfe"
FRAME_BYTES = _VISIBLE + _HIDDEN + _END
# A model can write those three bytes where nothing holds it to UTF-8. They are read as another invalid byte.
_WITHOUT_FRAMES = bytes.maketrans(FRAME_BYTES, b"\xfc" * 3)
MARKER = re.compile(rb"[\xff\xfd][^\xfe]*\xfe")
MARKER_OR_TAG = re.compile(MARKER.pattern + b"|" + TAG.pattern.encode())


def first_tag(text: str) -> str:
    """Gives the text up to the end of its first tag, or else all of it, without the space around."""
    found = TAG.search(text)
    return (text[: found.end()] if found else text).strip()


def is_hidden(text: bytes) -> bool:
    return text.startswith(_HIDDEN)


def as_text(text: bytes) -> bytes:
    """A visible marker that has no meaning where it stands is text. A hidden one stays unreadable."""
    return text.translate(None, _VISIBLE + _END)


class Markers:
    def __init__(self, pieces: Mapping[bytes, bool]) -> None:
        """`pieces` says of each marker's text whether the output hides it."""
        self._marked = {
            piece: (_HIDDEN if hidden else _VISIBLE) + piece + _END for piece, hidden in pieces.items()
        }
        self._beginnings = {piece[:size] for piece in pieces for size in range(1, len(piece) + 1)}
        longest_first = sorted(pieces, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, longest_first)) or b"(?!)")

    def of_token(self, piece: bytes) -> bytes:
        """Gives a token's text as states read it."""
        return self._marked.get(piece) or piece.translate(_WITHOUT_FRAMES)

    def of_template(self, text: str) -> bytes:
        """Gives a template's text as states read it."""
        return self._pattern.sub(lambda found: self._marked[found[0]], text.encode())

    def may_begin_with(self, text: bytes) -> bool:
        return text in self._beginnings

    def within(self, text: str) -> list[str]:
        """Lists the markers in a text, the longest first."""
        found = {piece.decode(errors="replace") for piece in self._pattern.findall(text.encode())}
        return sorted(found, key=len, reverse=True)
