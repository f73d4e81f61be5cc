"""Judges a record. A reply passes only if its tokens are known, and account for everything else in it."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from canonical_llama._checking.audit import Audit, audit
from canonical_llama._checking.position import Position
from canonical_llama._checking.vocabulary import Vocabulary, tables_of
from canonical_llama._logs.omissions import with_omissions
from canonical_llama._logs.pieces import Pieces
from canonical_llama._logs.replies import (
    LoggedReply,
    LoggedResponse,
    RecoveredTokens,
    Unrecoverable,
    checked_ids,
)

_LONGEST_OPEN_END = 8  # tokens in a row that end inside characters
_DECODER = json.JSONDecoder()


class Verdict(NamedTuple):
    audit: Audit
    checked: int = 0
    billed: int | None = None


class _ChoiceVerdict(NamedTuple):
    audit: Audit
    checked: int = 0
    billable: int = 0
    """The most tokens that the server may count for it."""


def holds_ids(record: object) -> bool:
    return isinstance(record, list) or (isinstance(record, dict) and "ids" in record)


def _gravity(verdict: Audit) -> tuple[bool, ...]:
    return verdict.first_divergence is not None, verdict.canonical is False, verdict.canonical is None


def _legible(data: bytes) -> str:
    """Decoders differ in how many U+FFFD they write for bytes that are no text."""
    return re.sub("\ufffd+", "\ufffd", data.decode(errors="replace"))


def _respelled(arguments: str, written: str) -> str:
    """Finds the arguments as the model wrote them, since servers parse them and write them out again."""
    for opening in re.finditer(r"\{", "" if arguments in written else written):
        try:
            value, end = _DECODER.raw_decode(written, opening.start())
            if value == json.loads(arguments):
                return written[opening.start() : end]
        except (ValueError, RecursionError):
            continue
    return arguments


def _words_of(value: object) -> Iterator[str]:
    """Yields the keys, strings and integers in a JSON value, which most notations write as they are."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for each in value:
            yield from _words_of(each)
    elif type(value) in (str, int):
        yield str(value)


def _written_arguments(arguments: str, written: str) -> list[str]:
    """Lists what the tokens must have written for a call. A model may write tags, and its server JSON."""
    with contextlib.suppress(ValueError, RecursionError):
        members = json.loads(arguments)
        if isinstance(members, dict) and not any(f'"{key}":' in written for key in members):
            return list(_words_of(members))
    return [_respelled(arguments, written)]


def _holds(written: str, reply: LoggedReply) -> bool:
    """Says whether the tokens' text contains the reply's reasoning, content and arguments.

    It may contain more: a stop string, tags around reasoning and calls, or the end of a healed prompt.
    """
    parts = [
        _legible(part.encode(errors="ignore")).removeprefix(" ") for part in (reply.reasoning, reply.text)
    ]
    parts += [part for arguments in reply.calls.values() for part in _written_arguments(arguments, written)]
    for part in sorted(filter(None, parts), key=len, reverse=True):
        if part not in written:
            return False
        written = written.replace(part, "\0", 1)  # so that no token accounts for two parts
    return bool(written or not reply.calls)


class Judge:
    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab, self._tables, self._pieces = vocab, tables_of(vocab), Pieces(vocab)

    def judge_ids(self, record: object) -> Verdict:
        """Raises ValueError if the record is malformed."""
        fields = record if isinstance(record, dict) else {"ids": record}
        ids, prompt = checked_ids(fields["ids"], "ids"), fields.get("prompt_ids")
        context = None if prompt is None else checked_ids(prompt, "prompt_ids")
        return Verdict(audit(self._vocab, ids, context=context), len(ids))

    def judge_response(self, response: LoggedResponse) -> Verdict:
        def unknown(reason: object) -> Audit:
            return Audit(None, cause=f"{reason}; ask the server for {response.ids_option}")

        billed, choices = response.count, []
        for _, reply in response.replies:
            try:
                choices.append(self._judge_reply(reply, billed if len(response.replies) == 1 else None))
            except Unrecoverable as reason:
                choices.append(_ChoiceVerdict(unknown(reason)))
        audits = [each.audit for each in choices] or [Audit(None, cause="the response has no choices")]
        worst = replace(max(audits, key=_gravity), excess_tokens=sum(each.excess_tokens for each in audits))
        checked = sum(each.checked for each in choices)
        all_known = all(each.canonical is not None for each in audits)
        if all_known and (billed or 0) > sum(each.billable for each in choices):
            # A split is no proof then either, since a chunk may have been lost at that place.
            worst = unknown(f"the server counts {billed:,} tokens, but lists only {checked:,}")
        return Verdict(worst, checked, billed)

    def _tokens(self, reply: LoggedReply, count: int | None) -> RecoveredTokens:
        if reply.ids is None and reply.entries is None:
            raise Unrecoverable("the response does not list its tokens")
        if reply.ids or not reply.entries:
            return RecoveredTokens(self._tables.ids(reply.ids or ()))
        if all(entry.id is not None for entry in reply.entries):
            return with_omissions(self._pieces, reply, reply.entries, count)
        return self._pieces.tokens(reply, reply.entries)

    def _judge_reply(self, reply: LoggedReply, count: int | None) -> _ChoiceVerdict:
        tokens = self._tokens(reply, count)
        ids, verdict = tokens.ids, audit(self._vocab, tokens.ids, context=reply.prompt_ids)
        checked, billable = len(ids) + tokens.has_blank_end, self._billable(reply, tokens, verdict)
        if not self._account_for(ids, reply):
            # At the limit, llama-server lists no token of an unfinished character, but shows U+FFFD for it.
            whole = replace(reply, text=reply.text.removesuffix("\ufffd"))
            if reply.finish != "length" or not self._account_for(ids, whole):
                raise Unrecoverable("the listed tokens do not add up to the reply in this vocabulary")
            verdict = replace(verdict, canonical=False, cause=verdict.cause or "cut_short")
            billable += _LONGEST_OPEN_END
        if verdict.first_divergence is None:
            if tokens.doubt:
                raise Unrecoverable(tokens.doubt)
            if not reply.prompt_ids and not self._opens_cleanly(ids):
                raise Unrecoverable("the first tokens are a split, unless the prompt's end explains them")
            if reply.streamed and not reply.finish:
                verdict = Audit(None, cause="the stream is cut off before its finish reason; save all of it")
        return _ChoiceVerdict(verdict, checked, billable)

    def _opens_cleanly(self, ids: list[int]) -> bool:
        start = Position(self._tables)
        start.forget()
        return start.follow(ids) == len(ids)

    def _billable(self, reply: LoggedReply, tokens: RecoveredTokens, verdict: Audit) -> int:
        """Returns the most tokens that the server may count. Only the end token may go unlisted."""
        ends = any(map(self._tables.ends_generation, tokens.ids[-1:]))
        if not reply.counts_end:
            return len(tokens.ids) - ends
        # Had the unlisted token been a stop string, what looks cut short could be canonical.
        may_hide_end = not ends and reply.finish not in (None, "length") and verdict.cause != "cut_short"
        return len(tokens.ids) + (tokens.has_blank_end or may_hide_end)

    def _account_for(self, ids: list[int], reply: LoggedReply) -> bool:
        """Says whether the ids write the reply, give or take control tokens, added spaces and stray bytes."""
        tables = self._tables
        prompt = tables.ids(reply.prompt_ids or ())
        if prompt and not reply.is_chat and self._is_echoed(prompt, reply):
            ids = prompt + ids
        shown = [token for token in ids if not tables.is_hidden(token)]
        texts = map(b"".join, (map(tables.piece, shown), map(tables.piece, ids), tables.texts(ids)))
        return any(
            _holds(_legible(data), reply) or _holds(data.decode(errors="ignore"), reply) for data in texts
        )

    def _is_echoed(self, prompt: list[int], reply: LoggedReply) -> bool:
        shown = [token for token in prompt if not self._tables.is_hidden(token)]
        starts = (b"".join(self._tables.texts(ids)).decode(errors="ignore") for ids in (prompt, shown))
        return any(start and reply.text.startswith(start) for start in starts)
