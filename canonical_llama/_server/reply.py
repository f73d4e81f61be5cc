"""A reply: its choices one after another, each with what the report tells of it, and their usage."""

import contextlib
import random
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict
from typing import Any

from llama_cpp import LLAMA_DEFAULT_SEED

from canonical_llama._server import chat, logprobs, text
from canonical_llama._server.bodies import Body, ChatRequest
from canonical_llama._server.model import Model

Json = dict[str, Any]


def _seeds(seed: int | None, count: int) -> list[int | None]:
    """Not consecutive ones, which requests with consecutive seeds would share."""
    if seed is None or seed in (-1, LLAMA_DEFAULT_SEED):
        return [seed] * count
    return [seed, *random.Random(seed).sample(range(2**31), count - 1)]


class Reply:
    def __init__(self, model: Model, body: Body, should_give_way: Callable[[], bool]) -> None:
        self._model, self._body, self._should_give_way = model, body, should_give_way
        self._is_chat = isinstance(body, ChatRequest)
        self._header: Json = {}
        self._prompt_tokens = self._cached_tokens = self._completion_tokens = 0
        self._gave_way = False
        self._prompts_sent: set[int] = set()

    def parts(self) -> Generator[Json, None, None]:
        """The chunks of a stream, or else a response for each choice."""
        body, model = self._body, self._model
        prompts = [None] if isinstance(body, ChatRequest) else body.prompts
        held: list[Json] = []  # until the last prompt has been accepted, since a status cannot be taken back
        with (
            model.choosing(**body.canonical.model_dump(exclude_none=True)),
            model.refusing_long_prompts("messages" if self._is_chat else "prompt"),
        ):
            for number, prompt in enumerate(prompts):
                for part in self._choices(prompt, number * body.n):
                    held.append(part)
                    if not body.stream or number == len(prompts) - 1 or self._gave_way:
                        yield from held
                        held.clear()
        if body.stream and body.stream_options.include_usage:
            yield self._header | {"choices": [], "usage": self._usage()}

    def whole(self, parts: list[Json]) -> Json:
        return parts[0] | {"choices": [part["choices"][0] for part in parts], "usage": self._usage()}

    def _choices(self, prompt: Any, first_index: int) -> Iterator[Json]:
        body, model = self._body, self._model
        for number, seed in enumerate(_seeds(body.seed, body.n)):
            if self._gave_way:
                return
            if isinstance(body, ChatRequest):
                responses = chat.complete(model, body, seed)
            else:
                responses = text.complete(model, body, prompt, seed)
            usage = None
            with contextlib.closing(responses):
                for response in self._told(self._until_giving_way(responses), first_index + number):
                    usage = response.get("usage")
                    yield response
            self._count(usage, with_prompt=number == 0)

    def _until_giving_way(self, responses: Iterator[Json]) -> Iterator[Json]:
        for response in responses:
            yield response
            if self._body.stream and not response["choices"][0]["finish_reason"] and self._should_give_way():
                self._gave_way = True
                nothing: Json = {"delta": {}} if self._is_chat else {"text": ""}
                yield self._header | {"choices": [nothing | {"logprobs": None, "finish_reason": "length"}]}
                return

    def _told(self, responses: Iterator[Json], index: int) -> Iterator[Json]:
        body, sent = self._body, 0
        for number, response in enumerate(responses):
            self._header = self._header or {
                key: response[key] for key in ("id", "object", "created", "model")
            }
            response |= self._header
            choice = response["choices"][0]
            choice["index"] = index
            logprobs.add_bytes(choice.get("logprobs") or {})
            if body.stream and body.stream_options.include_usage:
                response["usage"] = None
            if body.return_token_ids:
                sent += self._add_ids(response, sent, is_first=number == 0)
            if choice["finish_reason"]:
                report = self._model.report
                exceptions = list(map(asdict, report.exceptions))
                choice["canonical"] = {"canonical": report.canonical, "exceptions": exceptions}
            yield response

    def _add_ids(self, response: Json, sent: int, *, is_first: bool) -> int:
        """Add the ids after the first `sent`, where vLLM has them, and count them."""
        report, choice = self._model.report, response["choices"][0]
        if report.prompt_ids and choice["index"] not in self._prompts_sent:
            self._prompts_sent.add(choice["index"])
            choice["prompt_token_ids"] = report.prompt_ids  # healing can leave each choice its own
            if self._is_chat:
                response["prompt_token_ids"] = report.prompt_ids
        ids = list(report.ids[sent:])
        if choice["finish_reason"]:
            ids += [] if report.end_token is None else [report.end_token]
        elif is_first and self._is_chat:  # this chunk only names the role
            ids = []
        choice["token_ids"] = ids
        return len(ids)

    def _count(self, usage: Json | None, *, with_prompt: bool) -> None:
        report = self._model.report
        usage = usage or {"prompt_tokens": len(report.prompt_ids), "completion_tokens": len(report.ids)}
        self._completion_tokens += usage["completion_tokens"]
        if with_prompt:
            self._prompt_tokens += usage["prompt_tokens"]
            self._cached_tokens += min(report.cached_tokens, usage["prompt_tokens"])

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": self._prompt_tokens + self._completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
        }
