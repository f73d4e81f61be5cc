"""The options that commands share, and opening a model with them."""

import contextlib
import os
from collections.abc import Generator, Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from llama_cpp import Llama

from canonical_llama._cache.draft import drafting
from canonical_llama._cache.pool import Pool
from canonical_llama._formats.messages import without_nulls
from canonical_llama._generation.completion import Completion
from canonical_llama._generation.output import Output
from canonical_llama._generation.scheduler import Scheduler
from canonical_llama._models import store
from canonical_llama._native import compat, loading, log
from canonical_llama._native.host import UNUSED_CONTEXT, Model, configure_pools
from canonical_llama._prompts.rendering import render
from canonical_llama._requests.request import Request
from canonical_llama._requests.settings import Options, Sampling, recommended


class ModeChoice(str, Enum):
    rewrite = "rewrite"
    sample = "sample"
    observe = "observe"


DEFAULT_MODE = ModeChoice(Options.mode)


_MODEL_HELP = "A GGUF file, or owner/repository:QUANT or owner/repository/file.gguf on Hugging Face."

ModelName = Annotated[
    str | None, typer.Option("--model", "-m", help=_MODEL_HELP, show_default="SmolLM2-135M-Instruct")
]
Draft = Annotated[
    str | None,
    typer.Option(help="A smaller model of the same family, named as for --model, to make replies sooner."),
]
GpuLayers = Annotated[int, typer.Option(min=-1, help="Layers to offload; -1 is all, where the host can.")]
Ctx = Annotated[
    int | None,
    typer.Option(min=2, max=2**24, help="The most tokens in the context.", show_default="the trained length"),
]
StockCtx = Annotated[
    int | None,
    typer.Option(min=2, max=2**24, help="Context size.", show_default="4096, or the trained length"),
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


def even_threads(wanted: int | None) -> int:
    """For a fair race. By default the host gives a pass of one token half the cores, and a longer one all."""
    return wanted or max((os.cpu_count() or 1) // 2, 1)


@contextlib.contextmanager
def _loaded(path: Path, gpu_layers: int, threads: int | None, sizes: Mapping[str, Any]) -> Iterator[Llama]:
    threading = {"n_threads": threads, "n_threads_batch": threads}
    llm = loading.load(path, n_gpu_layers=gpu_layers, verbose=False, **threading, **sizes)
    log.silence()
    with contextlib.closing(llm):
        yield llm


@contextlib.contextmanager
def opened(model: str | None, gpu_layers: int, ctx: int | None, threads: int | None) -> Iterator[Llama]:
    """Load a model for pools, which grow up to `ctx` tokens. Its own context is too small to use."""
    compat.check_supported()
    with _loaded(store.resolve(model), gpu_layers, threads, UNUSED_CONTEXT) as llm:
        configure_pools(llm, ctx)
        yield llm


def opened_if_named(
    model: str | None, gpu_layers: int, threads: int | None
) -> contextlib.AbstractContextManager[Llama | None]:
    return contextlib.nullcontext() if model is None else opened(model, gpu_layers, None, threads)


@contextlib.contextmanager
def pool_of(llm: Llama, slots: int, draft: str | None) -> Iterator[Pool]:
    with drafting(pool := Pool(Model(llm), slots), draft):
        yield pool


@contextlib.contextmanager
def opened_as_stock(
    model: str | None, gpu_layers: int, ctx: int | None, threads: int | None
) -> Iterator[Llama]:
    """Load a model with a context of its own, as a comparison with stock needs."""
    compat.check_supported()
    path = store.resolve(model)
    with _loaded(path, gpu_layers, threads, {"n_ctx": ctx or loading.modest_context(path)}) as llm:
        yield llm


def has_chat_template(llm: Llama) -> bool:
    return "tokenizer.chat_template" in llm.metadata


def answer(scheduler: Scheduler, request: Request) -> tuple[Completion, Generator[Output, None, None]]:
    pool = scheduler.cache
    completion = Completion(pool, request, render(pool.model, request, pool.capacity))

    def outputs() -> Generator[Output, None, None]:
        scheduler.add(completion)
        try:
            while not completion.is_done:
                yield from completion.outputs()
                scheduler.advance()
            yield from completion.outputs()
        finally:
            scheduler.remove(completion)

    return completion, outputs()
