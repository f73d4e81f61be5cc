"""`canonical-llama generate`."""

import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama import Report, attach
from canonical_llama._cli import options, terminal
from canonical_llama._grammars.grammar import MOST_BYTES, SchemaError, for_schema


def tell_exceptions(report: Report | None) -> None:
    for event in report.exceptions if report else ():
        terminal.note(f"[token {event.index}: {event.detail}]")


def _grammar_in(path: Path) -> LlamaGrammar:
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise SchemaError(str(path), f"is larger than {MOST_BYTES:,} bytes")
    try:
        schema = json.loads(data)  # from bytes, it takes a byte order mark and UTF-16 too
    except ValueError as error:
        raise SchemaError(str(path), f"is not JSON: {error}") from None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the report has the same
        return for_schema(schema, str(path))


def _safe_json(text: str) -> str:
    """`terminal.write` would use escapes that JSON lacks."""
    return "".join(each if terminal.safe(each) == each else json.dumps(each)[1:-1] for each in text)


def generate(
    prompt: Annotated[str, typer.Argument(help="What to ask or continue.")],
    model: options.ModelName = None,
    schema: Annotated[Path | None, typer.Option(help="A JSON schema file that the answer must fit.")] = None,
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
    grammar = _grammar_in(schema) if schema else None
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
            grammar=grammar,
        )
        if as_json:
            texts, reasons = zip(*parts, strict=True)
            report = asdict(handle.last) if handle.last else {}
            terminal.print_json({"text": "".join(texts), "finish_reason": reasons[-1], **report})
            return
        for text, reason in parts:
            terminal.write((_safe_json(text) if grammar else text) + "\n" * bool(reason))
            if grammar and reason == "length":
                terminal.note("[the JSON is cut short: raise --max-tokens or --ctx]")
        tell_exceptions(handle.last)
