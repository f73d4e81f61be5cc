"""One request's sampler chain: processors, bias, penalties and grammar, then the C plugin."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from canonical_llama._checking.position import Position
from canonical_llama._checking.sampler import new_sampler
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.device import Device
from canonical_llama._generation.report import Event, Log
from canonical_llama._generation.settings import Sampling
from canonical_llama._native import host
from canonical_llama._native.host import Candidates, Chain, Logits
from canonical_llama._native.library import check, ffi, lib


class Drawer:
    def __init__(self, engine: host.Engine, tables: Tables, sampling: Sampling, log: Log) -> None:
        self._tables, self._log = tables, log
        self._processors = list(sampling.logits_processor or ())
        bias = sampling.logit_bias or {}
        self._biased = tables.ids(map(int, bias))
        self._bias = np.array(list(bias.values()), np.float32)
        self._ahead: tuple[list[int], Logits] | None = None
        self._penalties = self._grammar = None
        if sampling.penalties:
            self._penalties = Chain().add_penalties(
                tables.size, engine.llm.last_n_tokens_size, *sampling.penalties
            )
        if sampling.grammar is not None:
            self._grammar = Chain().add(engine.grammar_sampler(sampling.grammar))
        self._sampler = new_sampler(tables, engine.seed, **sampling.selection())
        self._plugin = Chain().add(host.as_host_sampler(self._sampler))
        self._learns = bool(sampling.selection()["mirostat"])
        self._candidates = Candidates(np.arange(tables.size), 0)

    @property
    def adjusts(self) -> bool:
        return bool(self._processors or self._biased)

    def _adjusted(self, ids: Sequence[int], logits: Logits) -> Logits:
        """The logits after the user's processors and bias."""
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[0] == list(ids):
            return ahead[1]
        if self.adjusts:
            logits = logits.copy()
            for processor in self._processors:
                logits[:] = processor(np.array(ids, np.intc), logits)
            logits[self._biased] += self._bias
        return logits

    def adjust_ahead(self, ids: Sequence[int], logits: Logits) -> Logits:
        """Keeps the result for the next `load`, since a processor may count its calls."""
        self._ahead = list(ids), self._adjusted(ids, logits)
        if not self._ahead[1].max() > -np.inf:
            check(lib.CL_BAD_LOGITS)
        return self._ahead[1]

    def load(self, ids: Sequence[int], logits: Logits) -> None:
        """Prepare the candidates for one or more draws."""
        scores = self._candidates.logits
        scores[:] = self._adjusted(ids, logits)
        if self._penalties:
            self._penalties.apply(self._candidates)
        if self._grammar:
            self._grammar.apply(self._candidates)
            # The grammar reads a control token's text, but the output would not show it.
            hidden = self._tables.hidden_midway
            if np.count_nonzero(scores > -np.inf) > np.count_nonzero(scores[hidden] > -np.inf):
                scores[hidden] = -np.inf

    def strike(self, token: int) -> bool:
        """Take a token out of what was loaded. Returns whether any is left."""
        self._candidates.logits[token] = -np.inf
        return bool(self._candidates.logits.max() > -np.inf)

    def draw(self, position: Position | None, step: int, index: int, device: Device | None = None) -> int:
        """Draw the token at `index` from what was loaded, or from the device. No position allows all."""
        lib.clpy_sampler_aim(self._sampler, position.pointer if position else ffi.NULL, step, True)
        if device:
            device.draw(self._sampler, self._candidates.data)
        else:
            self._plugin.apply(self._candidates)
        outcome = lib.clpy_sampler_outcome(self._sampler)
        self._log.checks += outcome.checks
        check(outcome.status)
        if outcome.rejected_count:
            rejected = tuple(ffi.unpack(outcome.rejected, outcome.rejected_count))
            self._log.rejections.append(Event(index, "rejected", "would have been drawn", rejected))
        if outcome.mostly_rejected:
            self._log.note(index, "mostly_rejected", "over half of the model's probability was not allowed")
        return int(outcome.token)

    def draw_among(
        self, position: Position, step: int, tokens: npt.ArrayLike, logits: npt.ArrayLike
    ) -> int | None:
        """Draw from a few tokens, with nothing adjusted or reported. None if none of them can be."""
        lib.clpy_sampler_aim(self._sampler, position.pointer, step, False)
        self._plugin.apply(Candidates(tokens, logits))
        outcome = lib.clpy_sampler_outcome(self._sampler)
        return None if outcome.status else int(outcome.token)

    def accept(self, token: int) -> None:
        for chain in (self._penalties, self._grammar, self._learns and self._plugin):
            if chain:
                chain.accept(token)

    def recount_penalties(self, output: Sequence[int]) -> None:
        """After a rewrite. The grammar reads text, which has not changed."""
        if self._penalties:
            self._penalties.reset()
            for token in output:
                self._penalties.accept(token)

    def rewind_grammar(self, output: Sequence[int]) -> None:
        """After drawn tokens were discarded."""
        if self._grammar:
            self._grammar.reset()
            for token in output:
                candidate = Candidates([token], 0)
                self._grammar.apply(candidate)
                if candidate.logits[0] < 0:  # accepting it would abort the process
                    raise ValueError("the grammar cannot resume after tokens were sent")
                self._grammar.accept(token)
