"""`canonical-llama demo`: shows a story in the terminal, or as a page."""

from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import Annotated

import jinja2
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from canonical_llama._cli import options, terminal
from canonical_llama._cli.story import MOST_SEEDS, Story, Stretch, tell
from canonical_llama._native.host import Engine

DEFAULT_PROMPT = "Erzähle mir auf Deutsch von einer Reise durch die Berge."

_INTRODUCTION = (
    "A tokenizer writes each text in one way, and a model is trained on that way alone. But a model can "
    "still generate other tokens for the same text; then the prompt cache misses and the count is off."
)
_STEP = (
    "Each candidate gets random noise, and the highest wins. Here the winner was a token that the tokenizer "
    "would never write at this point, so the next one was taken."
)
_NO_STEP = "No token was rejected in this run, so both sides agree. Try another seed, prompt or length."
_VERDICT_STYLES = {"rejected": "bold red", "not allowed": "red", "chosen": "bold green", "allowed": ""}


def _tally(stretches: list[Stretch]) -> str:
    splits = sum(stretch.instead is not None for stretch in stretches)
    tokens = sum(len(stretch.pieces) for stretch in stretches)
    return f"{tokens} tokens, {splits} non-canonical split{'s' * (splits != 1)}"


def _painted(stretches: list[Stretch], screen: Console) -> Text:
    """Without colour, bars show the boundaries."""
    bar = "" if screen.color_system and not screen.no_color else "|"
    shades = cycle(["black on #cfe3ff", "black on #e4f5d7"])
    text = Text()
    for stretch in stretches:
        if stretch.instead is None:
            text.append(terminal.one_line(stretch.pieces[0]) + bar, next(shades))
        else:
            text.append(f"[{'|'.join(map(terminal.one_line, stretch.pieces))}]", "bold white on #c0392b")
            text.append(f"→[{'|'.join(map(terminal.one_line, stretch.instead))}]{bar}", "bold yellow")
    return text


def _show(story: Story) -> None:
    screen = terminal.console()
    screen.print(_INTRODUCTION)
    if story.example:
        written, proper = terminal.quoted(story.example.pieces), terminal.quoted(story.example.instead or ())
        screen.print(f"\nA model may write {written} where the tokenizer writes {proper}.")
    screen.print(
        f"\n{terminal.one_line(story.model)}, seed {story.seed}: {terminal.one_line(story.prompt)}",
        style="bold",
    )
    sides = Table(expand=True)
    for title, stretches in (("Unconstrained", story.unconstrained), ("Canonical", story.canonical)):
        sides.add_column(f"{title}: {_tally(stretches)}", ratio=1, overflow="fold")
    sides.add_row(_painted(story.unconstrained, screen), _painted(story.canonical, screen))
    screen.print(sides, "[generated]→[what the tokenizer would have written]\n")
    if not story.candidates:
        screen.print(_NO_STEP)
        return
    screen.print(f"{_STEP}\n\nAfter {terminal.quoted(story.before_step) or 'the prompt'}:")
    step = Table("candidate", "probability", "", box=None)
    for each in story.candidates:
        step.add_row(
            terminal.quoted([each.piece]),
            f"{each.probability:.2%}",
            each.verdict,
            style=_VERDICT_STYLES[each.verdict],
        )
    screen.print(step)


def page(story: Story) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"shown": terminal.one_line, "tally": _tally}
    template = environment.from_string(
        (files("canonical_llama._cli") / "demo.html").read_text(encoding="utf-8")
    )
    return template.render(story=story, introduction=_INTRODUCTION, step=_STEP, no_step=_NO_STEP)


def demo(
    prompt: Annotated[str, typer.Argument(help="Other languages than English split most.")] = DEFAULT_PROMPT,
    model: options.Model = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 2, show_default="the first with a rejection")
    ] = None,
    max_tokens: Annotated[int, typer.Option("--max-tokens", "-n", min=1, help="For each side.")] = 80,
    raw: options.Raw = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write a self-contained page.", dir_okay=False)
    ] = None,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
    threads: options.Threads = None,
) -> None:
    """Show unconstrained and canonical sampling side by side, with the same noise, at temperature 1.

    Example: canonical-llama demo --seed 3 --html demo.html "Bana İstanbul'u anlat."
    """
    with options.opened(model, gpu_layers, ctx, threads) as llm, terminal.progress_bar() as bar:
        task = bar.add_task("Generating", total=2 if seed is not None else MOST_SEEDS + 1)
        if options.has_chat_template(llm) and not raw:
            ids = Engine(llm).chat_prompt([{"role": "user", "content": prompt}])
        else:
            ids = llm.tokenize(prompt.encode(), special=True) or [llm.token_bos()]
        story = tell(llm, Path(llm.model_path).stem, prompt, ids, seed, max_tokens, lambda: bar.advance(task))
    _show(story)
    if html:
        html.write_text(page(story), encoding="utf-8")
