"""`canonical-llama score`."""

import sys
from typing import Annotated

import typer
from rich.table import Table

from canonical_llama._cache.pool import Pool
from canonical_llama._checking.tables import Tables
from canonical_llama._cli import options, terminal
from canonical_llama._native.host import Model
from canonical_llama._python.score import MOVE_THE_SPACE, score_in


def score(
    text: Annotated[str, typer.Argument(help="The text, or - for standard input.")],
    model: options.ModelName = None,
    context: Annotated[
        str | None, typer.Option(help="Text that comes before it.", show_default="BOS")
    ] = None,
    end: Annotated[bool, typer.Option("--end", help="Include the probability of ending there.")] = False,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Give a text's exact log-probability under the canonical model, beside the unconstrained one.

    Example: canonical-llama score --context "The capital of France is" " Paris."
    """
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig")  # line ends are part of what is scored
    with options.opened(model, gpu_layers, ctx, threads) as llm, terminal.progress_bar() as bar:
        task = bar.add_task("Scoring", total=None)
        result = score_in(
            Pool(Model(llm), 1),
            text,
            context,
            end,
            lambda done, total: bar.update(task, completed=done, total=total),
        )
        pieces = list(map(Tables.of(Model(llm)).piece, result.ids))
    if context and context.endswith(" "):
        terminal.note(f"[{MOVE_THE_SPACE}]")
    if as_json:
        derived = {
            "perplexity": result.perplexity,
            "unconstrained_perplexity": result.unconstrained_perplexity,
        }
        terminal.print_json({**vars(result), **derived})
        return
    steps = Table("id", "token", "log-probability", "unconstrained", "log Z", box=None)
    columns = result.logprobs, result.unconstrained_logprobs, result.log_z
    for token, piece, *values in zip([*result.ids, ""], [*pieces, b"(end)"], *columns, strict=False):
        steps.add_row(str(token), terminal.quoted([piece]), *(f"{value:.6f}" for value in values))
    totals = Table("", "log-probability", "perplexity", box=None)
    totals.add_row("canonical", f"{result.logprob:.4f}", f"{result.perplexity:.4f}")
    totals.add_row(
        "unconstrained", f"{result.unconstrained_logprob:.4f}", f"{result.unconstrained_perplexity:.4f}"
    )
    terminal.console().print(steps, "", totals)
