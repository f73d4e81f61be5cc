"""Tables and a plot of the outcomes, which come as {model: {task: {sampler: [...]}}}."""

import matplotlib.pyplot as plt
import numpy as np
from common.markdown import print_header, print_row
from scipy import stats

PAIRED = ["cut code lines", "made-up names", "copied fields", "JSON records"]
VOTES = {"vote at temperature 0.5": 0.5, "vote at temperature 1": 1}
COLOURS = {"sample": "#2a6fbb", "rewrite": "#1e7d45"}


def share(outcomes):
    if not outcomes:
        return "no repeats"
    low, high = stats.binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return f"{sum(outcomes)}/{len(outcomes)} ({low:.0%} to {high:.0%})"


def mean(values):
    if not any(values):
        return "0"
    low, high = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    return f"{np.mean(values):.1f} ({low:.1f} to {high:.1f})"


def difference(outcomes, baseline):
    """Cases gained and lost, and the net change in points with Bonett and Price's 95% interval."""
    changes = np.array(outcomes, int) - np.array(baseline, int)
    gained, lost, size = int((changes > 0).sum()), int((changes < 0).sum()), len(changes) + 2
    middle = (gained - lost) / size
    margin = 1.96 * np.sqrt(((gained + lost + 2) / size - middle**2) / size)
    return gained, lost, 100 * changes.mean(), 100 * (middle - margin), 100 * (middle + margin)


def against(outcomes, baseline):
    gained, lost, _, low, high = difference(outcomes, baseline)
    return f"{sum(outcomes)}: +{gained}, -{lost} ({low:+.0f} to {high:+.0f})"


def _rows(results, tasks):
    return ((task, model, each[task]) for task in tasks for model, each in results.items() if task in each)


def print_tables(results):
    print_header("Task", "Model", "Stock", "`sample`", "`rewrite`")
    for task, model, ways in _rows(results, PAIRED):
        stock = ways["stock"]
        cells = (against(ways[way], stock) if way in ways else "as `rewrite`" for way in COLOURS)
        print_row(task, model, f"{sum(stock)} of {len(stock)}", *cells)
    print_header("Task", "Model", "Masked", "With `resample=True`")
    for task, model, ways in _rows(results, VOTES):
        masked = ways["masked"]
        print_row(task, model, f"{sum(masked)} of {len(masked)}", against(ways["resampled"], masked))
    print_header("Measure", "Model", "Stock", "`sample`", "`rewrite`")
    others = dict.fromkeys(task for each in results.values() for task in each)
    for task, model, ways in _rows(results, [each for each in others if each not in (*PAIRED, *VOTES)]):
        print_row(task, model, *map(mean if task.startswith("evaluated") else share, ways.values()))


def plot(results, path):
    figure, axes = plt.subplots(
        1, len(PAIRED), figsize=(10, 2.8), layout="constrained", sharex=True, sharey=True
    )
    for axis, task in zip(axes, PAIRED, strict=True):
        for _, model, ways in _rows(results, [task]):
            for offset, way in enumerate(each for each in COLOURS if each in ways):
                *_, change, low, high = difference(ways[way], ways["stock"])
                height = list(results).index(model) + (offset - 0.5) / 4
                axis.plot([low, high], [height, height], color=COLOURS[way])
                axis.plot(change, height, "o", color=COLOURS[way], label=way)
        axis.axvline(0, color="#888888", linewidth=1)
        axis.set(title=task, yticks=range(len(results)), yticklabels=list(results))
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles[:2], labels[:2], frameon=False, loc="outside right upper")
    figure.supxlabel("Change in right answers against stock, in points, with 95% intervals", fontsize=10)
    figure.savefig(path, dpi=110)
