"""`canonical-llama serve`: llama-cpp-python's own server, with every model that it loads attached."""

import sys
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from llama_cpp import Llama

from canonical_llama import attach
from canonical_llama._cli import options
from canonical_llama._generation.attach import hooks_of
from canonical_llama._generation.logprobs import TokenText
from canonical_llama._models import store
from canonical_llama._native import compat, host


class PromptsChoice(str, Enum):
    keep = "keep"
    canonicalize = "canonicalize"
    reject = "reject"


def _fill_bytes(response: dict[str, Any]) -> dict[str, Any]:
    """Make each token recoverable from the logprobs, so that the reply can be audited."""
    for choice in response["choices"]:
        logprobs = choice.get("logprobs") or {}
        for entry in logprobs.get("content") or ():
            for each in (entry, *entry["top_logprobs"]):
                if isinstance(each["token"], TokenText):
                    each["bytes"] = list(each["token"].data)
        # A text completion has no field for bytes, so OpenAI writes them into the token.
        for at, token in enumerate(logprobs.get("tokens") or ()):
            if token.encode() != token.data:
                logprobs["tokens"][at] = "bytes:" + "".join(f"\\x{byte:02x}" for byte in token.data)
    return response


def _with_bytes(result: Any) -> Any:
    return map(_fill_bytes, result) if isinstance(result, Iterator) else _fill_bytes(result)


def prepare(llm: Llama, mode: Any, prompts: Any) -> Llama:
    """The server calls `Llama`'s public methods through the class, so this hooks what those call."""
    attach(llm, mode=mode, prompts=prompts)
    hooks, handler, complete = hooks_of(llm), host.Engine(llm).chat_handler(), llm.create_completion
    assert hooks
    hooks.keeps_bytes = True

    def handle_chat(**request: Any) -> Any:
        request["top_logprobs"] = request.get("top_logprobs") or 0  # the host drops logprobs without it
        with host.replaced(llm, {"create_completion": complete}):
            return _with_bytes(handler(**request))

    llm.chat_handler = hooks.as_chat(handle_chat)
    vars(llm)["create_completion"] = lambda *args, **kwargs: _with_bytes(complete(*args, **kwargs))
    return llm


def serve(
    context: typer.Context,
    model: options.Model = None,
    address: Annotated[str, typer.Option("--host", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    mode: options.Mode = options.ModeChoice.sample,
    prompts: Annotated[PromptsChoice, typer.Option(help="For prompts sent as ids.")] = PromptsChoice.keep,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
) -> None:
    """Run llama-cpp-python's OpenAI-compatible server with canonical sampling.

    Other options, such as --api_key or --config_file, go to that server.

    Example: canonical-llama serve -m model.gguf --port 8080 --mode rewrite --n_threads 4
    """
    compat.check_supported()
    try:
        from canonical_llama._native import server
    except ImportError as error:
        raise RuntimeError(f'serve needs the server extra: pip install ".[server]" ({error})') from None

    arguments = ["--host", address, "--port", str(port)]
    if not server.uses_config_file(context.args):
        from_hub = any(argument.startswith("--hf_model_repo_id") for argument in context.args)
        path = Path(model or "") if from_hub else store.resolve(model)
        size = (ctx or options.DEFAULT_CONTEXT) if from_hub else options.context_size(path, ctx)
        arguments += ["--model", str(path), "--n_ctx", str(size), "--n_gpu_layers", str(gpu_layers)]
    arguments += ["--verbose", "false", *context.args]
    server.run([sys.argv[0], *arguments], lambda llm: prepare(llm, mode.value, prompts.value))
