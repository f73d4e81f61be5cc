"""Runs a stream of jobs, as many at a time as a pool has slots."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from canonical_llama._cache.pool import Pool
from canonical_llama._generation.driver import Job
from canonical_llama._generation.scheduler import Scheduler

_Key = TypeVar("_Key")


def as_finished(
    pool: Pool, jobs: Iterable[tuple[_Key, Job | None]], most_ahead: int = sys.maxsize
) -> Iterator[_Key]:
    """Each key, once its job is done or has failed. None is read `most_ahead` past one that is under way."""
    scheduler, unread = Scheduler(pool), enumerate(jobs)
    live: dict[int, tuple[_Key, Job | None]] = {}
    following, is_read, failure = 0, False, None
    while live or not is_read:
        if not is_read and len(live) < pool.slots and following - min(live, default=following) < most_ahead:
            try:
                following, live[following] = next(unread)
            except Exception as error:  # what is under way is still delivered
                is_read, failure = True, None if isinstance(error, StopIteration) else error
            else:
                if job := live[following][1]:
                    scheduler.add(job)
        else:
            scheduler.advance()
        for number in [number for number, (_, job) in live.items() if not job or job.error or job.is_done]:
            yield live.pop(number)[0]
    if failure:
        raise failure
