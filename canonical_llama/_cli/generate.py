"""`canonical-llama generate`."""

import json
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama import Report
from canonical_llama._cli import options, terminal
from canonical_llama._formats.messages import grammar_among
from canonical_llama._generation.scheduler import Scheduler
from canonical_llama._grammars.grammar import MOST_BYTES, SchemaError, for_schema
from canonical_llama._requests.request import Chat, Request
from canonical_llama._requests.settings import Options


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
    draft: options.Draft = None,
    schema: Annotated[Path | None, typer.Option(help="A JSON schema file that the answer must fit.")] = None,
    regex: Annotated[
        str | None, typer.Option(help="A regular expression that the answer must match.")
    ] = None,
    choices: Annotated[
        list[str] | None, typer.Option("--choice", "--choices", help="A possible answer; repeat it for each.")
    ] = None,
    raw: options.Raw = False,
    mode: options.Mode = options.DEFAULT_MODE,
    max_tokens: options.MaxTokens = None,
    seed: options.Seed = -1,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    typical_p: Annotated[float, typer.Option(min=0, max=1, help="1 is off.")] = 1.0,
    repeat_penalty: options.RepeatPenalty = None,
    stop: Annotated[list[str] | None, typer.Option(help="A stop string; may be repeated.")] = None,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Stream a canonical answer to one prompt.

    Example: canonical-llama generate --seed 1 "Name three rivers."
    """
    rules = _grammar_in(schema) if schema else None
    grammar = grammar_among({"grammar": rules, "regex": regex, "choices": choices or None})
    with options.opened(model, gpu_layers, ctx, threads) as llm, options.pool_of(llm, 1, draft) as pool:
        shaping = {"top_k": top_k, "top_p": top_p, "min_p": min_p, "typical_p": typical_p}
        sampling = options.sampling(llm, temperature=temperature, repeat_penalty=repeat_penalty, **shaping)
        is_chat = options.has_chat_template(llm) and not raw
        source = Chat([{"role": "user", "content": prompt}]) if is_chat else prompt
        request = Request(source, Options(mode.value), sampling, grammar, max_tokens, stop, seed=seed)
        for output in options.answer(Scheduler(pool), replace(request, stream=not as_json))[1]:
            if (ending := output.ending) and as_json:
                reply = {"text": output.text, "reasoning": output.reasoning, "finish_reason": ending.reason}
                terminal.print_json(reply | asdict(ending.report))
                return
            terminal.aside(output.reasoning)
            terminal.write((_safe_json(output.text) if schema else output.text) + ("\n" if ending else ""))
            if ending and grammar and ending.reason == "length":
                kind = "JSON" if schema else "text"
                terminal.note(f"[the {kind} is cut short: raise --max-tokens or --ctx]")
            tell_exceptions(ending and ending.report)
