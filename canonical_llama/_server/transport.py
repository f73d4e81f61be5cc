"""HTTP: the limit on bodies, errors as responses, and replies whole or as events."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from sse_starlette.sse import EventSourceResponse
from starlette.types import Message, Receive, Scope, Send

from canonical_llama._requests.request import Refusal
from canonical_llama._server.errors import answer_to

MOST_BYTES = 64 << 20

Parts = AsyncGenerator[Any, None]


def _compact(content: object) -> str:
    return json.dumps(content, separators=(",", ":"))  # llama.vim takes no space after a colon


def json_response(content: object, status: int = 200) -> Response:
    return Response(_compact(content), status, media_type="application/json")


def error_response(request: Request, error: Exception) -> Response:
    status, content = answer_to(error, "messages" if "/chat/" in request.url.path else "prompt")
    response = json_response(content, status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _limited(request: Request) -> Request:
    announced, received = int(request.headers.get("content-length", 0)), 0

    async def receive() -> Message:
        nonlocal received
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(400, "a request's body cannot be compressed; turn that off in the client")
        message = await request.receive()
        received += len(message.get("body", b""))
        if max(announced, received) > MOST_BYTES:
            raise HTTPException(413, f"a request's body may be at most {MOST_BYTES >> 20} MiB")
        return message

    # llama-server's clients, and `curl -d`, often do not say that the body is JSON.
    headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-type"]
    request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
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


class _EventStream(EventSourceResponse):
    def __init__(self, first: object, rest: Parts, closing: str | None, pings: bool) -> None:
        silent: Any = None if pings else bytes
        super().__init__(self._events(first, rest, closing), sep="\n", ping_message_factory=silent)
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._rest):
            await super().__call__(scope, receive, send)

    @staticmethod
    async def _events(first: object, rest: Parts, closing: str | None) -> AsyncIterator[str]:
        yield _compact(first)
        try:
            async for chunk in rest:
                yield _compact(chunk)
        except Exception as error:
            yield _compact(answer_to(error)[1])
        if closing:
            yield closing


async def _hanging_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def respond(
    request: Request, parts: Parts, stream: bool, *, closing: str | None, pings: bool
) -> Response:
    """`parts` are closed as soon as the client goes. A stream's status waits for the first of them."""
    first, gone = asyncio.ensure_future(anext(parts)), asyncio.ensure_future(_hanging_up(request))
    try:
        await asyncio.wait([first, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        is_abandoned = first.cancel()
    if is_abandoned:
        raise Refusal("the client has gone")
    if stream:
        return _EventStream(first.result(), parts, closing, pings)
    async with contextlib.aclosing(parts):
        return json_response(first.result())
