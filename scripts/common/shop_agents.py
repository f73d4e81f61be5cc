"""One agent with two tools, in each of the libraries that people write agents with.

The libraries keep their default settings, and find the server through OPENAI_BASE_URL and OPENAI_API_KEY.
Each function returns the answer, and for each turn its tokens: cached, read and written.
"""


def get_price(item: str) -> str:
    """Get the price of an item."""
    return "One costs 12 euros."


def get_stock(item: str) -> str:
    """Get the number of units of an item that are in stock."""
    return "There are 37 in stock."


async def with_openai_agents(task, streaming):
    from agents import Agent, RunConfig, Runner, function_tool

    agent = Agent("Shop", tools=[function_tool(get_price), function_tool(get_stock)])
    config = RunConfig(tracing_disabled=True)
    if streaming:
        result = Runner.run_streamed(agent, task, run_config=config)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, task, run_config=config)
    usages = [response.usage for response in result.raw_responses]
    turns = [
        (each.input_tokens_details.cached_tokens, each.input_tokens, each.output_tokens) for each in usages
    ]
    return result.final_output, turns


async def with_pydantic_ai(task, streaming):
    from pydantic_ai import Agent

    agent = Agent("openai:local", tools=[get_price, get_stock])
    if streaming:
        async with agent.run_stream(task) as result:
            answer = await result.get_output()
    else:
        result = await agent.run(task)
        answer = result.output
    usages = [message.usage for message in result.all_messages() if message.kind == "response"]
    return answer, [(each.cache_read_tokens, each.input_tokens, each.output_tokens) for each in usages]


async def with_langchain(task, streaming, **settings):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(streaming=streaming, stream_usage=True, **settings)
    agent = create_agent(model, [get_price, get_stock])
    messages = (await agent.ainvoke({"messages": [("user", task)]}, {"recursion_limit": 10}))["messages"]
    usages = [message.usage_metadata for message in messages if message.type == "ai"]
    turns = [
        (each["input_token_details"]["cache_read"], each["input_tokens"], each["output_tokens"])
        for each in usages
    ]
    return messages[-1].text, turns
