"""Runs blocking work off the event loop, and drops what is left of it when its client hangs up."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_SHARED_THREADS = ThreadPoolExecutor()


async def in_thread(
    work: Callable[..., _Result], *arguments: Any, threads: ThreadPoolExecutor = _SHARED_THREADS
) -> _Result:
    """Work that has begun is waited for even if the client goes, so that no model is closed under it."""
    future = threads.submit(work, *arguments)
    result = asyncio.wrap_future(future)
    try:
        return await asyncio.shield(result)
    finally:
        if not future.cancel():
            await asyncio.wait([result])


async def list_in_thread(
    items: Iterable[_Result], threads: ThreadPoolExecutor = _SHARED_THREADS
) -> list[_Result]:
    """Computes the items of a lazy iterable one at a time, so that no more are begun once the client goes."""
    remaining, done = iter(items), list[_Result]()

    def take_one() -> bool:
        for item in remaining:
            done.append(item)
            return True
        return False

    while await in_thread(take_one, threads=threads):
        pass
    return done
