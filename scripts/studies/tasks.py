"""Tasks with one right answer. Each gives its cases, as functions that say whether a `Llama` succeeds."""

import inspect
import json
import random
import shlex
import textwrap
from collections import Counter
from dataclasses import asdict
from functools import partial

import numpy as np
from common.messages import extraction, messages
from common.prompts import SYLLABLES

import canonical_llama as cl

LOWERCASING = "".join(f"UPPER: {word.upper()}\nlower: {word}\n" for word in ("hello", "window", "tarvok"))
LOWERCASING += "UPPER: {}\nlower:"
FIELDS = {"Name": "name", "Order": "order_id", "Address": "street"}


def made_up_names(count):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(SYLLABLES, rng.integers(2, 4), replace=False)) for _ in range(count)]


def ends_line(prompt, expected, max_tokens, llm):
    return llm(prompt, max_tokens=max_tokens, temperature=0, stop="\n")["choices"][0]["text"] == expected


def names(count):
    return [
        partial(ends_line, LOWERCASING.format(name.upper()), f" {name}", 10) for name in made_up_names(count)
    ]


def names_by_vote(llm, count, **settings):
    """The commonest of 8 rollouts, and of those the likeliest."""

    def vote(seed, name):
        prompt = LOWERCASING.format(name.upper())
        batch = cl.rollouts(llm, prompt, max_tokens=10, stop="\n", seed=seed, **settings)
        batch.sort(key=lambda rollout: -sum(rollout.model_logprobs))
        return Counter(rollout.text for rollout in batch).most_common(1)[0][0]

    return [vote(seed, name) == f" {name}" for seed, name in enumerate(made_up_names(count))]


def cut_lines(count):
    """Lines of the standard library, cut at a random character, after the four lines before them."""
    rng, cases = random.Random(0), []
    for module in (shlex, textwrap):
        lines = inspect.getsource(module).splitlines()
        for at, line in enumerate(lines):
            code = line.strip()
            if at >= 4 and 12 <= len(code) <= 50 and "#" not in code and any(mark in code for mark in "=("):
                cut = len(line) - rng.randint(2, len(code) - 2)
                cases.append(("\n".join([*lines[at - 4 : at], line[:cut]]), line[cut:]))
    rng.shuffle(cases)
    return cases[:count]


def code(count):
    return [partial(ends_line, prompt, rest, len(rest) // 2 + 4) for prompt, rest in cut_lines(count)]


def fields(count):
    """One field of each message, after two examples."""
    cases = []
    for number, (label, field) in enumerate(FIELDS.items()):
        *asked, first, second = messages(len(range(number, count, len(FIELDS))) + 2, seed=number)
        examples = "".join(f"{each.letter}\n{label}: {getattr(each, field)}\n\n" for each in (first, second))
        for each in asked:
            cases.append(
                partial(ends_line, f"{examples}{each.letter}\n{label}:", f" {getattr(each, field)}", 16)
            )
    return cases


def extracted(llm, message):
    reply = llm.create_chat_completion(**extraction(message), max_tokens=96, temperature=0)["choices"][0]
    return json.loads(reply["message"]["content"], strict=False) if reply["finish_reason"] == "stop" else {}


def records(count):
    def is_all_right(message, llm):
        found = extracted(llm, message)
        return bool(found) and found.items() <= asdict(message).items()

    return [partial(is_all_right, message) for message in messages(count)]
