"""Runs LangChain's agent with two tools against `serve` and SmolLM2-1.7B, streamed and not."""

import sys

from common import assets, llama_server
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

TASKS = {
    "How many kettles are in stock?": "37",
    "What does a lamp cost?": "12",
}


def get_price(item: str) -> str:
    """Get the price of an item."""
    return "One costs 12 euros."


def get_stock(item: str) -> str:
    """Get the number of units of an item that are in stock."""
    return "There are 37 in stock."


def runs_well(url, task, expected, streaming):
    """Whether it reaches the answer, with no earlier turn evaluated again."""
    model = ChatOpenAI(base_url=url, api_key="none", temperature=0, streaming=streaming, stream_usage=True)
    agent = create_agent(model, [get_price, get_stock])
    messages = agent.invoke({"messages": [("user", task)]}, {"recursion_limit": 10})["messages"]
    turns, held, is_cached = [each for each in messages if each.type == "ai"], 0, True
    for turn in turns:
        usage = turn.usage_metadata
        cached = usage["input_token_details"]["cache_read"]
        print(f"  {cached} of {usage['input_tokens']} cached, {held} held: {turn.content or turn.tool_calls}")
        is_cached, held = is_cached and cached >= held, usage["total_tokens"]
    return len(turns) > 1 and expected in turns[-1].content and is_cached


if __name__ == "__main__":
    command = [sys.executable, "-m", "canonical_llama", "serve", "-m", assets.smollm("1.7B"), *sys.argv[1:]]
    with llama_server.serving(command) as server:
        outcomes = [
            runs_well(f"http://127.0.0.1:{server.port}/v1", *task, streaming)
            for task in TASKS.items()
            for streaming in (False, True)
        ]
    print(outcomes)
    sys.exit(not all(outcomes))
