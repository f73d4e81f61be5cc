"""A reply in OpenAI's form: its choices, each with what the report tells of it, and their usage."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from itertools import groupby

from starlette.concurrency import run_in_threadpool

from canonical_llama._generation.completion import Json
from canonical_llama._openai.choices import Counts, add_bytes, seeds, usage, verdict
from canonical_llama._server import chat, text
from canonical_llama._server.bodies import Body, ChatRequest
from canonical_llama._server.choice import Choice
from canonical_llama._server.client import Client


class Reply:
    def __init__(self, client: Client, body: Body) -> None:
        self._client, self._body = client, body
        self._prompts = [None] if isinstance(body, ChatRequest) else body.prompts
        self._seeds = seeds(body.seed, body.n)
        self._counts: dict[int, Counts] = {}

    async def parts(self) -> AsyncGenerator[Json, None]:
        """The chunks of a stream, or else the whole reply."""
        body, header, whole = self._body, Json(), []
        if len(self._prompts) > 1:  # a status cannot be taken back
            await run_in_threadpool(
                text.check_prompts, self._client, self._prompts, getattr(body, "suffix", None)
            )
        responses = self._client.side_by_side(len(self._prompts) * body.n, self._choice)
        async with contextlib.aclosing(responses):
            async for response in responses:
                header = header or {key: response[key] for key in ("id", "object", "created", "model")}
                if not body.stream:
                    whole.append(response)
                else:
                    yield response | header | ({"usage": None} if body.stream_options.include_usage else {})
        if not body.stream:
            whole.sort(key=lambda response: response["choices"][0]["index"])
            yield whole[0] | {"choices": [each["choices"][0] for each in whole], "usage": self._usage()}
        elif body.stream_options.include_usage:
            yield header | {"choices": [], "usage": self._usage()}

    def _choice(self, index: int) -> Iterator[Json]:
        body, client, seed = self._body, self._client, self._seeds[index % self._body.n]
        if body.stream and index and client.should_give_way:
            return
        with client.models.using(client.model) as loaded, loaded.turn:
            choice = Choice(client, loaded, index)
            if isinstance(body, ChatRequest):
                responses = chat.complete(choice, body, seed)
            else:
                responses = text.complete(choice, body, self._prompts[index // body.n], seed)
            for number, response in enumerate(responses):
                self._tell(choice, response, is_first=number == 0)
                yield response

    def _tell(self, choice: Choice, response: Json, *, is_first: bool) -> None:
        part = response["choices"][0]
        part["index"] = choice.number
        add_bytes(part.get("logprobs") or {})
        if self._body.return_token_ids:
            self._add_ids(choice, response, is_first=is_first)
        if part["finish_reason"]:
            report = choice.report
            part["canonical"], self._counts[choice.number] = verdict(report), Counts.of(response, report)

    def _add_ids(self, choice: Choice, response: Json, *, is_first: bool) -> None:
        """Where vLLM has them."""
        part, is_chat = response["choices"][0], isinstance(self._body, ChatRequest)
        if is_first:
            part["prompt_token_ids"] = choice.prompt_ids  # healing can leave each choice its own
            if is_chat:
                response["prompt_token_ids"] = choice.prompt_ids
        part["token_ids"] = []
        if part["finish_reason"] or not (is_first and is_chat):  # a chat's first chunk only names the role
            part["token_ids"], choice.unsent_ids = choice.unsent_ids, []
        if part["finish_reason"] and (end := choice.report.end_token) is not None:
            part["token_ids"].append(end)

    def _usage(self) -> Json:
        by_prompt = groupby(sorted(self._counts), lambda index: index // self._body.n)
        return usage([[self._counts[index] for index in indices] for _, indices in by_prompt])
