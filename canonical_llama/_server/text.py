"""One choice of a text completion."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from canonical_llama._generation.chats import grammar_of_format
from canonical_llama._generation.completion import Json
from canonical_llama._generation.prompts import PromptTooLong
from canonical_llama._server import arguments, logprobs
from canonical_llama._server.bodies import CompletionRequest
from canonical_llama._server.choice import PROMPT_ONLY, Choice
from canonical_llama._server.client import Client


def check_prompts(client: Client, prompts: list[Any], suffix: str | None) -> None:
    with client.models.using(client.model) as loaded, loaded.turn:
        for prompt in prompts:
            ids = Choice(client, loaded, 0).prompt({"prompt": prompt, "suffix": suffix}, loaded.cache).ids
            if len(ids) >= loaded.cache.capacity:
                raise PromptTooLong(len(ids), loaded.cache.capacity)


def complete(choice: Choice, body: CompletionRequest, prompt: Any, seed: int | None) -> Iterator[Json]:
    """The chunks of a stream, or else the one response."""
    given = arguments.shared(choice.loaded, body, seed) | {
        "prompt": prompt,
        "suffix": body.suffix,
        "echo": body.echo,
    }
    given["grammar"] = given["grammar"] or grammar_of_format(body.wanted_format)
    if not isinstance(prompt, str):
        choice.loaded.tables.ids(prompt)
    if body.stream:
        yield from choice.llama().create_completion(**given)
        return
    only_echo = body.echo and given["max_tokens"] == 0  # to the host, 0 is no limit
    scoring = body.echo and body.logprobs is not None
    if only_echo or scoring:
        choice.options = replace(choice.options, boundary="joint")
    response = choice.llama().create_completion(**given, stopping_criteria=PROMPT_ONLY if only_echo else None)
    if only_echo:
        response["choices"][0]["finish_reason"] = "length"
    if scoring and choice.last:
        scores = logprobs.PromptScores(choice.last, response["choices"][0])
        scores.mend(lists_every_id=not isinstance(prompt, str), goes_on=not only_echo)
    yield response
