"""Audits a list that gives each token's text or bytes, but not its id."""

from collections import defaultdict
from functools import cached_property
from itertools import islice, pairwise

from canonical_llama import Audit, Vocabulary, audit
from canonical_llama._checking.position import Position
from canonical_llama._checking.vocabulary import tables_of
from canonical_llama._logs import fragments
from canonical_llama._logs.replies import SHORT_LIST, Reply, Unrecoverable

_MOST_HEALINGS = 2000
_LOST_BYTES = "a token is part of a character, and its bytes are not given"


class Pieces:
    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab, self._tables = vocab, tables_of(vocab)

    @cached_property
    def sharing_piece(self) -> dict[bytes, list[int]]:
        """The tokenizer prefers special to ordinary to byte tokens, and they come in that order."""
        tables, tokens = self._tables, defaultdict(list)
        for token in sorted(range(tables.size), key=lambda t: (tables.is_byte(t) - tables.is_special(t), -t)):
            if piece := tables.pieces[token]:
                tokens[piece].append(token)
        return dict(tokens)

    def token_for(self, piece: bytes) -> int | None:
        return self.sharing_piece.get(piece, [None])[0]

    def audit(self, reply: Reply, pieces: list[bytes], as_bytes: bool) -> Audit:
        has_true_bytes = as_bytes and not all(map(fragments.is_text, pieces))
        is_lossy = not has_true_bytes and (
            any(fragments.REPLACEMENT in piece for piece in pieces)
            or b"" in pieces[self._tables.adds_space :]
        )
        literal: Audit | Unrecoverable = Unrecoverable(_LOST_BYTES)
        if not is_lossy:
            try:
                literal = self._audit_literally(reply, pieces)
            except Unrecoverable as reason:
                literal = reason
            if isinstance(literal, Audit) and (literal.canonical or as_bytes):
                return literal
        if not has_true_bytes and not b"".join(pieces).isascii() and self._own_split_fits(reply, pieces):
            return Audit(True)
        if isinstance(literal, Unrecoverable):
            raise literal
        if literal.first_divergence is not None and self._may_be_delayed(pieces, literal.first_divergence):
            raise Unrecoverable(_LOST_BYTES)
        return literal

    def _may_be_delayed(self, pieces: list[bytes], divergence: int) -> bool:
        """Whether a character near the divergence may have begun in the token before it."""
        return any(
            self.token_for(before + after[:size]) is not None and self.token_for(after[size:]) is not None
            for before, after in pairwise(pieces[max(divergence - 1, 0) : divergence + 3])
            for size in range(1, len(after.decode(errors="ignore")[:1].encode()))
        )

    def _own_split_fits(self, reply: Reply, pieces: list[bytes]) -> bool:
        tables, ending = self._tables, self.token_for(pieces[-1])
        tail = [ending] if ending is not None and tables.is_hidden(ending) else []
        pieces = pieces[: len(pieces) - len(tail)]
        text = fragments.restored(pieces, reply.text.encode(errors="surrogatepass"))
        if text is None or not reply.is_within(text + b"".join(map(tables.piece, tail))):
            return False
        start = Position(tables)
        start.forget()
        # The reply may begin inside a word or a token, or lack the space that SentencePiece adds.
        for given, space in ((0, b""), (0, b" "), (1, b""), (2, b"")):
            head = b"".join(pieces[:given])
            ids = start.spell(space + text[len(head) :]) if text.startswith(head) else None
            if not ids or not all(pieces[:given]):
                continue
            own = list(map(tables.piece, ids))
            if fragments.fits([own[0].removeprefix(space), *own[1:]], pieces[given:]):
                opening = [self.token_for(piece) for piece in pieces[1:given]]
                rest = [token for token in opening if token is not None] + ids + tail
                if None not in opening and self._is_canonical_after(
                    reply, pieces[0] if given else None, rest
                ):
                    return True
        return False

    def _is_canonical_after(self, reply: Reply, first: bytes | None, rest: list[int]) -> bool:
        verdict = audit(self._vocab, rest) if first is None else self._audit_any_opening(first, rest, reply)
        return bool(verdict and verdict.canonical)

    def _audit_literally(self, reply: Reply, pieces: list[bytes]) -> Audit:
        rest = [self._recover(pieces, at) for at in range(1, len(pieces))]
        shown = (piece for piece in pieces if not self._is_hidden(piece))
        if not reply.is_within(b"".join(pieces)) and not reply.is_within(b"".join(shown)):
            raise Unrecoverable(SHORT_LIST)
        verdict = self._audit_any_opening(pieces[0], rest, reply) if pieces else Audit(True)
        if verdict is None:
            raise Unrecoverable(f"token 0, {pieces[0]!r}, is not in this vocabulary")
        return verdict

    def _is_hidden(self, piece: bytes) -> bool:
        token = self.token_for(piece)
        return token is not None and self._tables.is_hidden(token)

    def _recover(self, pieces: list[bytes], at: int) -> int:
        previous = self.token_for(pieces[at - 1])
        opening = self._tables.adds_space and previous is not None and self._tables.is_special(previous)
        # The space that SentencePiece adds is no part of the text, so a server may leave it out.
        token = self.token_for(b" " + pieces[at]) if opening and pieces[at][:1] != b" " else None
        token = self.token_for(pieces[at]) if token is None else token
        if token is None:
            raise Unrecoverable(f"token {at}, {pieces[at]!r}, is not in this vocabulary")
        return token

    def _audit_any_opening(self, first: bytes, rest: list[int], reply: Reply) -> Audit | None:
        """The first token may have begun in the prompt, if that was healed. A template ends in no letter."""
        token = self.token_for(first or b" " * self._tables.adds_space)
        verdict = None if token is None else audit(self._vocab, [token, *rest])
        if first and (verdict is None or not (verdict.canonical or verdict.first_divergence)):
            longer = (
                others[0]
                for piece, others in self.sharing_piece.items()
                if piece.endswith(first) and not (reply.is_chat and piece[: -len(first)][-1:].isalnum())
            )
            for other in islice(longer, _MOST_HEALINGS):
                if audit(self._vocab, [other, *rest[:8]]).first_divergence != 0:
                    verdict = audit(self._vocab, [other, *rest])
                    if verdict.cause != "cut_short" or len(rest) > 8:
                        break
        return verdict
