"""`canonical-llama choose` and `canonical-llama extract`."""

import contextlib
import csv
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import typer
from llama_cpp import Llama

import canonical_llama as cl
from canonical_llama._answers.fields import FieldSpec, read_fields
from canonical_llama._cli import options, terminal
from canonical_llama._files import exclusive, fingerprint
from canonical_llama._models import store
from canonical_llama._rows import grading
from canonical_llama._rows.cells import Layout, has_failed
from canonical_llama._rows.names import folded, named
from canonical_llama._rows.output import OutputFile
from canonical_llama._rows.run_file import digest
from canonical_llama._rows.table import Row, Table, is_filled, read

_INTERRUPTED = 130
_ERRORS_SHOWN = 10
_NO_TEXT = "the row has no text, or its line is not a JSON object"

_Ask = Callable[..., Iterator[cl.Answer]]  # takes a Llama, texts and `examples`
_Pairs = list[tuple[str, Any]]

File = Annotated[Path, typer.Argument(help="CSV, TSV, .xlsx, JSON lines, or plain lines of text.")]
Output = Annotated[
    Path, typer.Option("--output", "-o", help="The same rows with new columns: .csv, .tsv, .jsonl or .json.")
]
Column = Annotated[
    list[str] | None,
    typer.Option(help="A column that holds the text. It may be repeated.", show_default="text"),
]
Encoding = Annotated[
    str | None, typer.Option(help="Of CSV and plain text, such as cp1252 or utf-16.", show_default="UTF-8")
]
Instruction = Annotated[str | None, typer.Option(help="What the model is to do, in a sentence.")]
Examples = Annotated[Path | None, typer.Option(help="Rows with their right answers, to learn from.")]
Truth = Annotated[
    list[str] | None, typer.Option(help="A column of right answers, to measure against. It may be repeated.")
]


@dataclass(frozen=True)
class _Files:
    """The options of both commands that say what is read and written."""

    source: Path
    output: Path
    columns: list[str]
    encoding: str | None
    examples: Path | None
    truth: list[str]

    def table(self, path: Path) -> Table:
        table = read(path, self.columns, self.encoding)
        for note in table.notes:
            terminal.note(f"{path}: {note}")
        return table


def _json_in(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def _truths(table: Table, layout: Layout, names: list[str], examples: _Pairs) -> grading.Truths:
    """The right answers of the rows that have one and are not among the examples."""
    if missing := [name for name in names if not named(name, table.columns)]:
        raise ValueError(f"there is no column {missing[0]!r} for --truth, only {', '.join(table.columns)}")
    columns = [str(named(name, table.columns)) for name in names]
    taught = {folded(text) for text, _ in examples}
    return {
        at: layout.labelled(row, columns)
        for at, row in enumerate(table.rows)
        if any(is_filled(row.get(column)) for column in columns) and folded(table.text_of(row)) not in taught
    }


def _answered(
    table: Table, layout: Layout, rows: list[int], ask: Callable[[list[str]], Iterator[cl.Answer]]
) -> Iterator[tuple[int, Row]]:
    """The new columns of these rows. The call itself raises any mistake in the arguments."""
    texts = {at: table.text_of(table.rows[at]) for at in rows}
    asked = [text for text in texts.values() if text.strip()]
    answers = ask(asked) if asked else iter(())

    def cells(at: int) -> Row:
        if table.is_spacer(table.rows[at]):
            return dict.fromkeys(layout.columns)
        return layout.cells(next(answers) if texts[at].strip() else cl.Answer(error=ValueError(_NO_TEXT)))

    return ((at, cells(at)) for at in rows)


def _fill(written: OutputFile, layout: Layout, answered: Iterator[tuple[int, Row]], count: int) -> None:
    errors = 0
    try:
        with written.writing(), terminal.progress_bar() as bar:
            for at, cells in bar.track(answered, count, description="Answering"):
                written.write(at, cells)
                if has_failed(cells) and (errors := errors + 1) <= _ERRORS_SHOWN:
                    terminal.note(f"row {at + 1:,}: {cells[layout.error]}")
    except KeyboardInterrupt:
        terminal.note("Interrupted. The same command does the rest.")
        raise typer.Exit(_INTERRUPTED) from None


def _print_grades(
    layout: Layout, answers: dict[int, Row], truths: grading.Truths, without_examples: dict[int, Row]
) -> None:
    lines = [
        f"Accuracy: {grading.accuracy(layout, answers, truths)}",
        *grading.by_field(layout, answers, truths),
    ]
    if without_examples:
        lines.append(f"Accuracy without the examples: {grading.accuracy(layout, without_examples, truths)}")
    print(*map(terminal.one_line, [*lines, *grading.by_threshold(layout, answers, truths)]), sep="\n")


def _run(
    files: _Files,
    layout_beside: Callable[[Table], Layout],
    ask: _Ask,
    arguments: dict[str, Any],
    model: str | None,
    opened: contextlib.AbstractContextManager[Llama],
) -> None:
    """The `arguments` are those of `ask` that the answers depend on. The model is `opened` only if needed."""
    table, output = files.table(files.source), files.output
    if output.is_file() and output.samefile(files.source):
        raise FileExistsError(f"{output} is the input, which is never changed; give -o another file")
    if all(map(table.is_spacer, table.rows)):
        raise ValueError(f"{files.source} has a header and no rows")
    layout = layout_beside(table)
    pairs = layout.examples(files.table(files.examples), files.truth) if files.examples else []
    truths = _truths(table, layout, files.truth, pairs)
    column = table.text_columns if len(table.text_columns) > 1 else table.text_columns[0]
    run = {
        name: digest(value) for name, value in {**arguments, "--column": column, "--examples": pairs}.items()
    }
    with exclusive(output), contextlib.ExitStack() as stack:
        written = OutputFile(
            output, table, layout.columns, run | {"model": fingerprint(store.resolve(model))}
        )
        llm = cache(lambda: stack.enter_context(opened))
        if rows := written.unanswered():
            if pairs:
                terminal.note(f"The {len(pairs):,} examples are read before the first answer.")
            answered = _answered(table, layout, rows, lambda texts: ask(llm(), texts, examples=pairs))
            _fill(written, layout, answered, len(rows))
        answers = {at: new for at, new in enumerate(written.answers) if not table.is_spacer(table.rows[at])}
        errors, kept = sum(map(has_failed, answers.values())), len(answers.keys() - set(rows))
        counts = f"{len(answers) - errors:,} answers and {errors:,} errors"
        terminal.note(f"{counts} are in {output}; {kept:,} were there before")
        if files.truth:
            plain = _answered(table, layout, list(truths), lambda texts: ask(llm(), texts)) if pairs else ()
            _print_grades(layout, answers, truths, dict(plain))
    raise typer.Exit(int(errors > 0))


def choose(
    file: File,
    output: Output,
    labels: Annotated[
        str, typer.Option(help="With commas between them, or a .json file with a list or with descriptions.")
    ],
    multiple: Annotated[
        bool, typer.Option("--multiple", help="Give each row all the labels that apply, which may be none.")
    ] = False,
    column: Column = None,
    encoding: Encoding = None,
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
    if labels.endswith(".json"):
        listed = _json_in(Path(labels))
    else:
        rows = csv.reader(labels.splitlines(), skipinitialspace=True)
        listed = [cell.strip() for row in rows for cell in row if cell.strip()]
    is_flat = isinstance(listed, list | dict) and not any(isinstance(each, list | dict) for each in listed)
    if not is_flat or len(listed) < 2:
        raise ValueError("--labels takes two or more, with commas between them or in a .json file")
    spec, tags = FieldSpec("closed", options=list(listed)), []
    arguments: dict[str, Any] = {"--labels": listed, "--instruction": instruction}
    if multiple:
        spec, tags = FieldSpec("list", parts={0: spec}), list(dict.fromkeys(listed))
        arguments["--multiple"] = True
    _run(
        _Files(file, output, column or [], encoding, examples, truth or []),
        lambda table: Layout(spec, "label", table.columns, tags),
        partial(cl.choose, labels=listed, instruction=instruction, multiple=multiple),
        arguments,
        model,
        options.opened(model, gpu_layers, ctx, threads),
    )


def extract(
    file: File,
    output: Output,
    schema: Annotated[Path, typer.Option(help="A JSON schema of the fields.")],
    locale: Annotated[
        str | None, typer.Option(help="How the texts write dates and numbers, such as en_GB or de_DE.")
    ] = None,
    column: Column = None,
    encoding: Encoding = None,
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
    fields = _json_in(schema)
    if not isinstance(fields, dict):
        raise ValueError(f"{schema} must hold a JSON schema, which is an object")
    spec, arguments = read_fields(fields, "--schema"), {"--schema": fields, "--instruction": instruction}
    if locale:
        arguments["--locale"] = locale
    _run(
        _Files(file, output, column or [], encoding, examples, truth or []),
        lambda table: Layout(spec, "value", table.columns),
        partial(cl.extract, schema=fields, instruction=instruction, locale=locale),
        arguments,
        model,
        options.opened(model, gpu_layers, ctx, threads),
    )
