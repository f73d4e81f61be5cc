"""Keeps a `Llama`'s cache in step with a token sequence that may be rewritten."""

from array import array
from collections.abc import Sequence

import numpy as np

from canonical_llama._checking.position import shared_prefix
from canonical_llama._generation.device import Device
from canonical_llama._native.host import Engine, Logits


class Context:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.device: Device | None = None
        self.reused: int | None = None  # cached tokens that the first evaluation kept
        self._has_evaluated = False

    def leave_device(self) -> None:
        if self.device:
            self.device.remove()
            self.device = None

    def _evaluate(self, ids: Sequence[int], keep: int, drafts: Sequence[int] = ()) -> None:
        if len(ids) > self.engine.capacity:
            raise ValueError(f"{len(ids)} tokens exceed the context window of {self.engine.capacity}")
        if not self.engine.trim(keep):
            self.engine.trim(keep := 0)
        self.reused = keep if self.reused is None else self.reused
        self.engine.evaluate([*ids[keep:], *drafts])
        self._has_evaluated = True

    def _cached_part(self, ids: Sequence[int]) -> int:
        cached = self.engine.cached
        extends = array("i", ids).tobytes().startswith(cached.tobytes())  # true of nearly every step
        return len(cached) if extends else shared_prefix(cached, ids)

    def include(self, ids: Sequence[int]) -> None:
        """Make the cache start with `ids`."""
        self.engine.check_open()
        keep = self._cached_part(ids)
        if keep < len(ids):
            self._evaluate(ids, keep)

    def advance(self, ids: Sequence[int]) -> None:
        """Get ready to predict what follows `ids`."""
        engine = self.engine
        engine.check_open()
        keep = self._cached_part(ids)
        drafter = engine.llm.draft_model if self._has_evaluated else None
        if keep == len(ids):
            fresh = len(engine.cached) == keep and engine.logits_are_fresh(if_unknown=self._has_evaluated)
            if fresh or (drafter is not None and len(engine.cached) > keep):
                self.reused = keep if self.reused is None else self.reused
                return
        drafts: list[int] = []
        if drafter is not None:
            room = min(engine.capacity, len(engine.llm.scores)) - len(ids)
            drafts = np.asarray(drafter(np.array(ids, np.intc)), int)[: max(room, 0)].tolist()
        self._evaluate(ids, min(keep, len(ids) - 1), drafts)

    def logits(self, length: int) -> Logits:
        """After `advance` with that many ids."""
        if self.device:
            return self.device.logits()
        drafted = length < len(self.engine.cached)
        logits: Logits = self.engine.llm.scores[length - 1] if drafted else self.engine.logits()
        return logits
