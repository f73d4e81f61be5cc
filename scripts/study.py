"""Measures what attaching gains and what it harms, for docs/study.md."""

import argparse
import contextlib
import functools
import json
import math
import sys
from pathlib import Path

from common.assets import open_llama
from studies import results, splits, tasks

import canonical_llama as cl

ROOT = Path(__file__).parents[1]
# A larger model gets a share of each task's cases.
MODELS = {
    "GPT-2": ("openai-community/gpt2", 1),
    "SmolLM2-135M": ("HuggingFaceTB/SmolLM2-135M-Instruct", 1),
    "SmolLM2-360M": ("HuggingFaceTB/SmolLM2-360M-Instruct", 0.5),
    "SmolLM2-1.7B": ("HuggingFaceTB/SmolLM2-1.7B-Instruct", 0.2),
}


def in_mode(mode, task, llm, count):
    with contextlib.nullcontext() if mode == "stock" else cl.attach(llm, mode=mode):
        llm.reset()
        return task(llm, count)


def in_modes(task, modes=("stock", "sample", "rewrite")):
    return {mode: functools.partial(in_mode, mode, task) for mode in modes}


def plan(can_chat):
    """Each task's name, number of cases and samplers."""
    yield "cut code lines", 80, in_modes(tasks.code)
    yield "made-up names", 100, in_modes(tasks.names)
    yield "copied fields", 48, in_modes(tasks.fields)
    if can_chat:  # under a grammar, `sample` rewrites too
        yield "JSON records", 30, in_modes(tasks.records, ["stock", "rewrite"])
    votes = {"masked": False, "resampled": True}
    yield (
        "names by vote",
        40,
        {way: functools.partial(tasks.names_by_vote, resample=votes[way]) for way in votes},
    )
    for name, settings in splits.SETTINGS.items():
        yield (
            f"non-canonical, {name}",
            36,
            in_modes(functools.partial(splits.non_canonical, settings=settings)),
        )
    for name, settings in splits.SETTINGS.items() if can_chat else ():
        yield (
            f"evaluated again, {name}",
            8,
            in_modes(functools.partial(splits.evaluated_again, settings=settings)),
        )
    yield "equal texts, other counts", 6, in_modes(splits.other_counts)


def measure(model, record, scale, threads):
    """Each task is saved when it is done, so a run that was stopped goes on from there."""
    outcomes = json.loads(record.read_text()) if record.exists() else {}
    name, share = MODELS[model]
    with open_llama(cl.model_path(name), n_threads=threads, n_threads_batch=threads) as llm:
        for task, cases, ways in plan("tokenizer.chat_template" in llm.metadata):
            if task not in outcomes:
                print(f"{model}: {task}", file=sys.stderr)
                count = math.ceil(cases * scale * (1 if task == "made-up names" and share >= 0.5 else share))
                outcomes[task] = {way: run(llm, count) for way, run in ways.items()}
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
        model: measure(
            model, arguments.folder / f"{model}-{arguments.scale:g}.json", arguments.scale, arguments.threads
        )
        for model in arguments.models
    }
    results.print_tables(outcomes)
    results.plot(outcomes, arguments.plot)


if __name__ == "__main__":
    main()
