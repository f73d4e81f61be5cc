"""Compares audit's verdicts on llama-server's replies with its verdicts on their true ids.

Usage: python scripts/audit_llama_server.py PATH/TO/llama-server [COUNT] [MODEL]
"""

import sys
from collections import Counter

from common import assets
from common.replies import llama_server, sample, verdicts_on

import canonical_llama as cl


def main(program: str, count: str = "1000", model: str | None = None) -> int:
    path = model or assets.smollm()
    vocab = cl.Vocabulary.from_gguf(path)
    tally: Counter[str] = Counter()
    with llama_server(program, path) as server:
        for form, body, ids in sample(server, int(count)):
            truth, (verdict,) = cl.audit(vocab, ids), verdicts_on(vocab, body)
            if verdict.canonical is None:
                outcome = "unknown"
            elif verdict.canonical != truth.canonical:
                outcome = "WRONG"
            else:
                outcome = "right, canonical" if truth.canonical else "right, not canonical"
                if (verdict.cause, verdict.first_divergence) != (truth.cause, truth.first_divergence):
                    outcome += ", with another cause or place"
            tally[outcome] += 1
            if outcome in ("unknown", "WRONG") or "another" in outcome:
                print(outcome, form, ids, truth, verdict, flush=True)
    print(*(f"{number:5} {outcome}" for outcome, number in tally.most_common()), sep="\n")
    return int(tally["WRONG"] > 0 or tally["unknown"] >= 0.05 * tally.total())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
