"""Finds how much each signal should count, from examples whose right answers are known."""

from collections.abc import Sequence

import numpy as np

from canonical_llama._answers.calibration import Scores, softmax

_STEPS = 30


def fit_weights(signals: Scores, right: Sequence[int], start: Scores) -> Scores:
    """Return the weights under which `softmax(signals @ weights)` best predicts the `right` options.

    `signals` has an axis for the examples, one for their options, and one for the signals. A weight is its
    `start` times a factor whose logarithm has a standard normal prior. So it never changes its sign, and a
    few examples move it only a little. The steps are those of Gauss and Newton.
    """
    log_factors, examples = np.zeros(len(start)), np.arange(len(right))
    for _ in range(_STEPS):
        terms = signals * start * np.exp(log_factors)
        probabilities = softmax(terms.sum(axis=-1))[..., None]
        deviations = terms - (probabilities * terms).sum(axis=1, keepdims=True)
        gradient = deviations[examples, right].sum(axis=0) - log_factors
        curvature = np.einsum("eoi,eoj->ij", probabilities * deviations, deviations) + np.eye(len(start))
        step = np.linalg.solve(curvature, gradient)
        log_factors += step / (2 * max(np.abs(step).max(), 1))  # Half steps do not overshoot.
    weights: Scores = start * np.exp(log_factors)
    return weights
