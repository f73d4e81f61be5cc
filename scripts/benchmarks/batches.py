"""Many requests: `batch` and `serve`, beside a loop of stock calls and llama-server."""

import contextlib
import os
import re
import shlex
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import llama_server
from common.markdown import print_header, print_row
from common.messages import chat, extraction, messages

import canonical_llama as cl
from benchmarks.calls import call
from benchmarks.timing import in_turns

SLOTS = 8
CONTEXT = 4096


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


def _flags(llm):
    return llm.model_path, str(llm.n_threads)


def _llama_server(llm):
    """From $LLAMA_CPP_BIN or PATH, if it is there."""
    program = shutil.which("llama-server", path=os.environ.get("LLAMA_CPP_BIN"))
    model, threads = _flags(llm)
    flags = ["-m", model, "-t", threads, "-tb", threads, "-np", SLOTS, "-c", CONTEXT, "--kv-unified"]
    return {"llama-server": [program, *flags]} if program else {}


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


def batches(open_model, rounds):
    print_header("Requests", "Loop of stock calls", "`cl.batch`", "Ratio", "llama-server", "Ratio")
    with open_model(n_ctx=CONTEXT) as llm, contextlib.ExitStack() as stack:
        ways = {
            "stock": lambda requests: [call(llm, request) for request in requests],
            "batch": lambda requests: list(
                cl.batch(llm, [each | {"temperature": 0} for each in requests], SLOTS)
            ),
        }
        for name, command in _llama_server(llm).items():
            server = stack.enter_context(llama_server.serving(command))
            ways[name] = lambda requests, server=server: _from_clients(server, requests)
        for name, make, count in (
            ("free-text replies of 64 tokens", stories, 16),
            ("JSON records", records, 24),
        ):
            meters = in_turns(ways, [make(count if seed else 1, seed) for seed in range(rounds + 1)])
            cells = []
            for way, meter in meters.items():
                passes = f", {meter.passes / rounds:,.0f} passes" * bool(meter.passes)
                cells += [f"{meter.time / rounds / 1e6:.1f} s{passes}"]
                cells += [f"**{meter.time / meters['stock'].time:.2f}**"] * (way != "stock")
            print_row(f"{count} {name}", *cells)


def _peak_megabytes(process):
    """Linux only."""
    status = Path(f"/proc/{process}/status").read_text(encoding="utf-8")
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def many_requests(open_model, _rounds):
    print_header("Requests of 4 tokens", "Time", "For each", "Peak memory")
    with open_model(n_ctx=CONTEXT) as llm:
        for count in (200, 2000):
            requests = (
                {"prompt": f"Row {number}:", "max_tokens": 4, "seed": number} for number in range(count)
            )
            start = time.perf_counter()
            assert all(result.response for result in cl.batch(llm, requests, SLOTS))
            took = time.perf_counter() - start
            print_row(
                f"{count:,}",
                f"{took:.1f} s",
                f"{1000 * took / count:.1f} ms",
                f"{_peak_megabytes('self'):,.0f} MB",
            )


def clients(open_model, rounds):
    """$EARLIER_RELEASE may hold the command of a release without slots, to compare with."""
    print_header("Server", "Tokens/s", "Peak memory")
    with open_model() as llm:
        model, threads = _flags(llm)
        flags = [
            "serve",
            "-m",
            model,
            "--threads",
            threads,
            "--ctx",
            CONTEXT,
            "--interrupt_requests",
            "false",
        ]
        commands = {
            "`serve --parallel 8`": [sys.executable, "-m", "canonical_llama", *flags, "--parallel", SLOTS]
        }
        if earlier := os.environ.get("EARLIER_RELEASE"):
            commands["an earlier release"] = [*shlex.split(earlier), *flags]
        commands |= _llama_server(llm)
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
            print_row(name, f"{rate:.0f}", f"{_peak_megabytes(server.process.pid):,.0f} MB")
