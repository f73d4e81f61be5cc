"""`canonical-llama doctor`."""

from collections import Counter
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import llama_cpp
import numpy as np
import typer

from canonical_llama._checking import comparison
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import RELABELLING, Tables
from canonical_llama._cli import options, terminal
from canonical_llama._models import store
from canonical_llama._native.library import check, lib, text_at

_SHOWN = 12
_TOLERATED_SHARE = 0.02  # of the tokens that the wrong name cuts apart
_FALLBACK_LIMIT = "it sees 8 to 32 tokens and tries 28 continuations, so it may refuse a viable token"
_DIFFERS = {
    "verdict": "differs",
    "cause": "another model's file, a wrong pre-tokenizer name, or a step that llama.cpp lacks, such as NFC",
    "fix": "if common text differs, convert the model again; canonical always means llama.cpp's split",
}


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


def _likeliest_name(tables: Tables) -> str | None:
    """The strictest known pre-tokenizer that leaves the tokens whole."""
    fitting = []
    for family in count():
        fit = lib.clpy_vocab_fit(tables.pointer, family)
        check(fit.status)
        if not fit.names:
            break
        if fit.cut_tokens <= tables.cut_tokens * _TOLERATED_SHARE:
            fitting.append((fit.cut_tokens, -fit.cut_pairs, family, text_at(fit.names).split()[0]))
    # One that hardly cuts at all leaves any tokens whole.
    most_pairs = max((-pairs for _, pairs, *_ in fitting), default=0)
    return min(each for each in fitting if -each[1] >= most_pairs / 2)[-1] if fitting else None


def _diagnosis(tables: Tables) -> dict[str, Any]:
    if not tables.is_mislabelled:
        return {"verdict": "ok", "likely_pre_tokenizer": None, "cause": None, "fix": None}
    name = _likeliest_name(tables)
    fault = f"the wrong pre-tokenizer, '{tables.pre_name}'" if tables.pre_name else "no pre-tokenizer"
    return {
        "verdict": "mislabelled",
        "likely_pre_tokenizer": name,
        "cause": f"the file probably names {fault}: {tables.cut_tokens:,} ASCII tokens are always cut apart"
        + (f", and '{name}' fits them" if name else ""),
        "fix": RELABELLING.replace("NAME", name or "NAME"),
    }


def examine(tables: Tables) -> dict[str, Any]:
    never = np.flatnonzero(~tables.producible()).tolist()
    causes = {token: _why_unproducible(tables, token) for token in never}
    return {
        **_diagnosis(tables),
        "host": llama_cpp.__version__,
        "kernels": tables.kernels,
        "tokenizer": tables.model_name,
        "pre_tokenizer": tables.pre_name or None,
        "missing_pre_tokenizer": tables.model_name == "gpt2" and not tables.pre_name,
        "tokens": tables.size,
        "path": "native" if tables.native else "fallback",
        "fallback_reason": tables.fallback_reason,
        "self_test": "passed" if tables.native else "failed" if tables.failed_self_test else "not run",
        "inexact": None if tables.native else _FALLBACK_LIMIT,
        "unproducible": [
            {"id": token, "piece": tables.piece(token).decode(errors="backslashreplace"), "cause": cause}
            for token, cause in causes.items()
        ],
    }


def _differences(result: dict[str, Any]) -> list[str]:
    found = [f"against        {result['differing']:,} of {result['texts']:,} texts are tokenized differently"]
    for difference in result["first"]:
        found.append(f'  text         "{difference["text"]}", at token {difference["index"]}')
        for side in ("gguf", "publisher"):
            tokens = "  ".join(f'{token["id"]} "{token["piece"]}"' for token in difference[side])
            found.append(f"    {side:<11}{tokens or 'nothing'}")
    return found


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
    lines += [f"  {number:>8,}  {_EXPLANATIONS[cause]}" for cause, number in counts.most_common()]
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
    if found["against"]:
        lines += _differences(found["against"])
    lines += [f"{key:<15}{found[key]}" for key in ("verdict", "cause", "fix") if found[key]]
    return lines


def doctor(
    model: options.ModelName = None,
    as_json: options.Json = False,
    against: Annotated[
        Path | None, typer.Option(help="The publisher's tokenizer.json, to compare with on varied text.")
    ] = None,
) -> None:
    """Show how a model's tokenizer is checked, and what looks wrong with it. Needs no weights.

    The exit status is 1 if it is mislabelled, or differs from the one that it is compared with.

    Example: canonical-llama doctor -m model.gguf --json
    """
    publisher = comparison.load(against) if against else None
    path = store.resolve(model)
    with terminal.progress_bar() as bar:
        bar.add_task("Trying every token", total=None)
        tables = Tables.from_file(path)
        found = examine(tables)
        found["against"] = comparison.compare(path, tables, publisher) if against else None
    if found["verdict"] == "ok" and against and found["against"]["differing"]:
        found |= _DIFFERS
    if as_json:
        terminal.print_json(found)
    else:
        print(*map(terminal.one_line, _lines(found)), sep="\n")
    raise typer.Exit(int(found["verdict"] != "ok"))
