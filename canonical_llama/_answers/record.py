"""One text's record. Its fields are asked for side by side, and a list's items one after another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from canonical_llama._answers.answer import Field
from canonical_llama._answers.leaves import Leaf, Unconverted
from canonical_llama._answers.prefix import Prefix
from canonical_llama._answers.quotations import Candidate, Source, decide, overlaps
from canonical_llama._answers.shapes import Path, Shape, dotted, key_of, shown
from canonical_llama._generation.driver import Plan, Steps

MOST_ITEMS = 200


def _certain_leaves(shape: Shape, path: Path) -> Iterator[tuple[Path, Shape]]:
    """Those that are there to be decided whenever `shape` is."""
    if not shape.parts:
        yield path, shape
    for key, part in shape.parts.items():
        if shape.kind == "object" and not (part.parts and part.may_lack):
            yield from _certain_leaves(part, (*path, key))


def _new(candidates: list[Candidate], earlier: Sequence[Field]) -> list[Candidate]:
    """A list gives no words twice."""
    values, taken, new = [field.value for field in earlier], [field.span for field in earlier], []
    for each in candidates:
        spans = [span for span in each.spans if not overlaps(span, taken)]
        if spans or not (each.spans or each.value in values):
            new.append(each._replace(spans=spans))
    return new if any(each.is_allowed for each in new) else candidates


class Record:
    def __init__(self, leaves: Mapping[Path, Leaf], context: Prefix, text: str) -> None:
        self._leaves, self._context, self._source = leaves, context, Source(text)
        self._fields: dict[Path, Field] = {}
        self._ended = 1.0  # the probability that the lists end where they do

    @property
    def fields(self) -> dict[str, Field]:
        """A value that was converted has no span."""
        return {
            dotted(path): field if self._words(field) == str(field.value) else replace(field, span=None)
            for path, field in self._fields.items()
        }

    @property
    def probability(self) -> float:
        return self._ended * math.prod(field.probability for field in self._fields.values())

    def fill(self, shape: Shape, path: Path) -> Steps[Any]:
        yield from self._decide({at: not leaf.may_lack for at, leaf in _certain_leaves(shape, path)})
        if shape.kind == "list":
            return (yield from self._items(shape, path))
        if shape.kind != "object":
            self._fields[path] = self._fields.pop(path)  # into the schema's order
            return self._fields[path].value
        value = {}
        for key, part in shape.parts.items():
            inner = (*path, key)
            if part.kind == "object" and part.may_lack and (absent := (yield from self._lacks(part, inner))):
                self._fields[inner], each = Field(None, absent), None
            else:
                each = yield from self.fill(part, inner)
            if each is not None or part.is_nullable:
                value[key] = each
        return value

    def _lacks(self, shape: Shape, path: Path) -> Steps[float]:
        """The probability that the text gives none of an object's fields, or 0 if it gives one."""
        paths = [at for at, _ in shape.leaves(path)]
        yield from self._decide(dict.fromkeys(paths, False))
        absent = [self._fields.pop(at).probability for at in paths if self._fields[at].value is None]
        return math.prod(absent) if len(absent) == len(paths) else 0.0

    def _items(self, shape: Shape, path: Path) -> Steps[list[Any]]:
        """One field of an item leads: the list ends where the model has no value for it."""
        item, items, earlier = shape.parts[0], list[Any](), list[Field]()
        lead, _ = min(item.leaves(), key=lambda each: (each[1].may_lack, each[1].kind == "closed"))
        ended = 1.0
        while len(items) < shape.schema.get("maxItems", math.inf):
            at = (*path, len(items), *lead)
            yield from self._decide({at: len(items) < shape.schema.get("minItems", 0)}, earlier)
            if self._fields[at].value is None:
                ended = self._fields.pop(at).probability
                break
            if len(items) == MOST_ITEMS:
                raise ValueError(f"the list {dotted(path)} had not ended after {MOST_ITEMS} items")
            earlier.append(self._fields[at])
            items.append((yield from self.fill(item, (*path, len(items)))))
        if items:
            self._ended *= ended
        else:
            self._fields[path] = Field([], ended)
        return items

    def _decide(self, needed: Mapping[Path, bool], earlier: Sequence[Field] = ()) -> Steps[None]:
        asked = {path: self._asking(path) for path in needed if path not in self._fields}
        plans = [
            Plan(self._leaf(path).candidates(context, self._source, needed=needed[path]))
            for path, context in asked.items()
        ]
        yield plans
        taken = [field.span for field in self._fields.values()]
        decided = decide([_new(plan.result, earlier) for plan in plans], taken)
        for (path, context), field in zip(asked.items(), decided, strict=True):
            leaf = self._leaf(path)
            if leaf.shape.kind == "quoted" and field.span:
                field = replace(field, value=self._words(field))
            elif isinstance(field.value, Unconverted):
                again = f" {field.value}\n{key_of(path, leaf.shape.form)}"
                value, probability = yield from leaf.convert(context.writing(again))
                field = Field(value, field.probability * probability, field.span)
            self._fields[path] = field

    def _words(self, field: Field) -> str | None:
        return self._source.text[slice(*field.span)] if field.span else None

    def _leaf(self, path: Path) -> Leaf:
        return self._leaves[tuple(0 if isinstance(step, int) else step for step in path)]

    def _asking(self, path: Path) -> Prefix:
        """A field's key, after what is known of the list that it is in."""
        depth = next((at for at, step in enumerate(path) if isinstance(step, int)), len(path))
        known = (
            f"{key_of(at)} {shown(each.value)}\n"
            for at, each in self._fields.items()
            if at[:depth] == path[:depth]
        )
        return self._context.writing("".join(known) + key_of(path))
