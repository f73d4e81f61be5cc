"""The routes, and running them."""

import contextlib
import os
import signal
from collections.abc import Mapping
from types import FrameType
from typing import Any

import uvicorn
from fastapi import APIRouter, Depends, Request, Response
from llama_cpp import Llama
from llama_cpp.server import types
from llama_cpp.server.model import LlamaProxy
from llama_cpp.server.settings import ModelSettings, ServerSettings
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.exceptions import HTTPException

from canonical_llama._native import server
from canonical_llama._server.bodies import Body, ChatRequest, CompletionRequest
from canonical_llama._server.errors import Refusal
from canonical_llama._server.model import Model
from canonical_llama._server.reply import Reply
from canonical_llama._server.transport import EventStream, Route, error_response, json_response


class Service:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._loaded: Model  # the host keeps one model at a time

    def load(self, settings: ModelSettings) -> Llama:
        llm = server.load_model(settings)
        self._loaded = Model(llm, self._options)
        return llm

    async def _model(self, models: LlamaProxy, name: str | None) -> Model:
        try:
            await run_in_threadpool(models, name)
        except ValueError as error:
            raise Refusal(f"cannot load the model: {error}", "model", "model_not_found") from None
        return self._loaded

    async def _answer(self, request: Request, body: Body, name: str | None) -> Response:
        async with contextlib.AsyncExitStack() as held:
            models = await held.enter_async_context(server.turn())
            await _check_connected(request)
            reply = Reply(await self._model(models, name), body, server.should_give_way)
            parts = held.enter_context(contextlib.closing(reply.parts()))
            if body.stream:
                first = await run_in_threadpool(next, parts)  # a refusal still gets its status
                return EventStream(first, parts, held.pop_all())
            finished = []
            async for part in iterate_in_threadpool(parts):
                finished.append(part)
                await _check_connected(request)
            return json_response(reply.whole(finished))

    async def create_completion(self, request: Request, body: CompletionRequest) -> Response:
        return await self._answer(request, body, body.model)

    async def create_copilot_completion(self, request: Request, body: CompletionRequest) -> Response:
        return await self._answer(request, body, "copilot-codex")

    async def create_chat_completion(self, request: Request, body: ChatRequest) -> Response:
        return await self._answer(request, body, body.model)

    async def create_embedding(self, body: types.CreateEmbeddingRequest) -> Any:
        async with server.turn() as models:
            if not (await self._model(models, body.model)).llm.context_params.embeddings:
                raise Refusal("this model was loaded without --embedding true", "model")
            return await server.stock.create_embedding(body, models)

    async def detokenize(self, body: types.DetokenizeInputRequest) -> Any:
        async with server.turn() as models:
            # llama.cpp aborts on an id that is out of range.
            (await self._model(models, body.model)).tables.ids(body.tokens)
            return await server.stock.detokenize(body, models)

    def router(self) -> APIRouter:
        router = APIRouter(route_class=Route, dependencies=[Depends(server.stock.authenticate)])
        router.get("/v1/models")(server.stock.get_models)
        router.post("/v1/completions")(self.create_completion)
        router.post("/v1/engines/copilot-codex/completions")(self.create_copilot_completion)
        router.post("/v1/chat/completions")(self.create_chat_completion)
        router.post("/v1/embeddings")(self.create_embedding)
        router.post("/extras/tokenize")(server.stock.tokenize)
        router.post("/extras/tokenize/count")(server.stock.count_query_tokens)
        router.post("/extras/detokenize")(self.detokenize)
        return router


async def _check_connected(request: Request) -> None:
    if await request.is_disconnected():
        raise Refusal("the client has gone")


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # A pass through the model cannot be interrupted, Python would free the model under it on the way
        # out, and there is nothing to save.
        if sig == signal.SIGINT:
            os._exit(0)
        super().handle_exit(sig, frame)


def run(settings: ServerSettings, models: list[ModelSettings], options: Mapping[str, Any]) -> None:
    """Serve `models`, each attached with `options`, until a signal comes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler would wait for the model to load
    service = Service(options)
    with server.application(service.router(), settings, models, service.load) as app:
        app.add_exception_handler(HTTPException, error_response)  # for a path or method without a route
        config = uvicorn.Config(
            app,
            host=settings.host,
            port=settings.port,
            ssl_keyfile=settings.ssl_keyfile,
            ssl_certfile=settings.ssl_certfile,
        )
        _Server(config).run()
