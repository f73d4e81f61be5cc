"""The driver: it gathers what all live jobs need into one batch, and hands each its rows."""

import sys
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from canonical_llama._cache.cache import Cache, Part, Rows
from canonical_llama._native.host import listed
from canonical_llama._native.library import Pointer

_MOST_ROWS = 128  # A job gets no more from one pass, which bounds the memory for scoring a long prompt.

T = TypeVar("T")


class Need(NamedTuple):
    """The tokens that a job's slot must hold, and the ascending positions whose logits the job wants."""

    ids: Pointer
    length: int
    rows: Sequence[int]
    floor: int | None = None  # No later need takes back tokens before this. With None, none are taken back.
    fixed: int = 0  # So many leading tokens hold images.
    on_device: bool = False

    @property
    def reusable(self) -> int:
        """How many tokens can come from a cache."""
        return self.rows[0] if self.rows else self.length


class Job(ABC):
    error: Exception | None = None
    has_read_prompt = False
    was_in_failed_pass = False
    longest = sys.maxsize  # It never holds more tokens than this.
    # Later jobs go on from a branch's last token, so its slot is not given to one that parts from it earlier.
    is_branch = False

    @property
    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def need(self) -> Need | None:
        """None while it waits for other jobs."""

    @abstractmethod
    def read(self, rows: Rows, *, complete: bool) -> None:
        """Take rows, which do not outlast the call. Unless the need is `complete`, more batches follow."""

    def before_pass(self, slot: int, sharers: int) -> None:  # noqa: B027
        """It is about to be asked for its need, in a pass that so many jobs share."""

    def evaluates_from(self, position: int) -> None:  # noqa: B027
        """The tokens before this came from a cache."""


Steps = Generator[Sequence[Job], None, T]


class Plan(Job, Generic[T]):
    """A job for a `Scheduler` that has no slot, and yields the jobs that it waits for.

    It fails when one of them does. Once it is done, `result` is what its steps returned.
    """

    result: T

    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps
        self.awaited: Sequence[Job] = ()

    @property
    def is_done(self) -> bool:
        return hasattr(self, "result")

    def need(self) -> None:
        return None

    def read(self, rows: Rows, *, complete: bool) -> None:
        raise NotImplementedError("a plan needs no rows")

    def go_on(self) -> Sequence[Job]:
        """The jobs to start now."""
        self.error = self.error or next((job.error for job in self.awaited if job.error), None)
        try:
            while not self.error and all(job.is_done for job in self.awaited):
                self.awaited = next(self._steps)
                if not all(job.is_done for job in self.awaited):
                    return self.awaited
        except StopIteration as stop:
            self.result = stop.value
        except Exception as error:
            self.error = error
        return ()


@dataclass
class Seat:
    job: Job
    slot: int
    shared: int = 0  # Other jobs have so many of its leading tokens too.


class Driver:
    """Jobs take turns in one slot. `Scheduler` gives each a slot of its own."""

    def __init__(self, cache: Cache, slot: int = 0) -> None:
        self.cache, self._slot = cache, slot
        self._seats: list[Seat] = []

    def add(self, job: Job) -> None:
        self._seats = [Seat(job, self._slot)]

    def _next_in_turn(self) -> list[Seat]:
        """Who shares the next batch, in the order in which they get room."""
        return self._seats

    def _evaluate(self, planned: list[tuple[Seat, Part, bool]]) -> list[Rows]:
        """Parts that do not fit may be taken out of `planned`."""
        return self.cache.evaluate([part for _, part, _ in planned]) if planned else []

    def advance(self) -> None:
        """Give each job at most one pass. A job that raises gets the `error`, and the others go on."""
        with self.cache.model.in_use():
            self._advance()

    def _advance(self) -> None:
        seats = self._next_in_turn()
        if len(seats) > 1 and self._are_quicker_apart(seats):
            for seat in seats:
                if seat in self._seats:  # An earlier one's pass may have preempted it.
                    self._make_pass([seat])
        else:
            self._make_pass(seats)

    def _are_quicker_apart(self, seats: list[Seat]) -> bool:
        def lacks_one_token(seat: Seat) -> bool:
            need = seat.job.need()
            return bool(need and need.length == len(self.cache.held(seat.slot)) + 1)

        return self.cache.is_cheaper_singly(len(seats)) and all(map(lacks_one_token, seats))

    def _make_pass(self, seats: list[Seat]) -> None:
        cache, planned, room = self.cache, [], self.cache.batch_size
        for seat in seats:
            try:
                seat.job.before_pass(seat.slot, len(seats))
                need = seat.job.need() if room else None
                if need and (part := self._plan(seat, need, room, is_alone=len(seats) == 1)):
                    planned.append((seat, part, len(cache.held(seat.slot)) + len(part.ids) == need.length))
                    room -= len(part.ids)
            except Exception as error:
                seat.job.error = error
        batch = self._evaluate(planned)
        for (seat, _, complete), rows in zip(planned, batch, strict=True):
            seat.job.has_read_prompt |= complete
            try:
                cache.model.check_open()  # Another job's processor may have closed it.
                seat.job.read(rows, complete=complete)
            except Exception as error:
                seat.job.error = error

    def _plan(self, seat: Seat, need: Need, room: int, *, is_alone: bool) -> Part | None:
        """Take the slot back to where it agrees with the need, and say what it should evaluate next."""
        cache, slot, job = self.cache, seat.slot, seat.job
        shared = cache.shared(slot, need.ids, need.length)
        if need.reusable < shared == len(cache.held(slot)):
            known, at_hand = need.rows[: bisect_left(need.rows, shared)], cache.rows_at_hand(slot, need.fixed)
            if all(at in at_hand for at in known):
                job.has_read_prompt = True
                job.read({at: at_hand[at] for at in known}, complete=shared == need.length)
                return None
        if need.reusable == shared == need.length:
            job.read({}, complete=True)
            return None
        start = cache.rewind(slot, min(shared, need.reusable), need.fixed)
        job.evaluates_from(start)
        if cache.draft and not job.has_read_prompt:  # After a reset, the draft too starts afresh.
            cache.draft.forget(slot, start)
        if is_alone and cache.is_cheaper_singly(need.length - start):
            room = 1
        most_rows = 1 if need.on_device else _MOST_ROWS
        most = need.rows[most_rows] if len(need.rows) > most_rows else need.length
        end = cache.prepare(slot, min(most, start + room), need.floor, seat.shared)
        rows = need.rows[: bisect_left(need.rows, end)]
        return Part(slot, listed(need.ids, start, end), rows, not job.has_read_prompt, need.on_device)
