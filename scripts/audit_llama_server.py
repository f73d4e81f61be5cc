"""Compares audit's verdicts on llama-server's replies with its verdicts on their true ids.

Usage: python scripts/audit_llama_server.py PATH/TO/llama-server [COUNT] [MODEL]

The replies are kept in models/, so that judging them again takes seconds.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from common import assets
from common.markdown import write_table
from common.replies import llama_server, sample, verdicts_on

import canonical_llama as cl
from canonical_llama._models import store


def replies(program: str, count: int, model: Path) -> list[tuple[list[object], str, list[int]]]:
    def write(target: Path) -> None:
        with llama_server(program, model) as server:
            found = [(form, body.decode("latin-1"), ids) for form, body, ids in sample(server, count)]
        target.write_text(json.dumps(found))

    kept = assets.MODELS / f"replies-{Path(program).resolve().parents[1].name}-{model.stem}-{count}.json"
    return list(json.loads(store.create_once(kept, write).read_text()))


def main(program: str, count: str = "1000", model: str | None = None) -> int:
    path = Path(model or assets.smollm())
    vocab = cl.Vocabulary.from_gguf(path)
    tally: Counter[str] = Counter()
    for form, body, ids in replies(program, int(count), path):
        truth, (verdict,) = cl.audit(vocab, ids), verdicts_on(vocab, body.encode("latin-1"))
        kind = "canonical" if truth.canonical else "cut short" if truth.cause == "cut_short" else "split"
        if verdict.canonical is None:
            outcome = f"unknown, truly {kind}"
        elif verdict.canonical != truth.canonical:
            outcome = "wrong"
        else:
            is_alike = (verdict.cause, verdict.first_divergence) == (truth.cause, truth.first_divergence)
            outcome = f"right, {kind}" + ("" if is_alike else ", with another cause or place")
        tally[outcome] += 1
        if outcome == "wrong" or "another" in outcome:
            print(outcome, form, ids, truth, verdict)
    write_table(
        "audit.md", "verdicts", ("Verdict", "Replies"), ({"wrong": 0} | dict(tally.most_common())).items()
    )
    return int(tally["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
