"""`canonical-llama demo`: shows its scenes in the terminal, or as a page."""

from collections.abc import Sequence
from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import Annotated

import jinja2
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from canonical_llama._cli import options, scenes, terminal
from canonical_llama._cli.scenes import Scene
from canonical_llama._cli.story import Story, Stretch, tell
from canonical_llama._measuring import trials
from canonical_llama._native.host import Model
from canonical_llama._prompts.chat import chat_ids

DEFAULT_PROMPT = "Tell me about the village of THORNWICKHAM."

_INTRODUCTION = (
    "A tokenizer writes each text in one way, and a model is trained on that way alone. But a model can "
    "still generate other tokens for the same text. Then the prompt cache misses, and the count is off."
)
_STEP = (
    "Each candidate gets random noise, and the highest wins. Here the winner was a token that the tokenizer "
    "would never write at this point. The mode sample takes the next one. The default, rewrite, keeps the "
    "winner's text and spells it as the tokenizer does."
)
_NO_STEP = "No token was rejected in this run. Try another seed, prompt or length."
_SIDE_STYLES = {True: "green", False: "red", None: "blue"}  # These go by whether the answer is right.
_VERDICT_STYLES = {"rejected": "bold red", "not allowed": "red", "chosen": "bold green", "allowed": ""}


def _tally(stretches: list[Stretch]) -> str:
    splits = sum(stretch.instead is not None for stretch in stretches)
    tokens = sum(len(stretch.pieces) for stretch in stretches)
    return f"{tokens} tokens, {splits} {'split' if splits == 1 else 'splits'}"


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


def _show_scene(scene: Scene) -> None:
    screen = terminal.console()
    screen.print(scene.title, style="bold")
    if not scene.continues:
        screen.print(terminal.safe(scene.given))
    sides, cells = Table(expand=True), []
    for title, side in zip(scene.headings, (scene.stock, scene.ours), strict=True):
        style = _SIDE_STYLES[side.is_right]
        sides.add_column(f"{title}: {side.figure}", ratio=1, overflow="fold")
        text = terminal.safe(side.text)
        cells.append(
            Text.assemble(terminal.safe(scene.given), (text, f"bold {style}")) if scene.continues else text
        )
    sides.add_row(*cells)
    screen.print(sides)
    screen.print(f"{scene.verdict}\n{scene.caveat}".rstrip() + "\n")


def _show_tokens(story: Story) -> None:
    screen = terminal.console()
    screen.print("Only the tokenizer's own tokens", style="bold")
    screen.print(_INTRODUCTION)
    if story.example:
        written, proper = terminal.quoted(story.example.pieces), terminal.quoted(story.example.instead or ())
        screen.print(f"\nA model may write {written} where the tokenizer writes {proper}.")
    screen.print(
        f"\n{terminal.one_line(story.model)}, seed {story.seed}: {terminal.one_line(story.prompt)}",
        style="bold",
    )
    if story.caveat:
        screen.print(story.caveat)
    sides = Table(expand=True)
    for title, stretches in (("Stock", story.unconstrained), ("Attached", story.canonical)):
        sides.add_column(f"{title}: {_tally(stretches)}", ratio=1, overflow="fold")
    sides.add_row(_painted(story.unconstrained, screen), _painted(story.canonical, screen))
    screen.print(sides, "[generated]→[what the tokenizer would have written]\n")


def _show_step(story: Story) -> None:
    screen = terminal.console()
    screen.print("How it works", style="bold")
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


def page(story: Story, shown: Sequence[Scene] = ()) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"shown": terminal.one_line, "visible": terminal.safe, "tally": _tally}
    template = environment.from_string(
        (files("canonical_llama._cli") / "demo.html").read_text(encoding="utf-8")
    )
    return template.render(
        story=story, scenes=shown, introduction=_INTRODUCTION, step=_STEP, no_step=_NO_STEP
    )


def demo(
    prompt: Annotated[str | None, typer.Argument(help="Your own, in place of the scenes.")] = None,
    model: options.ModelName = None,
    draft: options.Draft = None,
    mode: options.Mode = options.DEFAULT_MODE,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 2, show_default="the first with a rejection")
    ] = None,
    max_tokens: Annotated[int, typer.Option("--max-tokens", "-n", min=1, help="For each side.")] = 50,
    raw: options.Raw = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write a self-contained page.", dir_okay=False)
    ] = None,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.StockCtx = None,
    threads: options.Threads = None,
) -> None:
    """Show a stock model beside an attached one, live: tokens, speed, a cut line, JSON and more.

    These are single cases; `measure` tells what to expect.

    Example: canonical-llama demo --raw --html demo.html "The capital of Germany is Berl"
    """
    shown: list[Scene] = []
    question = DEFAULT_PROMPT if prompt is None else prompt

    def play(scene: Scene) -> None:
        shown.append(scene)
        _show_scene(scene)

    threads = options.even_threads(threads)
    with (
        options.opened_as_stock(model, gpu_layers, ctx, threads) as llm,
        options.opened_if_named(draft, gpu_layers, threads) as small,
    ):
        chats = options.has_chat_template(llm) and not raw
        given = chat_ids(Model(llm), [{"role": "user", "content": question}]) if chats else question
        with terminal.progress_bar() as bar:
            bar.add_task("Generating", total=None)
            story = tell(llm, question, given, seed, max_tokens, mode.value)
        _show_tokens(story)
        if prompt is None:
            trials.warm_up(bench := trials.Bench(llm, {}, mode.value, draft=small))
            play(scenes.speed(bench))
            play(scenes.cut_line(llm, mode.value))
            play(scenes.record(bench))
            if chats:
                play(scenes.next_turn(llm, mode.value, story, max_tokens))
            play(scenes.label(llm))
            play(scenes.two_modes(llm))
        else:
            play(scenes.own_line(llm, mode.value, prompt))
    _show_step(story)
    if html:
        html.write_text(page(story, shown), encoding="utf-8")
