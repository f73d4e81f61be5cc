"""Logprobs in the host's format, lined up with the returned text."""

from typing import Any

import numpy as np
import numpy.typing as npt

from canonical_llama._checking.tables import Tables
from canonical_llama._native.host import Logits


def log_sum(values: npt.NDArray[np.floating[Any]]) -> float:
    top = float(values.max(initial=-np.inf))
    return top if np.isinf(top) else top + float(np.log(np.exp(values.astype(np.float64) - top).sum()))


def log_softmax(logits: Logits) -> npt.NDArray[np.float64]:
    return logits.astype(np.float64) - log_sum(logits)


class TokenText(str):
    """A token's text that remembers its bytes, which may not be whole characters."""

    data: bytes

    @classmethod
    def of(cls, text: str, data: bytes) -> "TokenText":
        result = cls(text)
        result.data = data
        return result


def empty_logprobs() -> dict[str, list[Any]]:
    return {"tokens": [], "text_offset": [], "token_logprobs": [], "top_logprobs": []}


def without_bytes(logprobs: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """With plain strings, which any serializer takes."""
    tops = [top and {str(text): value for text, value in top.items()} for top in logprobs["top_logprobs"]]
    return {**logprobs, "tokens": list(map(str, logprobs["tokens"])), "top_logprobs": tops}


def add_logprob(
    logprobs: dict[str, list[Any]],
    tables: Tables,
    top: int,
    token: int,
    text: TokenText,
    offset: int,
    logits: Logits | None,
) -> None:
    """`logits` are those that predicted the token, if anything did."""
    own = None
    leading: dict[str, float] | None = None
    if logits is not None:
        values = log_softmax(logits)
        count = max(0, min(top, len(values)))
        best = np.argpartition(-values, count - 1)[:count]
        own, leading = float(values[token]), {}
        for other in best[np.argsort(-values[best])].tolist():
            data = b"" if tables.is_hidden(other) else tables.piece(other)
            label = text if other == token else TokenText.of(data.decode(errors="ignore"), data)
            leading.setdefault(label, float(values[other]))
        leading[text] = own
    for column, value in zip(logprobs.values(), (text, offset, own, leading), strict=True):
        column.append(value)
