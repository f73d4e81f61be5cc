"""Tags: every label that applies to a text, each with a probability of its own.

Asked for a list, a small model names every tag. So it answers yes or no for each, and for a few decoys that
hardly any text has. What counts is how much likelier its yes is for one tag than for all of these.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.calibration import BLANK, TAG_WEIGHT, Scores, softmax
from canonical_llama._answers.fitting import fit_weights
from canonical_llama._answers.head import Head, letter_groups
from canonical_llama._answers.labels import Examples, LabelSet, quoted
from canonical_llama._answers.learning import Learner, Numbers
from canonical_llama._answers.prefix import Branch, FewShotPrompt, Lesson, Prefix, if_there_is_room
from canonical_llama._answers.questions import CATEGORY_KEY
from canonical_llama._checking.position import shared_prefix
from canonical_llama._generation.driver import Plan, Steps
from canonical_llama._native.host import Logits, Model

_DECOYS = ("astronomy", "knitting", "volcanoes", "chess")
_MOST_PROBES = 4
_LESSON: Lesson = (
    'Tag the note.\nThe tags are: "animals", "food", "sport", "weather".',
    [
        (
            "It was pouring, so we stayed in and baked bread.",
            f'{CATEGORY_KEY} "food"\n"sport": no\n"food": yes\n"weather": yes\n"animals": no',
        ),
        (
            "Our team won the cup!",
            f'"sport": yes\n"weather": no\n"animals": no\n"food": no\n{CATEGORY_KEY} "sport"',
        ),
        ("Please call me back.", '"weather": no\n"food": no\n"animals": no\n"sport": no'),
        (
            "No lunch for me, I have to walk the dog.",
            f'"animals": yes\n"weather": no\n{CATEGORY_KEY} "animals"',
        ),
    ],
)


def _no_or_yes(scores: Scores) -> Scores:
    """Make each tag a choice between no, which scores 0, and yes. The second axis is that choice."""
    return np.stack([np.zeros_like(scores), scores], axis=1)


class Tagger(Learner):
    """A tag's signals are the model's yes, a mention of its name, the head's scores, and how common it is."""

    def __init__(
        self,
        model: Model,
        labels: Mapping[Any, str | None],
        instruction: str | None = None,
        examples: Examples = (),
        capacity: int | None = None,
    ) -> None:
        """Each example has a list of tags. `capacity` is that of the pool, if there already is one."""
        tags = LabelSet(labels)
        decoys = [decoy for decoy in _DECOYS if decoy not in tags.names] or ["other things"]
        numbered = [(text, self._numbers(tags, given)) for text, given in examples]
        super().__init__(model, tags, numbered, tags.texts)
        self._keys = [f"{quoted(name)}:" for name in (*tags.names, *decoys)]
        self._spellings = [set(letter_groups(name)) for name in tags.names]
        turns = [(text, self._written(numbers, turn)) for turn, (text, numbers) in enumerate(self._shown)]
        task = (instruction or "Tag the text.") + tags.listing("tags")
        self.prompt = FewShotPrompt(model, [*if_there_is_room(model, [_LESSON]), (task, turns)], capacity)
        self.slots_a_text = len(self._keys) + 1
        asked = self.prompt.context(BLANK).writing(self._keys[0])
        yes, no = asked.spell(" yes"), asked.spell(" no")
        fork = shared_prefix(yes, no)  # Some tokenizers write the space apart.
        self._stem, self._yes, self._no = yes[:fork], yes[fork], no[fork]

    @staticmethod
    def _numbers(tags: LabelSet, given: Any) -> Numbers:
        """An example without tags has the number after the last tag's."""
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        listed = given if is_list else [] if given is None else [given]
        return tuple(sorted(set(map(tags.number_of, listed)))) or (len(tags),)

    def _written(self, numbers: Numbers, turn: int) -> str:
        """Return an example's answer: its tags, and two that it lacks, which differ from turn to turn."""
        count = len(self._labels)
        asked = sorted({*numbers, 2 * turn % count, (2 * turn + 1) % count} - {count})
        return "\n".join(f"{self._keys[number]} {'yes' if number in numbers else 'no'}" for number in asked)

    def _before_the_label(self, prefix: Prefix) -> Prefix:
        return prefix.writing(f'{CATEGORY_KEY} "')

    def _ask(self, prefix: Prefix, others: Sequence[Branch] = ()) -> Steps[Scores]:
        """Return each tag's log odds of yes, less the mean of all keys. The `others` share the pass."""
        log_odds = np.zeros(len(self._keys))

        def take(at: int, _count: int, logprobs: Logits) -> None:
            log_odds[at] = logprobs[self._yes] - logprobs[self._no]

        asked = (prefix.writing(key).after(self._stem) for key in self._keys)
        yield [*(Branch(each, (), partial(take, at)) for at, each in enumerate(asked)), *others]
        relative: Scores = log_odds[: len(self._labels)] - log_odds.mean()
        return relative

    def _calibrate(self, blank_resemblance: Scores) -> Steps[None]:
        """Measure how far the model's yes rises for a text that is only the tag's name."""
        texts = [BLANK, *self._labels.names[:_MOST_PROBES]]
        blank, *probes = plans = [Plan(self._ask(self.prompt.context(text))) for text in texts]
        yield plans
        self._for_blank = blank.result
        rise = max(
            float(np.mean([probe.result[at] - blank.result[at] for at, probe in enumerate(probes)])), 1.0
        )
        # A timid model's rise is scaled up. A large model's is greater, and then outweighs the other signals.
        scaled_rise = max(rise, TAG_WEIGHT)
        threshold = (scaled_rise + TAG_WEIGHT) / 2
        self._weights = np.array(
            [scaled_rise / rise, TAG_WEIGHT, 2 * TAG_WEIGHT, -TAG_WEIGHT, 1.0, -threshold]
        )

    def _signals(self, prefix: Prefix, text: str, head: Head) -> Steps[Scores]:
        count, groups = len(self._labels), set(letter_groups(text))
        signals = np.zeros((count, len(self._weights)))
        yes, mention, resemblance, like_untagged, commonness, constant = signals.T
        # Squaring discounts the few letters that unrelated words share.
        mention[:] = [(len(name & groups) / max(len(name), 1)) ** 2 for name in self._spellings]
        commonness[:] = np.log1p(head.counts[:count]) - np.log1p(head.counts[:count]).mean()
        constant[:] = 1

        def take(_count: int, logprobs: Logits) -> None:
            scores = head.scores(text, logprobs)
            resemblance[:] = scores[:count] - scores[:count].mean()
            like_untagged[:] = scores[count:].sum() - scores[:count].mean()

        if text.strip():
            reading = Branch(self._before_the_label(prefix), (), take)
            yes[:] = (yield from self._ask(prefix, [reading])) - self._for_blank
        return signals

    def _fitted_weights(self, signals: Scores, answers: Sequence[Numbers]) -> Scores:
        has_tag = [int(number in numbers) for numbers in answers for number in range(len(self._labels))]
        return fit_weights(_no_or_yes(np.concatenate(signals)), has_tag, self._weights)

    def _probabilities(self, scores: Scores) -> Scores:
        return softmax(_no_or_yes(scores))[:, 1]

    def _as_answer(self, probabilities: Scores) -> Answer:
        each = self._labels.by_label(probabilities)
        of_the_list = float(np.maximum(probabilities, 1 - probabilities).prod())
        return Answer([tag for tag, probability in each.items() if probability > 0.5], of_the_list, each)
