"""Asks the model whether a list goes on."""

import math
from collections.abc import Sequence

from canonical_llama._answers.notation import ABSENT
from canonical_llama._answers.prefix import Branch, Prefix
from canonical_llama._answers.walk import closers, total
from canonical_llama._checking.position import shared_prefix
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Logits


def _probability(rows: Sequence[Logits], ids: Sequence[int]) -> float:
    return math.exp(sum(float(row[token]) for row, token in zip(rows, ids, strict=False)))


def goes_on(prefix: Prefix, record: str, *, is_first: bool) -> Steps[float]:
    """The probability of another item. The `record` ends with the line break and dash that open it."""
    tables = prefix.prompt.tables
    dash, line = prefix.spell(record), prefix.spell(record.rpartition("\n")[0])
    start = shared_prefix(dash, line)
    stem, dash, line = prefix.after(dash[:start]), dash[start:], line[start:]
    dash_rows, line_rows = list[Logits](), list[Logits]()
    branches = [Branch(stem, dash[:-1], lambda _count, row: dash_rows.append(row))]
    if line:  # Some tokenizers join a line's last mark to its line break, so it has two spellings.
        branches.append(Branch(stem, line, lambda _count, row: line_rows.append(row)))
    yield branches
    line_break = next(at for at, token in enumerate(dash) if b"\n" in tables.piece(token))
    joined = _probability(dash_rows, dash[: line_break + 1]) if line else 0.0
    apart, after = _probability(line_rows, line), line_rows[-1] if line else dash_rows[0]
    closed = joined + apart * math.exp(total(after[closers(tables)]))
    dashed = _probability(dash_rows, dash)
    if not is_first:
        return min(dashed / closed, 1.0) if closed else 0.0
    # After the key, anything but "none" or a line without a dash shows that the model has an item.
    says_none = apart * math.exp(after[prefix.writing("a:").spell(f" {ABSENT}")[0]])
    return min(max(1 - (says_none + closed - dashed) / (joined + apart), 0.0), 1.0) if joined + apart else 0.0
