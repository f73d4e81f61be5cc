"""Tasks with one right answer. Each gives a list of successes, in the same order for every sampler."""

import inspect
import json
import random
import shlex
import textwrap
from collections import Counter
from dataclasses import asdict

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


def rest_of_line(llm, prompt, max_tokens):
    return llm(prompt, max_tokens=max_tokens, temperature=0, stop="\n")["choices"][0]["text"]


def names(llm, count):
    return [
        rest_of_line(llm, LOWERCASING.format(name.upper()), 10) == f" {name}" for name in made_up_names(count)
    ]


def names_by_vote(llm, count, resample):
    """The commonest of 8 rollouts at temperature 1, and of those the likeliest."""

    def vote(seed, name):
        prompt = LOWERCASING.format(name.upper())
        batch = cl.rollouts(llm, prompt, max_tokens=10, stop="\n", seed=seed, resample=resample)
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


def code(llm, count):
    def is_exact(prompt, rest):
        return rest_of_line(llm, prompt, len(llm.tokenize(rest.encode())) + 4) == rest

    return [is_exact(*case) for case in cut_lines(count)]


def fields(llm, count):
    """One field of each message, after two examples."""
    outcomes = []
    for number, (label, field) in enumerate(FIELDS.items()):
        *asked, first, second = messages(len(range(number, count, len(FIELDS))) + 2, seed=number)
        examples = "".join(f"{each.letter}\n{label}: {getattr(each, field)}\n\n" for each in (first, second))
        for message in asked:
            answer = rest_of_line(llm, f"{examples}{message.letter}\n{label}:", 16)
            outcomes.append(answer == f" {getattr(message, field)}")
    return outcomes


def extracted(llm, message):
    reply = llm.create_chat_completion(**extraction(message), max_tokens=96, temperature=0)["choices"][0]
    return json.loads(reply["message"]["content"], strict=False) if reply["finish_reason"] == "stop" else {}


def records(llm, count):
    """Whether the whole record is right."""
    return [
        bool(found := extracted(llm, message)) and found.items() <= asdict(message).items()
        for message in messages(count)
    ]
