"""One text, with all that a field could take from it."""

import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING

from canonical_llama._answers.dates import find_dates, find_datetimes, find_times
from canonical_llama._answers.mentions import Mention, Span
from canonical_llama._answers.numbers import find_numbers
from canonical_llama._answers.walk import Tape, TapePlace

if TYPE_CHECKING:
    from babel import Locale

# A quotation may start or end at any letter of these scripts. Hebrew and Arabic join "in" or "the" to the
# next word, and those from Thai to Hangul put no space between words or before their endings.
_JOINED = (
    "\u05d0-\u05f2\u0620-\u06d3\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)
_MARKS = "".join(each for each in map(chr, range(0x300, 0x3100)) if unicodedata.category(each)[0] == "M")
_WORD = re.compile(rf"(?:[^\W\d_{_JOINED}][{_MARKS}]*)+|\d+(?:(?:st|nd|rd|th)\b)?|\S[{_MARKS}\ufe0f]*")

_FINDERS: dict[str, Callable[[str, "Locale | None"], list[Mention]]] = {
    "number": find_numbers,
    "decimal": find_numbers,
    "date": find_dates,
    "time": lambda text, _locale: find_times(text),
    "date-time": find_datetimes,
}


class Passage:
    """A quotation is of whole words. Its `tape` has one space for any run of whitespace."""

    def __init__(self, text: str, locale: "Locale | None" = None) -> None:
        self.text, self._locale = text, locale
        self.words = [word.span() for word in _WORD.finditer(text)]
        self._starts, self._ends = dict[int, int](), dict[int, int]()  # from the tape's offsets to the text's
        self._mentions: dict[str, list[Mention]] = {}
        copy = bytearray()
        for start, end in self.words:
            if copy and text[start - 1].isspace():
                copy += b" "
            self._starts[len(copy)] = start
            copy += text[start:end].encode()
            self._ends[len(copy)] = end
        self.tape = Tape(copy.decode(), self._ends)

    def starts(self) -> dict[int, TapePlace]:
        """Where a quotation can begin, by its offset in the text."""
        return {start: TapePlace.at(self.tape, offset) for offset, start in self._starts.items()}

    def span(self, place: TapePlace) -> Span:
        return self._starts[place.start], self._ends[place.end]

    def quote(self, span: Span) -> str:
        return self.text[slice(*span)]

    def spans(self, words: str) -> list[Span]:
        """Every place where the text has these words, in any case."""
        folded = Tape(" ".join(words.split())).folded
        return [
            (start, self._ends[offset + len(folded)])
            for offset, start in self._starts.items()
            if folded and offset + len(folded) in self._ends and self.tape.folded.startswith(folded, offset)
        ]

    def mentions(self, form: str) -> list[Mention]:
        """`form` is one of a `FieldSpec`'s, other than "string"."""
        if form not in self._mentions:
            self._mentions[form] = _FINDERS[form](self.text, self._locale)
        return self._mentions[form]
