"""HTTP: the limit on bodies, errors as responses, clients that hang up, and replies whole or as events."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from sse_starlette.sse import EventSourceResponse
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from canonical_llama._requests.request import Json, Refusal
from canonical_llama._server.errors import answer_to

MOST_BYTES = 64 << 20

_PROMPT_FIELDS = {"/chat/completions": "messages", "/responses": "input"}

Parts = AsyncGenerator[Any, None]
_Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def _compact(content: object) -> str:
    return json.dumps(content, separators=(",", ":"))  # llama.vim takes no space after a colon


def json_response(content: object, status: int = 200) -> Response:
    return Response(_compact(content), status, media_type="application/json")


def error_response(request: Request, error: Exception) -> Response:
    fields = (field for path, field in _PROMPT_FIELDS.items() if request.url.path.endswith(path))
    status, content = answer_to(error, next(fields, "prompt"))
    response = json_response(content, status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def no_route(request: Request, error: Exception) -> Response:
    message = (
        f"canonical-llama serve has no route {request.method} {request.url.path[:200]}; /docs lists those "
        "that it has. For llama-server's, use `canonical-llama run -- llama-server --jinja -m MODEL`"
    )
    return error_response(request, HTTPException(404, message))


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


async def _hanging_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _while_connected(handle: _Handler, request: Request) -> Response:
    """Cancels the handler as soon as its client hangs up."""
    await request.body()  # from here on, the only message that can come is that the client has gone
    handling, gone = asyncio.ensure_future(handle(request)), asyncio.ensure_future(_hanging_up(request))
    try:
        await asyncio.wait([handling, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        is_abandoned = handling.cancel()
    if is_abandoned:
        raise ClientDisconnect
    return handling.result()


class Route(APIRoute):
    def get_route_handler(self) -> _Handler:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            start = time.perf_counter()
            try:
                response = await _while_connected(handle, _limited(request))
            except ClientDisconnect:
                response = error_response(request, Refusal("the client has gone"))
            except Exception as error:
                response = error_response(request, error)
            response.headers["openai-processing-ms"] = str(int((time.perf_counter() - start) * 1000))
            return response

        return guarded


class _EventStream(EventSourceResponse):
    def __init__(self, first: Json, rest: Parts, closing: str | None, pings: bool) -> None:
        silent: Any = None if pings else bytes
        super().__init__(self._events(first, rest, closing), sep="\n", ping_message_factory=silent)
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._rest):
            await super().__call__(scope, receive, send)

    @staticmethod
    async def _events(first: Json, rest: Parts, closing: str | None) -> AsyncIterator[Json]:
        yield _event(first)
        async for chunk in rest:
            yield _event(chunk)
        if closing:
            yield {"data": closing}


def _event(chunk: Json) -> Json:
    """Only the chunks of the Responses API have a type, and their events are named after it."""
    return {"event": chunk.get("type"), "data": _compact(chunk)}


async def respond(parts: Parts, *, stream: bool, closing: str | None = None, pings: bool = False) -> Response:
    """A stream's status waits for its first part. `closing` is the data of one more event, after the last."""
    first = await anext(parts)
    if stream:
        return _EventStream(first, parts, closing, pings)
    async with contextlib.aclosing(parts):
        return json_response(first)
