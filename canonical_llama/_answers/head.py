"""A linear head, which scores a text by how much it resembles the texts that each label is known to have.

It is linear discriminant analysis. A label's prototype is the mean of its texts' features, and directions
in which the texts of one label differ among themselves count for less. With one text for each label, such as
its name, a score is the plain cosine between a text and that one.
"""

import math
import re
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt

from canonical_llama._answers.calibration import Scores
from canonical_llama._native.host import Logits

Features = npt.NDArray[np.float16]  # of one text, or a row for each of several
_Matrix = npt.NDArray[np.float32]

# A text has this many logprobs, for its meaning, and as many counts of letter groups, for its spelling.
_WIDTH = 2048
FEATURE_COUNT = 2 * _WIDTH
_GRAM_SIZES = (3, 4, 5)
_MASKED = -40.0  # This stands for the logprob of a token that cannot come next.
_EPSILON = 1e-9


def letter_groups(text: str) -> Iterator[str]:
    """Yield the short runs of letters in each word, which its other forms and misspellings share."""
    for word in re.findall(r"[^\W_]+", text.casefold()):
        spaced = f" {word} "
        yield from (spaced[at : at + size] for size in _GRAM_SIZES for at in range(len(spaced) - size + 1))


class FeatureMap:
    """Describes a text by its spelling, and by the logprobs with which the model would begin its label."""

    def __init__(self, blank_logprobs: Logits, *, has_examples: bool) -> None:
        """The vocabulary is far larger than the model is wide, so a sample of it says as much as all.

        The likeliest tokens tell real texts apart best. Bare names are better matched on an even sample.
        """
        size = len(blank_logprobs)
        evenly = np.arange(0, size, math.ceil(size / _WIDTH))
        self._tokens = np.argsort(-blank_logprobs)[:_WIDTH] if has_examples else evenly

    def __call__(self, text: str, logprobs: Logits) -> Features:
        meaning, sample = np.zeros(_WIDTH), logprobs[self._tokens].clip(_MASKED)
        meaning[: len(sample)] = sample - sample.mean()
        buckets = np.fromiter((zlib.crc32(group.encode()) % _WIDTH for group in letter_groups(text)), int)
        spelling = _unit(np.sqrt(np.bincount(buckets, minlength=_WIDTH)).astype(np.float32))
        return np.concatenate([meaning, spelling]).astype(np.float16)


def _unit(vectors: _Matrix) -> _Matrix:
    """Scale them to length 1, in place."""
    vectors /= np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None] + _EPSILON
    return vectors


def _solve_shrunk(scatter: _Matrix, right_side: _Matrix) -> _Matrix:
    """Solve `(scatter + I) x = right_side`. The identity makes up for what few examples cannot show."""
    scatter[np.diag_indices_from(scatter)] += 1
    return np.linalg.solve(scatter, right_side).astype(np.float32)


class Head:
    def __init__(
        self, feature_map: FeatureMap, features: Features, labels: Sequence[Sequence[int]], label_count: int
    ) -> None:
        """Learn from texts that have one or more `labels` each. A label that has no text always scores 0."""
        self._feature_map = feature_map
        self.counts = np.bincount([label for each in labels for label in each], minlength=label_count)
        """How many texts each label has."""
        self._centre = np.zeros(FEATURE_COUNT, np.float32)
        self._weights = np.zeros((FEATURE_COUNT, label_count), np.float32)
        known = self.counts > 0
        if known.sum() < 2:
            return
        self._centre = self._prototypes(features, labels)[known].mean(axis=0)
        residuals = self._directions(features)
        prototypes = self._prototypes(residuals, labels)
        for residual, each in zip(residuals, labels, strict=True):
            residual -= prototypes[list(each)].mean(axis=0)
        if len(residuals) > FEATURE_COUNT:
            weights = _solve_shrunk(residuals.T @ residuals, prototypes.T)
        else:  # This is the same, by the Woodbury identity, with a smaller matrix.
            weights = prototypes.T - residuals.T @ _solve_shrunk(
                residuals @ residuals.T, residuals @ prototypes.T
            )
        # All prototypes are given one length, so that a label with many texts has no advantage.
        lengths = np.sqrt((prototypes.T * weights).sum(axis=0).clip(_EPSILON))
        self._weights = weights / lengths

    def _prototypes(self, rows: Features | _Matrix, labels: Sequence[Sequence[int]]) -> _Matrix:
        sums = np.zeros((len(self.counts), FEATURE_COUNT), np.float32)
        for row, each in zip(rows, labels, strict=True):
            sums[list(each)] += row
        sums /= self.counts.clip(1)[:, None]
        return sums

    def _directions(self, features: Features) -> _Matrix:
        """Return vectors of length 1 from the centre, in which meaning counts twice as much as spelling."""
        vectors: _Matrix = features - self._centre
        _unit(vectors[..., :_WIDTH])[:] *= np.sqrt(2 / 3)
        _unit(vectors[..., _WIDTH:])[:] *= np.sqrt(1 / 3)
        return vectors

    def scores(self, text: str, logprobs: Logits) -> Scores:
        """They are near 1 for a label's own prototype, and 0 for a text that has nothing of it."""
        return (self._directions(self._feature_map(text, logprobs)) @ self._weights).astype(np.float64)
