"""Whole calls with `device=True`, beside the host path and stock, one at a time and many together."""

import contextlib
from unittest import mock

from common.chains import UNTRUNCATED
from common.markdown import print_header, print_row
from common.messages import chat, extraction, messages

import canonical_llama as cl
from benchmarks.timing import timed
from canonical_llama._cache.own import OwnCache
from canonical_llama._cache.pool import Pool
from canonical_llama._native.host import Model
from canonical_llama._python.batch import results
from canonical_llama._requests.settings import Options

TOGETHER = 16


def story(message, **settings):
    wish = f"Tell a long story about {message.name} in {message.city}."
    return {"messages": chat("You tell stories.", wish), "max_tokens": 128, **settings}


KINDS = {
    "free text": lambda message: story(message, repeat_penalty=1.1),
    "free text, untruncated": lambda message: story(message, **UNTRUNCATED),
    "JSON record": lambda message: {**extraction(message), "max_tokens": 96, "temperature": 0},
}


class Way:
    """`answer` takes a list of requests, and `cache` is where its passes and bytes can be counted."""

    def __init__(self, answer, cache=None):
        self._answer, self._cache = answer, cache
        self.reset()

    def reset(self):
        self.time = self.tokens = self.passes = self.bytes = 0

    def _counts(self):
        return getattr(self._cache, "passes", 0), self._cache.device.bytes_moved if self._cache else 0

    def run(self, requests):
        replies, before = [], self._counts()
        with mock.patch.object(Pool, "evaluate", autospec=True, side_effect=Pool.evaluate) as evaluate:
            self.time += timed(lambda: replies.extend(self._answer(requests))) / 1000
        self.tokens += sum(reply["usage"]["completion_tokens"] for reply in replies)
        self.passes += self._counts()[0] - before[0] + evaluate.call_count
        self.bytes += self._counts()[1] - before[1]


def in_a_loop(llm):
    return Way(
        lambda requests: [llm.create_chat_completion(**each) for each in requests], OwnCache(Model(llm))
    )


def in_slots(stack, llm, device):
    """As `serve` holds them."""
    pool = stack.enter_context(contextlib.closing(Pool(Model(llm), TOGETHER, 4096, 512)))
    options = Options("rewrite", device=device)
    return Way(lambda requests: [each.response for each in results(pool, requests, options)], pool)


def compare(ways, size, rounds):
    """The ways take turns, and the first round only warms them up."""
    for kind, make in KINDS.items():
        requests = [
            {**make(message), "seed": seed} for seed, message in enumerate(messages(size * (rounds + 1)))
        ]
        for turn in range(rounds + 1):
            for way in list(ways.values())[:: -1 if turn % 2 else 1]:
                way.run(requests[turn * size : (turn + 1) * size])
                if not turn:
                    way.reset()
        stock = ways["stock"]
        for name, way in ways.items():
            counts = f"{way.time / rounds:,.0f}", f"{way.tokens / rounds:,.0f}", f"{way.passes / rounds:,.0f}"
            moved = f"{way.bytes / way.tokens:,.0f}" if way.bytes else ""
            print_row(f"{size} × {kind}", name, *counts, f"{way.time / stock.time:.2f}", moved)


def on_the_device(open_model, rounds):
    print_header("Requests", "Way", "ms", "Tokens", "Passes", "Time beside stock", "Bytes a token")
    with contextlib.ExitStack() as stack:
        stock, host, device = (stack.enter_context(open_model()) for _ in range(3))
        stack.enter_context(cl.attach(host, mode="rewrite"))
        stack.enter_context(cl.attach(device, mode="rewrite", device=True))
        alone = {"stock": stock, "host path": host, "`device=True`": device}
        compare({name: in_a_loop(llm) for name, llm in alone.items()}, 1, rounds)
        together = {
            "stock": in_a_loop(stock),
            "`cl.batch`": Way(
                lambda requests: [each.response for each in cl.batch(stock, requests, TOGETHER)]
            ),
            "slots, host path": in_slots(stack, stock, device=False),
            "slots, device": in_slots(stack, stock, device=True),
        }
        compare(together, TOGETHER, max(rounds // 4, 1))
