"""The settings of llama-cpp-python's server. Flags win over a config file, and that over the environment."""

import argparse
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import pydantic
import yaml  # type: ignore[import-untyped, unused-ignore]
from llama_cpp.server.cli import add_args_from_model
from llama_cpp.server.settings import ModelSettings, ServerSettings
from llama_cpp.server.settings import Settings as StockSettings

from canonical_llama._cache.pool import MOST_SLOTS
from canonical_llama._formats.messages import validated

Values = dict[str, Any]


class Settings(ServerSettings):
    parallel: int = pydantic.Field(4, ge=1, le=MOST_SLOTS)
    draft: str | None = None
    allow_origin: list[str] = pydantic.Field([])
    allow_host: list[str] = pydantic.Field([])


# llama-cpp-python ignores each of these unless the other is set.
_NEEDS = {
    "cache_type": "cache",
    "cache_size": "cache",
    "clip_model_path": "chat_format",
    "draft_model_num_pred_tokens": "draft_model",
    "hf_tokenizer_config_path": "chat_format",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def parse_flags(arguments: list[str], own: Mapping[str, Values]) -> Values:
    """`arguments` are llama-cpp-python's flags. `own` maps the given flags of ours to their settings."""
    parser = _Parser(add_help=False)
    add_args_from_model(parser, StockSettings)
    parser.add_argument("--config_file", default=os.environ.get("CONFIG_FILE"))
    flags = {name: value for name, value in vars(parser.parse_args(arguments)).items() if value is not None}
    for flag, meaning in own.items():
        if all(flags.get(name, value) != value for name, value in meaning.items()):
            raise ValueError(f"{flag} is contradicted by --{' and --'.join(meaning)}")
        flags = meaning | flags
    return flags


def _read(path: Path) -> tuple[Values, list[Values]]:
    try:
        config = (yaml.safe_load if path.suffix in (".yaml", ".yml") else json.loads)(path.read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    models = config.pop("models", []) if isinstance(config, dict) else None
    if not isinstance(models, list) or not all(isinstance(model, dict) for model in models):
        raise ValueError(f"{path} must hold an object, with a list of objects under models")
    return config, models


def overlay(flags: Values) -> tuple[Values, list[Values]]:
    """The values for the server and for each of the config file's models. A model's flag is for all."""
    server, models = _read(Path(flags["config_file"])) if flags.get("config_file") else ({}, [])
    for name in ("model", "model_alias"):
        if name in flags and len(models) > 1:
            raise ValueError(f"--{name} names one model, and the config file has {len(models)}")
    server |= {name: flags[name] for name in flags.keys() & Settings.model_fields}
    shared = {name: flags[name] for name in flags.keys() & ModelSettings.model_fields}
    models = [model | shared for model in models or [{}]]
    if flags.get("config_file") and not all("model" in each for each in models):
        raise ValueError(f"{flags['config_file']} lacks a model; add it under models, or give --model")
    return server, models


def server(values: Values) -> Settings:
    # The environment has no say in these: shells and other programs set HOST and PARALLEL.
    settings = validated(Settings, {"host": "localhost", "port": 8000, "parallel": 4, "draft": None} | values)
    if values.get("interrupt_requests"):
        raise ValueError("interrupt_requests cannot be honoured: requests run side by side")
    if settings.ssl_keyfile and not settings.ssl_certfile:
        raise ValueError("--ssl_keyfile needs --ssl_certfile")
    return settings


def model(values: Values) -> ModelSettings:
    settings = validated(ModelSettings, values)
    for name, needed in _NEEDS.items():
        if values.get(name) and not getattr(settings, needed):
            raise ValueError(f"--{name} has no effect without --{needed}")
    return settings
