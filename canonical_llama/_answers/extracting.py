"""`extract`: a record for each text."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from llama_cpp import Llama

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.calibration import BLANK
from canonical_llama._answers.fields import FieldSpec, read_fields
from canonical_llama._answers.labels import Examples, paired
from canonical_llama._answers.legibility import legible
from canonical_llama._answers.lessons import made_up_tasks
from canonical_llama._answers.mentions import parse_locale
from canonical_llama._answers.notation import ABSENT, Opening, is_wide, key_text, outline, plain, written
from canonical_llama._answers.passage import Passage
from canonical_llama._answers.prefix import FewShotPrompt, Lesson, Prefix, if_there_is_room
from canonical_llama._answers.record import RecordWriter
from canonical_llama._answers.record_types import RecordType
from canonical_llama._answers.reliability import Reliability, outcomes
from canonical_llama._answers.results import FilledRecord
from canonical_llama._answers.tag_lists import TagList, tag_lists
from canonical_llama._answers.task import Task, run
from canonical_llama._answers.weighing import Weigher
from canonical_llama._generation.driver import Plan, Steps
from canonical_llama._native.host import Model

if TYPE_CHECKING:
    from babel import Locale

_RULE = f"Copy each value from the text. Write {ABSENT} if the text does not give it."
_ANSWER_ROOM = 1024  # tokens
_MOST_SHOWN = 16  # examples in the prompt
_MOST_HELD_OUT = 64  # further examples, which refit the probabilities


def _as_in_the_text(passage: Passage, spec: FieldSpec, value: Any) -> Any:
    """An example must show the model how to point at a number or date, and not how to convert one."""
    for form in sorted(spec.forms - {"string"}):
        for span, readings in passage.mentions(form):
            if any(value in (plain(each), str(each)) for each in readings):
                return passage.quote(span)
    return value


def _lesson(instruction: str, spec: FieldSpec, examples: Examples, locale: "Locale | None" = None) -> Lesson:
    opening, turns = Opening.of_record(spec), []
    for text, value in examples:
        words = partial(_as_in_the_text, Passage(text, locale))
        turns.append((legible(text), written(spec, value, opening, words).lstrip()))
    fields = outline(spec, opening)
    return f"{instruction} Find: {fields}.\n{_RULE}" if fields else f"{instruction}\n{_RULE}", turns


class Extractor(Task):
    def __init__(
        self,
        model: Model,
        record_type: RecordType,
        instruction: str | None = None,
        examples: Sequence[tuple[str, Any]] = (),
        locale: "Locale | None" = None,
    ) -> None:
        """`examples` hold plain JSON values."""
        self._type, self._locale, spec = record_type, locale, record_type.spec
        self._held_out, self._reliability = examples[_MOST_SHOWN:][:_MOST_HELD_OUT], Reliability()
        instruction = instruction or spec.description or "Extract the details."
        for _, value in examples:
            written(spec, value, Opening(), lambda _spec, each: each)  # It refuses one that does not fit.
        self._tag_lists = {
            path: TagList(model, each, path, instruction, examples) for path, each in tag_lists(spec)
        }
        leaves = {path: leaf for path, leaf in spec.leaves() if path[:-1] not in self._tag_lists}
        made_up = [
            _lesson(task.instruction, read_fields({"properties": task.properties}), task.examples)
            for task in made_up_tasks(leaves)
        ]
        asked = _lesson(instruction, spec, examples[:_MOST_SHOWN], locale)
        self.prompt = FewShotPrompt(
            model, [*if_there_is_room(model, made_up), asked], answer_room=_ANSWER_ROOM
        )
        for tagger in (each.tagger for each in self._tag_lists.values()):
            self.prompt.capacity = max(self.prompt.capacity, tagger.prompt.capacity)
            self.slots_a_text = max(self.slots_a_text, tagger.slots_a_text)
        blank, self._weighers, is_described = self.prompt.context(BLANK), {}, is_wide(spec)
        for path, leaf in leaves.items():
            key = next((step for step in reversed(path) if isinstance(step, str)), "value")
            text = key_text(key, leaf, is_described=is_described)
            self._weighers[path] = Weigher(leaf, partial(blank.writing, text))

    def _prepare(self) -> Steps[None]:
        """The examples that the prompt has no room for show how far the probabilities can be trusted."""
        for each in self._tag_lists.values():
            yield from each.tagger.prepare()
        known = []
        for start in range(0, len(self._held_out) if self._weighers else 0, _MOST_SHOWN):
            plans = [Plan(self._outcomes(*each)) for each in self._held_out[start : start + _MOST_SHOWN]]
            yield plans
            known += [outcome for plan in plans for outcome in plan.result]
        self._reliability.fit(known)

    def _outcomes(self, text: str, truth: Any) -> Steps[list[tuple[float, bool]]]:
        """Tags are left out, since their `Tagger` has learnt from this example."""
        try:
            record = yield from self._fill(self.prompt.context(text), text)
        except ValueError:  # Such a row would have no probabilities.
            return []
        return list(outcomes(self._type.spec, record.weighed, [truth]))

    def _fill(self, prefix: Prefix, text: str) -> Steps[FilledRecord]:
        spec, passage, tags = self._type.spec, Passage(text, self._locale), {}
        for path, tag_list in self._tag_lists.items():
            tags[path] = yield from tag_list.items(passage)
        if (shown := legible(text)) != text:
            prefix = self.prompt.context(shown)
        draft = yield from RecordWriter(self._weighers, prefix, passage, tags).write(
            spec, Opening.of_record(spec)
        )
        return FilledRecord(spec, draft, passage, self._reliability)

    def _answer(self, prefix: Prefix, text: str) -> Steps[Answer]:
        record = yield from self._fill(prefix, text)
        return Answer(self._type.validated(record.value), record.probability, fields=record.fields)


def extract(
    llm: Llama,
    texts: str | Iterable[str],
    schema: Any,
    *,
    instruction: str | None = None,
    examples: Examples | None = None,
    locale: str | None = None,
) -> Any:
    """Fill a record from each text. `schema` is a JSON schema, or a type that pydantic knows.

    One string gives one `Answer`, and raises its error. Any other iterable is read lazily, and gives answers
    in order. `examples` are pairs of a text and its record. `llm` need not be attached. A `locale`, such as
    "en_GB", says how to read a date such as "03/04/26" or a number such as "1.250".
    """
    record_type, parsed = RecordType(schema), parse_locale(locale)
    pairs = [(text, record_type.as_json(value)) for text, value in paired(examples)]
    make = partial(Extractor, record_type=record_type, instruction=instruction, examples=pairs, locale=parsed)
    return run(llm, texts, make, (record_type.identity, instruction, json.dumps(pairs), locale))
