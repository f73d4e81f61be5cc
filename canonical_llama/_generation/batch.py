"""`batch`: many different requests side by side."""

import contextlib
import operator
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from llama_cpp import Llama

from canonical_llama._cache.own import OwnCache
from canonical_llama._cache.pool import MOST_SLOTS, Pool, cells_like_the_llamas
from canonical_llama._checking.position import Rule, SpelledSpecials
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.call import Call, Reached
from canonical_llama._generation.completion import Completion, Json
from canonical_llama._generation.report import Report
from canonical_llama._generation.scheduler import Scheduler
from canonical_llama._generation.settings import Boundary, Mode, Options, Prompts
from canonical_llama._native.host import Model

_LEAST_CELLS = 4096  # a Llama's default context would hold only two or three requests
_MOST_AHEAD = 1024  # results that wait for an earlier one


@dataclass(frozen=True)
class Result:
    response: Any = None
    """What the `Llama` would have returned."""
    report: Report | None = None
    error: Exception | None = None
    """The exception that this request alone raised."""


class _Replayed(Call):
    """A chat handler cannot be paused. So it is left where it asks for a completion, and once that is done,
    it is run again and handed the answer at once."""

    def __init__(self, own: OwnCache, options: Options, request: object) -> None:
        super().__init__(own, options)
        self._request, self._answers = request, list[Json]()
        self._unread: Iterator[Json] = iter(())
        self.waits_for: Completion | None = None

    def answer(self, arguments: Json) -> Iterator[Json]:
        if answer := next(self._unread, None):
            return iter([answer])
        if self.images_end(arguments["prompt"]) is None:
            raise Reached(arguments)
        self._answers += super().answer(arguments)  # the images are in the Llama's own context
        return iter(self._answers[-1:])

    def go_on(self, scheduler: Scheduler) -> Result | None:
        """None while it waits for the scheduler."""
        try:
            while not self.waits_for or self.waits_for.is_done or self.waits_for.error:
                self._answers += self.waits_for.responses() if self.waits_for else ()
                try:
                    return Result(self._run(), self.report if self.logs else None)
                except Reached as reached:
                    self.waits_for = self.completion(reached.arguments, scheduler.cache)
                scheduler.add(self.waits_for)
        except Exception as error:
            return Result(error=error)
        return None

    def _run(self) -> Any:
        request, llama = self._request, self.llama()
        if not isinstance(request, Mapping):
            raise TypeError(f"a request must be a dict of arguments, not {type(request).__name__}")
        if request.get("stream"):
            raise ValueError("a request in a batch cannot be streamed")
        self._unread = iter(self._answers[:])
        return (llama.create_chat_completion if "messages" in request else llama.create_completion)(**request)


def as_finished(
    pool: Pool, requests: Iterable[object], options: Options, most_ahead: int | None = None
) -> Generator[tuple[int, Result], None, None]:
    """Each request's number and result. None is read `most_ahead` past one that is still under way."""
    own, scheduler, unread = OwnCache(pool.model), Scheduler(pool), enumerate(requests)
    live: dict[int, _Replayed] = {}
    following, is_read, failure = 0, False, None
    while live or not is_read:
        has_room = len(live) < pool.slots and following - min(live, default=following) < (most_ahead or 2**63)
        if has_room and not is_read:
            try:
                following, request = next(unread)
                live[following] = _Replayed(own, options, request)
            except Exception as error:  # what is under way is still delivered
                is_read, failure = True, None if isinstance(error, StopIteration) else error
        else:
            scheduler.advance()
        for number, call in list(live.items()):
            if result := call.go_on(scheduler):
                del live[number]
                yield number, result
    if failure:
        raise failure


def _in_order(model: Model, requests: Iterator[object], slots: int, options: Options) -> Iterator[Result]:
    model.check_open()
    cells = cells_like_the_llamas(model, max(model.capacity, min(slots * model.capacity, _LEAST_CELLS)))
    early: dict[int, Result] = {}
    following = 0
    with contextlib.closing(Pool(model, slots, cells, model.capacity)) as pool:
        for number, early[number] in as_finished(pool, requests, options, _MOST_AHEAD):  # noqa: B007
            while following in early:
                yield early.pop(following)
                following += 1


def check_slots(parallel: int) -> int:
    if not 1 <= operator.index(parallel) <= MOST_SLOTS:
        raise ValueError(f"parallel must be from 1 to {MOST_SLOTS}, not {parallel}")
    return operator.index(parallel)


def batch(
    llm: Llama,
    requests: Iterable[Mapping[str, Any]],
    parallel: int = 8,
    *,
    mode: Mode = "rewrite",
    rule: Rule = "viable",
    boundary: Boundary = "auto",
    spelled_specials: SpelledSpecials = "refuse",
    prompts: Prompts = "keep",
) -> Iterator[Result]:
    """Answer `parallel` requests at a time, and yield a `Result` for each, in order.

    A request is a dict of arguments for `create_chat_completion` if it has `messages`, and otherwise for
    `create_completion`. They are read lazily. The other options are those of `attach`.
    `llm` need not be attached.
    """
    model, slots = Model(llm), check_slots(parallel)
    Tables.of(model)
    if isinstance(requests, Mapping | str):
        raise TypeError("requests must be an iterable of dicts; put a single one in a list")
    # A guess saves a pass, which a full batch makes anyway.
    options = Options(mode, rule, boundary, spelled_specials, prompts, guesses=slots == 1)
    return _in_order(model, iter(requests), slots, options)
