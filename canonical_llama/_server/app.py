"""The routes, and running them."""

import os
import secrets
import signal
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from types import FrameType
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from llama_cpp.server import types
from llama_cpp.server.settings import ModelSettings
from starlette.exceptions import HTTPException
from starlette_context.middleware import RawContextMiddleware
from starlette_context.plugins.request_id import RequestIdPlugin

from canonical_llama._generation.completion import Json
from canonical_llama._generation.settings import Options
from canonical_llama._server import bodies, editors, reply
from canonical_llama._server.client import Client, Service
from canonical_llama._server.errors import Refusal
from canonical_llama._server.models import Models
from canonical_llama._server.settings import Settings
from canonical_llama._server.transport import Route, error_response, respond

_MOST_THREADS = 512  # choices that are under way or wait for a slot; further ones wait for a thread
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Routes:
    def __init__(self, settings: Settings, models: Models, options: Options) -> None:
        self._settings, self._models = settings, models
        self._service = Service(
            models, options, settings.interrupt_requests, ThreadPoolExecutor(_MOST_THREADS)
        )

    async def _admit(self, bearer: _Bearer) -> None:
        key = self._settings.api_key
        if key is not None and not (
            bearer and secrets.compare_digest(bearer.credentials.encode(), key.encode())
        ):
            raise HTTPException(401, "Invalid API key")
        self._service.arrivals += 1

    def _client(self, name: str | None, canonical: bodies.Canonical, **defaults: Any) -> Client:
        options = replace(self._service.options, **defaults | canonical.model_dump(exclude_none=True))
        return Client(self._service, name, options)

    # ---- OpenAI's ----

    async def _answer(self, request: Request, body: bodies.Body, name: str | None) -> Response:
        parts = reply.Reply(self._client(name, body.canonical), body).parts()
        return await respond(
            request, parts, body.stream, closing="[DONE]", pings=not self._settings.disable_ping_events
        )

    async def create_completion(self, request: Request, body: bodies.CompletionRequest) -> Response:
        return await self._answer(request, body, body.model)

    async def create_copilot_completion(self, request: Request, body: bodies.CompletionRequest) -> Response:
        return await self._answer(request, body, "copilot-codex")

    async def create_chat_completion(self, request: Request, body: bodies.ChatRequest) -> Response:
        return await self._answer(request, body, body.model)

    def create_embedding(self, body: bodies.EmbeddingRequest) -> Any:
        with self._models.using(body.model) as loaded, loaded.turn:
            if not loaded.llm.context_params.embeddings:
                raise Refusal("this model was loaded without --embedding true", "model")
            return loaded.llm.create_embedding(**body.model_dump(exclude={"user"}))

    async def get_model(self, name: str) -> Json:
        if name not in self._models.settings:
            raise Refusal(f"there is no model {name[:200]!r}", "model", "model_not_found", 404)
        return {"id": name, "object": "model", "owned_by": "me", "permissions": []}

    async def get_models(self) -> Json:
        return {"object": "list", "data": [await self.get_model(name) for name in self._models.settings]}

    # ---- llama-cpp-python's ----

    def tokenize(self, body: types.TokenizeInputRequest) -> Json:
        with self._models.using(body.model) as loaded:
            return {"tokens": loaded.llm.tokenize(body.input.encode(), special=True)}

    def count_tokens(self, body: types.TokenizeInputRequest) -> Json:
        return {"count": len(self.tokenize(body)["tokens"])}

    def detokenize(self, body: bodies.DetokenizeRequest) -> Json:
        with self._models.using(body.model) as loaded:  # llama.cpp aborts on an id that is out of range
            return {"text": loaded.llm.detokenize(loaded.tables.ids(body.tokens)).decode()}

    # ---- llama-server's ----

    async def complete(self, request: Request, body: bodies.EditorRequest) -> Response:
        client = self._client(body.model, body.canonical, mode=self._settings.editor_mode)
        return await respond(
            request, editors.Reply(client, body).parts(), body.stream, closing=None, pings=False
        )

    async def infill(self, request: Request, body: bodies.InfillRequest) -> Response:
        return await self.complete(request, body)

    async def health(self) -> Json:
        return {"status": "ok"}

    def application(self) -> FastAPI:
        router = APIRouter(route_class=Route, dependencies=[Depends(self._admit)])
        router.get("/v1/models")(self.get_models)
        router.get("/v1/models/{name:path}")(self.get_model)
        router.post("/v1/completions")(self.create_completion)
        router.post("/v1/engines/copilot-codex/completions")(self.create_copilot_completion)
        router.post("/v1/chat/completions")(self.create_chat_completion)
        router.post("/v1/embeddings")(self.create_embedding)
        router.post("/extras/tokenize")(self.tokenize)
        router.post("/extras/tokenize/count")(self.count_tokens)
        router.post("/extras/detokenize")(self.detokenize)
        router.post("/completion")(self.complete)
        router.post("/completions")(self.complete)
        router.post("/infill")(self.infill)
        app = FastAPI(
            title="canonical-llama", version=version("canonical-llama"), root_path=self._settings.root_path
        )
        app.include_router(router)
        app.get("/health")(self.health)
        app.add_middleware(RawContextMiddleware, plugins=[RequestIdPlugin()])
        everyone = ["*"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=everyone,
            allow_methods=everyone,
            allow_headers=everyone,
            allow_credentials=True,
        )
        app.add_exception_handler(HTTPException, error_response)  # for a path or method without a route
        return app


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # A pass through the model cannot be interrupted, Python would free the model under it on the way
        # out, and there is nothing to save.
        if sig == signal.SIGINT:
            os._exit(0)
        super().handle_exit(sig, frame)


def run(settings: Settings, models: list[ModelSettings], options: Mapping[str, Any]) -> None:
    """Serve `models` with the `options` of `attach`, until a signal comes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler would wait for the model to load
    routes = Routes(settings, Models(models, settings.parallel), Options(**options, keeps_bytes=True))
    config = uvicorn.Config(
        routes.application(),
        host=settings.host,
        port=settings.port,
        ssl_keyfile=settings.ssl_keyfile,
        ssl_certfile=settings.ssl_certfile,
    )
    _Server(config).run()
