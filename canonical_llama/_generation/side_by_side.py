"""Feeds a stream of jobs to a scheduler, as many at a time as its pool has slots."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from canonical_llama._cache.pool import Pool
from canonical_llama._generation.driver import Job
from canonical_llama._generation.scheduler import Scheduler

_T = TypeVar("_T")


def as_finished(
    pool: Pool,
    jobs: Iterable[tuple[_T, Job | None]],
    most_ahead: int = sys.maxsize,
    fit_together: Callable[[list[Job]], bool] = lambda _jobs: True,
) -> Iterator[_T]:
    """Yield the key beside each job, once that job is done or has failed.

    No job is read `most_ahead` past one that is under way, and one starts only if it would `fit_together`
    with those. If reading a job raises, those that are under way are delivered first.
    """
    scheduler, unread = Scheduler(pool), enumerate(jobs)
    running: dict[int, tuple[_T, Job]] = {}
    waiting: tuple[_T, Job] | None = None
    number, is_read, failure = 0, False, None

    def is_full() -> bool:
        return len(running) >= pool.slots or number - min(running, default=number) >= most_ahead

    while running or waiting or not is_read:
        pool.model.check_open()  # The caller may have closed it since the last key.
        if waiting and (not running or fit_together([*(job for _, job in running.values()), waiting[1]])):
            with pool.model.in_use():
                scheduler.add(waiting[1])
            running[number], waiting = waiting, None
        elif waiting or is_read or is_full():
            scheduler.advance()
        else:
            try:
                number, (key, job) = next(unread)
            except Exception as error:
                is_read, failure = True, None if isinstance(error, StopIteration) else error
                continue
            pool.model.check_open()
            if job and not job.error:
                waiting = key, job
            else:
                yield key
        for finished in [at for at, (_, each) in running.items() if each.error or each.is_done]:
            yield running.pop(finished)[0]
    if failure:
        raise failure


def in_order(numbered: Iterable[tuple[int, _T]]) -> Iterator[_T]:
    """Yield values that come with the numbers from 0 on, in the order of those."""
    early, following = dict[int, _T](), 0
    for number, value in numbered:
        early[number] = value
        while following in early:
            yield early.pop(following)
            following += 1
