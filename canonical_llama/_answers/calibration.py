"""Turns the model's logprobs into probabilities. Every constant that moves a score stands here."""

import numpy as np
import numpy.typing as npt

Scores = npt.NDArray[np.float64]

BLANK = "N/A"  # a text that says nothing (Zhao et al., arXiv 2102.09690)

# A model has favourites among listed values, which it names whatever the text. This share of a value's
# logprob for the blank text is subtracted.
PRIOR_WEIGHT = 0.8


def softmax(scores: Scores, temperature: float = 1.0) -> Scores:
    """Probabilities that sum to 1 along the last axis."""
    weights: Scores = np.exp((scores - scores.max(axis=-1, keepdims=True)) / temperature)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights
