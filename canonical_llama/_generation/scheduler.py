"""The driver of many slots: which job gets which, who waits, and who gives way when the cells run out."""

from collections import deque
from itertools import islice
from typing import Any

from canonical_llama._cache.cache import Part, Rows
from canonical_llama._cache.context import FailedPass
from canonical_llama._cache.pool import Pool
from canonical_llama._generation.driver import Driver, Job, Need, Plan, Seat
from canonical_llama._native.batches import NoRoom
from canonical_llama._native.library import lib

LEAST_SHARED = 8  # tokens that are worth waiting a batch for
_HEADROOM = 32  # tokens that each job must have room to write, for one more to be let in
_MOST_STRAY_PAIRS = 2**17  # of a prompt's tokens and other jobs' cells; more cost about as much as a pass


class Scheduler(Driver):
    cache: Pool

    def __init__(self, cache: Pool) -> None:
        super().__init__(cache)
        self._waiting: deque[Job] = deque()
        self._plans: list[Plan[Any]] = []  # each after the one that waits for it
        self._idle = list(range(cache.slots))  # the least recently used first
        self._prompt_sizes = [0] * cache.slots
        self._most_seats = cache.slots  # fewer from when a job gives way, until another leaves
        self._prompt_went_alone = False

    def __len__(self) -> int:
        return len(self._seats) + len(self._waiting) + len(self._plans)

    def add(self, job: Job) -> None:
        if job.is_done:
            return
        if isinstance(job, Plan):
            self._plans.append(job)
            self._go_on(job)
        else:
            self._waiting.append(job)

    def _go_on(self, plan: Plan[Any]) -> None:
        while jobs := plan.go_on():
            for job in jobs:
                self.add(job)
        if plan.error or plan.is_done:
            self.remove(plan)

    def remove(self, job: Job) -> None:
        """Its slot keeps its tokens, for whoever has the same."""
        if isinstance(job, Plan) and job in self._plans:
            self._plans.remove(job)
            for awaited in job.awaited:
                self.remove(awaited)
        if job in self._waiting:
            self._waiting.remove(job)
        self._most_seats = self.cache.slots
        self._idle += [seat.slot for seat in self._seats if seat.job is job]
        self._seats = [seat for seat in self._seats if seat.job is not job]

    def _advance(self) -> None:
        self._waiting = deque(job for job in self._waiting if not job.error)
        for job in list(islice(self._waiting, max(self._most_seats - len(self._seats), 0))):
            if not self._admit(job):
                break
        try:
            super()._advance()
        except FailedPass as failure:
            self._start_again(failure)
        except RuntimeError as error:  # llama.cpp does not say whose tokens it failed on.
            for seat in self._seats:
                seat.job.error = error
        self._remove_finished()
        for plan in self._plans[::-1]:
            self._go_on(plan)

    def _make_pass(self, seats: list[Seat]) -> None:
        super()._make_pass(seats)
        self._remove_finished()  # Another job's pass may follow at once, and must not preempt these.

    def _remove_finished(self) -> None:
        for job in [seat.job for seat in self._seats if seat.job.error or seat.job.is_done]:
            self.remove(job)

    # ---- Sharing a batch ----

    def _next_in_turn(self) -> list[Seat]:
        """Prompts get what running jobs leave of a batch, or every other batch, so they stall no stream."""
        running = [seat for seat in self._seats if seat.job.has_read_prompt]
        reading = [seat for seat in self._seats if not seat.job.has_read_prompt and seat.job.need()]
        filled = self.cache.cells_of([seat.slot for seat in self._seats]) if reading else 0
        together = running + [
            seat for seat in reading if self._stray_pairs(seat, filled) <= _MOST_STRAY_PAIRS
        ]
        wants_its_own = bool(reading) and reading[0] not in together
        self._prompt_went_alone = wants_its_own and not (self._prompt_went_alone and together)
        return reading[:1] if self._prompt_went_alone else together

    def _stray_pairs(self, seat: Seat, filled: int) -> int:
        """For each token of a batch, llama.cpp's attention passes over the cells of all jobs in it."""
        need, held = seat.job.need(), len(self.cache.held(seat.slot))
        return min(need.length - held, self.cache.batch_size) * (filled - held) if need else 0

    # ---- Letting a job in ----

    def _admit(self, job: Job) -> bool:
        """False if it does not fit, so that those behind it wait too."""
        cache, need = self.cache, job.need()
        if not need:
            return True
        shared, source, reached = cache.shared_by_each(need.ids, need.reusable), 0, 0
        for slot in sorted(range(cache.slots), key=shared.__getitem__, reverse=True):
            if shared[slot] <= reached:
                break
            if (length := cache.reachable(slot, shared[slot])) > reached:
                source, reached = slot, length
        if need.reusable > max(reached, LEAST_SHARED - 1) and self._follows_a_leader(need, reached):
            return True
        if not self._fits(job, need, shared, reached):
            return False
        slot = self._slot_for(shared)
        if reached > (cache.reachable(slot, shared[slot]) if shared[slot] else 0):
            cache.copy(source, slot)
        cache.rewind(slot, reached)
        self._waiting.remove(job)
        self._idle.remove(slot)
        self._prompt_sizes[slot] = need.length if job.is_branch else need.reusable
        self._seats.append(Seat(job, slot, max(shared) if max(shared) - reached >= LEAST_SHARED else 0))
        return True

    def _follows_a_leader(self, need: Need, reached: int) -> bool:
        """Whether another job is about to evaluate a prefix of this one's, which can then be copied."""
        for seat in self._seats:
            if not seat.job.has_read_prompt and (other := seat.job.need()):
                common = lib.clpy_shared_prefix(other.ids, other.length, need.ids, need.reusable)
                held = len(self.cache.held(seat.slot))
                if common > max(held, reached) and (
                    common - reached >= LEAST_SHARED or common == seat.shared
                ):
                    seat.shared = min(seat.shared, common) if seat.shared > held else common
                    return True
        return False

    def _fits(self, job: Job, need: Need, shared: list[int], reached: int) -> bool:
        if job.longest + sum(seat.job.longest for seat in self._seats) <= self.cache.cells:
            return True
        needs = [(seat, other) for seat in self._seats if (other := seat.job.need())]
        borrowed = min(max((shared[seat.slot] for seat in self._seats), default=0), reached)
        growth = min(need.length + _HEADROOM, job.longest) - borrowed
        for seat, other in needs:
            growth += min(other.length + _HEADROOM, seat.job.longest) - len(self.cache.held(seat.slot))
        if not needs or self.cache.has_room_for(growth, self.cache.cells):
            return True
        return self.cache.cells_of([seat.slot for seat in self._seats]) + growth <= self.cache.cells

    def _slot_for(self, shared: list[int]) -> int:
        """The slot whose prompt the job goes on from. One that only begins alike is another chat's."""
        continued = [slot for slot in self._idle if 0 < self._prompt_sizes[slot] <= shared[slot]]
        if continued:
            return max(continued, key=shared.__getitem__)
        return next((slot for slot in self._idle if not len(self.cache.held(slot))), self._idle[0])

    # ---- Preempting ----

    def _evaluate(self, planned: list[tuple[Seat, Part, bool]]) -> list[Rows]:
        cache = self.cache
        while True:
            idle = next((slot for slot in self._idle if len(cache.held(slot))), None)
            cells = cache.cells if idle is None else max(cache.budget, min(cache.context.size, cache.cells))
            if cache.has_room_for(sum(len(part.ids) for _, part, _ in planned), cells):
                try:
                    return super()._evaluate(planned)
                except NoRoom:
                    if idle is None and len(self._seats) == 1:
                        raise
            cache.rewind(self._preempt_newest(planned) if idle is None else idle, 0)

    def _preempt(self, job: Job) -> None:
        """The job gives up its slot, and later evaluates its tokens again."""
        self.remove(job)
        if not job.error:
            job.has_read_prompt = False
            self._waiting.appendleft(job)

    def _preempt_newest(self, planned: list[tuple[Seat, Part, bool]]) -> int:
        """Return the slot that it had."""
        working = [seat for seat, _, _ in planned]
        resting = [] if self._prompt_went_alone else [seat for seat in self._seats if seat not in working]
        seat = (resting or self._seats)[-1]
        planned[:] = [each for each in planned if each[0] is not seat]
        self._preempt(seat.job)
        self._most_seats = max(len(self._seats), 1)
        return seat.slot

    def _start_again(self, failure: FailedPass) -> None:
        """Each job gets one more try in a new context, with fewer others, in case that memory ran out."""
        jobs = [seat.job for seat in self._seats if not seat.job.is_done]
        for job in reversed(jobs):
            if job.was_in_failed_pass:
                job.error = failure
            job.was_in_failed_pass = True
            self._preempt(job)
        self._most_seats = max(len(jobs) // 2, 1)
