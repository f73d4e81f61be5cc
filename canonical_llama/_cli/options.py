"""The options that commands share, and opening a model with them."""

import contextlib
import os
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from llama_cpp import Llama

from canonical_llama._cache.own import OwnCache
from canonical_llama._formats.messages import without_nulls
from canonical_llama._generation import alone
from canonical_llama._generation.completion import Completion
from canonical_llama._generation.output import Output
from canonical_llama._models import store
from canonical_llama._native import compat, loading
from canonical_llama._native.host import Model
from canonical_llama._prompts.rendering import render
from canonical_llama._requests.request import Request
from canonical_llama._requests.settings import Options, Sampling, recommended

DEFAULT_CONTEXT = 4096


class ModeChoice(str, Enum):
    rewrite = "rewrite"
    sample = "sample"
    observe = "observe"


DEFAULT_MODE = ModeChoice(Options.mode)


_MODEL_HELP = "A GGUF file, or owner/repository:QUANT or owner/repository/file.gguf on Hugging Face."

ModelName = Annotated[
    str | None, typer.Option("--model", "-m", help=_MODEL_HELP, show_default="SmolLM2-135M-Instruct")
]
GpuLayers = Annotated[int, typer.Option(min=-1, help="Layers to offload; -1 is all, where the host can.")]
Ctx = Annotated[
    int | None, typer.Option(min=2, max=2**24, help="Context size.", show_default="4096, or the trained size")
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, max=512, help="Threads, for prompts and replies.", show_default="llama-cpp-python's"),
]
Raw = Annotated[bool, typer.Option("--raw", help="Do not apply the chat template.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Mode = Annotated[
    ModeChoice,
    typer.Option(help="rewrite keeps the model's text, sample masks tokens, observe only reports."),
]
MaxTokens = Annotated[
    int | None, typer.Option("--max-tokens", "-n", min=1, help="Stop after this many tokens.")
]
Seed = Annotated[int, typer.Option(help="-1 is a random seed.")]


def _sampling(name: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, show_default=f"the model's, or {getattr(Sampling, name)}", **more)


Temperature = Annotated[
    float | None, _sampling("temperature", "--temperature", "--temp", "-t", min=0, help="0 is greedy.")
]
TopK = Annotated[int | None, _sampling("top_k", min=0, help="0 is off.")]
TopP = Annotated[float | None, _sampling("top_p", min=0, max=1, help="1 is off.")]
MinP = Annotated[float | None, _sampling("min_p", min=0, max=1, help="0 is off.")]
RepeatPenalty = Annotated[float | None, _sampling("repeat_penalty", min=0.01, help="1 is off.")]


def sampling(llm: Llama, **given: float | None) -> Sampling:
    return Sampling(**recommended(llm.metadata) | without_nulls(given))


def context_size(path: Path, wanted: int | None) -> int:
    return wanted or min(loading.trained_context(path) or DEFAULT_CONTEXT, DEFAULT_CONTEXT)


def even_threads(wanted: int | None) -> int:
    """For a fair race. By default the host gives a pass of one token half the cores, and a longer one all."""
    return wanted or max((os.cpu_count() or 1) // 2, 1)


@contextlib.contextmanager
def opened(model: str | None, gpu_layers: int, ctx: int | None, threads: int | None) -> Iterator[Llama]:
    compat.check_supported()
    path = store.resolve(model)
    sizes: dict[str, Any] = {
        "n_ctx": context_size(path, ctx),
        "n_threads": threads,
        "n_threads_batch": threads,
    }
    with loading.loading(path):
        llm = Llama(str(path), n_gpu_layers=gpu_layers, verbose=False, **sizes)
    loading.silence()
    with contextlib.closing(llm):
        yield llm


def has_chat_template(llm: Llama) -> bool:
    return "tokenizer.chat_template" in llm.metadata


def answer(llm: Llama, request: Request) -> tuple[Completion, Iterator[Output]]:
    cache = OwnCache(Model(llm))
    completion = Completion(cache, request, render(cache.model, request, cache.capacity))
    return completion, alone.outputs(cache, completion)
