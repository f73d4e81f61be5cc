"""`canonical-llama audit`."""

import contextlib
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from canonical_llama import Audit, Vocabulary
from canonical_llama._cli import options, terminal
from canonical_llama._files import MAX_LINE
from canonical_llama._logs.documents import Unreadable, values_in
from canonical_llama._logs.lines import lines_of
from canonical_llama._logs.records import Judge, Verdict
from canonical_llama._logs.verdicts import verdicts
from canonical_llama._models import store

_CAUSES = {
    "split": "the tokenizer splits this text differently",
    "seam": "the tokenizer would join this to the end of the prompt",
    "spelled_special": "ordinary pieces spell out a special token",
    "not_text": "this is not text that the tokenizer can write",
}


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


def _as_json(number: int, verdict: Verdict) -> dict[str, Any]:
    record = {"record": number, **vars(verdict.audit), "tokens": verdict.checked, "billed": verdict.billed}
    for split in ("found", "expected"):
        record[split] = [piece.decode(errors="backslashreplace") for piece in record[split]]
    return record


def audit(
    file: Annotated[
        Path, typer.Argument(help="JSON, JSON Lines or events, or - for standard input.", allow_dash=True)
    ],
    model: options.ModelName = None,
    as_json: options.Json = False,
) -> None:
    """Check other people's tokens. Needs no weights.

    A record is an array of ids, an object with ids and perhaps prompt_ids, or a server's
    response, whole, streamed or in a batch's output, with token ids or logprobs.
    The exit status is 0 if all are canonical, 1 if not, and 2 if any is bad.

    Example: canonical-llama audit -m model.gguf --json replies.jsonl
    """
    piped = str(file) == "-"
    name = "standard input" if piped else str(file)
    statuses: Counter[str] = Counter()
    billed = checked = excess = unbilled = 0
    source: Any
    with contextlib.nullcontext(sys.stdin.buffer) if piped else file.open("rb") as source:
        judge = Judge(Vocabulary.from_gguf(store.resolve(model)))
        size = file.stat().st_size if not piped and file.is_file() else None
        # On a terminal, the results themselves show the progress.
        with terminal.progress_bar(shown=not sys.stdout.isatty()) as bar:
            task = bar.add_task("Auditing", total=size)
            for place, result in verdicts(judge, values_in(lines_of(source, name), MAX_LINE)):
                if size and not bar.disable:
                    bar.update(task, completed=source.tell())
                if isinstance(result, Unreadable):
                    statuses["bad"] += 1
                    print(terminal.one_line(f"line {place.line}: {result.reason}"), file=sys.stderr)
                    continue
                verdict = result.audit
                statuses[_status(verdict)] += 1
                billed, unbilled = billed + (result.billed or 0), unbilled + (result.billed is None)
                checked, excess = checked + result.checked, excess + verdict.excess_tokens
                if as_json:
                    terminal.print_json(_as_json(place.record, result))
                else:
                    print(f"record {place.record}: {_status(verdict)}{_describe(verdict)}")
                if piped:
                    sys.stdout.flush()
    if not statuses:
        raise ValueError(f"{name} is empty: it holds no records")
    tally = "".join(f", {count:,} {status}" for status, count in statuses.most_common())
    tokens = f"{billed:,} tokens billed, {checked:,} checked, {excess:+,} in excess"
    caveat = f"; no usage in {unbilled:,} of the records" if unbilled else ""
    print(f"{statuses.total():,} records{tally}; {tokens}{caveat}", file=sys.stderr)
    raise typer.Exit(2 if statuses["bad"] else int(statuses["canonical"] < statuses.total()))
