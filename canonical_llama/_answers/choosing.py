"""`choose`: one label for each text."""

import enum
import json
import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal, get_args, get_origin

import numpy as np
from llama_cpp import Llama

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.notation import names, shown
from canonical_llama._answers.prefix import Branch, FewShotPrompt, Prefix
from canonical_llama._answers.task import Task, run
from canonical_llama._answers.tree import BLANK, Tree, shares
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Logits, Model

Examples = Iterable[tuple[str, Any]]

MOST_LABELS = 5000
_MOST_COMPARED = 100  # more labels than this take too long to list and to read as texts
_KEY = "Category:"
_SKETCH = 4096  # logprobs that stand for a row
_RESEMBLANCE = 13.0  # nats for a cosine of 1
_TEMPERATURE = 1.5


def described(labels: Any) -> dict[Any, str | None]:
    """Each label, and its description if it has one."""
    if isinstance(labels, str | bytes):
        raise TypeError("labels must be a list, a dict, an Enum or a Literal, not one string")
    listed = list(get_args(labels) if get_origin(labels) is Literal else labels)
    if isinstance(labels, set | frozenset):
        listed.sort(key=repr)
    if not 1 <= len(listed) <= MOST_LABELS:
        raise ValueError(f"there must be from 1 to {MOST_LABELS:,} labels, not {len(listed):,}")
    if any(isinstance(label, float) and math.isnan(label) for label in listed):
        raise ValueError("one of the labels is NaN, as an empty cell gives")
    return {label: labels[label] if isinstance(labels, Mapping) else None for label in listed}


def _plain(label: Any) -> Any:
    if isinstance(label, enum.Enum):
        return label.value if isinstance(label.value, str) else label.name.lower()
    return label.item() if isinstance(label, np.generic) else label


def paired(examples: Examples | None) -> list[tuple[str, Any]]:
    pairs = examples.items() if isinstance(examples, Mapping) else () if examples is None else examples
    return [(text, value) for text, value in pairs]


def _sketch(logprobs: Logits) -> Logits:
    """A row has far more entries than the model has dimensions, so a sample of them says as much."""
    return logprobs[:: -(-len(logprobs) // _SKETCH)].clip(-40)


def _directions(rows: Logits) -> Logits:
    rows = rows - rows.mean(axis=-1, keepdims=True)
    directions: Logits = rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-6)
    return directions


class Chooser(Task):
    """A label scores by its logprob, and by how much the model's logprobs resemble those for its own texts.

    A label's own texts are its examples and its description, or else its name.
    """

    def __init__(
        self,
        model: Model,
        labels: Mapping[Any, str | None],
        instruction: str | None = None,
        examples: Examples = (),
        capacity: int | None = None,
    ) -> None:
        """`labels` maps each to its description. `capacity` is that of the pool, if there already is one."""
        self._labels, plain = list(labels), list(map(_plain, labels))
        meanings = dict(zip(names(plain), labels.values(), strict=True))
        quoted = [json.dumps(name, ensure_ascii=False) for name in meanings]
        self._is_few = 1 < len(labels) <= _MOST_COMPARED
        self._own_texts, turns = [[about or name] for name, about in meanings.items()], []
        for text, label in examples:
            if _plain(label) not in plain:
                raise ValueError(f"an example has the label {label!r}, which is not among the labels")
            at = plain.index(_plain(label))
            self._own_texts[at].append(text)
            turns.append((text, f"{_KEY} {quoted[at]}"))
        listed = [
            name + (f" ({shown(about)})" if about else "")
            for name, about in zip(quoted, labels.values(), strict=True)
        ]
        task = instruction or "Classify the text."
        if self._is_few or any(meanings.values()):
            task += f"\nThe categories are: {', '.join(listed)}."
        self.prompt = FewShotPrompt(model, [(task, turns)], capacity)
        self._tree = Tree(self._context(BLANK), [f" {name}" for name in quoted], ends_line=False)

    def _context(self, text: str) -> Prefix:
        return self.prompt.context(text).writing(_KEY)

    def _prepare(self) -> Steps[None]:
        yield from self._tree.learn_prior(self._context(BLANK))
        if not self._is_few:
            return
        sketches: dict[str, Logits] = {}

        def take(text: str, _count: int, logprobs: Logits) -> None:
            sketches[text] = _sketch(logprobs)

        texts = [BLANK, *(text for own in self._own_texts for text in own)]
        yield [Branch(self._context(text).after(self._tree.stem), (), partial(take, text)) for text in texts]
        typical = np.array([np.mean([sketches[text] for text in own], axis=0) for own in self._own_texts])
        self._centre = typical.mean(axis=0)
        self._typical = _directions(typical - self._centre)
        # Real texts lean towards some bare names. The blank one shows part of that, and examples show all.
        has_examples = any(len(own) > 1 for own in self._own_texts)
        self._offset = _directions(sketches[BLANK] - self._centre) * (0 if has_examples else 0.5)

    def _resemblance(self, logprobs: Logits) -> Any:
        return _RESEMBLANCE * self._typical @ (_directions(_sketch(logprobs) - self._centre) - self._offset)

    def _answer(self, context: Prefix, text: str) -> Steps[Answer]:
        scores = yield from self._tree.weigh(
            context.writing(_KEY), self._resemblance if self._is_few else None
        )
        scores *= bool(text.strip())  # a blank text gives no reason for any label
        probabilities = shares(scores / _TEMPERATURE if self._is_few else scores)
        best = int(probabilities.argmax())
        each = dict(zip(self._labels, probabilities.tolist(), strict=True))
        return Answer(self._labels[best], float(probabilities[best]), each)


def choose(
    llm: Llama,
    texts: str | Iterable[str],
    labels: Any,
    *,
    instruction: str | None = None,
    examples: Examples | None = None,
) -> Any:
    """Give each text one of the labels: a list, a dict of label to description, an `Enum` or a `Literal`.

    One string gives one `Answer`, and raises its error. Any other iterable is read lazily, and gives answers
    in order. `examples` are pairs of a text and its label. `llm` need not be attached.
    """
    arguments = described(labels), instruction, paired(examples)
    key = (Chooser, [(label, type(label)) for label in arguments[0]], *arguments)
    return run(llm, texts, lambda model: Chooser(model, *arguments), key)
