"""`extract`: a record for each text."""

import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from llama_cpp import Llama

from canonical_llama._answers import lessons, shapes
from canonical_llama._answers.answer import Answer
from canonical_llama._answers.choosing import Examples, paired
from canonical_llama._answers.leaves import Leaf, permits
from canonical_llama._answers.prefix import FewShotPrompt, Lesson, Prefix
from canonical_llama._answers.record import Record
from canonical_llama._answers.shapes import ABSENT, Shape
from canonical_llama._answers.task import Task, run
from canonical_llama._answers.tree import BLANK
from canonical_llama._generation.driver import Plan, Steps
from canonical_llama._grammars.grammar import SchemaError, for_schema
from canonical_llama._native.host import Model

MOST_FIELDS = 500
_ROOM_FOR_SAMPLES = 1024  # tokens


def _lesson(instruction: str, shape: Shape, examples: Examples, turn: int, *, is_real: bool) -> Lesson:
    """Each answer begins at another field, since any may be asked for first.

    Real examples leave out absent quotations, or a small model never fills a field that they seldom have.
    """
    listed = "".join(f"- {line}\n" for line in shape.descriptions())
    rule = f"Copy each value from the text. Write {ABSENT} if the text does not give it."
    turns = []
    for at, (text, value) in enumerate(examples, turn):
        marked = list(shape.lines(value))
        omits = is_real and not all(is_absent for _, is_absent in marked)
        lines = [line for line, is_absent in marked if not (omits and is_absent)]
        first = 0 if any(0 in path for path, _ in shape.leaves()) else at % len(lines)
        turns.append((text, "\n".join(lines[first:] + lines[:first])))
    return f"{instruction}\n{listed}{rule}", turns


class Extractor(Task):
    def __init__(
        self,
        model: Model,
        schema: Any,
        instruction: str | None = None,
        examples: Examples = (),
        adapter: Any = None,
    ) -> None:
        """`examples` hold plain JSON values. With pydantic's `adapter`, that makes the answer's value."""
        self._matcher, self._adapter = for_schema(schema, "extract").matcher, adapter
        self._shape = shape = shapes.read(schema, schema)
        leaves = dict(shape.leaves())
        if len(leaves) > MOST_FIELDS:
            raise SchemaError("extract", f"has more than {MOST_FIELDS} fields")
        samples = [*lessons.FLAT, *[lessons.LISTS] * any(0 in path for path in leaves)]
        samples *= model.original_context >= _ROOM_FOR_SAMPLES
        taught = [
            _lesson(task, shapes.read({"properties": fields}, {}), pairs, 2 * at, is_real=False)
            for at, (task, fields, pairs) in enumerate(samples)
        ]
        instruction = instruction or shape.description or "Extract the details."
        self.prompt = FewShotPrompt(model, [*taught, _lesson(instruction, shape, examples, 0, is_real=True)])
        blank = self.prompt.context(BLANK)
        self._leaves = {path: Leaf(leaf, blank.writing(shapes.key_of(path))) for path, leaf in leaves.items()}
        self.slots_a_text = 3 * len(leaves)

    def _prepare(self) -> Steps[None]:
        yield [Plan(leaf.prepare()) for leaf in self._leaves.values()]

    def _answer(self, context: Prefix, text: str) -> Steps[Answer]:
        record = Record(self._leaves, context, text)
        value = yield from record.fill(self._shape, ())
        if self._adapter:
            value = self._adapter.validate_json(json.dumps(value))
        elif not permits(self._matcher, value):
            raise ValueError(f"the likeliest record does not meet the schema: {json.dumps(value)}")
        return Answer(value, record.probability, fields=record.fields)


def extract(
    llm: Llama,
    texts: str | Iterable[str],
    schema: Any,
    *,
    instruction: str | None = None,
    examples: Examples | None = None,
) -> Any:
    """Fill a record from each text. `schema` is a JSON schema, or a type that pydantic knows.

    One string gives one `Answer`, and raises its error. Any other iterable is read lazily, and gives answers
    in order. `examples` are pairs of a text and its record. `llm` need not be attached.
    """
    import pydantic_core
    from pydantic import TypeAdapter

    if isinstance(schema, str | bytes | list | None):
        raise TypeError(f"schema must be a dict or a pydantic model, not {type(schema).__name__}")
    adapter = None if isinstance(schema, Mapping) else TypeAdapter(schema)
    plain = adapter.json_schema() if adapter else json.loads(json.dumps(schema, default=dict))
    as_json = partial(
        pydantic_core.to_json, inf_nan_mode="null", fallback=lambda number: number.item()
    )  # numpy's
    pairs = [(text, json.loads(as_json(value))) for text, value in paired(examples)]
    make = partial(Extractor, schema=plain, instruction=instruction, examples=pairs, adapter=adapter)
    return run(llm, texts, make, (adapter and schema, json.dumps(plain), instruction, pairs))
