"""How `choose` learns from examples. A few go into the prompt, and all of them train a head.

Each label's score is a weighted sum of signals, such as the model's own logprob and the head's score. The
weights are fitted on examples that the prompt does not show, and that are left out of the head meanwhile.
"""

import contextlib
import itertools
import math
import random
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.calibration import BLANK, Scores
from canonical_llama._answers.head import FEATURE_COUNT, FeatureMap, Features, Head
from canonical_llama._answers.labels import LabelSet
from canonical_llama._answers.prefix import Branch, Prefix, TooLong
from canonical_llama._answers.task import Task
from canonical_llama._generation.driver import Plan, Steps
from canonical_llama._native.host import Logits, Model

Numbers = tuple[int, ...]  # of the labels that a text has

MOST_EXAMPLES = 25_000
_USUALLY_SHOWN, _MOST_SHOWN = 8, 24
_MOST_SHOWN_BYTES = 4096
_BYTES_AROUND_AN_EXAMPLE = 64  # The template's markers and the label take about as much room as these.
_MOST_HELD_OUT = 160  # These are plenty for a few weights.
_FOLDS = 10
_READ_TOGETHER = 32


def _spaced(text: str) -> str:
    """Texts that differ only in their spacing are the same text."""
    return " ".join(text.split())


class Learner(Task):
    _weights: Scores

    def __init__(
        self,
        model: Model,
        labels: LabelSet,
        examples: Sequence[tuple[str, Numbers]],
        label_texts: Sequence[str],
    ) -> None:
        """The head takes the `label_texts` as one more example of each label."""
        if len(examples) > MOST_EXAMPLES:
            raise ValueError(f"there can be {MOST_EXAMPLES:,} examples, not {len(examples):,}")
        for text, _ in examples:
            if not isinstance(text, str):
                raise TypeError(f"an example's text must be a string, not {type(text).__name__}")
        self._labels, self._label_texts = labels, label_texts
        # If a text is given twice, the later answer is taken for a correction.
        self._examples = {_spaced(text): (text, numbers) for text, numbers in examples}
        self._shown = self._for_the_prompt(min(_MOST_SHOWN_BYTES, model.original_context))

    def _for_the_prompt(self, room: int) -> list[tuple[str, Numbers]]:
        """Take one of each label in turn. Many labels get more, if enough remain to fit the weights."""
        by_label: dict[Numbers, list[tuple[str, Numbers]]] = {}
        for example in self._examples.values():
            by_label.setdefault(example[1], []).append(example)
        count = max(_USUALLY_SHOWN, min(len(self._labels), len(self._examples) // 4, _MOST_SHOWN))
        chosen: list[tuple[str, Numbers]] = []
        for example in filter(None, itertools.chain(*itertools.zip_longest(*by_label.values()))):
            size = len(example[0].encode()) + _BYTES_AROUND_AN_EXAMPLE
            if size <= room and len(chosen) < count:
                chosen.append(example)
                room -= size
        return chosen

    # ---- What each kind of question defines ----

    @abstractmethod
    def _before_the_label(self, prefix: Prefix) -> Prefix:
        """Return the place whose logprobs are a text's features."""

    @abstractmethod
    def _calibrate(self, blank_resemblance: Scores) -> Steps[None]:
        """Learn the model's leanings, and set the `_weights` that hold until examples say otherwise."""

    @abstractmethod
    def _signals(self, prefix: Prefix, text: str, head: Head) -> Steps[Scores]:
        """Return a row for each label, and a column for each weight."""

    @abstractmethod
    def _fitted_weights(self, signals: Scores, answers: Sequence[Numbers]) -> Scores: ...

    @abstractmethod
    def _probabilities(self, scores: Scores) -> Scores: ...

    @abstractmethod
    def _as_answer(self, probabilities: Scores) -> Answer: ...

    # ---- Learning ----

    def _prepare(self) -> Steps[None]:
        for_blank: list[Logits] = []
        blank = self._before_the_label(self.prompt.context(BLANK))
        yield [Branch(blank, (), lambda _count, logprobs: for_blank.append(logprobs))]
        feature_map = FeatureMap(for_blank[0], has_examples=bool(self._examples))
        known = [*((text, (at,)) for at, text in enumerate(self._label_texts)), *self._examples.values()]
        features = yield from self._read([text for text, _ in known], feature_map)
        rows = np.flatnonzero(features.any(axis=1)).tolist()

        # The head for tags has one more label, for the examples that have no tag.
        label_count = max([len(self._labels), *(numbers[-1] + 1 for _, numbers in known)])

        def head_of(rows: Sequence[int]) -> Head:
            return Head(feature_map, features[rows], [known[row][1] for row in rows], label_count)

        self._head = head_of(rows)
        yield from self._calibrate(self._head.scores("", for_blank[0]))
        unseen = [row for row in rows if row >= len(self._label_texts) and known[row] not in self._shown]
        held_out = random.Random(0).sample(unseen, min(len(unseen), _MOST_HELD_OUT))
        signals, answers = [], []
        for fold in _batched(held_out, math.ceil(len(unseen) / _FOLDS)):
            head = head_of(sorted(set(rows).difference(fold)))
            for batch in _batched(fold, _READ_TOGETHER):
                plans = {row: Plan(self._signals_if_it_fits(known[row][0], head)) for row in batch}
                yield list(plans.values())
                signals += [plan.result for plan in plans.values() if plan.result is not None]
                answers += [known[row][1] for row, plan in plans.items() if plan.result is not None]
        if signals:
            self._weights = self._fitted_weights(np.array(signals), answers)

    def _read(self, texts: Sequence[str], feature_map: FeatureMap) -> Steps[Features]:
        """Return their features. A text that is too long for the context keeps a row of zeros."""
        features = np.zeros((len(texts), FEATURE_COUNT), np.float16)

        def take(row: int, _count: int, logprobs: Logits) -> None:
            features[row] = feature_map(texts[row], logprobs)

        for rows in _batched(range(len(texts)), _READ_TOGETHER):
            branches = []
            for row in rows:
                with contextlib.suppress(TooLong):
                    prefix = self._before_the_label(self.prompt.context(texts[row]))
                    branches.append(Branch(prefix, (), partial(take, row)))
            yield branches
        return features

    def _signals_if_it_fits(self, text: str, head: Head) -> Steps[Scores | None]:
        try:
            return (yield from self._signals(self.prompt.context(text), text, head))
        except TooLong:
            return None

    # ---- Answering ----

    def _answer(self, prefix: Prefix, text: str) -> Steps[Answer]:
        if example := self._examples.get(_spaced(text)):
            return self._as_answer(np.isin(np.arange(len(self._labels)), example[1]).astype(float))
        signals = yield from self._signals(prefix, text, self._head)
        return self._as_answer(self._probabilities(signals @ self._weights))


def _batched(numbers: Sequence[int], size: int) -> Iterable[Sequence[int]]:
    return (numbers[start : start + size] for start in range(0, len(numbers), max(size, 1)))
