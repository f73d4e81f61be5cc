"""What `choose` and `extract` give back."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Field:
    value: Any
    probability: float
    span: tuple[int, int] | None = None
    """The words of the text that give the value, if any do."""
    spans: tuple[tuple[int, int], ...] = ()
    """Every place where the text has the value. `span` is the one that is meant."""


@dataclass(frozen=True)
class Answer:
    value: Any = None
    probability: float = 0.0
    """Of the whole value."""
    probabilities: dict[Any, float] = field(default_factory=dict)
    """From `choose`: of each label, in the order given. They sum to 1, unless it gives `multiple`."""
    fields: dict[str, Field] = field(default_factory=dict)
    """From `extract`: by path, such as "guests.0.name"."""
    error: Exception | None = None
    """The exception that this text alone raised."""
