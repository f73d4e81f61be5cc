"""Many requests: `batch` and `serve`, beside a loop of stock calls and llama-server."""

import contextlib
import functools
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from common import assets, llama_server
from common.markdown import print_header, print_row
from common.messages import chat, extraction, messages

import canonical_llama as cl
from benchmarks.calls import call
from benchmarks.memory import megabytes
from benchmarks.timing import in_turns

SLOTS = 8
CONTEXT = 4096
_ORDERS = 112  # in a long prompt


def stories(count, seed):
    return [
        {
            "messages": chat("You write stories.", f"Tell a long story about {each.name} of {each.city}."),
            "max_tokens": 64,
        }
        for each in messages(count, seed)
    ]


def records(count, seed):
    return [{**extraction(each), "max_tokens": 96} for each in messages(count, seed)]


def _reading(make, *, is_shared):
    """The same requests, after about 2,000 tokens of orders that all of them have, or that each has alone.

    No other workload has those orders, so no server finds them in its cache.
    """

    def made(count, seed):
        requests = make(count, seed)
        for number, request in enumerate(requests):
            earlier = messages(_ORDERS if seed else 1, f"{make.__name__} {seed} {is_shared or number}")
            system = request["messages"][0]
            system["content"] = (
                f"Earlier orders: {' '.join(each.order for each in earlier)}\n\n{system['content']}"
            )
        return requests

    return made


def _servers(llm):
    """llama-server comes from $LLAMA_CPP_BIN or PATH, if it is there."""
    model, threads, size = llm.model_path, llm.n_threads, llm.n_ctx()
    ours = ["serve", "-m", model, "--threads", threads, "--ctx", size, "--parallel", SLOTS]
    theirs = ["-m", model, "-t", threads, "-tb", threads, "-np", SLOTS, "-c", size, "--kv-unified"]
    program = shutil.which("llama-server", path=os.environ.get("LLAMA_CPP_BIN"))
    commands = {"`serve`": [sys.executable, "-m", "canonical_llama", *ours]}
    return commands | ({"llama-server": [program, *theirs]} if program else {})


def _from_clients(server, requests, *, stream=False):
    """Returns the number of tokens generated."""

    def ask(request):
        body = {**request, "temperature": 0, "repeat_penalty": 1}
        if not stream:
            return server.post("/v1/chat/completions", **body)["usage"]["completion_tokens"]
        *_, last = server.stream("/v1/chat/completions", **body, stream_options={"include_usage": True})
        return last["usage"]["completion_tokens"]

    with ThreadPoolExecutor(SLOTS) as clients:
        return sum(clients.map(ask, requests))


def _compare(llm, workloads, rounds):
    with contextlib.ExitStack() as stack:
        ways = {
            "Stock": lambda requests: [call(llm, request) for request in requests],
            "`cl.batch`": lambda requests: list(
                cl.batch(llm, [each | {"temperature": 0} for each in requests], SLOTS)
            ),
        }
        for name, command in _servers(llm).items():
            ways[name] = functools.partial(_from_clients, stack.enter_context(llama_server.serving(command)))
        rivals = [name for name in ways if name in ("Stock", "llama-server")]
        print_header("Requests", *ways, *(f"Of {name.lower()}" for name in rivals))
        for name, make, count in workloads:
            meters = in_turns(ways, [make(count if seed else 1, seed) for seed in range(rounds + 1)])
            times = (f"{meter.time / rounds / 1e6:.1f} s" for meter in meters.values())
            ratios = (f"**{meters['`cl.batch`'].time / meters[rival].time:.2f}**" for rival in rivals)
            print_row(f"{count} {name}", *times, *ratios)


_SHORT = [("stories", stories, 16), ("records", records, 24)]


def batches(open_model, rounds):
    with open_model(n_ctx=CONTEXT) as llm:
        _compare(llm, _SHORT, rounds)


def larger_model(open_model, rounds):
    with assets.open_llama(assets.smollm("360M"), n_ctx=CONTEXT, **open_model.keywords) as llm:
        _compare(llm, _SHORT, rounds)


def long_prompts(open_model, rounds):
    workloads = [
        (f"{name}, one prefix", _reading(make, is_shared=True), count) for name, make, count in _SHORT
    ] + [(f"{name}, nothing shared", _reading(make, is_shared=False), 4) for name, make, _ in _SHORT]
    with open_model(n_ctx=SLOTS * 2304) as llm:
        _compare(llm, workloads, rounds)


def many_requests(open_model, _rounds):
    print_header("Requests of 4 tokens", "Time", "Peak memory")
    with open_model(n_ctx=CONTEXT) as llm:
        for count in (200, 2000):
            requests = (
                {"prompt": f"Row {number}:", "max_tokens": 4, "seed": number} for number in range(count)
            )
            start = time.perf_counter()
            assert all(result.response for result in cl.batch(llm, requests, SLOTS))
            took = time.perf_counter() - start
            print_row(f"{count:,}", f"{took:.1f} s", f"{megabytes('self', 'VmHWM'):,.0f} MB")


def clients(open_model, rounds):
    print_header("Server", "Tokens/s", "Peak memory")
    with open_model(n_ctx=CONTEXT) as llm:
        commands = _servers(llm)
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(llama_server.serving(each)) for name, each in commands.items()}
        counts = {name: [] for name in servers}
        ways = {
            name: lambda requests, name=name: counts[name].append(
                _from_clients(servers[name], requests, stream=True)
            )
            for name in servers
        }
        meters = in_turns(ways, [stories(2 * SLOTS if seed else 1, seed) for seed in range(rounds + 1)])
        for name, server in servers.items():
            rate = 1e6 * sum(counts[name][1:]) / meters[name].time
            print_row(name, f"{rate:.0f}", f"{megabytes(server.process.pid, 'VmHWM'):,.0f} MB")
