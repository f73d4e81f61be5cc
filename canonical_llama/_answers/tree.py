"""Weighs values that can be listed. Their tokens form a tree, which is evaluated a level at a time."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from canonical_llama._answers.calibration import PRIOR_WEIGHT, Scores
from canonical_llama._answers.prefix import Branch, Prefix
from canonical_llama._checking.position import shared_prefix
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Logits

Node = tuple[int, ...]

REACH = 2.3  # This is in nats. A value that cannot get a tenth of the best one's probability is out of reach.
_LEAST = -60.0  # This logprob is as good as impossible, and still a number.


class Tree:
    def __init__(self, prefix: Prefix, values: Sequence[str]) -> None:
        """It serves all prefixes that end as this one does. No value may be the beginning of another."""
        spellings = [prefix.spell(value) for value in values]
        self.stem = spellings[0][: shared_prefix(min(spellings), max(spellings))]
        self._leaves = [tuple(ids[len(self.stem) :]) for ids in spellings]
        self._children: dict[Node, set[int]] = {}
        for leaf in self._leaves:
            for depth, token in enumerate(leaf):
                self._children.setdefault(leaf[:depth], set()).add(token)
        self._prior: dict[Node, float] = {}

    def learn_prior(self, *neutral: Prefix) -> Steps[None]:
        """A small model has favourites. They are marked down by texts that together favour no value."""
        prior: dict[Node, float] = {}
        for prefix in neutral:
            logprobs: dict[Node, float] = {}
            while forks := {node for node in self._reached(logprobs) if node in self._children}:
                yield self._branches(prefix, forks, logprobs)
            for node, logprob in logprobs.items():
                prior[node] = prior.get(node, 0.0) + PRIOR_WEIGHT * logprob / len(neutral)
        self._prior = prior

    def weigh(
        self, prefix: Prefix, other_scores: Callable[[Logits], Scores] | None = None, weight: float = 1.0
    ) -> Steps[Scores]:
        """Return each value's logprob after the stem, less its prior.

        The caller will multiply that by `weight`, and add what `other_scores` makes of the first logprobs.
        A value is left unfinished only if it would then be out of reach even were its other tokens certain.
        It keeps the score that it had.
        """
        logprobs: dict[Node, float] = {}
        others, whole_priors = np.zeros(len(self._leaves)), self._priors(self._leaves)

        def take_first(first_logprobs: Logits) -> None:
            if other_scores:
                others[:] = other_scores(first_logprobs)

        while True:
            reached = self._reached(logprobs)
            so_far = np.array([logprobs.get(node, 0.0) for node in reached])
            scores: Scores = so_far - self._priors(reached)
            at_most = weight * (so_far - whole_priors) + others
            hopeful = np.flatnonzero(at_most >= (weight * scores + others).max() - REACH)
            if not (forks := {reached[at] for at in hopeful if reached[at] in self._children}):
                return scores
            yield self._branches(prefix, forks, logprobs, take_first)

    def _priors(self, nodes: Sequence[Node]) -> Scores:
        return np.array([self._prior.get(node, 0.0) for node in nodes])

    def _reached(self, logprobs: dict[Node, float]) -> list[Node]:
        """Return for each value its longest beginning whose logprob is known."""
        reached = []
        for leaf in self._leaves:
            length = 0
            while length < len(leaf) and leaf[: length + 1] in logprobs:
                length += 1
            reached.append(leaf[:length])
        return reached

    def _branches(
        self,
        prefix: Prefix,
        forks: set[Node],
        known: dict[Node, float],
        take_first: Callable[[Logits], None] = lambda _: None,
    ) -> list[Branch]:
        """Return the jobs that add to `known` what follows these nodes, up to the next forks."""

        def take(start: Node, run: Node, count: int, logprobs: Logits) -> None:
            node = start + run[:count]
            if not node:
                take_first(logprobs)
            for token in self._children[node]:
                known[(*node, token)] = known.get(node, 0.0) + max(float(logprobs[token]), _LEAST)

        runs = {node: self._run_from(node) for node in sorted(forks)}
        return [
            Branch(prefix.after([*self.stem, *node]), run, partial(take, node, run))
            for node, run in runs.items()
        ]

    def _run_from(self, node: Node) -> Node:
        """The tokens up to the next fork, which one pass can evaluate together."""
        run: Node = ()
        while len(children := self._children[node + run]) == 1 and (*node, *run, *children) in self._children:
            run += tuple(children)
        return run
