"""Logprobs as auditors and evaluation harnesses need them."""

from typing import Any

import numpy as np

from canonical_llama._generation.logprobs import TokenText
from canonical_llama._server.model import Model


def _escaped(data: bytes) -> str:
    """A text completion has no field for bytes, so OpenAI writes them into the token."""
    return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def _label(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _escaped(data)


def _is_partial(token: str) -> bool:
    return isinstance(token, TokenText) and token.encode() != token.data


def add_bytes(logprobs: dict[str, Any]) -> None:
    """Make each token recoverable, so that the reply can be audited."""
    for entry in logprobs.get("content") or ():
        for each in (entry, *entry["top_logprobs"]):
            if isinstance(each["token"], TokenText):
                each["bytes"] = list(each["token"].data)
    for at, token in enumerate(logprobs.get("tokens") or ()):
        if _is_partial(token):
            logprobs["tokens"][at] = _escaped(token.data)


class PromptScores:
    """The logprobs of an echoed prompt. Harnesses slice them by position, and drop the last as the reply."""

    def __init__(self, model: Model, choice: dict[str, Any], top: int) -> None:
        self._model, self._top = model, top
        self._columns, self._text = choice["logprobs"], choice["text"]

    def mend(self, *, lists_every_id: bool, goes_on: bool) -> None:
        report, columns = self._model.report, self._columns
        ids = [*report.prompt_ids, *report.ids]
        left_out = len(ids) - len(columns["tokens"])  # a leading BOS
        if left_out and lists_every_id:
            self._insert(0, "", 0)
            left_out = 0
        for at, token in enumerate(columns["tokens"]):
            # Parts of characters have no text, so a token's entry may have replaced its rival's.
            if at and (not token or _is_partial(token) or columns["token_logprobs"][at] is None):
                self._score(at, at + left_out, ids[at + left_out])
        if goes_on and not report.ids:  # the model ended the text, or its one token was cut
            likeliest = int(self._model.llm.scores[len(ids) - 1].argmax())
            following = likeliest if report.end_token is None else report.end_token
            at = len(columns["tokens"])
            self._insert(at, "", len(self._text))
            self._score(at, len(ids), following)

    def _insert(self, at: int, token: str, offset: int) -> None:
        entry = {"tokens": token, "text_offset": offset, "token_logprobs": None, "top_logprobs": None}
        for name, value in entry.items():
            self._columns[name].insert(at, value)

    def _score(self, at: int, position: int, token: int) -> None:
        logits = self._model.llm.scores[position - 1].astype(np.float64)
        values = logits - np.logaddexp.reduce(logits)
        leading: dict[str, float] = {}
        for each in (*np.argsort(-values)[: self._top].tolist(), token):
            leading.setdefault(_label(self._model.tables.piece(each)), float(values[each]))
        self._columns["token_logprobs"][at], self._columns["top_logprobs"][at] = float(values[token]), leading
