"""The routes, and running them."""

import contextlib
import datetime
import os
import secrets
import signal
import sys
import time
from collections.abc import AsyncIterable, AsyncIterator
from importlib.metadata import version
from types import FrameType
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from llama_cpp.server import types
from llama_cpp.server.settings import ModelSettings
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette_context.middleware import RawContextMiddleware
from starlette_context.plugins.request_id import RequestIdPlugin

from canonical_llama._formats import bodies
from canonical_llama._formats.llama_server import EditorBody, InfillBody, properties, with_piece
from canonical_llama._formats.messages import Listed, known_as
from canonical_llama._formats.responses import ResponsesBody
from canonical_llama._formats.writer import ReplyWriter
from canonical_llama._generation.output import Output
from canonical_llama._requests.request import Json, Refusal
from canonical_llama._requests.settings import Options
from canonical_llama._server.decisions import DecisionBody, decide
from canonical_llama._server.embeddings import EmbeddingBody, embed
from canonical_llama._server.errors import answer_to
from canonical_llama._server.guard import Guard
from canonical_llama._server.models import Models
from canonical_llama._server.settings import Settings
from canonical_llama._server.threads import in_thread, list_in_thread
from canonical_llama._server.transport import Parts, Route, error_response, json_response, no_route, respond

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class DetokenizeBody(types.DetokenizeInputRequest):
    tokens: Listed[int]


class TokenizeBody(BaseModel):
    model: str | None = None
    content: str = known_as("content", "prompt", default=...)
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


async def _chunks(writer: ReplyWriter, outputs: AsyncIterable[tuple[int, Output]]) -> AsyncIterator[Json]:
    """A failure before the first output is raised, and sets the status. A later one is sent as chunks."""
    has_begun = False
    try:
        async for index, output in outputs:
            has_begun = True
            for chunk in writer.chunks(index, output):
                yield chunk
        ending = writer.last_chunks()
    except Exception as error:
        if not has_begun:
            raise
        ending = writer.error_chunks(answer_to(error)[1]["error"])
    for chunk in ending:
        yield chunk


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
        """Yields the chunks of a stream, or else the whole reply."""
        async with self._models.using(name) as loaded:
            expanding = body.expand(loaded.model, self._options, loaded.prompt_for, loaded.variables)
            expansion = await list_in_thread(expanding)
            writer = body.writer(loaded.model, expansion, loaded.cache.capacity)
            beginnings = (loaded.beginning(request, prompt) for request, prompt in expansion)
            async with contextlib.aclosing(loaded.outputs(beginnings)) as outputs:
                if body.stream:
                    async for chunk in _chunks(writer, outputs):
                        yield chunk
                else:
                    by_index = {index: output async for index, output in outputs}
                    yield writer.whole([by_index[index] for index in sorted(by_index)])

    # ---- OpenAI's ----

    async def _answer(self, body: bodies.Body, name: str | None, closing: str | None = "[DONE]") -> Response:
        pings = not self._settings.disable_ping_events
        return await respond(self._parts(body, name), stream=body.stream, closing=closing, pings=pings)

    async def create_completion(self, body: bodies.CompletionBody) -> Response:
        return await self._answer(body, body.model)

    async def create_copilot_completion(self, body: bodies.CompletionBody) -> Response:
        return await self._answer(body, "copilot-codex")

    async def create_chat_completion(self, body: bodies.ChatBody) -> Response:
        return await self._answer(body, body.model)

    async def create_response(self, body: ResponsesBody) -> Response:
        return await self._answer(body, body.model, closing=None)

    async def create_embedding(self, body: EmbeddingBody) -> Any:
        async with self._models.using(body.model) as loaded:
            return await embed(loaded, body)

    async def get_model(self, name: str) -> Json:
        if name not in self._models.settings:
            raise Refusal(f"there is no model {name[:200]!r}", "model", "model_not_found", 404)
        return {"id": name, "object": "model", "created": self._started, "owned_by": "me", "permissions": []}

    async def get_models(self) -> Json:
        """OpenAI's clients read `data`, and TypeSafe's reads `models`."""
        names, date = self._models.settings, datetime.date.fromtimestamp(self._started).isoformat()
        return {
            "object": "list",
            "data": [await self.get_model(name) for name in names],
            "models": [{"name": name, "description": "", "release_date": date} for name in names],
        }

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

    async def complete(self, body: EditorBody) -> Response:
        return await respond(self._parts(body, body.model), stream=body.stream)

    async def infill(self, body: InfillBody) -> Response:
        return await self.complete(body)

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

    async def systemone(self, body: DecisionBody) -> Response:
        return await respond(decide(self._models, body), stream=False)

    async def health(self) -> Response:
        if (failure := await self._models.failure()) is None:
            return json_response({"status": "ok"})
        return json_response({"error": {"code": 503, "message": failure, "type": "unavailable_error"}}, 503)

    def application(self) -> FastAPI:
        router = APIRouter(route_class=Route, dependencies=[Depends(self._admit)])
        router.get("/v1/models")(self.get_models)
        router.get("/v1/models/{name:path}")(self.get_model)
        router.post("/v1/completions")(self.create_completion)
        router.post("/v1/engines/copilot-codex/completions")(self.create_copilot_completion)
        router.post("/v1/chat/completions")(self.create_chat_completion)
        router.post("/v1/responses")(self.create_response)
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
        app.add_middleware(RawContextMiddleware, plugins=[RequestIdPlugin(validate=False)])
        # It sees only the origins that the guard has let in.
        app.add_middleware(CORSMiddleware, allow_origin_regex=".*", allow_methods=every, allow_headers=every)
        app.add_middleware(Guard, settings.host, settings.allow_origin, settings.allow_host)
        app.add_exception_handler(HTTPException, error_response)
        app.add_exception_handler(404, no_route)
        return app


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Ctrl-C must not wait for a pass, which cannot be interrupted. `_exit` runs no destructors, so
        # nothing frees the model under that pass, and Metal does not check that it was freed.
        if sig == signal.SIGINT:
            os._exit(0)
        super().handle_exit(sig, frame)


def run(settings: Settings, models: list[ModelSettings], options: Options) -> None:
    """Serve until a signal comes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler would wait for the model to load
    listening = settings.model_dump(include={"host", "port", "ssl_keyfile", "ssl_certfile"})
    with contextlib.closing(Models(models, settings.parallel, settings.draft)) as served:
        # Once uvicorn has shut down, it raises SIGTERM again, which would end the process on the spot.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        _Server(uvicorn.Config(Routes(settings, served, options).application(), **listening)).run()
