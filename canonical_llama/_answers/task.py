"""One question that is put to many texts, and how those go through the model side by side."""

import contextlib
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from llama_cpp import Llama

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.context import Context, Prompt
from canonical_llama._cache.pool import Pool, cells_like_the_llamas
from canonical_llama._generation.driver import Plan, Steps
from canonical_llama._generation.scheduler import Scheduler
from canonical_llama._native.compat import api
from canonical_llama._native.host import Model

_SLOTS = 192  # enough for passes of 64 tokens, from which attention is much faster on a CPU
_RECURRENT_SLOTS = 16  # each has a state of its own, which is large
_SPARE_CELLS = 1024  # for branches, and for more texts than the longest one
_BRANCH_CELLS = 3
_KEPT: "weakref.WeakKeyDictionary[Llama, tuple[object, Task, Pool]]" = weakref.WeakKeyDictionary()


class Task(ABC):
    prompt: Prompt
    slots_a_text = 5  # about as many branches as one text keeps
    is_prepared = False

    def job(self, text: str) -> Plan[Answer]:
        """For any `Scheduler` on the same model. It ends with an `error`, or with the answer as `result`."""

        def steps() -> Steps[Answer]:
            if not self.is_prepared:
                yield from self._prepare()
                self.is_prepared = True
            return (yield from self._answer(context, text))

        job = Plan(steps())
        try:
            context = self.prompt.context(text)
            job.longest = len(context.ids) + _BRANCH_CELLS * self.slots_a_text
        except (TypeError, ValueError) as error:
            job.error = error
        return job

    @abstractmethod
    def _prepare(self) -> Steps[None]:
        """Learn what holds for all texts. Several jobs may do so at once."""

    @abstractmethod
    def _answer(self, context: Context, text: str) -> Steps[Answer]: ...


def _pool_for(task: Task) -> Pool:
    model, capacity = task.prompt.model, task.prompt.capacity
    model.check_open()
    cells = cells_like_the_llamas(model, capacity + _SPARE_CELLS)
    slots = _RECURRENT_SLOTS if model.is_recurrent else min(_SLOTS, api.llama_max_parallel_sequences())
    return Pool(model, slots, cells, min(capacity, cells))


def _fits(task: Task, pool: Pool, jobs: list[Plan[Answer]]) -> bool:
    """Texts that crowd each other out would be evaluated again for each level of their answers."""
    cells = task.prompt.shared + sum(job.longest - task.prompt.shared for job in jobs)
    return task.is_prepared and len(jobs) * task.slots_a_text <= pool.slots and cells <= pool.cells


def _in_order(task: Task, pool: Pool, texts: Iterator[str]) -> Iterator[Answer]:
    scheduler, live = Scheduler(pool), deque[Plan[Answer]]()
    is_read, failure, following = False, None, None
    while live or following or not is_read:
        working = [job for job in live if not (job.is_done or job.error)]
        if live and (live[0].is_done or live[0].error):
            job = live.popleft()
            yield Answer(error=job.error) if job.error else job.result
        elif not (following or is_read) and len(live) < pool.slots:
            try:
                following = task.job(next(texts))
            except Exception as error:  # what is under way is still delivered
                is_read, failure = True, None if isinstance(error, StopIteration) else error
        elif following and (not working or _fits(task, pool, [*working, following])):
            live.append(following)
            scheduler.add(following)
            following = None
        else:
            scheduler.advance()
    if failure:
        raise failure


def _each(task: Task, texts: Iterator[str]) -> Iterator[Answer]:
    with contextlib.closing(_pool_for(task)) as pool:
        yield from _in_order(task, pool, texts)


def _one(llm: Llama, text: str, make: Callable[[Model], Task], key: object) -> Answer:
    """The task and its cache are kept for the next call, so that a loop of calls prepares it once."""
    kept = _KEPT.pop(llm, None)
    if kept and kept[0] != key:
        kept[2].close()
    if not kept or kept[0] != key:
        task = make(Model(cast(Llama, weakref.proxy(llm))))
        kept = key, task, _pool_for(task)
    [answer] = _in_order(kept[1], kept[2], iter([text]))
    _KEPT[llm] = kept
    if answer.error:
        raise answer.error
    return answer


def run(llm: Llama, texts: str | Iterable[str], make: Callable[[Model], Task], key: object) -> Any:
    """Tasks with the same `key` are the same."""
    model = Model(llm)
    if isinstance(texts, bytes):
        raise TypeError("texts must be a string, or an iterable of strings, not bytes")
    return _one(llm, texts, make, key) if isinstance(texts, str) else _each(make(model), iter(texts))
