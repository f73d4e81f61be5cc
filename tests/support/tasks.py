"""Runs one job of `choose` or `extract` to its end."""

import contextlib

from canonical_llama._cache.pool import Pool
from canonical_llama._generation.scheduler import Scheduler
from canonical_llama._native.host import Model


def finished(llm, job, slots=8):
    with contextlib.closing(Pool(Model(llm), slots, 256, 256)) as pool:
        scheduler = Scheduler(pool)
        scheduler.add(job)
        while scheduler:
            scheduler.advance()
    assert job.error is None
    return job.result
