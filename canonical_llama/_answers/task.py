"""One question that is put to many texts, and how those go through the model side by side."""

import contextlib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from llama_cpp import Llama

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.prefix import FewShotPrompt, Prefix
from canonical_llama._cache.pool import Pool
from canonical_llama._generation.driver import Job, Plan, Steps
from canonical_llama._generation.side_by_side import as_finished, in_order
from canonical_llama._native.compat import api
from canonical_llama._native.host import Model

_SLOTS = 192  # enough for passes of 64 tokens, from which attention is much faster on a CPU
_RECURRENT_SLOTS = 16  # each has a state of its own, which is large
_SPARE_CELLS = 1024  # for branches, and for more texts than the longest one
_BRANCH_CELLS = 3


class Task(ABC):
    prompt: FewShotPrompt
    slots_a_text = 5  # about as many branches as one text keeps
    is_prepared = False

    def prepare(self) -> Steps[None]:
        """Do the work that all texts share, unless it is done."""
        if not self.is_prepared:
            yield from self._prepare()
            self.is_prepared = True

    def answer(self, text: str) -> Steps[Answer]:
        """These steps are for another task to take, once it has prepared this one."""
        return self._answer(self.prompt.context(text), text)

    def job(self, text: str) -> Plan[Answer]:
        """For any `Scheduler` on the same model. It ends with an `error`, or with the answer as `result`."""

        def steps() -> Steps[Answer]:
            yield from self.prepare()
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
    def _answer(self, context: Prefix, text: str) -> Steps[Answer]: ...


class _Kept(NamedTuple):
    key: object
    task: Task
    pool: Pool


_KEPT: "weakref.WeakKeyDictionary[Llama, _Kept]" = weakref.WeakKeyDictionary()


def _pool_for(task: Task) -> Pool:
    model, capacity = task.prompt.model, task.prompt.capacity
    slots = _RECURRENT_SLOTS if model.is_recurrent else min(_SLOTS, api.llama_max_parallel_sequences())
    return Pool(model, slots, capacity + _SPARE_CELLS, capacity)


def _usual_cells(task: Task) -> int:
    """Short texts gain nothing from more cells than these."""
    return task.prompt.shared + 2 * _SPARE_CELLS


def _answers(task: Task, pool: Pool, texts: Iterable[str]) -> Iterator[Answer]:
    pool.budget = min(_usual_cells(task), pool.cells)

    def jobs() -> Iterator[tuple[tuple[int, Plan[Answer]], Job]]:
        for number, text in enumerate(texts):
            with pool.model.in_use():
                job = task.job(text)
            if not job.error:
                pool.budget = min(max(pool.budget, job.longest + _SPARE_CELLS), pool.cells)
            yield (number, job), job

    def fit_together(jobs: list[Job]) -> bool:
        """Texts that crowd each other out would be evaluated again for each level of their answers."""
        cells = task.prompt.shared + sum(job.longest - task.prompt.shared for job in jobs)
        return task.is_prepared and len(jobs) * task.slots_a_text <= pool.slots and cells <= pool.budget

    for job in in_order(as_finished(pool, jobs(), pool.slots, fit_together)):
        pool.model.check_open()
        yield Answer(error=job.error) if job.error else job.result


def _each(task: Task, texts: Iterator[str]) -> Iterator[Answer]:
    with contextlib.closing(_pool_for(task)) as pool:
        yield from _answers(task, pool, texts)


def _one(llm: Llama, text: str, make: Callable[[Model], Task], key: object) -> Answer:
    """The task and its cache are kept for the next call, so that a loop of calls prepares it once."""
    kept = _KEPT.pop(llm, None)
    if kept and kept.key != key:
        kept.pool.close()
    if not kept or kept.key != key:
        task = make(Model(cast(Llama, weakref.proxy(llm))))
        kept = _Kept(key, task, _pool_for(task))
    [answer] = _answers(kept.task, kept.pool, [text])
    if kept.pool.context.has_grown and kept.pool.context.size > _usual_cells(kept.task):
        kept.pool.close()  # The memory that a long text took is given back.
    _KEPT[llm] = kept
    if answer.error:
        raise answer.error
    return answer


def run(llm: Llama, texts: str | Iterable[str], make: Callable[[Model], Task], key: object) -> Any:
    """Tasks with the same `key` are the same."""
    model = Model(llm)
    is_table = hasattr(texts, "columns")  # Iterating over one would give the names of its columns.
    if is_table or isinstance(texts, bytes | Mapping):
        raise TypeError(
            f"texts must be a string, or a list or one column of them, not {type(texts).__name__}"
        )
    with model.in_use():
        return _one(llm, texts, make, key) if isinstance(texts, str) else _each(make(model), iter(texts))
