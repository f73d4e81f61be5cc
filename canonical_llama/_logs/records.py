"""Judges a record: from what a response lists, back to the ids, and on to a verdict."""

from dataclasses import replace

from canonical_llama import Audit, Vocabulary, audit
from canonical_llama._checking.vocabulary import tables_of
from canonical_llama._logs.omissions import AMBIGUOUS, Omissions
from canonical_llama._logs.pieces import Pieces
from canonical_llama._logs.replies import (
    SHORT_LIST,
    Entry,
    Reply,
    Response,
    Unrecoverable,
    checked_ids,
    read_response,
)

Verdict = tuple[Audit, int]  # with the number of tokens that were checked

_LONGEST_OPEN_END = 8  # tokens in a row that end inside characters


def holds_ids(record: object) -> bool:
    return isinstance(record, list) or (isinstance(record, dict) and "ids" in record)


def _gravity(verdict: Audit) -> tuple[bool, ...]:
    return verdict.first_divergence is not None, verdict.canonical is False, verdict.canonical is None


def _unlisted(count: int, listed: int) -> Unrecoverable:
    return Unrecoverable(f"the server counts {count:,} tokens, but lists only {listed:,}")


def _accounted_for(reply: Reply, verdict: Audit, listed: int, count: int | None, *, ended: bool) -> Verdict:
    """Only the token that ends generation may be counted and not listed. `ended`: it is listed."""
    if count is None or count <= listed:
        return verdict, listed
    # That one token may also have been a stop string, before which what looks cut short is canonical.
    if ended or reply.finish == "length" or count > listed + 1 or verdict.cause == "cut_short":
        raise _unlisted(count, listed)
    return verdict, listed


def _may_end_inside_character(reply: Reply, entries: list[Entry]) -> bool:
    """If so, llama-server counts that character's tokens, but lists neither them nor their bytes."""
    if reply.finish != "length":
        return False
    if not reply.is_chat and not reply.streamed:
        return reply.text.endswith("\ufffd")
    # A chat's stream also loses each token that adds nothing to the message.
    listed = b"".join(entry.data for entry in entries).decode(errors="replace")
    return not (reply.is_chat and reply.streamed) or (listed == reply.text and not listed.isascii())


class Judge:
    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab, self._tables, self._pieces = vocab, tables_of(vocab), Pieces(vocab)

    def judge(self, record: object) -> Verdict:
        """Raises ValueError if the record is malformed."""
        if not holds_ids(record):
            return self.judge_response(read_response(record))
        fields = record if isinstance(record, dict) else {"ids": record}
        ids, prompt = checked_ids(fields["ids"], "ids"), fields.get("prompt_ids")
        context = None if prompt is None else checked_ids(prompt, "prompt_ids")
        return audit(self._vocab, ids, context=context), len(ids)

    def judge_response(self, response: Response) -> Verdict:
        count = response.count if len(response.replies) == 1 else None  # it is for all choices, or for one
        verdicts = [self._judge_reply(reply, count) for _, reply in response.replies]
        audits = [verdict for verdict, _ in verdicts] or [Audit(None, cause="the response has no choices")]
        worst = replace(max(audits, key=_gravity), excess_tokens=sum(each.excess_tokens for each in audits))
        return worst, sum(count for _, count in verdicts)

    def _judge_reply(self, reply: Reply, count: int | None) -> Verdict:
        try:
            if reply.ids:
                return self._judge_ids(reply, self._tables.ids(reply.ids), count)
            if reply.entries and all(entry.id is not None for entry in reply.entries):
                return self._judge_entries_with_ids(reply, reply.entries, count)
            if reply.entries:
                return self._judge_pieces(reply, reply.entries, count)
            if reply.entries is None and reply.ids is None:
                raise Unrecoverable("the response has no logprobs that list its tokens")
            if reply.text or reply.reasoning or reply.calls_tools:
                raise Unrecoverable(SHORT_LIST)
            return _accounted_for(reply, Audit(True), 0, count, ended=False)
        except Unrecoverable as reason:
            return Audit(None, cause=str(reason)), 0

    def _audit_ids(self, reply: Reply, ids: list[int]) -> Audit:
        prompt = self._tables.ids(reply.prompt_ids or ())
        if not self._write(ids, reply) and not (
            self._is_echoed(prompt, reply) and self._write(prompt + ids, reply)
        ):
            raise Unrecoverable(f"{SHORT_LIST} in this vocabulary")
        return audit(self._vocab, ids, context=reply.prompt_ids)

    def _write(self, ids: list[int], reply: Reply) -> bool:
        """Whether they account for the reply's text. Servers differ in whether it shows control tokens."""
        tables = self._tables
        shown = (token for token in ids if not tables.is_hidden(token))
        return (
            reply.is_within(b"".join(map(tables.piece, shown)))
            or reply.is_within(b"".join(map(tables.piece, ids)))
            or reply.is_within(b"".join(tables.texts(ids)))
        )

    def _is_echoed(self, prompt: list[int], reply: Reply) -> bool:
        shown = [token for token in prompt if not self._tables.is_hidden(token)]
        starts = (b"".join(self._tables.texts(ids)).decode(errors="ignore") for ids in (prompt, shown))
        return any(start and reply.text.startswith(start) for start in starts)

    def _judge_ids(self, reply: Reply, ids: list[int], count: int | None) -> Verdict:
        ended = self._tables.ends_generation(ids[-1])
        return _accounted_for(reply, self._audit_ids(reply, ids), len(ids), count, ended=ended)

    def _judge_entries_with_ids(self, reply: Reply, entries: list[Entry], count: int | None) -> Verdict:
        listed = self._tables.ids(entry.id or 0 for entry in entries)
        omissions = Omissions(self._vocab, self._pieces)
        stretches = omissions.stretches(entries)
        if stretches is None:
            return self._judge_ids(reply, listed, count)
        ended = self._tables.ends_generation(listed[-1])
        open_end = _may_end_inside_character(reply, entries)
        if count is None or count < len(listed) + len(stretches) // 2:
            count, counts = None, range(2**62)
        elif ended or (reply.finish == "length" and not open_end):
            counts = range(count, count + 1)
        else:  # after a stop, at least the last token is not listed
            counts = range(count + (open_end or count == len(listed) + len(stretches) // 2))
        ids, is_certain = omissions.fill(stretches, counts)
        verdict = self._audit_ids(reply, ids)
        if open_end and (
            0 < count - len(ids) <= _LONGEST_OPEN_END if count else reply.text.endswith("\ufffd")
        ):
            return replace(verdict, canonical=False, cause=verdict.cause or "cut_short"), len(ids)
        if verdict.first_divergence is None and not is_certain:
            raise Unrecoverable(AMBIGUOUS)
        return _accounted_for(reply, verdict, len(ids), count, ended=ended)

    def _judge_pieces(self, reply: Reply, entries: list[Entry], count: int | None) -> Verdict:
        pieces = [entry.data for entry in entries]
        last = self._pieces.token_for(pieces[-1])
        blank_end = not pieces[-1] and reply.finish != "length"  # how a token that ends generation is listed
        ended = blank_end or (last is not None and self._tables.ends_generation(last))
        if blank_end:
            pieces.pop()
        verdict = self._pieces.audit(reply, pieces, all(entry.as_bytes for entry in entries))
        return _accounted_for(reply, verdict, len(entries), count, ended=ended)
