"""What a reply's choices have beyond the host's."""

import random
import secrets
import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from llama_cpp import LLAMA_DEFAULT_SEED

from canonical_llama._generation.completion import Json
from canonical_llama._generation.logprobs import TokenText
from canonical_llama._generation.report import Report

MOST_CHOICES = 128
MOST_COMPLETIONS = 2048  # prompts times `n`


def prompts_in(prompt: object, choices: int) -> list[object]:
    """The field holds a text, ids, or a list of either."""
    prompts = [prompt]
    if isinstance(prompt, list) and not any(isinstance(each, int) for each in prompt[:1]):
        prompts = list(prompt) or [""]
    if len(prompts) * choices > MOST_COMPLETIONS:
        raise ValueError(f"the number of prompts times n may be at most {MOST_COMPLETIONS}")
    return prompts


def seeds(seed: int | None, count: int) -> list[int | None]:
    """Not consecutive ones, which requests with consecutive seeds would share."""
    if seed is None or seed in (-1, LLAMA_DEFAULT_SEED):
        return [seed] * count
    return [seed, *random.Random(seed).sample(range(2**31), count - 1)]


def verdict(report: Report) -> Json:
    return {"canonical": report.canonical, "exceptions": list(map(asdict, report.exceptions))}


def escaped(data: bytes) -> str:
    """A text completion has no field for bytes, so OpenAI writes them into the token."""
    return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def is_partial(token: str) -> bool:
    return isinstance(token, TokenText) and token.encode() != token.data


def add_bytes(logprobs: Json) -> None:
    """Make each token recoverable, so that the reply can be audited."""
    for entry in logprobs.get("content") or ():
        for each in (entry, *entry["top_logprobs"]):
            if isinstance(each["token"], TokenText):
                each["bytes"] = list(each["token"].data)
    for at, token in enumerate(logprobs.get("tokens") or ()):
        if is_partial(token):
            logprobs["tokens"][at] = escaped(token.data)


def name_calls(responses: Iterable[Json]) -> Iterator[Json]:
    """The host repeats a call's id and name in every chunk, and clients join what they are sent."""
    named: set[int | None] = set()
    for response in responses:
        part = response["choices"][0]
        message = part.get("delta") or part.get("message") or {}
        if call := message.get("function_call"):
            if None in named:
                call.pop("name", None)
            named.add(None)
        for at, call in enumerate(message.get("tool_calls") or ()):
            if call.get("index", at) in named:
                call.pop("id", None)
                call["function"].pop("name", None)
            else:  # Mistral's templates refuse any other form of id
                call["id"] = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
            named.add(call.get("index", at))
        yield response


class Counts(NamedTuple):
    prompt: int
    cached: int
    new: int

    @classmethod
    def of(cls, response: Json, report: Report) -> "Counts":
        """From a choice's last response."""
        usage = response.get("usage") or {}
        prompt = usage.get("prompt_tokens", len(report.prompt_ids))
        return cls(prompt, min(report.cached_tokens, prompt), usage.get("completion_tokens", len(report.ids)))


def usage(prompts: Sequence[Sequence[Counts]]) -> Json:
    """Each prompt counts once. Its choices copy it from one another, which is not what `cached` means."""
    given = sum(choices[0].prompt for choices in prompts)
    new = sum(each.new for choices in prompts for each in choices)
    cached = sum(min(each.cached for each in choices) for choices in prompts)
    return {
        "prompt_tokens": given,
        "completion_tokens": new,
        "total_tokens": given + new,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
