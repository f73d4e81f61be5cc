"""How often a field is right, given what was believed of it. Examples with known answers refit that."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from canonical_llama._answers.answer import Field
from canonical_llama._answers.calibration import SLIP, Scores, softmax
from canonical_llama._answers.fields import FieldSpec, Path, dotted
from canonical_llama._answers.fitting import fit_weights
from canonical_llama._answers.notation import shown


def _wrong_or_right(beliefs: Sequence[float]) -> Scores:
    """The signals for being right are the log odds, 1 and -1. Those for being wrong are 0."""
    right = np.array(beliefs) * (1 - SLIP)
    signals = np.stack([np.log(right / (1 - right)), np.ones_like(right), -np.ones_like(right)], axis=-1)
    return np.stack([np.zeros_like(signals), signals], axis=1)


class Reliability:
    """A line through the log odds, as in Platt scaling. Until it is fitted, it only allows for a slip."""

    def __init__(self) -> None:
        self._weights: Scores = np.ones(3)

    def probability(self, belief: float) -> float:
        if belief <= 0:
            return 0.0
        return float(softmax(_wrong_or_right([belief]) @ self._weights)[0, 1])

    def fit(self, outcomes: Sequence[tuple[float, bool]]) -> None:
        """Each outcome is the belief in a field, and whether the field was right."""
        if usable := [(probability, int(is_right)) for probability, is_right in outcomes if probability > 0]:
            probabilities, are_right = zip(*usable, strict=True)
            self._weights = fit_weights(_wrong_or_right(probabilities), are_right, self._weights)


def _comparable(value: Any) -> Any:
    """A `Decimal` may have come as a string, and an empty list as null."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return shown(value or None).casefold()


def outcomes(
    spec: FieldSpec, fields: Mapping[str, Field], truths: Sequence[Any], path: Path = ()
) -> Iterator[tuple[float, bool]]:
    """Each field's probability, and whether it has one of the `truths`. Items may come in any order."""
    if field := fields.get(dotted(path)):
        yield field.probability, _comparable(field.value) in map(_comparable, truths)
    elif spec.kind == "object":
        for key, part in spec.parts.items():
            yield from outcomes(part, fields, [(each or {}).get(key) for each in truths], (*path, key))
    elif spec.kind == "list":
        items, index = [item for each in truths for item in each or ()], 0
        while any(f"{name}.".startswith(f"{dotted((*path, index))}.") for name in fields):
            yield from outcomes(spec.parts[0], fields, items, (*path, index))
            index += 1
