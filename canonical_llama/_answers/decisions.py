"""What is believed about each field, and how fields settle who gets words that both would take."""

from dataclasses import dataclass

from canonical_llama._answers import calibration
from canonical_llama._answers.calibration import ABSENT, UNKNOWN, Scores
from canonical_llama._answers.candidates import Candidate
from canonical_llama._answers.mentions import overlaps


@dataclass(eq=False)
class Decision:
    """The `beliefs` sum to 1. There is one for each candidate, and then for `ABSENT` and `UNKNOWN`."""

    candidates: list[Candidate]
    beliefs: Scores
    needed: bool  # If so, the field gets its best candidate even where absence is likelier.

    @property
    def best(self) -> Candidate | None:
        return self.candidates[int(self.beliefs[:ABSENT].argmax())] if self.candidates else None

    @property
    def absence(self) -> float:
        return float(self.beliefs[ABSENT])

    @property
    def seems_absent(self) -> bool:
        return self.absence >= float(self.beliefs[:ABSENT].max(initial=0.0))

    @property
    def chosen(self) -> Candidate | None:
        return None if self.seems_absent and not self.needed else self.best

    @property
    def probability(self) -> float:
        if self.chosen:
            return float(self.beliefs[:ABSENT].max())
        return 0.0 if self.needed else self.absence

    def others(self, best: Candidate) -> dict[Candidate, float]:
        """The beliefs in candidates that could stand in a list beside the best."""
        pairs = zip(self.candidates, self.beliefs.tolist(), strict=False)
        return {each: belief for each, belief in pairs if each is not best and not _clash(each, best)}

    def as_item(self, best: Candidate) -> "Decision":
        """A list's items may come in any order, so only candidates that overlap the best are its rivals."""
        others = self.others(best)
        rivals = [at for at, each in enumerate(self.candidates) if each not in others]
        beliefs = self.beliefs[[*rivals, ABSENT, UNKNOWN]]
        if total := beliefs[:ABSENT].sum():
            beliefs[:ABSENT] *= self.beliefs[:ABSENT].sum() / total
        return Decision([self.candidates[at] for at in rivals], beliefs, self.needed)


def _clash(first: Candidate, second: Candidate) -> bool:
    """Whether the text has no place for each apart from the other."""
    if not first.spans or not second.spans:
        return False
    return all(overlaps(one, [other]) for one in first.spans for other in second.spans)


def settled(first: Decision, second: Decision) -> tuple[Scores, Scores]:
    """The beliefs of each, given that two fields seldom have the same words."""
    quoting = [(at, each) for at, each in enumerate(second.candidates) if each.spans]
    clashes = [
        (row, column)
        for row, one in enumerate(first.candidates)
        for column, other in quoting
        if _clash(one, other)
    ]
    if not clashes:
        return first.beliefs, second.beliefs
    return calibration.jointly(first.beliefs, second.beliefs, clashes)
