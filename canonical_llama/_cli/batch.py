"""`canonical-llama batch`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from canonical_llama._cache.pool import MOST_SLOTS, Pool
from canonical_llama._cli import options, terminal
from canonical_llama._files import exclusive, fingerprint
from canonical_llama._formats import batch_lines
from canonical_llama._formats.batch_lines import BatchLine
from canonical_llama._formats.batch_output import BatchOutputFile
from canonical_llama._generation.completion import Completion
from canonical_llama._generation.output import Output
from canonical_llama._generation.side_by_side import as_finished
from canonical_llama._logs.lines import lines_of
from canonical_llama._models import store
from canonical_llama._prompts.rendering import render
from canonical_llama._requests.request import Json
from canonical_llama._requests.settings import Options

_INTERRUPTED = 130
_ERRORS_SHOWN = 10


def _lines(file: Path) -> Iterator[BatchLine]:
    with file.open("rb") as source:
        yield from batch_lines.read(lines_of(source, str(file)))


class _PendingReply:
    """A line's reply, as its choices come in."""

    def __init__(self, line: BatchLine) -> None:
        self.line, self.size, self.outputs = line, 1, dict[int, Output]()
        self.error: Exception | None = None

    def jobs(self, pool: Pool, settings: Options) -> Iterator[tuple[int, Completion | None]]:
        """A bad line takes a turn too, so that its error is written at once."""
        try:
            body = self.line.body()
            model, window = pool.model, pool.capacity
            expansion = list(body.expand(model, settings, lambda request: render(model, request, window)))
            self.size, self.writer = len(expansion), body.writer(model, expansion, window)
            for index, (request, prompt) in enumerate(expansion):
                yield index, Completion(pool, request, prompt)
        except Exception as error:
            self.error = error
            yield 0, None


def _replies(
    pool: Pool, lines: Iterable[BatchLine], settings: Options, run: Json
) -> Iterator[tuple[BatchLine, Json]]:
    """Yields each line with its reply, in the order in which they finish."""
    jobs = (
        ((answer, *each), each[1])
        for answer in map(_PendingReply, lines)
        for each in answer.jobs(pool, settings)
    )
    for answer, index, job in as_finished(pool, jobs):
        try:
            [answer.outputs[index]] = job.outputs() if job else [Output()]
        except Exception as error:
            answer.error = error
        if answer.error:
            yield answer.line, answer.line.failed(answer.error)
        elif len(answer.outputs) == answer.size:
            reply = answer.writer.whole([answer.outputs[index] for index in range(answer.size)])
            assert isinstance(reply, dict)  # only llama-server's routes reply with a list
            yield answer.line, answer.line.answered(reply, run)


def batch(
    file: Annotated[
        Path, typer.Argument(help="OpenAI's batch input: JSON Lines with custom_id, url and body.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where the replies go.", show_default=False)],
    model: options.ModelName = None,
    draft: options.Draft = None,
    parallel: Annotated[
        int, typer.Option(min=1, max=MOST_SLOTS, help="Requests at a time, which share --ctx.")
    ] = 8,
    mode: options.Mode = options.DEFAULT_MODE,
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
    path = store.resolve(model)
    run = {"model": path.name, "fingerprint": fingerprint(path), "mode": mode.value}
    with exclusive(output):
        written, failed = BatchOutputFile(output, run), set[int]()
        answered = list(map(written.answers, _lines(file)))
        total, kept = len(answered), sum(answered)
        if not total:
            raise ValueError(f"{file} is empty: it holds no requests")
        if kept < total:
            with (
                options.opened(model, gpu_layers, ctx, threads) as llm,
                options.pool_of(llm, parallel, draft) as pool,
                written.appending(),
                terminal.progress_bar() as bar,
            ):
                task = bar.add_task("Answering", total=total, completed=kept)
                missing = (line for line in _lines(file) if not written.answers(line))
                try:
                    for line, reply in _replies(pool, missing, Options(mode.value), run):
                        if line.number in failed:  # Another of its choices has already failed.
                            continue
                        written.write(line, reply)
                        bar.advance(task)
                        failed |= {line.number} if reply["error"] else set()
                        if reply["error"] and len(failed) <= _ERRORS_SHOWN:
                            terminal.note(reply["error"]["message"])
                except KeyboardInterrupt:
                    terminal.note("Interrupted. The same command does the rest.")
                    raise typer.Exit(_INTERRUPTED) from None
    counts = f"{total - len(failed):,} replies and {len(failed):,} errors"
    terminal.note(f"{counts} are in {output}; {kept:,} were there before")
    raise typer.Exit(int(bool(failed)))
