"""The one thread that runs the model, for all clients at once."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from canonical_llama._cache.pool import Pool
from canonical_llama._generation.scheduler import Scheduler


@dataclass(eq=False)
class Ticket:
    """Work for the model's thread, in which both functions are called."""

    begin: Callable[[], Any]  # makes a `Job` that has `outputs`
    deliver: Callable[[Any], None]  # is given each output, or an exception
    is_withdrawn: bool = False


class Worker:
    def __init__(self, pool: Pool) -> None:
        self._scheduler = Scheduler(pool)
        self._inbox: SimpleQueue[list[Ticket] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)
        self._thread.start()

    def submit(self, tickets: Iterable[Ticket]) -> None:
        """They go in together and in order, so that the same request makes the same batches."""
        self._inbox.put(list(tickets))

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _work(self) -> None:
        scheduler, live = self._scheduler, dict[Ticket, Any]()
        while True:
            while not (live and self._inbox.empty()):
                if (tickets := self._inbox.get()) is None:
                    return
                for ticket in tickets:
                    try:
                        live[ticket] = ticket.begin()
                        scheduler.add(live[ticket])
                    except Exception as error:
                        ticket.deliver(error)
            try:
                scheduler.advance()
            except Exception as error:  # the thread must live on
                for job in live.values():
                    job.error = error
            for ticket, job in list(live.items()):
                if ticket.is_withdrawn or _hand_over(ticket, job):
                    scheduler.remove(live.pop(ticket))


def _hand_over(ticket: Ticket, job: Any) -> bool:
    """Delivers a job's new outputs, and says whether the job is over."""
    try:
        for output in job.outputs():
            ticket.deliver(output)
    except Exception as error:
        ticket.deliver(error)
        return True
    return bool(job.is_done)
