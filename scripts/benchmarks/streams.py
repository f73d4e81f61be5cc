"""Long completions with no grammar: tokens a second, and the time outside the model."""

import contextlib
import inspect
import textwrap
from itertools import zip_longest

import numpy as np
from common.markdown import print_header, print_row

import canonical_llama as cl
from benchmarks.timing import Meter

PROMPT_SIZE = 400
WAYS = {
    "stock": {},
    "`sample`": {"mode": "sample"},
    "`rewrite`": {"mode": "rewrite"},
    "`device=True`": {"device": True},
}


class Racer:
    def __init__(self, llm, **options):
        self.llm, self.handle = llm, cl.attach(llm, **options) if options else None
        self.meter, self.tokens = Meter(), 0

    def stream(self, prompt, seed):
        chunks, ended = self.llm(prompt, max_tokens=128, seed=seed, stream=True), False
        while not ended:
            with self.meter.running():
                ended = next(chunks, None) is None
            yield
        stock_count = self.llm.n_tokens + 1 - len(self.llm.tokenize(prompt.encode()))
        self.tokens += len(self.handle.last.ids) if self.handle else stock_count


def throughput(open_model, rounds):
    print_header("`Llama`", "Tokens/s", "Ratio", "Passes a token", "µs outside the model")
    with contextlib.ExitStack() as stack:
        llms = [stack.enter_context(open_model(n_ctx=PROMPT_SIZE + 200)) for _ in WAYS]
        source = llms[0].tokenize(inspect.getsource(textwrap).encode())
        prompt = llms[0].detokenize(source[:PROMPT_SIZE]).decode()
        racers = [Racer(llm, **options) for llm, options in zip(llms, WAYS.values(), strict=True)]
        for llm in llms:
            llm(prompt, max_tokens=1)
        for seed in range(8 * rounds):
            # A chunk from each in turn, so that a change in the machine's speed hits all alike.
            list(zip_longest(*(racer.stream(prompt, seed) for racer in np.roll(racers, seed))))
    rates = [1e6 * racer.tokens / racer.meter.time for racer in racers]
    for name, racer, rate in zip(WAYS, racers, rates, strict=True):
        meter, tokens = racer.meter, racer.tokens
        outside = (meter.time - meter.in_model) / tokens
        print_row(
            name, f"{rate:.1f}", f"{rate / rates[0]:.2f}", f"{meter.passes / tokens:.2f}", f"{outside:,.0f}"
        )
