"""`canonical-llama choose` and `canonical-llama extract`."""

import csv
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import canonical_llama as cl
from canonical_llama._answers import shapes
from canonical_llama._cli import options, terminal
from canonical_llama._files import exclusive, fingerprint
from canonical_llama._grammars.grammar import for_schema
from canonical_llama._models import store
from canonical_llama._rows import grading
from canonical_llama._rows.cells import Layout, as_text
from canonical_llama._rows.output import OutputFile
from canonical_llama._rows.table import Table, folded, named, read

_INTERRUPTED = 130
_ERRORS_SHOWN = 10
_NO_TEXT = "the row has no text, or its line is not a JSON object"

File = Annotated[Path, typer.Argument(help="CSV, JSON lines, or plain lines of text.")]
Output = Annotated[
    Path, typer.Option("--output", "-o", help="The same rows with new columns, as .csv or .jsonl.")
]
Column = Annotated[str | None, typer.Option(help="The column that holds the text.", show_default="text")]
Instruction = Annotated[str | None, typer.Option(help="What the model is to do, in a sentence.")]
Examples = Annotated[Path | None, typer.Option(help="A few rows with their right answers, for the model.")]
Truth = Annotated[
    list[str] | None, typer.Option(help="A column of right answers, to measure against. It may be repeated.")
]


def _json_in(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def _truths(
    table: Table, layout: Layout, names: list[str], examples: list[tuple[str, Any]]
) -> dict[int, Any]:
    """By row, but for rows that have none, and those that the model is shown."""
    if missing := [name for name in names if not named(name, table.columns)]:
        raise ValueError(f"there is no column {missing[0]!r} for --truth, only {', '.join(table.columns)}")
    columns = [str(named(name, table.columns)) for name in names]
    shown = {folded(text) for text, _ in examples}
    return {
        at: layout.labelled(row, columns)
        for at, row in enumerate(table.rows)
        if any(as_text(row.get(column)).strip() for column in columns)
        and folded(as_text(row.get(table.text_column))) not in shown
    }


def _fill(written: OutputFile, layout: Layout, texts: dict[int, str], answers: Iterator[cl.Answer]) -> None:
    """`answers` are to the texts that are not blank."""
    errors = 0
    with written.writing(), terminal.progress_bar() as bar:
        for at, text in bar.track(texts.items(), description="Answering"):
            answer = next(answers) if text.strip() else cl.Answer(error=ValueError(_NO_TEXT))
            written.write(at, layout.cells(answer))
            if answer.error and (errors := errors + 1) <= _ERRORS_SHOWN:
                terminal.note(f"row {at + 1:,}: {answer.error}")


def _run(
    ask: Callable[..., Any],
    question: Any,
    shape: shapes.Shape,
    *,
    file: Path,
    output: Path,
    column: str | None,
    instruction: str | None,
    examples: Path | None,
    truth: list[str] | None,
    model: str | None,
    gpu_layers: int,
    ctx: int | None,
    threads: int | None,
) -> None:
    option, whole = ("--labels", "label") if ask is cl.choose else ("--schema", "value")
    table = read(file, column)
    if output.is_file() and output.samefile(file):
        raise FileExistsError(f"{output} is the input, which is never changed; give -o another file")
    if not table.rows:
        raise ValueError(f"{file} has a header and no rows")
    layout = Layout(shape, whole, table.columns)
    pairs = layout.examples(read(examples, column), truth or []) if examples else []
    truths = _truths(table, layout, truth or [], pairs)
    arguments = {
        option: question,
        "--column": table.text_column,
        "--instruction": instruction,
        "--examples": pairs,
    }
    run = {
        name: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16] for name, value in arguments.items()
    }
    with exclusive(output):
        run["model"] = fingerprint(store.resolve(model))
        written = OutputFile(output, table, layout.columns, run)
        texts = {
            at: as_text(row.get(table.text_column))
            for at, row in enumerate(table.rows)
            if at >= len(written.answers) or written.answers[at][layout.error]
        }
        try:
            if texts:
                with options.opened(model, gpu_layers, ctx, threads) as llm:
                    asked = filter(str.strip, texts.values())
                    answers = ask(llm, asked, question, instruction=instruction, examples=pairs)
                    _fill(written, layout, texts, answers)
        except KeyboardInterrupt:
            terminal.note("Interrupted. The same command does the rest.")
            raise typer.Exit(_INTERRUPTED) from None
    total, kept = len(table.rows), len(table.rows) - len(texts)
    errors = sum(bool(row[layout.error]) for row in written.answers)
    terminal.note(
        f"{total - errors:,} answers and {errors:,} errors are in {output}; {kept:,} were there before"
    )
    if truth:
        print(*map(terminal.one_line, grading.report(layout, written.answers, truths)), sep="\n")
    raise typer.Exit(int(errors > 0))


def choose(
    file: File,
    output: Output,
    labels: Annotated[
        str, typer.Option(help="With commas between them, or a .json file with a list or with descriptions.")
    ],
    column: Column = None,
    instruction: Instruction = None,
    examples: Examples = None,
    truth: Truth = None,
    model: options.ModelName = None,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
    threads: options.Threads = None,
) -> None:
    """Give each row a label and its probability. Run it again, and it does only what is missing.

    The exit status is 0 if every row has an answer, and 1 if some have an error.

    Example: canonical-llama choose rows.csv -o out.csv --column text --labels billing,delivery,other
    """
    common = {name: value for name, value in locals().items() if name != "labels"}
    if labels.endswith(".json"):
        listed = _json_in(Path(labels))
    else:
        rows = csv.reader(labels.splitlines(), skipinitialspace=True)
        listed = [cell.strip() for row in rows for cell in row if cell.strip()]
    is_flat = isinstance(listed, list | dict) and not any(isinstance(each, list | dict) for each in listed)
    if not is_flat or len(listed) < 2:
        raise ValueError("--labels takes two or more, with commas between them or in a .json file")
    _run(cl.choose, listed, shapes.Shape("closed", {}, options=list(listed)), **common)


def extract(
    file: File,
    output: Output,
    schema: Annotated[Path, typer.Option(help="A JSON schema of the fields.")],
    column: Column = None,
    instruction: Instruction = None,
    examples: Examples = None,
    truth: Truth = None,
    model: options.ModelName = None,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
    threads: options.Threads = None,
) -> None:
    """Fill in fields from each row, with probabilities. Run it again, and it does only what is missing.

    The exit status is 0 if every row has an answer, and 1 if some have an error.

    Example: canonical-llama extract rows.csv -o out.csv --column text --schema booking.json
    """
    common = {name: value for name, value in locals().items() if name != "schema"}
    fields = _json_in(schema)
    if not isinstance(fields, dict):
        raise ValueError(f"{schema} must hold a JSON schema, which is an object")
    for_schema(fields, "--schema")  # refuses one that is malformed
    _run(cl.extract, fields, shapes.read(fields, fields), **common)
