"""A reply in OpenAI's form: its choices, each with what the report tells of it, and their usage."""

import contextlib
from collections.abc import AsyncGenerator, Iterator

from starlette.concurrency import run_in_threadpool

from canonical_llama._generation.completion import Json
from canonical_llama._server import chat, logprobs, text
from canonical_llama._server.arguments import seeds
from canonical_llama._server.bodies import Body, ChatRequest
from canonical_llama._server.choice import Choice
from canonical_llama._server.client import Client


class Reply:
    def __init__(self, client: Client, body: Body) -> None:
        self._client, self._body = client, body
        self._prompts = [None] if isinstance(body, ChatRequest) else body.prompts
        self._seeds = seeds(body.seed, body.n)
        self._counts: dict[int, tuple[int, int, int]] = {}  # each choice's prompt, cached and new tokens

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
        logprobs.add_bytes(part.get("logprobs") or {})
        if self._body.return_token_ids:
            self._add_ids(choice, response, is_first=is_first)
        if part["finish_reason"]:
            part["canonical"] = choice.verdict()
            counted = {"prompt_tokens": len(choice.prompt_ids), "completion_tokens": len(choice.report.ids)}
            usage = response.get("usage") or counted
            size = usage["prompt_tokens"]
            self._counts[choice.number] = (size, min(choice.cached_tokens, size), usage["completion_tokens"])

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
        """Each prompt counts once. Choices copy it from one another, which is not what `cached` means."""
        by_prompt: dict[int, list[tuple[int, int, int]]] = {}
        for index, counts in sorted(self._counts.items()):
            by_prompt.setdefault(index // self._body.n, []).append(counts)
        prompt = sum(choices[0][0] for choices in by_prompt.values())
        cached = sum(min(counts[1] for counts in choices) for choices in by_prompt.values())
        new = sum(counts[2] for counts in self._counts.values())
        return {
            "prompt_tokens": prompt,
            "completion_tokens": new,
            "total_tokens": prompt + new,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
