"""The server's models, of which one is loaded at a time."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any

from llama_cpp.server.settings import ModelSettings

from canonical_llama._cache.costs import costs_of
from canonical_llama._cache.draft import DraftPool
from canonical_llama._cache.own import OwnCache
from canonical_llama._cache.pool import Pool
from canonical_llama._checking.tables import Tables
from canonical_llama._generation import alone
from canonical_llama._generation.completion import Completion
from canonical_llama._generation.output import Output
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._prompts.rendering import render
from canonical_llama._prompts.template import Template
from canonical_llama._requests.request import Chat, Refusal, Request
from canonical_llama._server import stock
from canonical_llama._server.threads import in_thread
from canonical_llama._server.worker import Ticket, Worker


class Loaded:
    def __init__(self, settings: ModelSettings, slots: int, draft: str | None = None) -> None:
        self.model = model = stock.load(settings)
        self.llm, self.own = model.llm, OwnCache(model)
        self.variables = getattr(settings, "chat_template_kwargs", None)  # older hosts lack the setting
        try:
            self.tables = Tables.of(model)
            self.pool = None if stock.needs_own_context(settings) else Pool(model, slots)
            self.cache = self.pool or self.own
            self.cache.costs = costs_of(model)  # A new model is timed now, so that no request waits for that.
            self.cache.draft = None if draft is None else DraftPool(self.cache, draft)
        except BaseException:
            self.llm.close()
            raise
        self.worker = self.pool and Worker(self.pool)
        self.own_thread = ThreadPoolExecutor(1)  # for all that uses the Llama's own context
        self._running: Ticket | None = None  # in that thread

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.own_thread.shutdown()
        self.llm.close()

    def prompt_for(self, request: Request) -> Prompt | None:
        """None if a chat handler makes it."""
        is_handled = isinstance(request.source, Chat) and not Template.of(self.model)
        return None if is_handled else render(self.model, request, self.cache.capacity)

    def beginning(self, request: Request, prompt: Prompt | None) -> Callable[[], Any]:
        """For `outputs`."""

        def in_own_context() -> Iterator[Output]:
            watched = replace(
                request, is_withdrawn=lambda: bool(self._running and self._running.is_withdrawn)
            )
            if prompt:
                return alone.outputs(self.own, Completion(self.own, watched, prompt))
            assert isinstance(request.source, Chat)
            return stock.handled(self.model, watched, request.source)

        return (lambda: Completion(self.cache, request, prompt)) if prompt and self.worker else in_own_context

    async def outputs(self, beginnings: Iterable[Callable[[], Any]]) -> AsyncGenerator[tuple[int, Any], None]:
        """Those of several jobs, numbered, as they come. The last of each has an `ending`.

        A beginning makes a job for the pool or, without one, an iterator of outputs. No more are begun
        for a client that has stopped reading.
        """
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[tuple[int, Any]]()
        waiting, live = enumerate(beginnings), dict[int, Ticket]()

        def post_to(number: int) -> Callable[[Any], Any]:
            return lambda item: loop.call_soon_threadsafe(queue.put_nowait, (number, item))

        def start(count: int) -> None:
            new = {number: Ticket(begin, post_to(number)) for number, begin in islice(waiting, count)}
            live.update(new)
            if self.worker:
                self.worker.submit(new.values())
            for ticket in () if self.worker else new.values():
                self.own_thread.submit(self._run_alone, ticket)

        try:
            start(self.cache.slots)
            while live:
                number, item = await queue.get()
                if isinstance(item, Exception):
                    raise item
                if item.ending:
                    del live[number]
                    start(1)
                yield number, item
        finally:
            for ticket in live.values():
                ticket.is_withdrawn = True

    async def failure(self) -> str | None:
        """Ask the model for one token, and say why that failed, if it did."""
        request = Request([self.tables.size // 2], max_tokens=1)
        try:
            async for _ in self.outputs([self.beginning(request, self.prompt_for(request))]):
                pass
        except (RuntimeError, MemoryError) as error:
            return str(error)
        return None

    def embed(self, texts: list[str]) -> Any:
        """Call this in `own_thread`."""
        with self.own.checked():
            return self.llm.create_embedding(texts)

    def _run_alone(self, ticket: Ticket) -> None:
        self._running = ticket
        try:
            for output in () if ticket.is_withdrawn else ticket.begin():
                ticket.deliver(output)
        except Exception as error:
            ticket.deliver(error)


class Models:
    def __init__(self, settings: list[ModelSettings], slots: int, draft: str | None = None) -> None:
        self.settings, self._slots = {each.model_alias or each.model: each for each in settings}, slots
        self._alias, self._draft = next(iter(self.settings)), draft
        self._loaded: Loaded | None = Loaded(self.settings[self._alias], slots, draft)
        self._users, self._unused = 0, asyncio.Event()
        self._door = asyncio.Lock()  # whoever needs another model holds it, so that newcomers queue

    def _load(self, alias: str) -> Loaded:
        self.close()
        self._alias = alias
        try:
            self._loaded = Loaded(self.settings[alias], self._slots, self._draft)
        except ValueError as error:
            raise Refusal(f"cannot load the model: {error}", "model", "model_not_found") from None
        return self._loaded

    def close(self) -> None:
        if self._loaded:
            self._loaded.close()
        self._loaded = None

    async def failure(self) -> str | None:
        """Say why the loaded model cannot answer now, if it cannot."""
        if not (self._loaded and self._loaded.cache.context.failure):
            return None
        async with self.using(self._alias) as loaded:
            return await loaded.failure()

    @contextlib.asynccontextmanager
    async def using(self, name: str | None) -> AsyncIterator[Loaded]:
        """The model of that name, or else the first."""
        alias = name if name is not None and name in self.settings else next(iter(self.settings))
        async with self._door:
            loaded = self._loaded if alias == self._alias else None
            while not loaded and self._users:
                await self._unused.wait()
            loaded = loaded or await in_thread(self._load, alias)
            self._users += 1
            self._unused.clear()
        try:
            yield loaded
        finally:
            self._users -= 1
            if not self._users:
                self._unused.set()
