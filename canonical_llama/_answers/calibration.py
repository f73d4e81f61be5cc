"""Turns the model's logprobs into probabilities. Every constant that moves a score stands here."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from canonical_llama._answers.fields import FieldSpec

Scores = npt.NDArray[np.float64]

BLANK = "N/A"  # a text that says nothing (Zhao et al., arXiv 2102.09690)

# A model has favourites among listed values, which it names whatever the text. This share of a value's
# logprob for the blank text is subtracted.
PRIOR_WEIGHT = 0.8

# The head's score is a cosine, and a cosine of 1 counts as this many nats. Fits to questions for a bank gave
# from 11 to 15, on 135M and 360M. Examples refit it.
HEAD_WEIGHT = 13.0

# A plain sign of a tag, such as the model's yes or a mention of its name, adds this many nats to its odds.
# A fit to tagged texts about a bank, a hotel and restaurants gave from 4 to 5. Examples refit it.
TAG_WEIGHT = 4.5

# Where labels' names say nothing, as a rating's do, the head counts in full only once each label has this
# many examples. Without that, 8 examples made ratings too sure.
ENOUGH_EXAMPLES = 8


def trust_in_head(counts: npt.ArrayLike) -> float:
    """Return the share of its weight that a head gets, with so many examples of each label."""
    return float(np.minimum(np.divide(counts, ENOUGH_EXAMPLES), 1).mean())


def temperature_for(listed: int) -> float:
    """A model follows a long list of labels less well than a short one, so its logprobs then count less."""
    return max(float(np.log(max(listed, 1))), 1.0)


def softmax(scores: Scores, temperature: float = 1.0) -> Scores:
    """Probabilities that sum to 1 along the last axis."""
    weights: Scores = np.exp((scores - scores.max(axis=-1, keepdims=True)) / temperature)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


# ---- A record's fields ----

# The figures are from SmolLM2-360M, on requests for music and buses, venues, receipts, orders and bands.

# A model too readily says "none", ends a list, or repeats another field's words. The probability of each is
# multiplied by this. For short requests, F1 was 0.68 without that, and from 0.70 to 0.72 with 0.15 to 0.4.
DISCOUNT = 0.25

# A model spreads some probability over poor wordings of a value that it has right. At a temperature of 1,
# fields were right more often than they claimed, by up to 0.3.
FIELD_TEMPERATURE = 0.7

# Even a model that is certain slips at times, so a field's probability is lowered by this share. Without it,
# one short record in three that 1.7B gave 0.8 or more had a wrong field. Examples refit the result.
SLIP = 0.05

ABSENT, UNKNOWN = -2, -1  # the places of these two in `beliefs`
_TINY = 1e-35  # keeps a probability's logarithm finite


def shares(weights: Scores, temperature: float = 1.0) -> Scores:
    """The weights as probabilities that sum to 1."""
    return softmax(np.log(weights.clip(_TINY)), temperature)


def without_prior(probabilities: Scores, blank: Scores) -> Scores:
    """Listed values are marked down by their probabilities for the blank text. Their sum stays as it was."""
    marked_down: Scores = shares(probabilities / (blank + _TINY) ** PRIOR_WEIGHT) * probabilities.sum()
    return marked_down


def share_made_up(spec: FieldSpec) -> float:
    """How much of what a model writes beside the candidates is made up, and not other words for one."""
    if spec.kind == "closed":
        return 0.0
    return DISCOUNT if spec.kind in ("number", "date") and not spec.may_lack else 1.0


def beliefs(candidates: Sequence[float], absent: float, unknown: float = 0.0, stray: float = 0.0) -> Scores:
    """Turn the model's probabilities into ours: one for each candidate, then for `ABSENT` and `UNKNOWN`.

    What is `unknown` lowers all the others. `stray` is the probability of words that the text lacks. A small
    model that finds no value often makes one up, so those count for absence. But if its "none" is far rarer
    than a slip, it has not followed the task, and they count as unknown.
    """
    for_absence = absent / (absent + SLIP**2)
    absent += stray * for_absence
    unknown += DISCOUNT * stray * (1 - for_absence)
    return shares(np.array([*candidates, DISCOUNT * absent, unknown]), FIELD_TEMPERATURE)


def item_beliefs(
    candidates: Sequence[float], absent: float, unknown: float, stray: float, more: float
) -> Scores:
    """For the first field of an item, which the model begins with the probability `more`.

    A small model ends a list early, and yet knows the next item when it is made to go on. So the surer it is
    of a candidate, the more its wish to end is discounted. A `stray` item is no sign of the end.
    """
    ending = (1 - more) * max(1 - max(candidates, default=0.0), DISCOUNT)
    return beliefs(
        [more * each for each in candidates], ending + more * absent, more * (unknown + DISCOUNT * stray)
    )


def favouring_near(candidates: Sequence[float], are_far: Sequence[bool]) -> list[float]:
    """A value outside an item's clause may be another item's, and is discounted as repeated words are."""
    weights = np.where(are_far, DISCOUNT**2, 1.0) * candidates
    return [float(share * sum(candidates)) for share in shares(weights)] if candidates else []


def may_go_on(more: float) -> bool:
    """Whether even a certain item would outweigh the list's end."""
    return bool(item_beliefs([1.0], 0.0, 0.0, 0.0, more)[ABSENT] < 0.5)


def jointly(first: Scores, second: Scores, clashes: Sequence[tuple[int, int]]) -> tuple[Scores, Scores]:
    """The beliefs about two fields, given the pairs of their candidates that would take the same words."""
    joint = np.outer(first, second)
    joint[tuple(zip(*clashes, strict=True))] *= DISCOUNT**2  # Either may be the one that repeats.
    joint /= joint.sum()
    return joint.sum(axis=1), joint.sum(axis=0)
