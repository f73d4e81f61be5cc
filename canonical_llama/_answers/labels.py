"""The labels and the examples that a user gives, in the form in which the model sees them."""

import enum
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

import numpy as np

from canonical_llama._answers.notation import names, shown

Examples = Iterable[tuple[str, Any]]

MOST_LABELS = 5000
_MOST_LISTED = 100  # More labels than this take too long to list, and to read as texts.


def described(labels: Any) -> dict[Any, str | None]:
    """Return each label, with its description if it has one."""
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


def paired(examples: Examples | None) -> list[tuple[str, Any]]:
    pairs = examples.items() if isinstance(examples, Mapping) else () if examples is None else examples
    return [(text, value) for text, value in pairs]


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _plain(label: Any) -> Any:
    if isinstance(label, enum.Enum):
        return label.value if isinstance(label.value, str) else label.name.lower()
    return label.item() if isinstance(label, np.generic) else label


class LabelSet:
    """The labels are numbered in the order of their names, so that the user's order changes no answer."""

    def __init__(self, labels: Mapping[Any, str | None]) -> None:
        """`labels` maps each to its description."""
        name_of = dict(zip(labels, names(list(map(_plain, labels))), strict=True))
        self.values = sorted(labels, key=name_of.__getitem__)
        self.names = [name_of[label] for label in self.values]
        self.descriptions = [shown(labels[label]) if labels[label] else "" for label in self.values]
        self._numbers = {_plain(label): number for number, label in enumerate(self.values)}
        positions = {label: number for number, label in enumerate(self.values)}
        self.given_order = [positions[label] for label in labels]

    def __len__(self) -> int:
        return len(self.values)

    def number_of(self, label: Any) -> int:
        try:
            return self._numbers[_plain(label)]
        except (KeyError, TypeError):
            hint = "; for several labels, use multiple" if isinstance(label, list) else ""
            raise ValueError(
                f"an example has the label {label!r}, which is not among the labels{hint}"
            ) from None

    def by_label(self, probabilities: Iterable[float]) -> dict[Any, float]:
        """Return them in the order in which the user gave the labels."""
        listed = list(map(float, probabilities))
        return {self.values[number]: listed[number] for number in self.given_order}

    @property
    def texts(self) -> list[str]:
        """For each label a text that surely has it, unless there are too many to read."""
        if len(self) > _MOST_LISTED:
            return []
        return [about or name for name, about in zip(self.names, self.descriptions, strict=True)]

    def listing(self, kind: str) -> str:
        """Return a line for the prompt, such as `The tags are: "a", "b".`, or nothing for many bare names."""
        if not self.texts and not any(self.descriptions):
            return ""
        listed = (
            f"{quoted(name)} ({about})" if about else quoted(name)
            for name, about in zip(self.names, self.descriptions, strict=True)
        )
        return f"\nThe {kind} are: {', '.join(listed)}."
