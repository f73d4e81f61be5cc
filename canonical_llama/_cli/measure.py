"""`canonical-llama measure`."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from llama_cpp import Llama
from rich.table import Table

from canonical_llama._cli import options, terminal
from canonical_llama._formats.messages import chat_of
from canonical_llama._measuring import cases, machine, schedule
from canonical_llama._measuring.findings import TOO_FEW, Finding, findings
from canonical_llama._measuring.trials import BATCH_SIZE, Bench, Outcomes
from canonical_llama._native.host import Model
from canonical_llama._prompts.chat import chat_ids

_STYLES = {"gain": "bold green", "passed": "green", "loss": "bold red", "failed": "bold red"}
_MOST_PROMPTS = 1000  # far more than a run gets through


def _own_prompts(llm: Llama, path: Path, raw: bool, max_tokens: int) -> list[cases.Json]:
    """Checked before the first case, so that a bad one does not cost the run."""
    found = list(cases.read_prompts(path, as_chat=options.has_chat_template(llm) and not raw).items())
    for number, request in found[:_MOST_PROMPTS]:
        try:
            if "messages" in request:
                size = len(chat_ids(Model(llm), chat_of(request["messages"]).messages))
            else:
                size = len(llm.tokenize(request["prompt"].encode(), special=True))
        except Exception as error:  # a chat template may raise anything
            raise ValueError(f"{path}, line {number}: the model cannot read this prompt: {error}") from None
        if size + max_tokens >= llm.n_ctx():
            raise ValueError(f"{path}, line {number}: {size:,} tokens leave no room for a reply; see --ctx")
    return [request for _, request in found[:_MOST_PROMPTS]]


def _show(setup: dict[str, Any], results: list[Finding]) -> None:
    screen = terminal.console()
    threads = "1 thread" if setup["threads"] == 1 else f"{setup['threads']} threads"
    screen.print(terminal.one_line(f"{setup['model']} on {setup['backend']}, {threads}"), style="bold")
    if setup["draft"]:
        screen.print(terminal.one_line(f"{setup['draft']} drafts for single replies and records."))
    side = "Stock again" if setup["control"] else "Attached"
    table = Table("", "Stock", side, "Change (95% interval)", "Verdict", box=None, pad_edge=False)
    table.padding = (0, 1, 0, 0)
    for each in results:
        table.add_row(each.measure.title, *each.cells(), each.verdict, style=_STYLES.get(each.verdict))
    screen.print("", table, "")
    sampling = ", ".join(f"{name} {value:g}" for name, value in setup["sampling"].items())
    source = "your prompts" if setup["own_prompts"] else "openings in six languages other than English"
    screen.print(
        f"The mode is {setup['mode']}. Batches of {BATCH_SIZE} and splits use {source}. They and single "
        f"replies are drawn at {sampling}. Everything else is at temperature 0."
    )
    if setup["offloaded"]:
        screen.print("The device's lines compare device=False with device=True, both attached.")
    if any(each.verdict == TOO_FEW for each in results):
        screen.print("A larger --seconds runs more cases.")


def measure(
    model: options.ModelName = None,
    draft: options.Draft = None,
    prompts: Annotated[
        Path | None,
        typer.Option(help="Your own, one a line: text, or JSON with prompt or messages.", dir_okay=False),
    ] = None,
    raw: options.Raw = False,
    seconds: Annotated[float, typer.Option(min=0, max=86400, help="About how long to measure.")] = 60,
    mode: options.Mode = options.DEFAULT_MODE,
    control: Annotated[
        bool, typer.Option("--control", help="Leave both sides stock, to see the noise.")
    ] = False,
    max_tokens: Annotated[
        int, typer.Option("--max-tokens", "-n", min=2, help="For each reply in a batch.")
    ] = 16,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repeat_penalty: options.RepeatPenalty = None,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.StockCtx = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Find out what attaching gains on your model and your machine, in about a minute.

    Example: canonical-llama measure -m model.gguf --prompts prompts.txt --temp 1
    """
    given = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "repeat_penalty": repeat_penalty,
    }
    threads = options.even_threads(threads)
    with (
        options.opened_as_stock(model, gpu_layers, ctx, threads) as llm,
        options.opened_if_named(draft, gpu_layers, threads) as small,
    ):
        if llm.n_ctx() < cases.LEAST_CONTEXT:
            raise ValueError(f"the cases need a context of {cases.LEAST_CONTEXT} tokens; see --ctx")
        sampling = {name: getattr(options.sampling(llm, **given), name) for name in given}
        bench = Bench(llm, sampling, mode.value, max_tokens=max_tokens, draft=small, is_control=control)
        if prompts:
            bench = replace(bench, prompts=_own_prompts(llm, prompts, raw, max_tokens))
        setup = machine.describe(llm) | {"mode": mode.value, "control": control, "sampling": sampling}
        setup |= {
            "max_tokens": max_tokens,
            "own_prompts": len(bench.prompts),
            "draft": small and Path(small.model_path).name,
        }
        outcomes, start, trial = Outcomes(), time.monotonic(), None
        with terminal.progress_bar() as bar:
            task = bar.add_task("Warming up", total=seconds)
            for name, found in schedule.run_for(bench, seconds, is_offloaded=bool(setup["offloaded"])):
                if bar.disable and name != trial and not as_json:
                    terminal.note(f"[measuring: {name}]")
                bar.update(task, description=name, completed=time.monotonic() - start)
                outcomes, trial = outcomes + found, name
    results = findings(outcomes)
    if as_json:
        took = round(time.monotonic() - start, 1)
        terminal.print_json(setup | {"seconds": took, "findings": list(map(asdict, results))})
    else:
        _show(setup, results)
    raise typer.Exit(int(any(each.verdict == "failed" for each in results)))
