"""`choose`: one label for each text, or several."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from llama_cpp import Llama

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.calibration import (
    BLANK,
    HEAD_WEIGHT,
    PRIOR_WEIGHT,
    Scores,
    softmax,
    temperature_for,
    trust_in_head,
)
from canonical_llama._answers.fitting import fit_weights
from canonical_llama._answers.head import Head
from canonical_llama._answers.labels import Examples, LabelSet, described, paired
from canonical_llama._answers.learning import Learner, Numbers
from canonical_llama._answers.prefix import FewShotPrompt, Prefix, if_there_is_room
from canonical_llama._answers.questions import question_for
from canonical_llama._answers.tags import Tagger
from canonical_llama._answers.task import run
from canonical_llama._answers.tree import Tree
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Logits, Model


class Chooser(Learner):
    """A label's signals are the model's logprob for it, the head's score, and how common it is."""

    def __init__(
        self,
        model: Model,
        labels: Mapping[Any, str | None],
        instruction: str | None = None,
        examples: Examples = (),
        capacity: int | None = None,
    ) -> None:
        """`labels` maps each to its description. `capacity` is that of the pool, if there already is one."""
        label_set = LabelSet(labels)
        self._question = question = question_for(label_set, instruction)
        numbered = [(text, (label_set.number_of(label),)) for text, label in examples]
        super().__init__(model, label_set, numbered, label_set.texts if question.is_about_categories else [])
        turns = [(text, question.key + question.spellings[number]) for text, [number] in self._shown]
        lessons = [*if_there_is_room(model, question.lessons), (question.task, turns)]
        self.prompt = FewShotPrompt(model, lessons, capacity)
        self._tree = Tree(self.prompt.context(BLANK).writing(question.key), question.spellings)

    def count_tokens(self, text: str) -> int:
        """Return how many the model reads before the label."""
        return len(self._before_the_label(self.prompt.context(text)).ids)

    def _before_the_label(self, prefix: Prefix) -> Prefix:
        return prefix.writing(self._question.key).after(self._tree.stem)

    def _calibrate(self, blank_resemblance: Scores) -> Steps[None]:
        neutral = (
            self.prompt.context(text).writing(self._question.key) for text in self._question.neutral_texts
        )
        yield from self._tree.learn_prior(*neutral)
        # Real texts lean towards some bare names. The blank text shows part of that, and examples show all.
        self._leaning = 0.0 if self._examples else PRIOR_WEIGHT / 2 * blank_resemblance
        trust = 1.0 if self._label_texts else trust_in_head(self._head.counts)
        temperature = temperature_for(len(self._label_texts))
        self._weights = np.array([1 / temperature, HEAD_WEIGHT * trust, 1.0])

    def _signals(self, prefix: Prefix, text: str, head: Head) -> Steps[Scores]:
        signals = np.zeros((len(self._labels), len(self._weights)))
        logprobs, resemblance, commonness = signals.T
        commonness[:] = np.log1p(head.counts)

        def other_scores(first_logprobs: Logits) -> Scores:
            resemblance[:] = head.scores(text, first_logprobs) - self._leaning
            return signals @ self._weights

        if text.strip():  # A blank text gives no reason for any label.
            asked = prefix.writing(self._question.key)
            logprobs[:] = yield from self._tree.weigh(asked, other_scores, self._weights[0])
        return signals

    def _fitted_weights(self, signals: Scores, answers: Sequence[Numbers]) -> Scores:
        return fit_weights(signals, [number for [number] in answers], self._weights)

    def _probabilities(self, scores: Scores) -> Scores:
        return softmax(scores)

    def _as_answer(self, probabilities: Scores) -> Answer:
        best = int(probabilities.argmax())
        return Answer(
            self._labels.values[best], float(probabilities[best]), self._labels.by_label(probabilities)
        )


def choose(
    llm: Llama,
    texts: str | Iterable[str],
    labels: Any,
    *,
    instruction: str | None = None,
    examples: Examples | None = None,
    multiple: bool = False,
) -> Any:
    """Give each text one of the labels: a list, a dict of label to description, an `Enum` or a `Literal`.

    One string gives one `Answer`, and raises its error. Any other iterable is read lazily, and gives answers
    in order. `examples` are pairs of a text and its label. With `multiple`, an answer and an example have
    a list of all the labels that apply, which may be empty. `llm` need not be attached.
    """
    task, arguments = Tagger if multiple else Chooser, (described(labels), instruction, paired(examples))
    # The key holds copies of the examples' labels, since the caller may correct a list of them in place.
    taught = [(text, repr(answer)) for text, answer in arguments[2]]
    key = (task, [(label, type(label)) for label in arguments[0]], *arguments[:2], taught)
    return run(llm, texts, lambda model: task(model, *arguments), key)
