"""Finds the likely values among too many to list, by following the model a token at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from canonical_llama._answers.prefix import Branch, Prefix
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Logits

_LIKELY = 2.7  # nats; a line that is less likely than this is not followed
_SEEN = 9.0  # nats; a token that is less likely is looked at only when nothing else fits
_WIDTH = 3  # lines that are followed at once
_MOST_TOKENS = 1000  # in one value


class Form(NamedTuple):
    """The lines that may be written, less the space that opens them."""

    may_begin: Callable[[bytes], bool]
    is_whole: Callable[[bytes], bool]
    fold: Callable[[bytes], bytes] = bytes  # lines that it makes equal are one value


class _Line(NamedTuple):
    logprob: float
    written: bytes
    context: Prefix
    token: int | None = None  # which follows the context


def _likeliest(logprobs: Logits, wants_more: Callable[[], bool]) -> Iterator[int]:
    def ranked(tokens: Any) -> Any:
        return tokens[np.argsort(-logprobs[tokens])].tolist()

    yield from ranked(np.flatnonzero(logprobs >= -_SEEN))
    if wants_more():
        unlikely = np.flatnonzero((logprobs < -_SEEN) & (logprobs > -np.inf))
        yield from takewhile(lambda _: wants_more(), ranked(unlikely))


def walk(context: Prefix, form: Form, *, needed: bool, greedy: bool = False) -> Steps[dict[bytes, float]]:
    """The logprob of each whole line that was found. If one is `needed`, unlikely ones are tried too.

    A `greedy` walk takes the likeliest token each time, and so finds one line, however long.
    """
    tables, found = context.prompt.tables, dict[bytes, float]()
    longer: dict[bytes, list[_Line]] = {}

    def take(line: _Line, here: Prefix, _count: int, logprobs: Logits) -> None:
        fits = 0

        def wants_more() -> bool:
            return needed and not found and fits < (1 if greedy else _WIDTH)

        for token in _likeliest(logprobs, wants_more):
            if fits and greedy:
                return
            ends = tables.ends_generation(token)
            if not ends and (tables.is_special(token) or not tables.piece(token)):
                continue
            piece, line_break, _ = (b"\n" if ends else tables.piece(token)).partition(b"\n")
            written, logprob = line.written + piece, line.logprob + float(logprobs[token])
            value = form.fold(written.removeprefix(b" "))
            if line_break and form.is_whole(value := value.rstrip()):
                found[value] = np.logaddexp(found.get(value, -math.inf), logprob)
                fits += 1
            elif not line_break and form.may_begin(value) and here.position.allows(token):
                longer.setdefault(value, []).append(_Line(logprob, written, here, token))
                fits += 1

    lines, passed_over = [_Line(0.0, b"", context)], list[_Line]()
    for _ in range(_MOST_TOKENS):
        contexts = [line.context.after([] if line.token is None else [line.token]) for line in lines]
        yield [
            Branch(here, (), partial(take, line, here)) for line, here in zip(lines, contexts, strict=True)
        ]
        merged = [
            same[0]._replace(logprob=np.logaddexp.reduce([line.logprob for line in same]))
            for same in (sorted(each, key=lambda line: -line.logprob) for each in longer.values())
        ]
        merged.sort(key=lambda line: -line.logprob)
        longer.clear()
        lines = [line for line in merged[:_WIDTH] if line.logprob > -_LIKELY]
        passed_over += reversed(merged[len(lines) :])
        if needed and not lines and passed_over:  # a line may have led nowhere
            best = max(found.values(), default=-math.inf)
            lines = [line for line in [passed_over.pop()] if line.logprob > best]
        if not lines:
            return found
    raise ValueError(f"a value had not ended after {_MOST_TOKENS:,} tokens")
