"""Runs the trials of `canonical-llama measure` on four models, and writes docs/study.md's table and plot."""

import argparse
import json
import math
import sys
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import matplotlib.pyplot as plt
from common import labelled
from common.assets import open_llama
from common.chains import DEFAULTS, UNTRUNCATED
from common.markdown import write_table
from common.messages import record

import canonical_llama as cl
from canonical_llama._measuring import cases, trials
from canonical_llama._measuring.findings import MEASURES, findings

ROOT = Path(__file__).parents[1]
MODELS = {
    "GPT-2": "openai-community/gpt2",
    "135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}
HOT, ADDRESSES, SAMPLED = "at temperature 1", "from addresses", "in the mode sample"
TRIED_ORDERS = 400  # the layout's rules were chosen on these, so they are not graded


def orders(bench):
    return trials.records(bench, islice(cases.orders(), TRIED_ORDERS, None))


def addresses(bench):
    """Those that have every part but a unit. `records_valid` would check them against the orders' schema."""
    keys, whole = ["street", "city", "state", "zip_code"], []
    schema = record(**{key: {"type": "string"} for key in keys})
    for text, parts in labelled.addresses().graded:
        if [name for name, part in parts.items() if not part] == ["unit"]:
            values = f"{parts['number']} {parts['street']}", parts["city"], parts["state"], parts["zip"]
            whole.append(
                cases.Order(
                    text, dict(zip(keys, values, strict=True)), "Extract the address as JSON.", schema
                )
            )
    for outcomes in trials.records(bench, whole):
        yield [each for each in outcomes if each[0] == "records_right"]


# Each trial, its sampling, and its number of cases for each model. A case of free text is 8 outputs.
PLAN = {
    "orders": (orders, DEFAULTS, (0, 60, 30, 6)),
    ADDRESSES: (addresses, DEFAULTS, (0, 40, 24, 6)),
    "cut lines": (trials.cut_lines, DEFAULTS, (150, 150, 0, 0)),
    "names": (trials.names, DEFAULTS, (100, 100, 0, 0)),
    SAMPLED: (lambda bench: trials.names(replace(bench, mode="sample")), DEFAULTS, (100, 100, 0, 0)),
    "free text": (trials.free_text, DEFAULTS, (4, 4, 0, 0)),
    HOT: (trials.free_text, UNTRUNCATED, (4, 4, 0, 0)),
}
# docs/performance.md has the times, and an invalid record is not right.
UNLISTED = ["batch_seconds", "record_passes", "record_seconds", "records_valid"]
PLOTTED = ["Cut lines finished", "JSON records right", "Names kept", f"Names kept {SAMPLED}"]


def outcomes_of(model, folder, scale):
    """Each trial is saved when it is done, so a run that was stopped goes on from there."""
    saved = folder / f"{model}-{scale:g}.json"
    outcomes = json.loads(saved.read_text()) if saved.exists() else {}
    counts = {name: math.ceil(scale * plan[2][list(MODELS).index(model)]) for name, plan in PLAN.items()}
    if missing := [name for name, count in counts.items() if count and name not in outcomes]:
        with open_llama(cl.model_path(MODELS[model]), n_threads=1, n_threads_batch=1) as llm:
            bench = trials.Bench(llm, DEFAULTS)
            trials.warm_up(bench)
            for name in missing:
                (trial, sampling, _), start = PLAN[name], time.process_time()
                done = islice(trial(replace(bench, sampling=sampling)), counts[name])
                outcomes[name] = [outcome for case in done for outcome in case]
                saved.write_text(json.dumps(outcomes))
                print(f"{model}, {name}: {time.process_time() - start:.0f} s", file=sys.stderr)
    return outcomes


def rows_of(outcomes):
    """Each row's title, model and finding, in the order of the measures."""
    rows = []
    for model, by_trial in outcomes.items():
        for trial, found in by_trial.items():
            for each in findings(found):
                if each.name not in UNLISTED:
                    title = each.measure.title
                    rows.append(
                        (f"{title} {trial}" if trial in (HOT, ADDRESSES, SAMPLED) else title, model, each)
                    )
    return sorted(rows, key=lambda row: (list(MEASURES).index(row[2].name), row[0]))


def plot(rows, path):
    figure, axes = plt.subplots(
        1, len(PLOTTED), figsize=(10, 2.6), layout="constrained", sharex=True, sharey=True
    )
    for axis, plotted in zip(axes, PLOTTED, strict=True):
        for title, model, each in rows:
            if title == plotted:
                height = list(MODELS).index(model)
                colour = {"gain": "#1e7d45", "loss": "#c0392b"}.get(each.verdict, "#59636e")
                axis.plot([100 * end for end in each.interval], [height, height], color=colour)
                axis.plot(100 * each.change, height, "o", color=colour)
        axis.axvline(0, color="#888888", linewidth=1)
        axis.set(title=plotted, yticks=range(len(MODELS)), yticklabels=list(MODELS))
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.supxlabel("Change in right answers against stock, in points, with 95% intervals", fontsize=10)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--scale", type=float, default=1, help="times as many cases")
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build/study", help="delete it to measure again"
    )
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/study.png")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rows = rows_of(
        {model: outcomes_of(model, arguments.folder, arguments.scale) for model in arguments.models}
    )
    firsts = [
        "" if title == above[0] else title for (title, *_), above in zip(rows, [[""], *rows], strict=False)
    ]
    cells = [
        [first, model, *each.cells(), each.verdict]
        for first, (_, model, each) in zip(firsts, rows, strict=True)
    ]
    write_table("study.md", "results", ["Measure", "Model", "Stock", "Attached", "Change", "Verdict"], cells)
    plot(rows, arguments.plot)


if __name__ == "__main__":
    main()
