"""Has a draft model guess what a sequence will draw next."""

from collections.abc import Callable

from canonical_llama._cache.cache import Rows
from canonical_llama._cache.draft import DraftPool
from canonical_llama._generation.driver import Driver, Job, Need
from canonical_llama._generation.sequence import Sequence
from canonical_llama._native.library import Pointer

Adjust = Callable[[Pointer], Pointer]


class _Draft(Job):
    def __init__(self, pool: DraftPool, sequence: Sequence, adjust: Adjust) -> None:
        self._pool, self._sequence, self._adjust = pool, sequence, adjust
        self._has_failed = False
        self.has_read_prompt = True  # So its short passes run on the threads for generation.

    @property
    def is_done(self) -> bool:
        step = self._sequence.step
        return self._has_failed or bool(step.end or step.context_count > self._pool.capacity)

    def need(self) -> Need:
        step = self._sequence.step
        return Need(step.context, step.context_count, [step.row])

    def read(self, rows: Rows, *, complete: bool) -> None:
        if complete:
            row = self._pool.as_targets_row(rows[self._sequence.step.row])
            try:
                self._sequence.read(row, self._adjust(row))
            except (ValueError, RuntimeError):  # The draft is stuck, but the model may draw otherwise.
                self._has_failed = True


def add_draft(sequence: Sequence, pool: DraftPool, slot: int, adjust: Adjust) -> None:
    """Put the draft's tokens into the sequence's next batch, if the engine expects that to pay."""
    if not pool.model.is_open:
        raise ValueError("the draft's Llama is closed")
    step = sequence.step
    if step.context_count > pool.capacity:  # A LongRoPE draft's context can be shorter than the model's.
        return
    if draft := sequence.draft(pool.shared(slot, step.context, step.context_count)):
        job, driver = _Draft(pool, draft, adjust), Driver(pool, slot)
        driver.add(job)
        while not job.is_done:
            driver.advance()
            if job.error:
                raise job.error
        sequence.take_draft(draft)
