"""Writes one text's record in order, so that the model sees the fields before the one that is next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from canonical_llama._answers import calibration, occurrences
from canonical_llama._answers.candidates import NOTHING_TAKEN, Candidate, Taken, without_counts
from canonical_llama._answers.decisions import Decision, settled
from canonical_llama._answers.fields import FieldSpec, Path, dotted
from canonical_llama._answers.list_ends import goes_on
from canonical_llama._answers.mentions import Span, overlaps
from canonical_llama._answers.notation import PAGE, Opening, label, lead_of
from canonical_llama._answers.passage import Passage
from canonical_llama._answers.prefix import Prefix
from canonical_llama._answers.weighing import Weighed, Weigher
from canonical_llama._generation.driver import Steps

MOST_ITEMS = 200


@dataclass(eq=False)
class Entry:
    """One value of the record, on its line."""

    decision: Decision
    opening: Opening
    absent: str  # the word for no value

    @property
    def span(self) -> Span | None:
        chosen = self.decision.chosen
        return chosen.spans[0] if chosen and chosen.spans else None

    @property
    def line(self) -> str:
        """An absent field is left out where it can be, since a model that has read "none" repeats it."""
        if chosen := self.decision.chosen:
            return f"{self.opening.text} {chosen.words}"
        return "" if self.opening.is_one_key else f"{self.opening.text} {self.absent}"


@dataclass(eq=False)
class ListDraft:
    items: list["Draft"] = field(default_factory=list)
    ended: float = 1.0  # the probability that the model stops after these
    has_tags: bool = False  # If so, a `Tagger` gave its probabilities, and has calibrated them.
    taken: Taken = NOTHING_TAKEN
    passed_over: dict[Candidate, float] = field(default_factory=dict)  # with the belief that each was next

    @property
    def completeness(self) -> float:
        """The probability that there are no more items, even among those that the model passed over."""
        listed = {entry.decision.chosen.words for entry in entries(self) if entry.decision.chosen}
        left_out = (
            belief
            for each, belief in self.passed_over.items()
            if each.words not in listed and not any(overlaps(span, self.taken.spans) for span in each.spans)
        )
        return self.ended * math.prod(1 - belief for belief in left_out)


Draft = Entry | ListDraft | dict[str | int, "Draft"]


def entries(draft: Draft) -> list[Entry]:
    if isinstance(draft, Entry):
        return [draft]
    parts = draft.items if isinstance(draft, ListDraft) else draft.values()
    return [entry for part in parts for entry in entries(part)]


def _words(draft: Draft) -> list[str | None]:
    return [chosen.words if (chosen := each.decision.chosen) else None for each in entries(draft)]


class RecordWriter:
    def __init__(
        self,
        weighers: Mapping[Path, Weigher],
        prefix: Prefix,
        passage: Passage,
        tags: Mapping[Path, ListDraft],
    ) -> None:
        """`weighers` are by the paths of `FieldSpec.leaves`. The lists of `tags` are filled already."""
        self._weighers, self._prefix, self._passage, self._tags = weighers, prefix, passage, tags
        self._entries: list[Entry] = []
        self._page_start = 0

    def write(
        self, spec: FieldSpec, opening: Opening, path: Path = (), anchor: Span | None = None
    ) -> Steps[Draft]:
        """Within a list's item, the `anchor` is where the text has that item."""
        if path in self._tags:
            return self._tags[path]
        if spec.kind == "list":
            return (yield from self._items(spec, opening, path))
        if spec.kind != "object":
            return self._keep((yield from self._field(spec, opening, path, anchor)))
        members: dict[str | int, Draft] = {}
        for key, part, inner in opening.members(spec):
            if not path and len(self._entries) - self._page_start >= PAGE:
                self._page_start = len(self._entries)
            members[key] = yield from self.write(part, inner, (*path, key), anchor)
        return members

    def _text(self, ending: str) -> str:
        return ("".join(entry.line for entry in self._entries[self._page_start :]) + ending).lstrip("\n")

    def _weigh(
        self, opening: Opening, path: Path, *, needed: bool, taken: Taken = NOTHING_TAKEN
    ) -> Steps[Weighed]:
        prefix = self._prefix.writing(self._text(opening.text))
        return self._weigher(path).weigh(prefix, self._passage, needed=needed, taken=taken)

    def _weigher(self, path: Path) -> Weigher:
        return self._weighers[tuple(0 if isinstance(step, int) else step for step in path)]

    def _field(self, spec: FieldSpec, opening: Opening, path: Path, anchor: Span | None) -> Steps[Entry]:
        weighed = yield from self._weigh(opening, path, needed=not spec.may_lack)
        candidates = weighed.candidates
        self._choose_places(candidates, f"{label(path[-1]) if path else ''} {spec.description}", anchor)
        probabilities = [each.probability for each in candidates]
        if anchor and spec.kind != "closed":
            text = self._passage.text
            are_far = [
                any(occurrences.distance(text, span, anchor)[0] for span in each.spans[:1])
                for each in candidates
            ]
            probabilities = calibration.favouring_near(probabilities, are_far)
        stray = weighed.stray * calibration.share_made_up(spec)
        beliefs = calibration.beliefs(probabilities, weighed.absent, weighed.unknown, stray)
        return Entry(Decision(candidates, beliefs, not spec.may_lack), opening, self._weigher(path).absent)

    def _choose_places(self, candidates: Sequence[Candidate], cues: str, anchor: Span | None) -> None:
        """Places go by their distance from the item, then by the field's cues, then by being free."""
        text = self._passage.text
        for candidate in (each for each in candidates if len(each.spans) > 1):
            taken = [each.span for each in self._entries if each.span]
            spans = sorted(candidate.spans, key=lambda span: overlaps(span, taken))
            spans = occurrences.by_cues(text, spans, cues)
            candidate.spans = occurrences.by_distance(text, spans, anchor) if anchor else spans

    def _keep(self, entry: Entry) -> Entry:
        if any(each.spans for each in entry.decision.candidates):
            for earlier in self._entries:
                earlier.decision.beliefs, entry.decision.beliefs = settled(earlier.decision, entry.decision)
        self._entries.append(entry)
        return entry

    # ---- Lists ----

    def _items(self, spec: FieldSpec, opening: Opening, path: Path) -> Steps[ListDraft]:
        item, listed = spec.parts[0], ListDraft()
        while (index := len(listed.items)) < spec.most_items:
            needed, count = index < spec.least_items, len(self._entries)
            more = yield from goes_on(self._prefix, self._text(opening.item(index).text), is_first=not index)
            listed.ended = float(calibration.beliefs([more], 1 - more)[calibration.ABSENT])
            if not calibration.may_go_on(more) and not needed:
                return listed
            draft = yield from self._item(
                item, opening.item(index), (*path, index), listed, more, needed=needed
            )
            if draft is None:
                return listed
            has_own_words = any(each.span for each in entries(draft)[:1])
            if not has_own_words and not needed and _words(draft) in map(_words, listed.items):
                del self._entries[count:]  # The model has begun to repeat itself.
                return listed
            if index == MOST_ITEMS:
                raise ValueError(f"the list {dotted(path)} had not ended after {MOST_ITEMS} items")
            listed.items.append(draft)
        return replace(listed, ended=1.0)

    def _item(
        self, spec: FieldSpec, opening: Opening, path: Path, listed: ListDraft, more: float, *, needed: bool
    ) -> Steps[Draft | None]:
        """The next item, if there is one. `more` is the probability that the model begins one."""
        if spec.parts and lead_of(spec) is None:  # It holds only lists and objects.
            return (yield from self.write(spec, opening, path)) if needed or more > 1 - more else None
        members = list(opening.members(spec))
        lead_opening, lead_path = (members[0][2], (*path, members[0][0])) if members else (opening, path)
        weighed = yield from self._weigh(lead_opening, lead_path, needed=needed, taken=listed.taken)
        candidates, stray = weighed.candidates, weighed.stray
        if any(part.kind == "number" for _, part, _ in members[1:]):
            candidates = without_counts(candidates)
        probabilities = [each.probability for each in candidates]
        beliefs = calibration.item_beliefs(probabilities, weighed.absent, weighed.unknown, stray, more)
        lead = Entry(Decision(candidates, beliefs, needed), lead_opening, self._weigher(lead_path).absent)
        trial = replace(lead.decision)
        for earlier in self._entries:
            _, trial.beliefs = settled(earlier.decision, trial)
        listed.ended = trial.absence
        if not needed and trial.absence >= trial.beliefs[: calibration.ABSENT].sum():
            return None
        if best := trial.best:
            listed.passed_over |= trial.others(best)
            lead.decision = lead.decision.as_item(best)
            best.spans.sort()
            repeats = best.spans if spec.kind == "quoted" else []
            listed.taken = Taken((*listed.taken.spans, *best.spans[:1]), (*listed.taken.repeats, *repeats))
        lead.decision.needed = needed or bool(members)
        self._keep(lead)
        if not members:
            return lead
        draft: dict[str | int, Draft] = {members[0][0]: lead}
        for key, part, inner in members[1:]:
            draft[key] = yield from self.write(part, inner, (*path, key), lead.span)
        return draft
