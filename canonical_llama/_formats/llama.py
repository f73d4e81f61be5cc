"""The arguments of a `Llama`'s methods."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from llama_cpp import Llama

from canonical_llama._formats.messages import (
    ChatFields,
    PredictionField,
    grammar_among,
    validated,
    without_nulls,
)
from canonical_llama._native import compat
from canonical_llama._requests.request import Gap, Json, Request
from canonical_llama._requests.settings import Options, Sampling

# llama-cpp-python itself ignores tfs_z and penalize_nl.
_UNDERSTOOD = {field.name for field in (*fields(Sampling), *fields(Request))} | {
    *ChatFields.model_fields,
    *("tokens", "reset", "idx", "tfs_z", "penalize_nl", "prompt", "suffix", "temp", "model"),
    *("response_format", "top_logprobs"),
}
_ADDED = {"regex", "choices", "min_tokens", "prediction"}
# What an attached `Llama` takes beyond llama-cpp-python's own arguments.
ADDED = {
    "create_completion": _ADDED | {"response_format"},
    "create_chat_completion": _ADDED
    | (ChatFields.model_fields.keys() - inspect.signature(Llama.create_chat_completion).parameters.keys()),
}


@functools.cache
def _signature(method: Callable[..., Any]) -> tuple[inspect.Signature, Json]:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return inspect.Signature(parameters), defaults


def take_added(method: str, kwargs: Json) -> Json:
    return without_nulls({name: kwargs.pop(name) for name in kwargs.keys() & ADDED.get(method, set())})


def bound(method: str, args: Sequence[Any], kwargs: Json) -> Json:
    """Returns all the arguments of a method of `Llama` by name, with its defaults."""
    signature, defaults = _signature(getattr(Llama, method))
    given = signature.bind(*args, **kwargs).arguments
    for name in given.keys() - _UNDERSTOOD:
        if given[name] != defaults.get(name):
            compat.refuse_host(f"its argument {name} is new")
    return defaults | given


def request_from(arguments: Json, options: Options) -> Request:
    """Makes a request from the arguments of any method that generates."""
    source, logprobs, suffix = arguments.get("prompt", ()), arguments.get("logprobs"), arguments.get("suffix")
    if not isinstance(suffix, str | None):
        raise TypeError(f"suffix must be a string, not {type(suffix).__name__}")
    if "messages" in arguments:
        source = validated(ChatFields, without_nulls(arguments)).chat()
        logprobs = arguments["top_logprobs"] or 0 if logprobs else None
    return Request(
        Gap(source, suffix) if suffix else source,
        options,
        Sampling.among({"temperature": arguments.get("temp"), **arguments}),
        grammar_among(arguments),
        max(arguments.get("max_tokens") or 0, 0) or None,  # to llama-cpp-python, 0 is no limit
        logprobs=logprobs,
        prediction=validated(PredictionField, arguments).predicted_text(),
        **{name: arguments[name] for name in arguments.keys() & {"stop", "seed", "echo", "stream"}},
    )
