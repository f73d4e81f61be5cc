"""Finds the tokens behind a list that gives each one's text or bytes, but not its id."""

from collections import defaultdict
from functools import cached_property
from itertools import islice, pairwise

from canonical_llama._checking.audit import audit
from canonical_llama._checking.vocabulary import Vocabulary, tables_of
from canonical_llama._logs.replies import ListedToken, LoggedReply, RecoveredTokens, Unrecoverable

_LOST_BYTES = "a token may be part of a character, and its bytes are not given"
_MOST_HEALINGS = 2000
_REACH = 8  # tokens that may bear on how one is split


class Pieces:
    def __init__(self, vocab: Vocabulary) -> None:
        self.vocab, self.tables = vocab, tables_of(vocab)

    @cached_property
    def sharing_piece(self) -> dict[bytes, list[int]]:
        """Maps a text to its tokens as the tokenizer prefers them: special, then ordinary, then byte."""
        tables, tokens = self.tables, defaultdict(list)
        for token in sorted(range(tables.size), key=lambda t: (tables.is_byte(t) - tables.is_special(t), -t)):
            if piece := tables.pieces[token]:
                tokens[piece].append(token)
        return dict(tokens)

    def tokens(self, reply: LoggedReply, entries: list[ListedToken]) -> RecoveredTokens:
        has_blank_end = not entries[-1].data and reply.finish != "length"
        listed = [entry.data for entry in (entries[:-1] if has_blank_end else entries)]
        # Some servers derive the bytes from the text, with loss. Bytes that are not UTF-8 must be real.
        is_exact = all(entry.as_bytes for entry in entries) and any(
            piece.decode(errors="ignore").encode() != piece for piece in listed
        )
        is_lossy = b"" in listed[self.tables.adds_space :] or "\ufffd".encode() in b"".join(listed)
        if is_lossy and not is_exact:
            raise Unrecoverable(_LOST_BYTES)
        rest = [self._token_after(*pair) for pair in pairwise(listed)]
        first, doubt = self._opening(reply, listed[0], rest[:_REACH]) if listed else ([], None)
        if not is_exact and (
            unsure := [at for at, pair in enumerate(pairwise(listed)) if self._may_lag(*pair)]
        ):
            divergence, doubt = audit(self.vocab, first + rest).first_divergence, _LOST_BYTES
            if divergence is None or any(abs(at - divergence) < _REACH for at in unsure):
                raise Unrecoverable(doubt)
        return RecoveredTokens(first + rest, doubt, has_blank_end)

    def _may_lag(self, before: bytes, after: bytes) -> bool:
        """Says whether the first character of `after` may really have begun in the token before it."""
        size = len(after.decode(errors="ignore")[:1].encode())
        return any(before + after[:part] in self.sharing_piece for part in range(1, size))

    def _token_after(self, previous: bytes, piece: bytes) -> int:
        """The space that SentencePiece adds is no part of the text, so a server may leave it out."""
        known = self.sharing_piece
        opens = self.tables.adds_space and any(map(self.tables.is_special, known.get(previous, ())[:1]))
        tokens = (opens and piece[:1] != b" " and known.get(b" " + piece)) or known.get(piece)
        if not tokens:
            raise Unrecoverable(f"the token {piece!r} is not in this vocabulary")
        return tokens[0]

    def _opening(self, reply: LoggedReply, piece: bytes, rest: list[int]) -> tuple[list[int], str | None]:
        """Returns the first token, and why it is in doubt, if it is: it may have begun in a healed prompt."""
        known, context = self.sharing_piece, reply.prompt_ids
        spaced = b" " + piece if self.tables.adds_space else piece
        literal = (known.get(piece) or known.get(spaced, []))[:1]
        if literal and audit(self.vocab, literal + rest, context=context).first_divergence != 0:
            return literal, None
        longer = (
            tokens[:1]
            for other, tokens in known.items()
            # A chat template does not end in a letter.
            if other.endswith(piece) and not (reply.is_chat and other.removesuffix(piece)[-1:].isalnum())
        )
        for healed in islice(longer, _MOST_HEALINGS):
            if audit(self.vocab, healed + rest, context=context).first_divergence != 0:
                return healed, "the first token is a split, unless it began in a healed prompt"
        if not literal:
            raise Unrecoverable(f"the token {piece!r} is not in this vocabulary")
        return literal, None
