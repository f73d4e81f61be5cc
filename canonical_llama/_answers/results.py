"""Turns the draft of a record into its value, its fields and its probability."""

import math
from dataclasses import replace
from decimal import Decimal
from typing import Any

from canonical_llama._answers.answer import Field
from canonical_llama._answers.candidates import Candidate
from canonical_llama._answers.fields import FieldSpec, Path, dotted
from canonical_llama._answers.notation import plain, shown
from canonical_llama._answers.passage import Passage
from canonical_llama._answers.placeholders import placeholder
from canonical_llama._answers.record import Draft, Entry, ListDraft, entries
from canonical_llama._answers.reliability import Reliability


class FilledRecord:
    """Its `value` is plain JSON, except that a field of the form "decimal" holds a `Decimal`.

    `weighed` has the fields other than tags, as they were before the `Reliability` was applied.
    """

    def __init__(self, spec: FieldSpec, draft: Draft, passage: Passage, reliability: Reliability) -> None:
        self._passage = passage
        self._ends = 1.0  # the probability that the lists with items have no others
        self.fields: dict[str, Field] = {}
        self._tags = set[str]()
        self.value = self._value(spec, draft, ())
        self.weighed = {name: field for name, field in self.fields.items() if name not in self._tags}
        for name, field in self.weighed.items():
            self.fields[name] = replace(field, probability=reliability.probability(field.probability))
        self.probability = self._ends * math.prod(each.probability for each in self.fields.values())

    def _value(self, spec: FieldSpec, draft: Draft, path: Path) -> Any:
        if isinstance(draft, Entry):
            self.fields[dotted(path)] = field = self._field(spec, draft, path)
            return field.value
        if isinstance(draft, ListDraft):
            return self._list(spec, draft, path)
        decisions = [each.decision for each in entries(draft)]
        is_item = bool(path) and isinstance(path[-1], int)
        if spec.may_lack and not is_item and all(each.seems_absent for each in decisions):
            self.fields[dotted(path)] = Field(None, math.prod(each.absence for each in decisions))
            return None
        values = {key: self._value(part, draft[key], (*path, key)) for key, part in spec.parts.items()}
        return {
            key: value for key, value in values.items() if value is not None or spec.parts[key].is_nullable
        }

    def _list(self, spec: FieldSpec, draft: ListDraft, path: Path) -> list[Any]:
        values, ended = list[Any](), draft.completeness
        for item in draft.items:
            if isinstance(item, Entry) and not item.decision.chosen and not item.decision.needed:
                ended *= item.decision.probability  # A later field has taken its words.
            else:
                values.append(self._value(spec.parts[0], item, (*path, len(values))))
        if values:
            self._ends *= ended
        else:
            self.fields[dotted(path)] = Field([], ended)
        if draft.has_tags:
            self._tags |= {dotted(path), *(dotted((*path, at)) for at in range(len(values)))}
        return values

    def _field(self, spec: FieldSpec, entry: Entry, path: Path) -> Field:
        decision = entry.decision
        if not (chosen := decision.chosen):
            return Field(placeholder(spec) if decision.needed else None, decision.probability)
        if len(chosen.readings) > 1:
            readings = " or ".join(map(str, chosen.readings))
            raise ValueError(
                f"{dotted(path) or 'the value'} is {chosen.words!r} in the text, which may be {readings}; "
                "give a locale, such as en_GB or en_US, to say which"
            )
        spans = self._passage.spans(chosen.words) if chosen.is_quotation else sorted(chosen.spans)
        return Field(self._read(spec, chosen), decision.probability, entry.span, tuple(spans))

    def _read(self, spec: FieldSpec, chosen: Candidate) -> Any:
        if chosen.is_quotation:
            words = self._passage.quote(chosen.spans[0])
            return words if spec.permits(words) else shown(words)
        [reading] = chosen.readings
        return reading if isinstance(reading, Decimal) and "decimal" in spec.forms else plain(reading)
