"""Plain replies with a draft model, and edits with none, beside stock and llama-server."""

import contextlib
import ctypes
import functools
import inspect
import math
import netrc
import os
import shutil
import sys
import textwrap
from itertools import product
from unittest import mock

import llama_cpp
import numpy as np
from common import assets, llama_server
from common.markdown import print_header, print_row
from common.random_model import write_random_model

import canonical_llama as cl
from benchmarks.timing import in_turns
from canonical_llama._cache import costs
from canonical_llama._cache import draft as draft_pools
from canonical_llama._cache.own import OwnCache
from canonical_llama._models import store

LENGTH = 128  # tokens
TEMPERATURES = (0, 0.8)
# No constant of the engine was fitted to these.
QUESTIONS = {
    "prose": [
        "Describe how bread is made, from the field to the table.",
        "Write a letter to a friend about moving to a new city.",
        "Why did the Roman Empire fall? Answer in a few paragraphs.",
        "Give advice to someone who wants to start running.",
    ],
    "code": [
        "Write a Python class for a bank account, with deposits, withdrawals and a history.",
        "Write a JavaScript function that debounces another function, and show how to use it.",
        "Write a Python script that reads a CSV file and prints the mean of each numeric column.",
        "Write binary search in Java, with comments.",
    ],
}
# Each is llama-server's longest draft, and the probability below which it stops drafting.
SERVER_SETTINGS = [(3, 0), (7, 0.5), (15, 0.85)]
# These are the times of passes of 1.7B and 135M in Q8_0 by their sizes, on two threads of an AMD EPYC with
# AVX2. Those for 7 and 12 tokens are interpolated.
AVX2_TIMES = {1: 1, 2: 1.1, 3: 1.8, 4: 1.7, 5: 2.4, 6: 2.4, 7: 2.8, 8: 2.8, 12: 4, 16: 5.2, 32: 9.7}
AVX2_DRAFT_TIMES = {
    1: 0.1,
    2: 0.17,
    3: 0.22,
    4: 0.23,
    5: 0.28,
    6: 0.28,
    7: 0.32,
    8: 0.32,
    12: 0.44,
    16: 0.55,
    32: 1.06,
}


def _large(quant):
    """SmolLM2-1.7B, made from its weights in Q8_0."""
    path = assets.smollm("1.7B")

    def write(target):
        params = llama_cpp.llama_model_quantize_default_params()
        params.ftype, params.allow_requantize = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant}"), True
        assert not llama_cpp.llama_model_quantize(bytes(path), bytes(target), ctypes.byref(params))

    return store.create_once(path.with_name(path.name.replace("Q8_0", quant)), write)


def _random_draft():
    """It has the shape and the vocabulary of SmolLM2-135M."""
    shape = {"width": 576, "hidden": 1536, "layers": 30, "head_size": 64, "heads": 9, "key_heads": 3}
    write = functools.partial(write_random_model, **shape, vocabulary_of=assets.smollm())
    return store.create_once(assets.MODELS / "random-135M.gguf", write)


def _requests(kind, temperature, rounds):
    """The first only warms up."""
    asked = [("Hello.", 8), *((question, LENGTH) for question in QUESTIONS[kind][:rounds])]
    shaping = {"temperature": temperature, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1}
    return [
        {"messages": [{"role": "user", "content": question}], "max_tokens": length, "seed": seed, **shaping}
        for seed, (question, length) in enumerate(asked)
    ]


def _rates(ways, requests):
    """Return each way's tokens a second, over whole calls."""
    counts = {name: [] for name in ways}

    def counted(name, request):
        counts[name].append(ways[name](**request)["usage"]["completion_tokens"])

    meters = in_turns({name: functools.partial(counted, name) for name in ways}, requests)
    return {name: 1e6 * sum(counts[name][1:]) / meters[name].time for name in ways}


def _opened(stack, open_model, path, **options):
    """Return the `create_chat_completion` of a new `Llama`, which is attached if there are options."""
    llm = stack.enter_context(assets.open_llama(path, n_ctx=2048, **open_model.keywords))
    if options:
        stack.enter_context(cl.attach(llm, **options))
    return llm.create_chat_completion


def _servers(stack, path, threads):
    """llama-server comes from $LLAMA_CPP_BIN or PATH, if it is there."""
    program = shutil.which("llama-server", path=os.environ.get("LLAMA_CPP_BIN"))
    shared = [program, "-m", path, "-t", threads, "-tb", threads, "-c", 2048, "-np", 1]
    drafting = [
        "-md",
        assets.smollm(),
        "--spec-type",
        "draft-simple",
        "--spec-draft-sampling",
        "probabilistic",
    ]
    for most, least in SERVER_SETTINGS if program else ():
        command = [*shared, *drafting, "--spec-draft-n-max", most, "--spec-draft-p-min", least]
        server = stack.enter_context(llama_server.serving(command))
        yield (most, least), functools.partial(server.post, "/v1/chat/completions")


def _race_drafts(open_model, path, rounds):
    """Yield the cells for each kind of text and temperature."""
    with contextlib.ExitStack() as stack:
        servers = dict(_servers(stack, path, open_model.keywords["n_threads"]))
        ways = {"stock": _opened(stack, open_model, path)}
        ways["drafted"] = _opened(stack, open_model, path, draft=assets.smollm())
        for kind, temperature in product(QUESTIONS, TEMPERATURES):
            rates = _rates(ways | servers, _requests(kind, temperature, rounds))
            print(kind, temperature, rates, file=sys.stderr)
            best = max((rates[name] for name in servers), default=math.nan)
            ratios = (f"**{rates['drafted'] / rate:.2f}**" for rate in (rates["stock"], best))
            yield f"{kind}, {temperature}", f"{rates['stock']:.1f}", *ratios


def drafts(open_model, rounds):
    print_header("Weights", "Text, temperature", "Stock's tokens/s", "Ours over stock", "Over llama-server")
    for quant in ("F16", "Q8_0"):
        for cells in _race_drafts(open_model, _large(quant), rounds):
            print_row(quant, *cells)


def modelled_drafts(open_model, rounds):
    """The real models run, but each pass is charged what it took on another machine."""
    large, spent = _large("Q8_0"), []

    def times_of(model):
        return AVX2_TIMES if model.llm.model_path == str(large) else AVX2_DRAFT_TIMES

    def charged(evaluate):
        def charge(cache, parts):
            times, size = times_of(cache.model), len(parts[0].ids)
            if not parts[0].is_prompt:
                spent.append(np.interp(size, [*times], [*times.values()], right=times[32] * size / 32))
            return evaluate(cache, parts)

        return charge

    print_header("Text, temperature", "Modelled speed over stock")
    with contextlib.ExitStack() as stack:
        for module in (costs, draft_pools):
            stack.enter_context(mock.patch.object(module, "seconds_by_size", times_of))
        for kind in (OwnCache, draft_pools.DraftPool):
            stack.enter_context(mock.patch.object(kind, "evaluate", charged(kind.evaluate)))
        create = _opened(stack, open_model, large, draft=assets.smollm())
        for kind, temperature in product(QUESTIONS, TEMPERATURES):
            spent.clear()
            replies = [create(**request) for request in _requests(kind, temperature, rounds)[1:]]
            stock_passes = sum(reply["usage"]["completion_tokens"] - 1 for reply in replies)
            print_row(f"{kind}, {temperature}", f"{stock_passes / sum(spent):.2f}")


def poor_drafts(open_model, rounds):
    print_header("Weights", "Draft", "Speed with it, over that without")
    requests = _requests("prose", 0.8, rounds) + _requests("code", 0, rounds)[1:]
    for quant, name, draft in (
        ("Q4_K_M", "135M", assets.smollm()),
        ("Q8_0", "random weights", _random_draft()),
    ):
        with contextlib.ExitStack() as stack:
            ways = {each: _opened(stack, open_model, _large(quant), draft=each) for each in (None, draft)}
            without, drafted = _rates(ways, requests).values()
        print_row(quant, name, f"**{drafted / without:.2f}**")


def edits(open_model, _rounds):
    print_header("Edit", "Stock's tokens/s", "Ours over stock")
    files = {
        "rename `margin` to `common`": inspect.getsource(textwrap.dedent)
        + inspect.getsource(textwrap.indent),
        "rename `pushback` to `waiting`": inspect.getsource(netrc._netrclex),
    }
    with contextlib.ExitStack() as stack:
        path = assets.smollm("1.7B")
        ways = {
            "stock": _opened(stack, open_model, path),
            "ours": _opened(stack, open_model, path, mode="rewrite"),
        }
        for change, source in files.items():
            code = "\n".join(source.splitlines()[:60])
            question = f"```python\n{code}\n```\n\nIn this file, {change}. Reply with the whole file."
            request = {
                "messages": [{"role": "user", "content": question}],
                "temperature": 0,
                "max_tokens": 800,
            }
            stock, ours = _rates(ways, [_requests("code", 0, 0)[0], request]).values()
            print_row(change, f"{stock:.1f}", f"**{ours / stock:.2f}**")
