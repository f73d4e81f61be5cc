"""`canonical-llama audit`."""

import contextlib
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from canonical_llama import Audit, Vocabulary
from canonical_llama._cli import options, terminal
from canonical_llama._cli.records import Judge
from canonical_llama._models import store

MAX_LINE = 64 << 20

_CAUSES = {
    "split": "the tokenizer splits this text differently",
    "seam": "the tokenizer would join this to the end of the prompt",
    "spelled_special": "ordinary pieces spell out a special token",
    "not_text": "this is not text that the tokenizer can write",
}


def _lines(file: BinaryIO) -> Iterator[bytes | None]:
    """None stands for a line that is too long."""
    while line := file.readline(MAX_LINE + 1):
        if len(line) <= MAX_LINE:
            yield line
            continue
        while line and not line.endswith(b"\n"):
            line = file.readline(MAX_LINE)
        yield None


def _parse(line: bytes | None) -> Any:
    if line is None:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE >> 20} MiB")
    try:
        return json.loads(line.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not JSON at column {error.pos + 1}: {error.msg}; each record takes one line"
        ) from None
    except UnicodeDecodeError:
        raise ValueError("not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _status(verdict: Audit) -> str:
    if verdict.cause == "cut_short":
        return "cut short"
    return {True: "canonical", False: "not canonical", None: "unknown"}[verdict.canonical]


def _describe(verdict: Audit) -> str:
    if verdict.canonical is None:
        return f": {terminal.one_line(verdict.cause or '')}"
    if verdict.first_divergence is None:
        return "" if verdict.canonical else ": more tokens could still make it canonical"
    expected = f"\n  expected  {terminal.quoted(verdict.expected)}" if verdict.expected else ""
    where = f" at token {verdict.first_divergence}, {verdict.excess_tokens:+} tokens"
    return f"{where}: {_CAUSES[verdict.cause or '']}\n  found     {terminal.quoted(verdict.found)}{expected}"


def _as_json(number: int, verdict: Audit, count: int) -> dict[str, Any]:
    record = {"record": number, **vars(verdict), "tokens": count}
    for split in ("found", "expected"):
        record[split] = [piece.decode(errors="backslashreplace") for piece in record[split]]
    return record


def audit(
    file: Annotated[Path, typer.Argument(help="JSON Lines, or - for standard input.", allow_dash=True)],
    model: options.Model = None,
    as_json: options.Json = False,
) -> None:
    """Check other people's tokens. Needs no weights.

    A line is an array of ids, an object with ids and perhaps prompt_ids, or an OpenAI-style
    response with logprobs.
    The exit status is 0 if all are canonical, 1 if not, and 2 if any line is bad.

    Example: canonical-llama audit -m model.gguf --json replies.jsonl
    """
    piped = str(file) == "-"
    statuses: Counter[str] = Counter()
    tokens = excess = 0
    with contextlib.nullcontext(sys.stdin.buffer) if piped else file.open("rb") as source:
        judge = Judge(Vocabulary.from_gguf(store.resolve(model)))
        # On a terminal, the results themselves show the progress.
        with terminal.progress_bar(shown=not sys.stdout.isatty()) as bar:
            task = bar.add_task("Auditing", total=None if piped else file.stat().st_size or None)
            for number, line in enumerate(_lines(source), 1):
                if not bar.disable:
                    bar.advance(task, len(line or b""))
                if line is not None and not line.removeprefix(b"\xef\xbb\xbf").strip():
                    continue
                try:
                    verdict, count = judge.judge(_parse(line))
                except ValueError as error:
                    statuses["bad"] += 1
                    print(terminal.one_line(f"line {number}: {error}"), file=sys.stderr)
                    continue
                statuses[_status(verdict)] += 1
                tokens, excess = tokens + count, excess + verdict.excess_tokens
                if as_json:
                    terminal.print_json(_as_json(statuses.total(), verdict, count))
                else:
                    print(f"record {statuses.total()}: {_status(verdict)}{_describe(verdict)}")
                if piped:
                    sys.stdout.flush()
    tally = "".join(f", {count:,} {status}" for status, count in statuses.most_common())
    print(
        f"{statuses.total():,} records{tally}; {tokens:,} tokens, {excess:+,} beyond canonical",
        file=sys.stderr,
    )
    raise typer.Exit(2 if statuses["bad"] else int(statuses["canonical"] < statuses.total()))
