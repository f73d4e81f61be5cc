"""Keeps a `Llama`'s cache in step with a sequence, and fetches the rows of logits that it asks for."""

import sys
from collections.abc import Sequence

from canonical_llama._generation.sequence import listed
from canonical_llama._native.checkpoints import Checkpoints
from canonical_llama._native.host import Engine
from canonical_llama._native.library import Pointer, ffi

Rows = dict[int, Pointer]  # by position


class Memory:
    """What lasts from one call to the next, besides the cache itself."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.checkpoints = Checkpoints(engine) if engine.is_recurrent else None
        # Stock Llama needs no pass for a prompt that it has just read, so healing must not either.
        self.prompt, self.prompt_rows = b"", Rows()

    def forget(self) -> None:
        self.prompt = b""
        if self.checkpoints:
            self.checkpoints.forget()


class Context:
    def __init__(self, memory: Memory, fixed: int = 0) -> None:
        """The first `fixed` tokens hold images, so their ids mean nothing."""
        self._memory, self._engine, self._fixed = memory, memory.engine, fixed
        self.reused = sys.maxsize  # tokens before the first that was evaluated

    def earliest_reachable(self, prompt: list[int]) -> int:
        """The first position that can be evaluated again at no great cost."""
        engine, checkpoints = self._engine, self._memory.checkpoints
        cached = engine.llm.n_tokens
        if checkpoints and engine.cached_part(prompt, len(prompt)) == cached:
            return max(min([*checkpoints.lengths(), cached]), self._fixed)
        return self._fixed

    def _rewind(self, keep: int) -> int:
        """Keep that many tokens, or as many as the model can."""
        engine, checkpoints = self._engine, self._memory.checkpoints
        if keep < self._fixed or not (engine.trim(keep) or (checkpoints and checkpoints.restore(keep))):
            if self._fixed:
                raise ValueError("the cache no longer holds this prompt's images; make the call again")
            engine.trim(0)
        return int(engine.llm.n_tokens)

    def _copy(self, row: Pointer) -> Pointer:
        return ffi.from_buffer("float[]", self._engine.as_array(row).copy())

    def _evaluate(
        self, ids: Pointer, keep: int, count: int, wanted: Sequence[int], floor: int | None
    ) -> Rows:
        engine, rows = self._engine, Rows()
        checkpoints = None if floor is None else self._memory.checkpoints
        start = self._rewind(keep)
        self.reused = min(self.reused, start)
        while start < count:
            end = min(start + engine.llm.n_batch, count)
            if checkpoints and (due := checkpoints.next_wanted(floor or 0)) is not None:
                if due == start:
                    checkpoints.save()
                else:
                    end = min(end, due)
            if rows:  # the next batch overwrites them
                rows = {at: self._copy(row) for at, row in rows.items()}
            outputs = [at - start for at in wanted if start <= at < end]
            engine.evaluate(
                listed(ids, start, end), [offset for offset in outputs if start + offset < end - 1]
            )
            if not engine.device_chain:
                rows |= {start + offset: engine.row(offset) for offset in outputs}
            start = end
        return rows

    def rows_for(self, step: Pointer, floor: int | None, *, remember: bool = False) -> Rows:
        """Evaluate a step's batch. No later one takes back tokens before `floor`; None means not any."""
        engine, memory, count = self._engine, self._memory, step.context_count
        wanted, shared = ffi.unpack(step.rows, step.row_count), engine.cached_part(step.context, count)
        first = wanted[0]
        if first == shared == count - 1 == engine.llm.n_tokens and not (remember or memory.checkpoints):
            self.reused = min(self.reused, first)  # the commonest step: one more token
            engine.evaluate([step.context[first]])
            return {} if engine.device_chain else {first: engine.row()}
        if remember:
            prompt = ffi.buffer(step.context, 4 * count)[:]
            if shared < count or prompt != memory.prompt or list(memory.prompt_rows) != wanted:
                memory.prompt = b""
                rows = self.rows_for(step, floor if floor is None else min(floor, first))
                memory.prompt, memory.prompt_rows = prompt, {at: self._copy(rows[at]) for at in wanted}
            return memory.prompt_rows
        if first + 1 == shared == engine.llm.n_tokens and (
            first < self._fixed or (engine.logits_are_fresh(if_unknown=False) and not engine.device_chain)
        ):
            row = self._copy(engine.row())
            return {first: row} | self._evaluate(step.context, shared, count, wanted[1:], floor)
        return self._evaluate(step.context, min(shared, first), count, wanted, floor)

    def include(self, ids: Pointer, count: int) -> None:
        """Make the cache start with these ids."""
        self._engine.check_open()
        shared = self._engine.cached_part(ids, count)
        if shared < count:
            self._evaluate(ids, shared, count, (), None)

    def settle(self, ids: Pointer, least: int, most: int) -> bool:
        """Leave the cache holding from `least` to `most` of these ids. False if it cannot go back."""
        engine, checkpoints = self._engine, self._memory.checkpoints
        engine.check_open()
        shared = engine.cached_part(ids, most)
        if not (engine.trim(shared) or (checkpoints and checkpoints.restore(shared))):
            return False
        self.include(ids, least)
        return True
