"""Checks someone else's tokens, and explains the first place where they are not canonical."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass

from canonical_llama._checking.position import Position, shared_prefix
from canonical_llama._checking.tables import Tables
from canonical_llama._checking.vocabulary import CONTINUATION_BYTES, Vocabulary, tables_of

_SHOWN = 8  # tokens of each split, at most
_SEAM_REACH = 16


@dataclass(frozen=True)
class Audit:
    canonical: bool | None
    """None if the tokens could not be recovered."""
    first_divergence: int | None = None
    """The index of the first id that the tokenizer would not have written. None if merely cut short."""
    excess_tokens: int = 0
    """How many more tokens there are than the tokenizer would write; it can be negative."""
    cause: str | None = None
    found: tuple[bytes, ...] = ()
    """The pieces from the divergence until the two splits meet again."""
    expected: tuple[bytes, ...] = ()


_CANONICAL = Audit(True)


def audit(vocab: Vocabulary, ids: Iterable[int], *, context: Iterable[int] | None = None) -> Audit:
    """Judge `ids`. Without a `context`, anything may have come before them; `[]` means nothing did."""
    tables = tables_of(vocab)
    checked = tables.ids(ids)
    before = None if context is None else tables.ids(context)
    if tables.is_canonical(before + checked if before else checked):
        return _CANONICAL
    if before is not None:
        return _judge(tables, Position(tables), before, checked)
    skipped = _inside_opening_character(tables, checked)
    start = Position(tables)
    start.open_for(checked[skipped : skipped + 32])
    return _judge(tables, start, [], checked[skipped:], skipped)


def _inside_opening_character(tables: Tables, ids: list[int]) -> int:
    """How many tokens pass before one starts a character. Those depend on the unknown context."""
    text = b""
    for count, token in enumerate(ids):
        piece = tables.piece(token)
        text += piece
        rest = text.lstrip(CONTINUATION_BYTES)
        if piece[:1] not in CONTINUATION_BYTES or not piece or len(text) - len(rest) > 3:
            return count
        try:
            codecs.utf_8_decode(rest)
        except UnicodeDecodeError:
            return count
    return len(ids)


def _judge(tables: Tables, start: Position, context: list[int], ids: list[int], offset: int = 0) -> Audit:
    position = start.copy()
    given = position.feed(context)
    fault = position.follow(ids)
    if fault == len(ids) and (position.can_end() or not ids):
        return _CANONICAL

    # The tokenizer may split the end of the context differently once it sees what follows.
    back = max(given, len(context) - _SEAM_REACH)
    start.feed(context[:back])
    written, seam = context[back:] + ids, len(context) - back
    proper = start.respell(written, strip=True)
    if fault == len(ids):
        return Audit(False, None, len(written) - len(proper or written), "cut_short")
    if proper is None:
        return Audit(False, offset + fault, 0, "not_text", (tables.piece(ids[fault]),))
    at = shared_prefix(written, proper)
    found, expected = _until_they_meet(tables, written[at : at + _SHOWN], proper[at : at + _SHOWN])
    if at < seam:
        cause = "seam"
    elif any(map(tables.is_special, proper[at : at + len(expected)])):
        cause = "spelled_special"
    else:
        cause = "split"
    index = min(max(at - seam, 0), fault)
    return Audit(False, offset + index, len(written) - len(proper), cause, found, expected)


def _until_they_meet(
    tables: Tables, written: list[int], proper: list[int]
) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
    found, expected = (
        [tables.piece(token) for token in written[:1]],
        [tables.piece(token) for token in proper[:1]],
    )
    while (ahead := sum(map(len, found)) - sum(map(len, expected))) != 0:
        pieces, ids = (expected, proper) if ahead > 0 else (found, written)
        if len(pieces) == len(ids):
            break
        pieces.append(tables.piece(ids[len(pieces)]))
    return tuple(found), tuple(expected)
