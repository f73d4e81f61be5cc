"""Measures what attaching gains and what it harms, for docs/study.md."""

import argparse
import contextlib
import json
import math
import sys
from functools import partial
from pathlib import Path

from common.assets import open_llama
from studies import results, splits, tasks

import canonical_llama as cl

ROOT = Path(__file__).parents[1]
MODELS = {
    "GPT-2": "openai-community/gpt2",
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "SmolLM2-360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "SmolLM2-1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}
MODES = ["stock", "sample", "rewrite"]


def in_mode(llm, mode, work):
    with contextlib.nullcontext() if mode == "stock" else cl.attach(llm, mode=mode):
        return work(llm)


def paired(task, llm, count, modes=MODES):
    """Case by case, so that each prompt is read once."""
    rows = [[in_mode(llm, mode, case) for mode in modes] for case in task(count)]
    return dict(zip(modes, zip(*rows, strict=True), strict=True))


def apart(task, llm, count, **settings):
    return {mode: in_mode(llm, mode, partial(task, count=count, **settings)) for mode in MODES}


def by_vote(llm, count, temperature):
    ways = {"masked": False, "resampled": True}
    return {
        way: tasks.names_by_vote(llm, count, resample=each, temperature=temperature)
        for way, each in ways.items()
    }


# Each task, and its number of cases for each model. Under a grammar `sample` rewrites too.
PLAN = {
    "made-up names": (partial(paired, tasks.names), (100, 100, 100, 16)),
    "cut code lines": (partial(paired, tasks.code), (80, 80, 40, 16)),
    "copied fields": (partial(paired, tasks.fields), (30, 30, 18, 9)),
    "JSON records": (partial(paired, tasks.records, modes=["stock", "rewrite"]), (0, 20, 10, 5)),
    **{
        task: (partial(by_vote, temperature=temperature), (30, 30, 60, 0))
        for task, temperature in results.VOTES.items()
    },
    **{
        f"non-canonical, {name}": (partial(apart, splits.non_canonical, settings=settings), (24, 24, 12, 6))
        for name, settings in splits.SETTINGS.items()
    },
    **{
        f"evaluated again, {name}": (partial(apart, splits.evaluated_again, settings=settings), (0, 6, 4, 0))
        for name, settings in splits.SETTINGS.items()
    },
    "equal texts, other counts": (partial(apart, splits.other_counts), (0, 6, 0, 0)),
}


def measure(model, folder, scale, threads):
    """Each task is saved when it is done, so a run that was stopped goes on from there."""
    record = folder / f"{model}-{scale:g}.json"
    outcomes = json.loads(record.read_text()) if record.exists() else {}
    with open_llama(cl.model_path(MODELS[model]), n_threads=threads, n_threads_batch=threads) as llm:
        for task, (run, counts) in PLAN.items():
            if task not in outcomes and (count := math.ceil(scale * counts[list(MODELS).index(model)])):
                print(f"{model}: {task}", file=sys.stderr)
                outcomes[task] = run(llm, count)
                record.write_text(json.dumps(outcomes))
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--scale", type=float, default=1, help="times as many cases")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build/study", help="delete it to measure again"
    )
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/study.png")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    outcomes = {
        model: measure(model, arguments.folder, arguments.scale, arguments.threads)
        for model in arguments.models
    }
    results.print_tables(outcomes)
    results.plot(outcomes, arguments.plot)


if __name__ == "__main__":
    main()
