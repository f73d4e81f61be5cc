"""Whole calls as users make them, beside a stock `Llama`."""

import functools

from common.markdown import print_header, print_row
from common.messages import CITIES, chat, extraction, json_request, messages, record
from common.prompts import OPENINGS

import canonical_llama as cl
from benchmarks.timing import in_turns

FORECAST = record(
    city={"type": "string"},
    temperature_unit={"enum": ["celsius", "fahrenheit"]},
    forecast_period={"enum": ["today", "tomorrow", "weekend"]},
    include_wind={"type": "boolean"},
)
STORY = record(title={"type": "string"}, story={"type": "string"})


def tool_call(city):
    function = {"name": "get_forecast", "parameters": FORECAST}
    return {
        "messages": chat("Call the weather tool.", f"Will it be windy in {city} tomorrow?"),
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "get_forecast"}},
    }


def workloads(rounds):
    """No two requests in a row are alike, so each has a new message to read."""
    orders = messages(8 * rounds + 1)
    cities = [CITIES[at % len(CITIES)] for at in range(rounds + 1)]
    openings = [f"{OPENINGS['English'][at % 2]} to {order.city}" for at, order in enumerate(orders)]
    return {
        "JSON record": [{**extraction(order), "max_tokens": 96} for order in orders[: rounds + 1]],
        "tool call": [{**tool_call(city), "max_tokens": 96} for city in cities],
        "JSON, mostly free text": [
            {**json_request("Answer as JSON.", f"Tell a long story about {city}.", STORY), "max_tokens": 64}
            for city in cities
        ],
        "one-token chat answer": [
            {"messages": chat("Say Yes or No.", f"Is {order.city} near {order.street}?"), "max_tokens": 1}
            for order in orders
        ],
        "four-token completion": [{"prompt": opening, "max_tokens": 4} for opening in openings],
    }


def call(llm, request):
    create = llm.create_completion if "prompt" in request else llm.create_chat_completion
    return create(**request, temperature=0)


def whole_calls(open_model, rounds):
    print_header("Call", "Stock", "Attached", "Ratio")
    with open_model() as stock, open_model() as attached, cl.attach(attached):
        ways = {"stock": functools.partial(call, stock), "attached": functools.partial(call, attached)}
        for name, requests in workloads(rounds).items():
            meters, count = in_turns(ways, requests), len(requests) - 1
            cells = [f"{each.time / count / 1000:,.0f} ms" for each in meters.values()]
            print_row(name, *cells, f"**{meters['attached'].time / meters['stock'].time:.2f}**")


def one_thread(open_model, rounds):
    print_header("On one thread", "Stock", "Ours", "Ratio")
    single = functools.partial(open_model, n_ctx=4096, n_threads=1, n_threads_batch=1)
    records = [
        {**extraction(order), "max_tokens": 96, "temperature": 0} for order in messages(1 + 24 * rounds, 1)
    ]
    in_batches = [records[:1], *(records[at : at + 24] for at in range(1, len(records), 24))]
    with single() as stock, single() as attached, cl.attach(attached):

        def in_a_loop(llm, requests):
            return [llm.create_chat_completion(**request) for request in requests]

        workloads = {
            "a JSON record": (functools.partial(in_a_loop, attached), [[each] for each in records[:25]]),
            "24 in `cl.batch`": (lambda requests: list(cl.batch(attached, requests)), in_batches),
        }
        for name, (way, jobs) in workloads.items():
            meters = in_turns({"stock": functools.partial(in_a_loop, stock), "ours": way}, jobs).values()
            theirs, ours = (meter.time / (len(jobs) - 1) / 1e6 for meter in meters)
            print_row(name, f"{theirs:.2f} s", f"{ours:.2f} s", f"**{ours / theirs:.2f}**")


def rollouts(open_model, rounds):
    print_header("8 outputs of up to 64 tokens", "Time", "Passes", "Ratio")
    settings = {"max_tokens": 64, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    with open_model() as llm:
        ways = {
            "8 stock calls": lambda prompt: [llm(prompt, seed=seed, **settings) for seed in range(8)],
            "`rollouts`": lambda prompt: cl.rollouts(llm, prompt, seed=0, **settings),
            "`resample=True`": lambda prompt: cl.rollouts(llm, prompt, seed=0, resample=True, **settings),
        }
        prompts = [f"The history of {CITIES[at % len(CITIES)]} begins" for at in range(rounds + 1)]
        meters = in_turns(ways, prompts)
    for name, meter in meters.items():
        ratio = meter.time / meters["8 stock calls"].time
        print_row(name, f"{meter.time / rounds / 1e6:.2f} s", f"{meter.passes / rounds:.0f}", f"{ratio:.2f}")
