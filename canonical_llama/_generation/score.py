"""A text's exact probability under the canonical model, in which it has one token sequence."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from llama_cpp import Llama

from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.logprobs import log_softmax, log_sum
from canonical_llama._native.host import Model

MOVE_THE_SPACE = (
    "the context ends in a space, which tokenizers join to the next word: move it to the start of the text"
)


@dataclass(frozen=True)
class Score:
    """Natural logarithms, at temperature 1 without truncation."""

    ids: tuple[int, ...]
    logprob: float
    unconstrained_logprob: float
    """Of the same ids under the model as it is."""
    log_z: tuple[float, ...]
    """The allowed probability at each step: one for each id, and one for ending if that was asked for."""
    logprobs: tuple[float, ...] = ()
    """Of each step. They add up to `logprob`."""
    unconstrained_logprobs: tuple[float, ...] = ()

    @property
    def perplexity(self) -> float:
        return math.exp(-self.logprob / max(len(self.log_z), 1))

    @property
    def unconstrained_perplexity(self) -> float:
        return math.exp(-self.unconstrained_logprob / max(len(self.log_z), 1))


def score(llm: Llama, text: str, *, context: str | Iterable[int] | None = None, end: bool = False) -> Score:
    """Score `text` after `context`, which is BOS by default, or else EOS.

    With `end`, the probability of ending there is included. The `Llama`'s cache is overwritten.
    """
    return score_with_progress(llm, text, context, end, lambda _done, _total: None)


def _context_ids(llm: Llama, tables: Tables, context: str | Iterable[int] | None) -> list[int]:
    ids = (
        llm.tokenize(context.encode(), special=True)
        if isinstance(context, str)
        else tables.ids(context or ())
    )
    return ids or tables.ids([llm.token_bos() if llm.token_bos() >= 0 else llm.token_eos()])


def score_with_progress(
    llm: Llama,
    text: str,
    context: str | Iterable[int] | None,
    end: bool,
    progress: Callable[[int, int], None],
) -> Score:
    model = Model(llm)
    cache, tables, data = OwnCache(model), Tables.of(model), text.encode()
    prompt = _context_ids(
        llm, tables, context if context is None or isinstance(context, str) else list(context)
    )
    position = Position(tables)
    position.feed(prompt)
    if len(data) > 1024 * model.capacity:
        raise ValueError(f"the text is far longer than the context window of {model.capacity} tokens")
    ids = position.spell(data)
    if ids is None:
        hint = f"; {MOVE_THE_SPACE}" if tables.piece(prompt[-1]).endswith(b" ") else ""
        raise ValueError(
            f"the text has no canonical tokens after this context, so its probability is 0{hint}"
        )
    if len(prompt) + len(ids) > model.capacity:
        raise ValueError(f"{len(prompt) + len(ids)} tokens exceed the context window of {model.capacity}")

    steps = len(ids) + end
    unconstrained, log_z = [], []
    for step, logits in enumerate(
        cache.logits_from((prompt + ids)[: len(prompt) - 1 + steps], len(prompt) - 1)
    ):
        logprobs, allowed = log_softmax(logits), position.mask()
        if np.isnan(logprobs).any():
            raise ValueError("the logits contain NaN or are all -inf")
        allowed[tables.enders] = position.can_end()
        log_z.append(min(log_sum(logprobs[allowed]), 0.0))
        if step < len(ids):
            unconstrained.append(float(logprobs[ids[step]]))
            position.push(ids[step])
        elif position.can_end():
            unconstrained.append(log_sum(logprobs[tables.enders]))
        else:
            raise ValueError("generation cannot end after this text and context, so that has probability 0")
        progress(step + 1, steps)
    canonical = tuple(
        min(logprob - allowed, 0.0) for logprob, allowed in zip(unconstrained, log_z, strict=True)
    )
    return Score(
        tuple(ids),
        math.fsum(canonical),
        math.fsum(unconstrained),
        tuple(log_z),
        canonical,
        tuple(unconstrained),
    )
