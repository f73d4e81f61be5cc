"""Follows the model a token at a time, for as long as it spells a line that is allowed.

There are too many quotations of a text to list, so the allowed lines are given as places to start on a tape.
"""

import math
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from canonical_llama._answers.prefix import Branch, Prefix
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Logits

# These bound the work. What they leave out is reported as unfinished.
REACH = 2.5  # nats behind the best line at which another is not followed
FLOOR = -4.0  # a line with a lower logprob is followed only if nothing else has been found
_WIDTH = 3  # lines that are followed at once
_LONGEST_PIECE = 48  # bytes
_MOST_TOKENS = 1000  # in one value

Sequel = Literal["line break", "no digit", "anything"]


def total(logprobs: Sequence[float] | Logits) -> float:
    """The logprob of any of these."""
    return float(np.logaddexp.reduce(logprobs, initial=-math.inf))


def fold(text: str) -> bytes:
    """Without case. A letter whose other case has another length is left, so that offsets hold."""
    if text.isascii():
        return text.lower().encode()
    pairs = ((letter.encode(), letter.casefold().encode()) for letter in text)
    return b"".join(folded if len(folded) == len(own) else own for own, folded in pairs)


class Tape:
    """Text that a line may copy, in any case, up to one of the `ends`, which are offsets in bytes."""

    def __init__(self, text: str, ends: Container[int] | None = None, then: Sequel = "line break") -> None:
        """A line counts only if the model `then` writes that."""
        self.written, self.folded = text.encode().lower(), fold(text)
        self.ends, self.then = (len(self.folded),) if ends is None else ends, then


class TapePlace(NamedTuple):
    """The bytes of a tape that a line has copied. Until its opening space, `end` is below `start`."""

    tape: Tape
    start: int
    end: int

    @classmethod
    def at(cls, tape: Tape, start: int = 0) -> "TapePlace":
        return cls(tape, start, start - 1)

    def ahead(self, letters: bytes) -> bytes:
        opening = b" " if self.end < self.start else b""
        return opening + letters[max(self.start, self.end) : self.end + _LONGEST_PIECE]


@dataclass
class AnswerLine:
    """All spellings that differ only in case. The model is asked how the likeliest goes on."""

    logprob: float
    places: list[TapePlace]
    folded: bytes = b""
    ids: tuple[int, ...] = ()
    following: Logits | None = None  # the logprobs of the token after a line that is found


class Walked(NamedTuple):
    found: list[AnswerLine]
    unfinished: list[AnswerLine]  # what pruning left out


class _Pieces:
    """A vocabulary's tokens by their folded text. One that is `closing` has a line break after that text."""

    def __init__(self, tables: Tables) -> None:
        self.inner: dict[bytes, list[int]] = {}
        self.closing: dict[bytes, list[int]] = {b"": tables.enders.tolist()}
        self.no_digit = np.array([not re.match(rb"[ .,]?(\d|\Z)", each) for each in tables.pieces])
        self.no_digit[tables.enders] = True
        for token, piece in enumerate(tables.pieces):
            if not piece or tables.is_special(token) or tables.ends_generation(token):
                continue
            text, line_break, _ = piece.partition(b"\n")
            try:
                text = fold(text.decode())
            except UnicodeDecodeError:  # it has part of a letter
                text = text.lower()
            if line_break:
                self.closing.setdefault(text.rstrip(), []).append(token)
            else:
                self.inner.setdefault(text, []).append(token)


_PIECES: "weakref.WeakKeyDictionary[Tables, _Pieces]" = weakref.WeakKeyDictionary()


def _pieces_of(tables: Tables) -> _Pieces:
    return _PIECES.get(tables) or _PIECES.setdefault(tables, _Pieces(tables))


def closers(tables: Tables) -> list[int]:
    """The tokens that end a line, or the whole answer."""
    return _pieces_of(tables).closing[b""]


def logprob_of_start(tables: Tables, logprobs: Logits, text: str) -> float:
    """The logprob that the next token begins this text."""
    folded, inner = fold(text), _pieces_of(tables).inner
    if not text.partition("\n")[0].strip():
        return total(logprobs[closers(tables)])
    return total(
        logprobs[[token for size in range(len(folded)) for token in inner.get(folded[: size + 1], ())]]
    )


def _continuations(
    line: AnswerLine, index: dict[bytes, list[int]]
) -> Iterator[tuple[bytes, list[int], list[TapePlace]]]:
    """Each folded text that may follow the line, with its tokens in the index and the places after it."""
    alike = defaultdict(list)
    for place in line.places:
        alike[place.ahead(place.tape.folded), place.ahead(place.tape.written)].append(place)
    tokens, places = defaultdict[bytes, set[int]](set), defaultdict[bytes, list[TapePlace]](list)
    for (folded, written), group in alike.items():
        for size in range(len(folded) + 1):
            if (text := folded[:size]) in index or written[:size] in index:
                tokens[text].update(index.get(text, ()), index.get(written[:size], ()))
                places[text] += [TapePlace(tape, start, end + size) for tape, start, end in group]
    return ((text, list(tokens[text]), places[text]) for text in tokens)


def _merge(lines: dict[bytes, AnswerLine], line: AnswerLine) -> None:
    if other := lines.get(line.folded):
        likelier = max(line, other, key=lambda each: each.logprob)
        line.ids, line.following = likelier.ids, likelier.following
        line.logprob = float(np.logaddexp(line.logprob, other.logprob))
        line.places = list(dict.fromkeys(other.places + line.places))
    lines[line.folded] = line


def walk(
    prefix: Prefix,
    starts: Iterable[TapePlace],
    accepts: Callable[[TapePlace], bool] = lambda _place: True,
    is_fallback: Callable[[AnswerLine], bool] = lambda _line: False,
) -> Steps[Walked]:
    """The likely lines, each with its logprob up to and including the line break.

    A line is found only where `accepts` agrees. One that `is_fallback` does not end the search for others.
    """
    pieces = _pieces_of(prefix.prompt.tables)
    found, waiting, newest = dict[bytes, AnswerLine](), dict[bytes, AnswerLine](), list[AnswerLine]()

    def finish(
        logprob: float,
        places: Sequence[TapePlace],
        folded: bytes,
        then: Sequel,
        logprobs: Logits | None = None,
    ) -> None:
        ended = (
            each for each in places if each.tape.then == then and each.start < each.end in each.tape.ends
        )
        if logprob > -math.inf and (whole := list(filter(accepts, ended))):
            _merge(found, AnswerLine(logprob, whole, folded, following=logprobs))

    def take(line: AnswerLine, _count: int, logprobs: Logits) -> None:
        for text, tokens, places in _continuations(line, pieces.closing):
            finish(line.logprob + total(logprobs[tokens]), places, line.folded + text, "line break", logprobs)
        if any(place.tape.then == "no digit" and place.end in place.tape.ends for place in line.places):
            logprob = line.logprob + math.log(np.exp(logprobs).dot(pieces.no_digit) + 1e-30)
            finish(logprob, line.places, line.folded, "no digit", logprobs)
        for text, tokens, places in _continuations(line, pieces.inner):
            each = logprobs[tokens]
            logprob = line.logprob + total(each)
            finish(logprob, places, line.folded + text, "anything")
            going = [at for at in places if at.tape.then != "anything" or at.end not in at.tape.ends]
            if going and logprob > -math.inf:
                newest.append(
                    AnswerLine(logprob, going, line.folded + text, (*line.ids, tokens[each.argmax()]))
                )
                _merge(waiting, newest[-1])

    lines = [AnswerLine(0.0, list(starts))]
    while lines:
        if any(len(line.ids) > _MOST_TOKENS for line in lines):
            raise ValueError(f"a value had not ended after {_MOST_TOKENS:,} tokens")
        newest.clear()
        yield [Branch(prefix.after(line.ids), (), partial(take, line)) for line in lines]
        ranked = sorted(waiting.values(), key=lambda line: -line.logprob)[:_WIDTH]
        finished = [line for line in found.values() if not is_fallback(line)]
        best = max((line.logprob for line in ranked + finished), default=0.0)
        lines = [line for line in ranked if line.logprob >= max(best - REACH, FLOOR)]
        if not lines and not finished:  # A value is still needed, and going deeper finds one soonest.
            lines = sorted(newest, key=lambda line: -line.logprob)[:1] or ranked[:1]
        lines = [waiting.pop(line.folded) for line in lines]
    return Walked(list(found.values()), list(waiting.values()))


def write_line(prefix: Prefix) -> Steps[tuple[str, float]]:
    """A line of the model's own words, with the likeliest token each time, and its logprob."""
    tables, pieces = prefix.prompt.tables, _pieces_of(prefix.prompt.tables)
    ids, logprob = list[int](), 0.0

    def take(_count: int, logprobs: Logits) -> None:
        nonlocal logprob
        endings = logprobs[tables.enders]
        logprobs[tables.specials] = -math.inf
        logprobs[tables.enders] = endings
        if not b"".join(map(tables.piece, ids)).strip():
            logprobs[pieces.closing[b""]] = -math.inf
        ids.append(int(logprobs.argmax()))
        is_break = ids[-1] in pieces.closing[b""]
        logprob += float(np.logaddexp.reduce(logprobs[pieces.closing[b""] if is_break else ids[-1:]]))

    for _ in range(_MOST_TOKENS):
        yield [Branch(prefix.after(ids), (), take)]
        if tables.ends_generation(ids[-1]) or b"\n" in tables.piece(ids[-1]):
            written = b"".join(tables.piece(token) for token in ids if not tables.ends_generation(token))
            return written.partition(b"\n")[0].decode(errors="replace").strip(), logprob
    raise ValueError(f"a value had not ended after {_MOST_TOKENS:,} tokens")
