"""The values that one field may have, each with its score."""

import contextlib
import json
import math
from typing import Any

from canonical_llama._answers.prefix import Prefix
from canonical_llama._answers.quotations import Candidate, Source
from canonical_llama._answers.shapes import ABSENT, Shape, names
from canonical_llama._answers.tree import Tree
from canonical_llama._answers.walk import Form, walk
from canonical_llama._generation.driver import Steps
from canonical_llama._grammars.grammar import for_schema
from canonical_llama._native.callbacks import Grammar

_MENTIONED = 4.0  # nats for a listed value that stands in the text
_DOUBT = 1.3  # nats against a quotation being absent
_REFUND = 1.0  # nats for no listed value, which was right for the blank text and so is no mere favourite
_MOST_CANDIDATES = 6
_RARE = 1e-4


def permits(matcher: Grammar, value: Any) -> bool:
    text, scout = json.dumps(value, ensure_ascii=False).encode(), matcher.clone()
    if not scout.check([text])[0]:
        return False
    scout.accept(text)
    return scout.check([b""])[0]


class Unconverted(str):
    """Words of the text that give a number, a date or the like, in another form than the schema's."""


class Leaf:
    def __init__(self, shape: Shape, blank: Prefix) -> None:
        """`blank` ends with the field's key, after a text that says nothing."""
        self.shape, self._blank = shape, blank
        if shape.kind == "closed":
            self._tree = Tree(blank, [f" {name}" for name in names([*shape.options, None])], ends_line=True)
        else:
            self._matcher = for_schema(dict(shape.schema), "extract").matcher

    def prepare(self) -> Steps[None]:
        if self.shape.kind == "closed":
            yield from self._tree.learn_prior(self._blank)

    def candidates(self, context: Prefix, source: Source, *, needed: bool) -> Steps[list[Candidate]]:
        """The last is None, which is allowed unless a value is `needed`."""
        if self.shape.kind == "closed":
            *scores, absent = (yield from self._tree.weigh(context)).tolist()
            found = []
            for option, score in zip(self.shape.options, scores, strict=True):
                spans = source.spans(names([option])[0].encode().lower()) if isinstance(option, str) else []
                found.append(Candidate(option, score + _MENTIONED * bool(spans), spans, overlap=_MENTIONED))
            return [
                *found,
                Candidate(None, absent + _REFUND * (not needed), is_allowed=not (needed and found)),
            ]
        is_free = self.shape.kind == "free"
        lines = yield from walk(context, self._form(source), needed=needed or is_free, greedy=is_free)
        if not needed:
            lines = {line: logprob for line, logprob in lines.items() if line.lower() != ABSENT.encode()}
        best = sorted(lines, key=lines.__getitem__, reverse=True)[:_MOST_CANDIDATES]
        found = [self._candidate(line, lines[line], source) for line in best]
        # A small model that finds nothing to quote seldom says so. It writes something else.
        absent = math.log(max(1 - sum(map(math.exp, lines.values())), _RARE)) - _DOUBT * (not needed)
        if needed and not found:
            found = [Candidate(Unconverted(), math.log(_RARE), [(0, 0)])]
        return [*found, Candidate(None, absent, is_allowed=not (needed or (is_free and found)))]

    def convert(self, context: Prefix) -> Steps[tuple[Any, float]]:
        """The likeliest value in the schema's form, and its probability."""
        lines = yield from walk(context, Form(self._may_begin, self._is_value), needed=True)
        if not lines:
            raise ValueError("the model found no value that meets the field's schema")
        best = max(lines, key=lines.__getitem__)
        return self._value(best), math.exp(lines[best])

    def _form(self, source: Source) -> Form:
        if self.shape.kind == "quoted":
            return Form(
                source.begins, lambda line: bool(source.spans(line)) and self._is_value(line), bytes.lower
            )
        if self.shape.kind == "free":
            return Form(self._may_begin, self._is_value)
        return Form(
            lambda line: source.begins(line.lower()) or self._may_begin(line),
            lambda line: bool(source.spans(line.lower())) or self._is_value(line),
        )

    def _candidate(self, line: bytes, logprob: float, source: Source) -> Candidate:
        spans = [] if self.shape.kind == "free" else source.spans(line.lower())
        if self.shape.kind == "quoted":
            return Candidate(source.text[slice(*spans[0])], logprob, spans)
        return Candidate(
            self._value(line) if self._is_value(line) else Unconverted(line.decode()), logprob, spans
        )

    def _may_begin(self, line: bytes) -> bool:
        quoted = b'"' + line.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        return not line or (not line[:1].isspace() and any(self._matcher.check([quoted, line])))

    def _value(self, line: bytes) -> Any:
        with contextlib.suppress(ValueError):
            if not isinstance(number := json.loads(line), str) and permits(self._matcher, number):
                return number
        with contextlib.suppress(ValueError):
            return text if permits(self._matcher, text := line.decode()) else None
        return None

    def _is_value(self, line: bytes) -> bool:
        return bool(line) and self._value(line) is not None
