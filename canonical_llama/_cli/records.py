"""The kinds of record that `audit` reads, and getting back from a response's logprobs to ids."""

import codecs
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from canonical_llama import Audit, Vocabulary, audit
from canonical_llama._checking.vocabulary import tables_of

_MOST_HEALINGS = 2000


class _Unrecoverable(Exception):
    """The record is well formed, but does not tell which tokens were generated."""


def _ids(value: object, name: str) -> list[int]:
    if not isinstance(value, list) or not set(map(type, value)) <= {int}:
        raise ValueError(f"{name} must be an array of integers")
    return value


def _entry_bytes(text: object, data: object) -> bytes:
    if data is not None:
        return bytes(_ids(data, "bytes"))
    if not isinstance(text, str):
        raise ValueError("a token in the logprobs is not a string")
    if text.startswith("bytes:\\x"):  # OpenAI's way to write part of a character
        return codecs.decode(text[6:], "unicode_escape").encode("latin-1")
    if "\ufffd" in text:
        raise _Unrecoverable("a token is part of a character, and its bytes are not given")
    return text.encode(errors="surrogatepass")


def _listed_tokens(choice: dict[str, Any]) -> list[bytes]:
    logprobs = choice.get("logprobs") or {}
    entries = logprobs.get("content")
    if entries is not None:
        pieces = [_entry_bytes(entry.get("token"), entry.get("bytes")) for entry in entries]
        exact = all(entry.get("bytes") is not None for entry in entries)
    elif logprobs.get("tokens") is not None:
        pieces, exact = [_entry_bytes(token, None) for token in logprobs["tokens"]], False
    else:
        raise _Unrecoverable("the response has no logprobs that list its tokens")
    text = choice["text"] if "text" in choice else (choice.get("message") or {}).get("content")
    # Some servers drop the bytes of a split character from a token's string, or leave tokens out.
    if not exact and text and text.strip() not in b"".join(pieces).decode(errors="ignore"):
        raise _Unrecoverable("the listed tokens do not add up to the text")
    return pieces


def _gravity(verdict: Audit) -> tuple[bool, ...]:
    return verdict.first_divergence is not None, verdict.canonical is False, verdict.canonical is None


class Judge:
    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab, self._tables = vocab, tables_of(vocab)

    def judge(self, record: object) -> tuple[Audit, int]:
        """The verdict and the number of tokens. Raises ValueError if the record is malformed."""
        if isinstance(record, list):
            record = {"ids": record}
        if isinstance(record, dict) and "ids" in record:
            ids, prompt = _ids(record["ids"], "ids"), record.get("prompt_ids")
            return audit(
                self._vocab, ids, context=None if prompt is None else _ids(prompt, "prompt_ids")
            ), len(ids)
        if not isinstance(record, dict) or not isinstance(record.get("choices"), list):
            raise ValueError("expected an array of ids, an object with ids, or a response with choices")
        try:
            verdicts = [self._judge_choice(choice) for choice in record["choices"]]
        except (AttributeError, TypeError) as error:
            raise ValueError("the response's choices are malformed") from error
        audits = [verdict for verdict, _ in verdicts] or [Audit(None, cause="the response has no choices")]
        worst = replace(max(audits, key=_gravity), excess_tokens=sum(each.excess_tokens for each in audits))
        return worst, sum(count for _, count in verdicts)

    @cached_property
    def _by_piece(self) -> dict[bytes, int]:
        """Of tokens that share a piece, the tokenizer prefers special to ordinary to byte ones."""
        tables = self._tables
        order = sorted(range(tables.size), key=lambda token: tables.is_special(token) - tables.is_byte(token))
        return {tables.pieces[token]: token for token in order if tables.pieces[token]}

    def _judge_choice(self, choice: dict[str, Any]) -> tuple[Audit, int]:
        try:
            pieces = _listed_tokens(choice)
            rest = [self._recover(pieces, at) for at in range(1, len(pieces))]
            verdict = (
                self._judge_any_opening(pieces[0], rest, "text" not in choice) if pieces else Audit(True)
            )
        except _Unrecoverable as reason:
            return Audit(None, cause=str(reason)), 0
        return verdict, len(pieces)

    def _recover(self, pieces: list[bytes], at: int) -> int:
        previous = self._by_piece.get(pieces[at - 1])
        opening = self._tables.adds_space and previous is not None and self._tables.is_special(previous)
        # The space that SentencePiece adds is no part of the text, so a server may leave it out.
        token = self._by_piece.get(b" " + pieces[at]) if opening and pieces[at][:1] != b" " else None
        token = self._by_piece.get(pieces[at]) if token is None else token
        if token is None:
            raise _Unrecoverable(f"token {at}, {pieces[at]!r}, is not in this vocabulary")
        return token

    def _judge_any_opening(self, first: bytes, rest: list[int], is_chat: bool) -> Audit:
        """The first token may have begun in the prompt, if that was healed. A template ends in no letter."""
        token = self._by_piece.get(first or b" " * self._tables.adds_space)
        verdict = None if token is None else audit(self._vocab, [token, *rest])
        if first and (verdict is None or not (verdict.canonical or verdict.first_divergence)):
            longer = (
                other
                for piece, other in self._by_piece.items()
                if piece.endswith(first) and not (is_chat and piece[: -len(first)][-1:].isalnum())
            )
            for other in islice(longer, _MOST_HEALINGS):
                if audit(self._vocab, [other, *rest[:8]]).first_divergence != 0:
                    verdict = audit(self._vocab, [other, *rest])
                    if verdict.cause != "cut_short" or len(rest) > 8:
                        break
        if verdict is None:
            raise _Unrecoverable(f"token 0, {first!r}, is not in this vocabulary")
        return verdict
