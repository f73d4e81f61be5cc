"""Weighs values that can be listed. Their tokens form a tree, which is evaluated a level at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from canonical_llama._answers.calibration import BLANK as BLANK
from canonical_llama._answers.calibration import PRIOR_WEIGHT, Scores, softmax
from canonical_llama._answers.prefix import Branch, Prefix
from canonical_llama._checking.position import shared_prefix
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Logits

Node = tuple[int, ...]

REACH = 3.0  # nats behind the best at which a value is left unfinished
_END = -1  # stands for all tokens that end a line
_LEAST = -60.0  # a logprob that is as good as impossible, and still a number
shares = softmax


class Tree:
    def __init__(self, context: Prefix, values: Sequence[str], *, ends_line: bool) -> None:
        """For contexts that end as this one does. Unless it `ends_line`, a value has its own closing mark."""
        end = [_END] if ends_line else []
        spellings = [context.spell(value) + end for value in values]
        self.stem = spellings[0][: shared_prefix(min(spellings), max(spellings))]
        self._leaves = [tuple(ids[len(self.stem) :]) for ids in spellings]
        self._children: dict[Node, set[int]] = {}
        for leaf in self._leaves:
            for depth, token in enumerate(leaf):
                self._children.setdefault(leaf[:depth], set()).add(token)
        self._prior: dict[Node, float] = {}

    def learn_prior(self, blank: Prefix) -> Steps[None]:
        """A small model has favourites, which it names whatever the text. They are marked down."""
        logprobs: dict[Node, float] = {}
        yield from self._explore(blank, logprobs, {}, math.inf, None)
        self._prior = {node: PRIOR_WEIGHT * logprob for node, logprob in logprobs.items()}

    def weigh(self, context: Prefix, hint: Callable[[Logits], Scores] | None = None) -> Steps[Scores]:
        """Each value's logprob after the stem, less its prior, plus what `hint` makes of the first logprobs.

        A value that is left unfinished keeps the score that it had.
        """
        return self._explore(context, {}, self._prior, REACH, hint)

    def _explore(
        self,
        context: Prefix,
        known: dict[Node, float],
        prior: dict[Node, float],
        reach: float,
        hint: Callable[[Logits], Scores] | None,
    ) -> Steps[Scores]:
        hints = np.zeros(len(self._leaves))
        reached: list[Node] = [()] * len(self._leaves)

        def take(start: Node, run: Node, count: int, logprobs: Logits) -> None:
            node = start + run[:count]
            if hint and not node:
                hints[:] = hint(logprobs)
            for token in self._children[node]:
                step = np.logaddexp.reduce(logprobs[context.prompt.endings if token == _END else [token]])
                known[(*node, token)] = known.get(node, 0.0) + max(float(step), _LEAST)

        while True:
            for at, leaf in enumerate(self._leaves):
                while reached[at] != leaf and leaf[: len(reached[at]) + 1] in known:
                    reached[at] = leaf[: len(reached[at]) + 1]
            scores = hints + [known.get(node, 0.0) - prior.get(node, 0.0) for node in reached]
            hopeful = (reached[at] for at in np.flatnonzero(scores >= scores.max() - reach))
            runs = {node: self._run_from(node) for node in hopeful if node in self._children}
            if not runs:
                return scores
            yield [
                Branch(context.after([*self.stem, *node]), run, partial(take, node, run))
                for node, run in runs.items()
            ]

    def _run_from(self, node: Node) -> Node:
        """The tokens up to the next fork, which one pass can evaluate together."""
        run: Node = ()
        while len(children := self._children[node + run]) == 1 and (*node, *run, *children) in self._children:
            run += tuple(children)
        return run
