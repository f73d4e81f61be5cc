"""`canonical-llama doctor`."""

import warnings
from collections import Counter
from typing import Any

import llama_cpp
import numpy as np

from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._cli import options, terminal
from canonical_llama._models import store

_SHOWN = 12
_FALLBACK_LIMIT = "it sees 8 to 32 tokens and tries 28 continuations, so it may refuse a viable token"
_INEXACT = {"jais-2": "runs of whitespace are split by their whole length, which the fallback cannot see"}


def _why_unproducible(tables: Tables, token: int) -> str:
    piece = tables.piece(token)
    if not piece:
        return "unused"
    if tables.is_byte(token):
        return "spare_byte"
    if any(byte in (0xC0, 0xC1) or byte > 0xF4 for byte in piece):
        return "not_utf8"
    if any(map(tables.is_special, Position(tables).spell(piece) or ())):
        return "holds_special"
    return "unreachable"


_EXPLANATIONS = {
    "unused": "have no text (harmless)",
    "spare_byte": "are byte tokens that no character needs (harmless)",
    "not_utf8": "hold bytes that UTF-8 never uses (harmless)",
    "holds_special": "contain a special token's text",
    "unreachable": "are never reached by this pre-tokenizer and these merges",
}


def examine(tables: Tables) -> dict[str, Any]:
    never = np.flatnonzero(~tables.producible()).tolist()
    causes = {token: _why_unproducible(tables, token) for token in never}
    return {
        "host": llama_cpp.__version__,
        "kernels": tables.kernels,
        "tokenizer": tables.model_name,
        "pre_tokenizer": tables.pre_name or None,
        "missing_pre_tokenizer": tables.model_name == "gpt2" and not tables.pre_name,
        "tokens": tables.size,
        "path": "native" if tables.native else "fallback",
        "fallback_reason": tables.fallback_reason,
        "self_test": "passed" if tables.native else "failed" if tables.failed_self_test else "not run",
        "inexact": None if tables.native else _INEXACT.get(tables.pre_name, _FALLBACK_LIMIT),
        "unproducible": [
            {"id": token, "piece": tables.piece(token).decode(errors="backslashreplace"), "cause": cause}
            for token, cause in causes.items()
        ],
    }


def _lines(found: dict[str, Any]) -> list[str]:
    lines = [
        f"host           llama-cpp-python {found['host']}, {found['kernels']} kernels",
        f"tokenizer      {found['tokenizer']}, {found['tokens']:,} tokens",
        f"pre-tokenizer  {found['pre_tokenizer'] or 'none named'}",
        f"path           {found['path']}"
        + (f": {found['fallback_reason']}" if found["fallback_reason"] else ""),
        f"self-test      {found['self_test']}",
    ]
    if found["inexact"]:
        lines.append(f"not exact      {found['inexact']}")
    if found["missing_pre_tokenizer"]:
        lines.append(
            "warning        the pre-tokenizer name is missing, so llama.cpp guesses; convert the model again"
        )
    lines.append(f"never produced {len(found['unproducible']):,} tokens")
    counts = Counter(entry["cause"] for entry in found["unproducible"])
    lines += [f"  {count:>8,}  {_EXPLANATIONS[cause]}" for cause, count in counts.most_common()]
    suspects = [
        entry for entry in found["unproducible"] if entry["cause"] in ("unreachable", "holds_special")
    ]
    if suspects:
        lines.append(
            "               " + "  ".join(f'{each["id"]} "{each["piece"]}"' for each in suspects[:_SHOWN])
        )
        lines.append(
            "If the model was trained to write these, masking changes its text; mode rewrite keeps it."
        )
    return lines


def doctor(model: options.Model = None, as_json: options.Json = False) -> None:
    """Show how a model's tokenizer is checked, and what looks wrong with it. Needs no weights.

    Example: canonical-llama doctor -m model.gguf --json
    """
    path = store.resolve(model)
    with terminal.progress_bar() as bar, warnings.catch_warnings():
        bar.add_task("Trying every token", total=None)
        warnings.simplefilter("ignore")  # the findings say the same
        found = examine(Tables.from_file(path))
    if as_json:
        terminal.print_json(found)
    else:
        print(*map(terminal.one_line, _lines(found)), sep="\n")
