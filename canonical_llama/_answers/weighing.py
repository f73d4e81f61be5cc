"""Asks the model for one field's value, and gives the model's own probability for each candidate."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from canonical_llama._answers import calibration
from canonical_llama._answers.calibration import Scores
from canonical_llama._answers.candidates import NOTHING_TAKEN, Candidate, Taken, pointers, quotation_starts
from canonical_llama._answers.fields import FieldSpec
from canonical_llama._answers.mentions import overlaps
from canonical_llama._answers.notation import MOST_OPTIONS_IN_A_QUESTION, either, names, plain, shown
from canonical_llama._answers.passage import Passage
from canonical_llama._answers.prefix import Prefix
from canonical_llama._answers.walk import (
    AnswerLine,
    Tape,
    TapePlace,
    fold,
    logprob_of_start,
    walk,
    write_line,
)
from canonical_llama._generation.driver import Steps

_SENTENCE_MARKS = b".,;:!? "
_NEXT_WORD = 20  # characters


class Weighed(NamedTuple):
    """All are the model's own probabilities."""

    candidates: list[Candidate]
    absent: float  # that it says there is no value
    unknown: float  # of what the search did not reach, and of words that code could not read

    @property
    def stray(self) -> float:
        """The probability that the model writes something else, such as words that the text lacks."""
        return max(1 - sum(each.probability for each in self.candidates) - self.absent - self.unknown, 0.0)


def _name_tapes(spellings: Sequence[str]) -> list[Tape]:
    """A name's end need not be waited for, unless another name goes on from it."""
    folded = sorted(map(fold, spellings))
    continued = {name for name, after in pairwise(folded) if after.startswith(name)}
    return [Tape(each, then="line break" if fold(each) in continued else "anything") for each in spellings]


def _share_out(line: AnswerLine, listed: Mapping[Tape, Candidate]) -> bool:
    """Give the line's probability to the listed candidates that it spells. False if there are none."""
    meant = {listed[place.tape] for place in line.places if place.tape in listed}
    for candidate in meant:
        candidate.probability += math.exp(line.logprob) / len(meant)
    return bool(meant)


def _weigh_names(
    prefix: Prefix, spellings: Sequence[str], *, last_is_fallback: bool = False
) -> Steps[Scores]:
    """The probability of each. Names that were not followed to where they part share what they had."""
    listed = {tape: Candidate((), "") for tape in _name_tapes(spellings)}
    last = [*listed][-1]
    walked = yield from walk(
        prefix,
        map(TapePlace.at, listed),
        is_fallback=lambda line: last_is_fallback and line.places[0].tape is last,
    )
    for line in [*walked.found, *walked.unfinished]:
        _share_out(line, listed)
    return np.array([each.probability for each in listed.values()])


class Weigher:
    """For one field of a schema, and any text."""

    def __init__(self, spec: FieldSpec, blank: Callable[[], Prefix]) -> None:
        """`blank` gives the field's key after a text that says nothing."""
        self.spec, self._blank = spec, blank
        *self._names, self.absent = names([*spec.options, None])
        self._question = ""
        if 1 < len(self._names) <= MOST_OPTIONS_IN_A_QUESTION:
            self._question = f" is it {either(self._names)}?\nanswer:"
        self._priors: dict[str, Scores] = {}  # by what follows the key

    def _without_prior(self, options: Scores, question: str = "") -> Steps[Scores]:
        """The model's favourites are learnt when they are first needed."""
        if len(options) < 2:
            return options
        if question not in self._priors:
            self._priors[question] = yield from _weigh_names(self._blank().writing(question), self._names)
        return calibration.without_prior(options, self._priors[question])

    def weigh(
        self, prefix: Prefix, passage: Passage, *, needed: bool, taken: Taken = NOTHING_TAKEN
    ) -> Steps[Weighed]:
        """If a value is `needed`, the search goes on until it has one."""
        if self.spec.kind == "free":
            return (yield from self._own_words(prefix, needed=needed))
        if self.spec.kind == "closed":
            return (yield from self._listed(prefix, passage))
        weighed = yield from self._from_the_text(prefix, passage, needed=needed, taken=taken)
        candidates = []
        for each in weighed.candidates:
            is_open = self.spec.kind == "number" and len(each.readings) > 1
            candidates += (yield from _each_reading(prefix, each)) if is_open else [each]
        return weighed._replace(candidates=candidates)

    def _options(self, passage: Passage) -> list[Candidate]:
        return [
            Candidate((option,), name, passage.spans(name) if isinstance(option, str) else [])
            for option, name in zip(self.spec.options, self._names, strict=True)
        ]

    def _listed(self, prefix: Prefix, passage: Passage) -> Steps[Weighed]:
        """A small model that is shown the options names the first, so it sees them only if it must."""
        spellings = [*self._names, self.absent]
        first = yield from _weigh_names(prefix, spellings, last_is_fallback=True)
        options, absent, stray = first[:-1], first[-1], 1 - first.sum()
        options = yield from self._without_prior(options)
        if self._question and stray > first.sum():
            second = yield from _weigh_names(prefix.writing(self._question), spellings, last_is_fallback=True)
            both = np.sqrt(options * (yield from self._without_prior(second[:-1], self._question)))
            options = calibration.shares(both) * (options.sum() + stray * second[:-1].sum())
            absent += stray * second[-1]
        candidates = self._options(passage)
        for candidate, probability in zip(candidates, options.tolist(), strict=True):
            candidate.probability = probability
        return Weighed(candidates, float(absent), 0.0)

    def _from_the_text(
        self, prefix: Prefix, passage: Passage, *, needed: bool, taken: Taken
    ) -> Steps[Weighed]:
        absent = Candidate((None,), self.absent)
        named = [*self._options(passage), absent]
        listed = dict(zip(_name_tapes([each.words for each in named]), named, strict=True))
        listed |= pointers(self.spec, passage, taken.spans)

        def accepts(place: TapePlace) -> bool:
            if place.tape in listed:
                return True
            span = passage.span(place)
            is_free = not overlaps(span, taken.spans) and span not in taken.repeats
            return is_free and self.spec.permits(shown(passage.quote(span)))

        def is_no_value(line: AnswerLine) -> bool:
            meant = (listed.get(place.tape) for place in line.places)
            return any(each and (each is absent or not each.readings) for each in meant)

        starts = [*map(TapePlace.at, listed), *quotation_starts(self.spec, passage, taken.spans)]
        found, unfinished = yield from walk(
            prefix, starts, accepts, lambda line: needed and is_no_value(line)
        )
        quoted = [line for line in found if not _share_out(line, listed)]
        others = [each for each in dict.fromkeys(listed.values()) if each is not absent and each.probability]
        candidates = [each for each in others if each.readings] + _quotations(quoted, passage)
        for each in candidates:
            _order_places(each, found, prefix, passage)
        unread = sum(each.probability for each in others if not each.readings)
        return Weighed(
            candidates, absent.probability, unread + sum(math.exp(line.logprob) for line in unfinished)
        )

    def _own_words(self, prefix: Prefix, *, needed: bool) -> Steps[Weighed]:
        words, logprob = yield from write_line(prefix)
        probability = math.exp(logprob)
        if words.casefold() == self.absent:
            return Weighed([Candidate((words,), words)] if needed else [], probability, 1 - probability)
        if not self.spec.permits(words):
            raise ValueError(f"the model wrote {words!r}, which does not meet the field's schema")
        return Weighed([Candidate((words,), words, [], probability)], 0.0, 1 - probability)


def _each_reading(prefix: Prefix, figure: Candidate) -> Steps[list[Candidate]]:
    """A figure such as "1,250" becomes two candidates, between which the model chooses."""
    asking = prefix.writing(f" {figure.words}\nas a plain number:")
    weights = yield from _weigh_names(asking, [shown(plain(each)) for each in figure.readings])
    return [
        replace(figure, readings=(reading,), probability=figure.probability * share)
        for reading, share in zip(figure.readings, calibration.shares(weights).tolist(), strict=True)
    ]


def _quotations(lines: Sequence[AnswerLine], passage: Passage) -> list[Candidate]:
    """Lines that differ only by a closing full stop or comma are one candidate, in the likelier form."""
    alike = defaultdict(list)
    for line in sorted(lines, key=lambda line: -line.logprob):
        alike[line.folded.rstrip(_SENTENCE_MARKS)].append(line)
    candidates = []
    for group in alike.values():
        spans = sorted(map(passage.span, group[0].places))
        words, probability = shown(passage.quote(spans[0])), sum(math.exp(line.logprob) for line in group)
        candidates.append(Candidate((words,), words, spans, probability, is_quotation=True))
    return candidates


def _order_places(
    candidate: Candidate, found: Sequence[AnswerLine], prefix: Prefix, passage: Passage
) -> None:
    """A model that copies is drawn to go on copying, which shows which of several places it has in mind."""
    spelled = fold(f" {candidate.words}")
    logprobs = next((line.following for line in found if line.folded == spelled), None)
    if logprobs is not None and len(candidate.spans) > 1:
        tables, text = prefix.prompt.tables, passage.text
        candidate.spans.sort(
            key=lambda span: -logprob_of_start(tables, logprobs, text[span[1] : span[1] + _NEXT_WORD])
        )
