"""One client's request, whose choices run side by side for as long as the client keeps reading."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from canonical_llama._generation.driver import Job
from canonical_llama._generation.settings import Options
from canonical_llama._server.errors import Refusal
from canonical_llama._server.models import Models
from canonical_llama._server.worker import Ticket, Worker

Item = TypeVar("Item")

_GATHERING = 0.25  # seconds that a choice waits for the others of its first batch


@dataclass
class Service:
    """What all clients share."""

    models: Models
    options: Options
    interrupts: bool
    threads: ThreadPoolExecutor  # a chat handler blocks its thread while it waits for the worker
    arrivals: int = 0


class Client:
    def __init__(self, service: Service, model: str | None, options: Options) -> None:
        self.models, self.model, self.options, self._service = service.models, model, options, service
        self._arrival = service.arrivals
        self._lock, self._has_gone = threading.Lock(), False
        self._jobs: set[Job] = set()
        self._first_batch: dict[int, Ticket] = {}
        self._width, self._gathered = 1, threading.Event()

    @property
    def should_give_way(self) -> bool:
        return self._service.interrupts and self._service.arrivals > self._arrival

    def check_present(self) -> None:
        if self._has_gone:
            raise Refusal("the client has gone")

    @contextlib.contextmanager
    def waiting_for(self, job: Job) -> Iterator[None]:
        with self._lock:
            self.check_present()
            self._jobs.add(job)
        try:
            yield
        finally:
            with self._lock:
                self._jobs.discard(job)
            job.error = job.error or (None if job.is_done else Refusal("the reply was abandoned"))

    def _leave(self) -> None:
        with self._lock:
            self._has_gone = True
            for job in self._jobs:
                job.error = Refusal("the client has gone")

    def submit(self, worker: Worker, number: int, ticket: Ticket) -> None:
        """The first choices go in together and in order, so that the same request makes the same batches."""
        with self._lock:
            self._first_batch[number] = ticket
            is_last = len(self._first_batch) >= self._width
        if not is_last:
            self._gathered.wait(_GATHERING)
        with self._lock:
            worker.submit(self._first_batch.pop(each) for each in sorted(self._first_batch))
            self._width = 1
            self._gathered.set()

    async def side_by_side(
        self, count: int, run: Callable[[int], Iterator[Item]]
    ) -> AsyncGenerator[Item, None]:
        """The items of `run(0)` to `run(count - 1)`, each of which has a thread, as they come."""
        loop, numbers, items = asyncio.get_running_loop(), iter(range(count)), asyncio.Queue[Any]()

        def pass_on(number: int) -> None:
            self.check_present()
            for item in run(number):
                loop.call_soon_threadsafe(items.put_nowait, item)

        async def lane() -> None:
            try:
                for number in numbers:
                    await items.join()  # no more work is begun for a client that has stopped reading
                    await loop.run_in_executor(self._service.threads, pass_on, number)
                items.put_nowait(None)
            except Exception as error:
                items.put_nowait(error)

        self._width = running = min(count, self.models.slots)
        lanes = [asyncio.create_task(lane()) for _ in range(running)]
        try:
            while running:
                item = await items.get()
                items.task_done()
                if isinstance(item, Exception):
                    raise item
                if item is None:
                    running -= 1
                else:
                    yield item
        finally:
            self._leave()
            for each in lanes:
                each.cancel()
