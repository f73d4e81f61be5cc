"""`choose`: one label for each text."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, get_args, get_origin, overload

from llama_cpp import Llama

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.context import Context, Prompt
from canonical_llama._answers.shapes import names, shown
from canonical_llama._answers.task import Task, run
from canonical_llama._answers.tree import BLANK, Tree, shares
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Model

Examples = Iterable[tuple[str, Any]]

MOST_LABELS = 5000
_KEY = "Category:"


def described(labels: Any) -> dict[Any, str | None]:
    """Each label, and its description if it has one."""
    if isinstance(labels, str | bytes):
        raise TypeError("labels must be a list, a dict, an Enum or a Literal, not one string")
    listed = list(get_args(labels) if get_origin(labels) is Literal else labels)
    if isinstance(labels, set | frozenset):
        listed.sort(key=repr)
    if not 1 <= len(listed) <= MOST_LABELS:
        raise ValueError(f"there must be from 1 to {MOST_LABELS:,} labels, not {len(listed):,}")
    return {label: labels[label] if isinstance(labels, Mapping) else None for label in listed}


def _plain(label: Any) -> Any:
    if isinstance(label, enum.Enum):
        return label.value if isinstance(label.value, str) else label.name.lower()
    return label


class Chooser(Task):
    def __init__(
        self,
        model: Model,
        labels: Mapping[Any, str | None],
        instruction: str | None = None,
        examples: Examples = (),
        capacity: int | None = None,
    ) -> None:
        """`labels` maps each to its description. `capacity` is that of the pool, if there already is one."""
        self._labels = list(labels)
        plain = list(map(_plain, labels))
        self._names = names(plain)
        turns = []
        for text, label in examples:
            if _plain(label) not in plain:
                raise ValueError(f"an example has the label {label!r}, which is not among the labels")
            turns.append((text, f'{_KEY} "{self._names[plain.index(_plain(label))]}"'))
        listed = (
            f'"{name}"' + (f" ({shown(meaning)})" if meaning else "")
            for name, meaning in zip(self._names, labels.values(), strict=True)
        )
        task = f"{instruction or 'Classify the text.'}\nThe categories are: {', '.join(listed)}."
        self.prompt = Prompt(model, [(task, turns)], capacity)
        self._tree = Tree(self._context(BLANK), [f' "{name}"' for name in self._names])

    def _context(self, text: str) -> Context:
        return self.prompt.context(text).writing(_KEY)

    def _prepare(self) -> Steps[None]:
        yield from self._tree.learn_prior(self._context(BLANK), 0.8)

    def _answer(self, text: str) -> Steps[Answer]:
        probabilities = shares((yield from self._tree.weigh(self._context(text))))
        best = int(probabilities.argmax())
        each = dict(zip(self._labels, probabilities.tolist(), strict=True))
        return Answer(self._labels[best], float(probabilities[best]), each)


@overload
def choose(
    llm: Llama, texts: str, labels: Any, *, instruction: str | None = None, examples: Examples | None = None
) -> Answer: ...
@overload
def choose(
    llm: Llama,
    texts: Iterable[str],
    labels: Any,
    *,
    instruction: str | None = None,
    examples: Examples | None = None,
) -> Iterator[Answer]: ...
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
    arguments = described(labels), instruction, list(() if examples is None else examples)
    key = (Chooser, [type(label) for label in arguments[0]], *arguments)
    return run(llm, texts, lambda model: Chooser(model, *arguments), key)
