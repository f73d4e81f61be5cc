"""The one thread that runs the model, for all clients at once."""

import threading
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import Any

from canonical_llama._cache.pool import Pool
from canonical_llama._generation.completion import Completion, Json
from canonical_llama._generation.scheduler import Scheduler


class Ticket:
    """A completion in the worker's hands. No other thread may look at it until its items have run out."""

    def __init__(self, completion: Completion, describe: Callable[[Json], Any]) -> None:
        """`describe` makes an item of each response, in the worker's thread."""
        self.completion, self._describe = completion, describe
        self._items: SimpleQueue[Any] = SimpleQueue()

    def deliver(self) -> bool:
        """Hand over what is ready, and say whether that was the last."""
        try:
            for response in self.completion.responses():
                self._items.put(self._describe(response))
        except Exception as error:
            self._items.put(error)
            return True
        if self.completion.is_done:
            self._items.put(None)
        return self.completion.is_done

    def __iter__(self) -> Iterator[Any]:
        while (item := self._items.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item


class Worker:
    def __init__(self, pool: Pool) -> None:
        self._scheduler = Scheduler(pool)
        self._inbox: SimpleQueue[list[Ticket] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)
        self._thread.start()

    def submit(self, tickets: Iterable[Ticket]) -> None:
        self._inbox.put(list(tickets))

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _work(self) -> None:
        scheduler, live = self._scheduler, list[Ticket]()
        while True:
            while not (live and self._inbox.empty()):
                if (tickets := self._inbox.get()) is None:
                    return
                live += tickets
                for ticket in tickets:
                    scheduler.add(ticket.completion)
            try:
                scheduler.advance()
            except Exception as error:  # the thread must live on
                for ticket in live:
                    ticket.completion.error = error
            for ticket in [ticket for ticket in live if ticket.deliver()]:
                scheduler.remove(ticket.completion)
                live.remove(ticket)
