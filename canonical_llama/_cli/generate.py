"""`canonical-llama generate`."""

from dataclasses import asdict
from typing import Annotated

import typer

from canonical_llama import Report, attach
from canonical_llama._cli import options, terminal


def tell_exceptions(report: Report | None) -> None:
    for event in report.exceptions if report else ():
        terminal.note(f"[token {event.index}: {event.detail}]")


def generate(
    prompt: Annotated[str, typer.Argument(help="What to ask or continue.")],
    model: options.Model = None,
    raw: options.Raw = False,
    mode: options.Mode = options.ModeChoice.sample,
    max_tokens: options.MaxTokens = None,
    seed: options.Seed = -1,
    temperature: options.Temperature = 0.8,
    top_k: options.TopK = 40,
    top_p: options.TopP = 0.95,
    min_p: options.MinP = 0.05,
    typical_p: Annotated[float, typer.Option(min=0, max=1, help="1 is off.")] = 1.0,
    repeat_penalty: options.RepeatPenalty = 1.0,
    stop: Annotated[list[str] | None, typer.Option(help="A stop string; may be repeated.")] = None,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Stream a canonical answer to one prompt.

    Example: canonical-llama generate --mode rewrite --seed 1 "Name three rivers."
    """
    with options.opened(model, gpu_layers, ctx, threads) as llm, attach(llm, mode=mode.value) as handle:
        parts = options.answer(
            llm,
            prompt,
            raw,
            max_tokens=max_tokens,
            seed=seed,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            typical_p=typical_p,
            repeat_penalty=repeat_penalty,
            stop=stop or [],
        )
        if as_json:
            texts, reasons = zip(*parts, strict=True)
            report = asdict(handle.last) if handle.last else {}
            terminal.print_json({"text": "".join(texts), "finish_reason": reasons[-1], **report})
            return
        for text, _ in parts:
            terminal.write(text)
        terminal.write("\n")
        tell_exceptions(handle.last)
