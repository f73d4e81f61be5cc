"""Repeats the experiment of Chatzi et al. (arXiv 2506.06446) at laptop size, for docs/study.md."""

import argparse
import contextlib
import sys
from collections import defaultdict
from itertools import count, islice, takewhile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import matplotlib.pyplot as plt
import numpy as np
from rich.console import Console
from rich.progress import track
from scipy import stats
from support import assets
from support.loading import cached, open_llama, text_of
from support.prompts import CONVERSATIONS, OPENINGS
from support.sampling import UNTRUNCATED
from support.tokenizer import Tokenizer

import canonical_llama as cl
from canonical_llama._checking.position import shared_prefix
from canonical_llama._native.host import Engine

MODELS = {"GPT-2": assets.gpt2, "SmolLM2-135M": assets.smollm, "SmolLM2-360M": lambda: assets.smollm("360M")}
WAYS = ["stock", "sample", "rewrite"]
LENGTH = 32
LOWERCASING = "".join(f"UPPER: {word.upper()}\nlower: {word}\n" for word in ("hello", "window", "tarvok"))
LOWERCASING += "UPPER: {}\nlower:"
SYLLABLES = [
    *("ka", "zu", "mbe", "ok", "ta", "vi", "han", "zi", "yil", "dir"),
    *("nke", "lu", "sho", "gra", "wen", "tsu", "bri", "qua", "xel", "dor"),
]


def made_up_names(size):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(SYLLABLES, rng.integers(2, 4), replace=False)) for _ in range(size)]


class Subject:
    def __init__(self, llm):
        self.llm, self.host = llm, Tokenizer(llm)
        self.vocab = cl.Vocabulary.from_llama(llm)
        self.seeds = count(1)  # a seed that served two prompts would make their outputs dependent

    def continuation(self, prompt, length, temperature=1.0):
        """Ids up to the end of generation. Stock and attached runs both go through `Llama.generate`."""
        self.llm.set_seed(next(self.seeds))
        tokens = self.llm.generate(prompt, temp=temperature, top_k=0, top_p=1, min_p=0)
        with contextlib.closing(tokens):
            yield from takewhile(lambda token: token not in self.host.specials, islice(tokens, length))

    def is_split(self, prompt, ids):
        """By llama.cpp's tokenizer, except that stopping inside a character is not held against anyone."""
        if self.host.is_canonical(prompt + ids):
            return False
        return cl.audit(self.vocab, ids, context=prompt).cause != "cut_short"

    def languages(self, samples):
        counts = {}
        for language, openings in OPENINGS.items():
            prompts = [self.host.encode(openings[2 * at // samples]) for at in range(samples)]
            outputs = [list(self.continuation(prompt, LENGTH)) for prompt in prompts]
            counts[language] = (sum(map(self.is_split, prompts, outputs)), samples)
        return counts

    def lowercased(self, name, temperature):
        prompt = self.host.encode(LOWERCASING.format(name.upper()))
        tokens = self.continuation(prompt, 10, temperature)
        return list(takewhile(lambda token: b"\n" not in self.host.pieces[token], tokens))

    def copying(self, names):
        return [self.host.join(self.lowercased(name, 0)) == f" {name}".encode() for name in names]

    def token_counts(self, names, samples):
        """Of the texts that came more than once, how many came with different numbers of tokens."""
        lengths = defaultdict(list)
        for name in names:
            for _ in range(samples):
                ids = self.lowercased(name, 1)
                lengths[self.host.join(ids)].append(len(ids))
        repeated = [each for each in lengths.values() if len(each) > 1]
        return sum(len(set(each)) > 1 for each in repeated), len(repeated)

    def evaluated_again(self, chats):
        """For each later turn, the cached tokens that its prompt does not match."""
        lost = []
        for seed in range(chats):
            messages, questions = [], list(CONVERSATIONS.values())[seed % 2]
            for turn, question in enumerate(questions):
                messages.append({"role": "user", "content": question})
                if turn:
                    before = cached(self.llm)
                    lost.append(len(before) - shared_prefix(before, Engine(self.llm).chat_prompt(messages)))
                if turn + 1 < len(questions):
                    reply = self.llm.create_chat_completion(
                        messages, max_tokens=48, seed=10 * seed + turn, **UNTRUNCATED
                    )
                    messages.append({"role": "assistant", "content": text_of(reply)})
        return lost


def interval(hits, total):
    return stats.binomtest(hits, total).proportion_ci(method="wilson")


def share(hits, total):
    if not total:
        return "none"
    low, high = interval(hits, total)
    return f"{hits}/{total}, {hits / total:.0%} ({low:.0%} to {high:.0%})"


def mean(values):
    if not any(values):
        return "0" if values else ""
    low, high = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    return f"{np.mean(values):.1f} ({low:.1f} to {high:.1f})"


def foreign(counts):
    return np.sum([pair for language, pair in counts.items() if language != "English"], axis=0).tolist()


def print_tables(results):
    print(
        "| Model | Sampler | Non-canonical, not English | Equal texts, other counts "
        "| Evaluated again a turn | Names copied | Gained, lost |"
    )
    print("|---" * 7 + "|")
    for (model, way), each in results.items():
        right, stock = np.array(each["copying"]), np.array(results[model, "stock"]["copying"])
        change = "" if way == "stock" else f"+{(right & ~stock).sum()}, -{(stock & ~right).sum()}"
        cells = [
            share(*foreign(each["languages"])),
            share(*each["counts"]),
            mean(each["again"]),
            share(int(right.sum()), len(right)),
        ]
        print("|", " | ".join([model, way, *cells, change]), "|")
    print("\n| Model | Sampler |", " | ".join(OPENINGS), "|\n" + "|---" * (2 + len(OPENINGS)) + "|")
    for (model, way), each in results.items():
        print(
            "|",
            " | ".join([model, way, *("{}/{}".format(*pair) for pair in each["languages"].values())]),
            "|",
        )


def plot(results, path):
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained", sharey=True)
    panels = {
        "Non-canonical outputs, six languages": lambda each: foreign(each["languages"]),
        "Made-up names copied correctly": lambda each: (sum(each["copying"]), len(each["copying"])),
    }
    for axis, (title, measure) in zip(axes, panels.items(), strict=True):
        for offset, (way, colour) in enumerate(zip(WAYS, ["#888888", "#2a6fbb", "#1e7d45"], strict=True), -1):
            counts = [measure(results[model, way]) for model in MODELS]
            values = np.array([100 * hits / total for hits, total in counts])
            errors = np.abs(100 * np.array([interval(*pair) for pair in counts]).T - values)
            axis.errorbar(
                np.arange(len(MODELS)) + offset / 6,
                values,
                errors,
                fmt="o",
                color=colour,
                capsize=3,
                label=way,
            )
        axis.set(
            title=title, xticks=range(len(MODELS)), xticklabels=list(MODELS), ylim=(-4, 100), xlim=(-0.5, 2.5)
        )
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("%, with 95% intervals")
    axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20, help="for each language")
    parser.add_argument("--names", type=int, default=100)
    parser.add_argument("--chats", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--plot", type=Path, default=Path(__file__).parents[1] / "docs/study.png")
    arguments, results = parser.parse_args(), {}
    names, threads = (
        made_up_names(arguments.names),
        {"n_threads": arguments.threads, "n_threads_batch": arguments.threads},
    )
    for model, way in track([(model, way) for model in MODELS for way in WAYS], console=Console(stderr=True)):
        with open_llama(MODELS[model](), **threads) as llm:
            if way != "stock":
                cl.attach(llm, mode=way)
            subject = Subject(llm)
            results[model, way] = {
                "languages": subject.languages(arguments.samples),
                "copying": subject.copying(names),
                "counts": subject.token_counts(names[:8], 16),
                "again": subject.evaluated_again(arguments.chats * (model != "GPT-2")),
            }
    print_tables(results)
    plot(results, arguments.plot)


if __name__ == "__main__":
    main()
