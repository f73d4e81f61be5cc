"""The inner parts of llama-cpp-python's server that ours is built on: its app, its models and their lock."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from fastapi import APIRouter, FastAPI
from llama_cpp import Llama
from llama_cpp.server import app as _app
from llama_cpp.server.model import LlamaProxy
from llama_cpp.server.settings import ModelSettings, ServerSettings

stock: Any = _app  # its annotations do not survive strict checking

load_model = LlamaProxy.load_llama_from_model_settings


@contextlib.contextmanager
def application(
    router: APIRouter,
    settings: ServerSettings,
    models: list[ModelSettings],
    load: Callable[[ModelSettings], Llama],
) -> Iterator[FastAPI]:
    """The host's app, with `router` in place of its routes and `load` in place of `load_model`."""
    os.environ.pop("CONFIG_FILE", None)  # the host would read it again, over the flags
    with (
        mock.patch.object(LlamaProxy, "load_llama_from_model_settings", staticmethod(load)),
        mock.patch.object(stock, "router", router),
    ):
        yield stock.create_app(server_settings=settings, model_settings=models)


def turn() -> contextlib.AbstractAsyncContextManager[LlamaProxy]:
    """Waits until no other request is using the models."""
    return contextlib.asynccontextmanager(stock.get_llama_proxy)()


def should_give_way() -> bool:
    """Whether a stream is to end because another request is waiting."""
    return bool(next(stock.get_server_settings()).interrupt_requests and stock.llama_outer_lock.locked())


def ping_factory() -> Any:
    return stock._ping_message_factory


def sampling_arguments(llm: Llama, body: object) -> dict[str, Any]:
    """A request's `grammar`, `logit_bias` and `min_tokens` as `Llama` takes them, for one generation."""
    arguments: dict[str, Any] = {}
    stock.prepare_request_resources(body, lambda _name: llm, None, arguments)
    return arguments
