"""Runs llama-cpp-python's server, with a say in each model that it loads."""

import importlib
import os
import re
from collections.abc import Callable
from typing import Any
from unittest import mock

import pydantic
from llama_cpp import Llama
from llama_cpp.server import types
from llama_cpp.server.model import LlamaProxy

_CLIENT_MISTAKES = re.compile(
    r"ids are not canonical|ids have no canonical form|token id -?\d+ is out of range"
)


class CreateCompletionRequest(types.CreateCompletionRequest):
    """Also takes a prompt as ids, as OpenAI's API does."""

    prompt: str | list[str] | list[list[int]] | list[int] = ""  # type: ignore[assignment]

    @pydantic.field_validator("prompt")
    @classmethod
    def _as_batch_of_one(cls, prompt: Any) -> Any:
        return [prompt] if prompt and isinstance(prompt[0], int) else prompt


def uses_config_file(arguments: list[str]) -> bool:
    return "CONFIG_FILE" in os.environ or any(argument.startswith("--config_file") for argument in arguments)


def _bad_request(_request: object, match: re.Match[str]) -> tuple[int, dict[str, str | None]]:
    return 400, {"message": match.string, "type": "invalid_request_error", "param": None, "code": None}


def run(argv: list[str], on_load: Callable[[Llama], Llama]) -> None:
    load = LlamaProxy.load_llama_from_model_settings

    def load_and_prepare(settings: Any) -> Llama:
        return on_load(load(settings))

    # The server lets these two override its settings, and some shells set HOST to the machine's name.
    os.environ.pop("HOST", None)
    os.environ.pop("PORT", None)
    with (
        mock.patch.object(LlamaProxy, "load_llama_from_model_settings", staticmethod(load_and_prepare)),
        mock.patch.object(types, "CreateCompletionRequest", CreateCompletionRequest),
        mock.patch("sys.argv", argv),
    ):
        # Importing these builds the routes, so it has to wait for the request type.
        errors = importlib.import_module("llama_cpp.server.errors")
        errors.RouteErrorHandler.pattern_and_formatters[_CLIENT_MISTAKES] = _bad_request
        importlib.import_module("llama_cpp.server.__main__").main()
