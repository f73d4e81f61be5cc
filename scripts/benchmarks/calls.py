"""Whole calls as users make them, beside a stock `Llama` and guidance."""

import contextlib
import functools
import importlib.util

from common.markdown import print_header, print_row
from common.messages import CITIES, chat, extraction, json_request, messages, record
from common.prompts import OPENINGS

import canonical_llama as cl
from benchmarks.timing import in_turns
from canonical_llama._native.host import Model
from canonical_llama._prompts.chat import chat_ids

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


def with_guidance(llm):
    """It gets the same prompt, and keeps its default of fixed whitespace."""
    import guidance

    template = guidance.chat.ChatMLTemplate
    model = guidance.models.LlamaCpp(llm, echo=False, chat_template=template, enable_monitoring=False)

    def answer(request):
        tools = request.get("tools")
        schema = tools[0]["function"]["parameters"] if tools else request["response_format"]["schema"]
        prompt = llm.detokenize(chat_ids(Model(llm), request["messages"]), special=True).decode()
        closed = {**schema, "additionalProperties": False}
        return model + prompt + guidance.json(schema=closed, temperature=0, max_tokens=request["max_tokens"])

    return answer


def whole_calls(open_model, rounds):
    print_header("Call", "Stock", "Attached", "Ratio", "guidance", "Ratio")
    with contextlib.ExitStack() as stack:
        stock, attached = (stack.enter_context(open_model()) for _ in range(2))
        cl.attach(attached, mode="rewrite")
        ways = {"stock": functools.partial(call, stock), "attached": functools.partial(call, attached)}
        rival = {}
        if importlib.util.find_spec("guidance"):
            rival["guidance"] = with_guidance(stack.enter_context(open_model()))
        for name, requests in workloads(rounds).items():
            meters = in_turns(ways | rival if name in ("JSON record", "tool call") else ways, requests)
            count, ours = len(requests) - 1, meters["attached"].time
            cells = {
                way: f"{meter.time / count / 1000:,.0f} ms, {meter.passes / count:.1f} passes"
                for way, meter in meters.items()
            }
            ratios = {way: f"**{ours / meter.time:.2f}**" for way, meter in meters.items()}
            beside = cells.get("guidance", ""), ratios.get("guidance", "")
            print_row(name, cells["stock"], cells["attached"], ratios["stock"], *beside)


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
