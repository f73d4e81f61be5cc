"""`canonical-llama batch`."""

from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from canonical_llama._cache.pool import MOST_SLOTS, UNUSED_CONTEXT, Pool
from canonical_llama._cli import options, terminal
from canonical_llama._generation.batch import as_finished
from canonical_llama._generation.completion import Json
from canonical_llama._generation.settings import Options
from canonical_llama._logs.lines import lines_of
from canonical_llama._models import store
from canonical_llama._native.host import Model
from canonical_llama._openai import batch_lines, batch_output
from canonical_llama._openai.batch_lines import Answer, Line

_INTERRUPTED = 130
_ERRORS_SHOWN = 10


def _lines(file: Path) -> Iterator[Line]:
    with file.open("rb") as source:
        yield from batch_lines.read(lines_of(source, str(file)))


def _replies(pool: Pool, lines: Iterable[Line], settings: Options) -> Iterator[Json]:
    """As they are done."""
    owners: dict[int, tuple[Answer, int]] = {}
    numbers = count()

    def requests() -> Iterator[Json | None]:
        for line in lines:
            answer = Answer(line, pool.model.llm)
            # A bad line takes a turn too, so that its error is written at once.
            for index, request in enumerate(answer.requests or [None]):
                owners[next(numbers)] = answer, index
                yield request

    for number, result in as_finished(pool, requests(), settings):
        answer, index = owners.pop(number)
        if answer.requests:
            answer.take(index, result)
        if answer.is_complete:
            yield answer.output()


def batch(
    file: Annotated[
        Path, typer.Argument(help="OpenAI's batch input: JSON Lines with custom_id, url and body.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where the replies go.", show_default=False)],
    model: options.ModelName = None,
    parallel: Annotated[
        int, typer.Option(min=1, max=MOST_SLOTS, help="Requests at a time, which share --ctx.")
    ] = 8,
    mode: options.Mode = options.ModeChoice.rewrite,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
    threads: options.Threads = None,
) -> None:
    """Answer a file of requests side by side. Run it again, and it does only what is missing.

    The exit status is 0 if every line has a reply, and 1 if some have an error.

    Example: canonical-llama batch requests.jsonl -o replies.jsonl --parallel 16
    """
    if file.exists() and not file.is_file():
        raise ValueError(f"{file} must be a regular file, since it is read twice")
    with batch_output.opened(output) as written:
        ids = {line.id: written.has(line) for line in _lines(file)}
        if not ids:
            raise ValueError(f"{file} is empty: it holds no requests")
        kept, errors = sum(ids.values()), count()
        if kept < len(ids):
            size = options.context_size(store.resolve(model), ctx)
            settings = Options(mode.value, guesses=parallel == 1, keeps_bytes=True)
            with (
                options.opened(model, gpu_layers, UNUSED_CONTEXT["n_ctx"], threads) as llm,
                written.appending(),
                terminal.progress_bar() as bar,
            ):
                pool = Pool.in_place_of_own(Model(llm), parallel, size)
                task = bar.add_task("Answering", total=len(ids), completed=kept)
                try:
                    for reply in _replies(
                        pool, (line for line in _lines(file) if not written.has(line)), settings
                    ):
                        written.write(reply)
                        bar.advance(task)
                        if reply["error"] and next(errors) < _ERRORS_SHOWN:
                            terminal.note(reply["error"]["message"])
                except KeyboardInterrupt:
                    terminal.note("Interrupted. The same command does the rest.")
                    raise typer.Exit(_INTERRUPTED) from None
        failed = sum(written.failed.get(each, False) for each in ids)
    terminal.note(
        f"{len(ids) - failed:,} replies and {failed:,} errors are in {output}; {kept:,} were there before"
    )
    raise typer.Exit(int(failed > 0))
