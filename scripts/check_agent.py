"""Runs agents with two tools against `serve`, streamed and not. Further flags go to `serve`."""

import argparse
import asyncio
import itertools
import os
import sys

from common import assets, llama_server, shop_agents

LIBRARIES = {
    "openai-agents": shop_agents.with_openai_agents,
    "pydantic-ai": shop_agents.with_pydantic_ai,
    "langchain": shop_agents.with_langchain,
}
# Each with the facts that only the tools know.
TASKS = {
    "How many kettles are in stock?": ["37"],
    "What does a lamp cost?": ["12"],
    "I need forty mugs. Do you have that many?": ["37"],
    "Tell me the price of the blue sofa.": ["12"],
}
CHAINED_TASK = {"What does a chair cost, and how many are in stock?": ["12", "37"]}


async def succeeds(library, task, streaming):
    """Whether it reaches the answer. It also prints whether an earlier turn had to be evaluated again."""
    try:
        answer, turns = await LIBRARIES[library](task, streaming)
    except Exception as error:  # such as too many turns
        print(f"{library}, {streaming=}: {task} {error!r}", flush=True)
        return False
    is_cached = all(after[0] >= read + written for (_, read, written), after in itertools.pairwise(turns))
    print(f"{library}, {streaming=}: {task} {answer!r} in {len(turns)} turns, {is_cached=}", flush=True)
    return len(turns) > 1 and all(fact in answer for fact in (TASKS | CHAINED_TASK)[task])


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="1.7B", help="of SmolLM2")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--chained", action="store_true", help="ask a question that needs both tools")
    options, flags = parser.parse_known_args()
    command = [sys.executable, "-m", "canonical_llama", "serve", "-m", assets.smollm(options.size), *flags]
    with llama_server.serving(command) as server:
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{server.port}/v1", OPENAI_API_KEY="none")
        runs = itertools.product(options.libraries, CHAINED_TASK if options.chained else TASKS, (False, True))
        outcomes = [await succeeds(*run) for run in runs]
    print(f"{sum(outcomes)} of {len(outcomes)} runs reached the answer")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
