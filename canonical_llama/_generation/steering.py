"""What the caller does to the logits: processors, bias and penalties. They see tokens as drawn."""

from collections.abc import Sequence

import numpy as np

from canonical_llama._checking.tables import Tables
from canonical_llama._native.host import Candidates, Chain, Ids, Logits, Model, listed
from canonical_llama._native.library import Pointer, ffi
from canonical_llama._requests.settings import Sampling

_BAN = -100  # the bias that OpenAI's API calls one


class Steering:
    def __init__(self, model: Model, tables: Tables, sampling: Sampling, output: Sequence[int]) -> None:
        """`output` is what penalties have counted so far."""
        self._criteria, self._scale = sampling.stopping_criteria, sampling.logit_scale
        self._least = np.inf if sampling.ignores_end else sampling.min_tokens
        self._processors = list(sampling.logits_processor or ())
        bias = {int(token): float(value) for token, value in (sampling.logit_bias or {}).items()}
        self._biased, self._bias = tables.ids(bias), np.array(list(bias.values()), np.float32)
        self.banned = [token for token, value in bias.items() if value <= _BAN]
        last = model.llm.last_n_tokens_size if sampling.repeat_last_n is None else sampling.repeat_last_n
        self._penalties = sampling.penalties and Chain().add_penalties(tables.size, last, *sampling.penalties)
        self._counted: set[int] = set()
        self._count(output)
        self._tables, self._is_blind = tables, False
        self._seen = 0  # drawn tokens
        self.needs_every_row = bool(self._processors or self._criteria)
        repeat, *others = sampling.penalties or (1, 0, 0)
        needs_all = self.needs_every_row or repeat < 1 or min(others) < 0 or len(bias) > tables.size / 2
        # The tokens whose logits must be known beside the highest ones; None is all.
        self.may_raise = None if needs_all else [token for token, value in bias.items() if value > 0]
        self.is_idle = not (
            self.needs_every_row or bias or self._penalties or self._least or self._scale != 1
        )

    def _count(self, tokens: Sequence[int]) -> None:
        if self._penalties:
            self._counted.update(tokens)
            for token in tokens:
                self._penalties.accept(token)

    def _strike_unseen(self, adjusted: Logits) -> None:
        """A format enforcer that reads tokens with `Llama.detokenize` permits those that look empty."""
        if not self._is_blind and (left := np.count_nonzero(adjusted > -np.inf)) < len(adjusted) / 2:
            unseen = self._tables.unseen
            permitted = np.count_nonzero(adjusted[unseen] > -np.inf)
            self._is_blind = bool(max(len(unseen) - 1, 2) <= permitted < left)  # it may know BOS
        if self._is_blind:
            adjusted[self._tables.unseen] = -np.inf

    def stops(self, step: Pointer, logits: Logits) -> bool:
        return bool(self._criteria and self._criteria(_drawn(step, step.drawn_count), logits))

    def adjust(self, step: Pointer, start: int, logits: Logits) -> Logits | None:
        """None if there is nothing to do. `start` is the length of the prompt."""
        seen, self._seen = self._seen or start - 1, step.drawn_count
        self._count(listed(step.drawn, max(seen, start), self._seen))
        is_early = step.count - step.start < self._least
        if not (self._processors or self._biased or self._counted or is_early or self._scale != 1):
            return None
        adjusted = logits.copy()
        # Healing can add several ids at once, and a processor expects one a call.
        for length in range(seen + 1, self._seen + 1) if self._processors else ():
            adjusted[:] = logits
            for processor in self._processors:
                adjusted[:] = processor(_drawn(step, length), adjusted)
        if self._processors:
            self._strike_unseen(adjusted)
        return self._with_bias_and_penalties(adjusted, is_early)

    def adjust_draft(self, step: Pointer, logits: Logits) -> Logits:
        """A draft's row gets the bias and penalties as they stand. Processors never see it."""
        return self._with_bias_and_penalties(logits.copy(), step.count - step.start < self._least)

    def _with_bias_and_penalties(self, adjusted: Logits, is_early: bool) -> Logits:
        if self._scale != 1:
            adjusted *= self._scale
        adjusted[self._biased] += self._bias
        if self._penalties and (counted := list(self._counted)):
            self._penalties.apply(candidates := Candidates(counted, adjusted[counted]))
            adjusted[counted] = candidates.logits
        if is_early:
            adjusted[self._tables.enders] = -np.inf
        return adjusted


def _drawn(step: Pointer, length: int) -> Ids:
    return np.frombuffer(ffi.buffer(step.drawn, 4 * length), np.intc).copy()
