"""HTTP: the limit on bodies, errors as responses, and replies whole or as events."""

import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from sse_starlette.sse import EventSourceResponse
from starlette.concurrency import iterate_in_threadpool
from starlette.types import Message, Receive, Scope, Send

from canonical_llama._native import server
from canonical_llama._server.bodies import MOST_BYTES
from canonical_llama._server.errors import answer_to


def json_response(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def error_response(_request: Request, error: Exception) -> Response:
    status, content = answer_to(error)
    response = json_response(content, status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _limited(request: Request) -> Request:
    announced, received = int(request.headers.get("content-length", 0)), 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if max(announced, received) > MOST_BYTES:
            raise HTTPException(413, f"a request's body may be at most {MOST_BYTES >> 20} MiB")
        return message

    return Request(request.scope, receive)


class Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            start = time.perf_counter()
            try:
                response = await handle(_limited(request))
            except Exception as error:
                response = error_response(request, error)
            response.headers["openai-processing-ms"] = str(int((time.perf_counter() - start) * 1000))
            return response

        return guarded


class EventStream(EventSourceResponse):
    """Sends `first` and the `rest`, and lets go of what is `held` however that ends."""

    def __init__(self, first: object, rest: Iterator[object], held: contextlib.AsyncExitStack) -> None:
        super().__init__(self._events(first, rest), sep="\n", ping_message_factory=server.ping_factory())
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._held:
            await super().__call__(scope, receive, send)

    @staticmethod
    async def _events(first: object, rest: Iterator[object]) -> AsyncIterator[str]:
        yield json.dumps(first)
        try:
            async for chunk in iterate_in_threadpool(rest):
                yield json.dumps(chunk)
        except Exception as error:
            yield json.dumps(answer_to(error)[1])
        yield "[DONE]"
