"""The logprobs of a prompt, as evaluation harnesses need them."""

from typing import Any

from canonical_llama._generation.completion import Completion
from canonical_llama._generation.logprobs import Scored
from canonical_llama._openai.choices import escaped, is_partial


def _label(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return escaped(data)


class PromptScores:
    """The logprobs of an echoed prompt. Harnesses slice them by position, and drop the last as the reply."""

    def __init__(self, completion: Completion, choice: dict[str, Any]) -> None:
        self._completion, self._columns, self._text = completion, choice["logprobs"], choice["text"]

    def mend(self, *, lists_every_id: bool, goes_on: bool) -> None:
        step, scores, columns = self._completion.step, self._completion.logprobs, self._columns
        assert scores
        left_out = step.count - len(columns["tokens"])  # a leading BOS
        if left_out and lists_every_id:
            self._insert(0, "", 0)
            left_out = 0
        for at, token in enumerate(columns["tokens"]):
            # Parts of characters have no text, so a token's entry may have replaced its rival's.
            if at and (not token or is_partial(token) or columns["token_logprobs"][at] is None):
                self._score(at, scores.scored[at + left_out])
        if goes_on and step.count == step.start:  # the model ended the text, or its one token was cut
            self._insert(len(columns["tokens"]), "", len(self._text))
            self._score(-1, scores.score(step.start, step.end_token if step.end_token >= 0 else None))

    def _insert(self, at: int, token: str, offset: int) -> None:
        entry = {"tokens": token, "text_offset": offset, "token_logprobs": None, "top_logprobs": None}
        for name, value in entry.items():
            self._columns[name].insert(at, value)

    def _score(self, at: int, scored: Scored) -> None:
        leading: dict[str, float] = {}
        for token, _, logprob in (*scored.leading, (scored.token, b"", scored.logprob)):
            leading.setdefault(_label(self._completion.tables.piece(token)), logprob)
        self._columns["token_logprobs"][at], self._columns["top_logprobs"][at] = scored.logprob, leading
