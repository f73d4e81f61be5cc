"""The routes, and running them."""

import contextlib
import os
import secrets
import signal
import time
from importlib.metadata import version
from types import FrameType
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from llama_cpp.server import types
from llama_cpp.server.settings import ModelSettings
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette_context.middleware import RawContextMiddleware
from starlette_context.plugins.request_id import RequestIdPlugin

from canonical_llama._formats import bodies
from canonical_llama._formats.llama_server import EditorWriter, properties, with_piece
from canonical_llama._formats.messages import Listed, known_as
from canonical_llama._formats.openai import Writer
from canonical_llama._requests.request import Json, Refusal
from canonical_llama._requests.settings import Options
from canonical_llama._server.decisions import DecisionBody, decide
from canonical_llama._server.guard import Guard
from canonical_llama._server.models import Models, in_thread
from canonical_llama._server.settings import Settings
from canonical_llama._server.transport import Parts, Route, error_response, respond

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class EmbeddingBody(types.CreateEmbeddingRequest):
    input: str | Listed[str]
    dimensions: None = None  # embeddings are not shortened


class DetokenizeBody(types.DetokenizeInputRequest):
    tokens: Listed[int]


class TokenizeBody(BaseModel):
    model: str | None = None
    content: str = known_as("content", "prompt", default=...)
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class Routes:
    def __init__(self, settings: Settings, models: Models, options: Options) -> None:
        self._settings, self._models, self._options = settings, models, options
        self._started = int(time.time())

    async def _admit(self, bearer: _Bearer) -> None:
        if (key := self._settings.api_key) is None:
            return
        if not (bearer and secrets.compare_digest(bearer.credentials.encode(), key.encode())):
            raise HTTPException(401, "Invalid API key")

    async def _parts(self, body: bodies.Body, name: str | None) -> Parts:
        """The chunks of a stream, or else the whole reply."""
        async with self._models.using(name) as loaded:
            model, whole = loaded.model, {}
            requests = await in_thread(body.requests, model, self._options, loaded.variables)
            prompts = await in_thread(list, map(loaded.prompt_for, requests[:: body.n]))
            writer: Writer | EditorWriter = body.writer(model, requests[0])
            if isinstance(body, bodies.EditorBody):
                writer = EditorWriter(body, model, loaded.cache.capacity, prompts[0].is_truncated)
            counts = isinstance(writer, Writer) and body.stream_options.include_usage
            beginnings = (loaded.beginning(each, prompts[at // body.n]) for at, each in enumerate(requests))
            async with contextlib.aclosing(loaded.outputs(beginnings)) as outputs:
                async for index, whole[index] in outputs:
                    for chunk in writer.chunks(index, whole[index]) if body.stream else ():
                        yield {**chunk, "usage": None} if counts else chunk
        if not body.stream:
            yield writer.whole([whole[index] for index in sorted(whole)])
        elif counts and isinstance(writer, Writer):
            yield {**writer.header, "choices": [], "usage": writer.usage()}

    # ---- OpenAI's ----

    async def _answer(self, request: Request, body: bodies.Body, name: str | None) -> Response:
        pings = not self._settings.disable_ping_events
        return await respond(request, self._parts(body, name), body.stream, closing="[DONE]", pings=pings)

    async def create_completion(self, request: Request, body: bodies.CompletionBody) -> Response:
        return await self._answer(request, body, body.model)

    async def create_copilot_completion(self, request: Request, body: bodies.CompletionBody) -> Response:
        return await self._answer(request, body, "copilot-codex")

    async def create_chat_completion(self, request: Request, body: bodies.ChatBody) -> Response:
        return await self._answer(request, body, body.model)

    async def create_embedding(self, body: EmbeddingBody) -> Any:
        async with self._models.using(body.model) as loaded:
            if not loaded.llm.context_params.embeddings:
                raise Refusal("this model was loaded without --embedding true", "model")
            embed = loaded.llm.create_embedding
            return await in_thread(embed, body.input, body.model, threads=loaded.own_thread)

    async def get_model(self, name: str) -> Json:
        if name not in self._models.settings:
            raise Refusal(f"there is no model {name[:200]!r}", "model", "model_not_found", 404)
        return {"id": name, "object": "model", "created": self._started, "owned_by": "me", "permissions": []}

    async def get_models(self) -> Json:
        return {"object": "list", "data": [await self.get_model(name) for name in self._models.settings]}

    # ---- llama-cpp-python's ----

    async def tokenize(self, body: types.TokenizeInputRequest) -> Json:
        async with self._models.using(body.model) as loaded:
            return {"tokens": await in_thread(loaded.llm.tokenize, body.input.encode(), True, True)}

    async def count_tokens(self, body: types.TokenizeInputRequest) -> Json:
        return {"count": len((await self.tokenize(body))["tokens"])}

    async def detokenize(self, body: DetokenizeBody) -> Json:
        async with self._models.using(body.model) as loaded:  # llama.cpp aborts on an id that is out of range
            return {"text": loaded.llm.detokenize(loaded.tables.ids(body.tokens)).decode()}

    # ---- llama-server's ----

    async def complete(self, request: Request, body: bodies.EditorBody) -> Response:
        return await respond(request, self._parts(body, body.model), body.stream, closing=None, pings=False)

    async def infill(self, request: Request, body: bodies.InfillBody) -> Response:
        return await self.complete(request, body)

    async def tokenize_content(self, body: TokenizeBody) -> Json:
        async with self._models.using(body.model) as loaded:
            text, piece = body.content.encode(), loaded.tables.piece
            ids = await in_thread(loaded.llm.tokenize, text, body.add_special, body.parse_special)
            return {"tokens": [with_piece(each, piece(each)) for each in ids] if body.with_pieces else ids}

    async def detokenize_content(self, body: DetokenizeBody) -> Json:
        async with self._models.using(body.model) as loaded:
            pieces = map(loaded.tables.piece, loaded.tables.ids(body.tokens))
            return {"content": b"".join(pieces).decode(errors="replace")}

    async def props(self, model: str | None = None) -> Json:
        async with self._models.using(model) as loaded:
            return properties(loaded.model, loaded.cache.capacity, loaded.cache.slots)

    async def systemone(self, request: Request, body: DecisionBody) -> Response:
        return await respond(request, decide(self._models, body), False, closing=None, pings=False)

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
        router.post("/v1/systemone")(self.systemone)
        router.post("/tokenize")(self.tokenize_content)
        router.post("/detokenize")(self.detokenize_content)
        router.get("/props")(self.props)
        settings, every, name = self._settings, ["*"], "canonical-llama"
        app = FastAPI(title=name, version=version(name), root_path=settings.root_path)
        app.include_router(router)
        app.get("/health")(self.health)
        app.get("/v1/health")(self.health)
        app.add_middleware(RawContextMiddleware, plugins=[RequestIdPlugin()])
        # It sees only the origins that the guard has let in.
        app.add_middleware(CORSMiddleware, allow_origin_regex=".*", allow_methods=every, allow_headers=every)
        app.add_middleware(Guard, settings.host, settings.allow_origin, settings.allow_host)
        app.add_exception_handler(HTTPException, error_response)  # for a path or method without a route
        return app


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # A pass through the model cannot be interrupted, Python would free the model under it on the way
        # out, and there is nothing to save.
        if sig == signal.SIGINT:
            os._exit(0)
        super().handle_exit(sig, frame)


def run(settings: Settings, models: list[ModelSettings], options: Options) -> None:
    """Serve until a signal comes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler would wait for the model to load
    routes = Routes(settings, Models(models, settings.parallel), options)
    listening = settings.model_dump(include={"host", "port", "ssl_keyfile", "ssl_certfile"})
    _Server(uvicorn.Config(routes.application(), **listening)).run()
