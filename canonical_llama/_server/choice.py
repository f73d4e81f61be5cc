"""One choice of a reply: a call whose completions go to the worker."""

from collections.abc import Callable, Iterator
from typing import Any

from llama_cpp import StoppingCriteriaList

from canonical_llama._cache.cache import Cache
from canonical_llama._generation import alone
from canonical_llama._generation.call import Call
from canonical_llama._generation.completion import Completion, Json
from canonical_llama._generation.prompts import Prompt, PromptTooLong
from canonical_llama._server.client import Client
from canonical_llama._server.errors import Refusal
from canonical_llama._server.models import Loaded
from canonical_llama._server.worker import Ticket

PROMPT_ONLY = StoppingCriteriaList([lambda _ids, _logits: True])


class Choice(Call):
    def __init__(self, client: Client, loaded: Loaded, number: int) -> None:
        super().__init__(loaded.own, client.options)
        self.client, self.loaded, self.number = client, loaded, number
        self.cut_at: str | None = None  # a mark in the rendered chat, where the prompt ends
        self.given_prompt: Prompt | None = None  # in place of the one in the arguments
        self.ends_at: Callable[[bytearray], int | None] | None = None
        self.last: Completion | None = None
        self.ran_out = False
        self.prompt_ids: list[int] = []
        self.unsent_ids: list[int] = []  # as far as the responses have been read
        self._has_cut = False

    def tokenize(self, text: bytes, *args: Any, **kwargs: Any) -> list[int]:
        window = self.loaded.cache.capacity
        if (
            len(text) > 4 * window and len(text) > window * self.loaded.longest_piece
        ):  # megabytes take minutes
            raise PromptTooLong(f"over {len(text) // self.loaded.longest_piece}", window)
        if self.cut_at:
            text, found, _ = text.partition(self.cut_at.encode())
            self._has_cut |= bool(found)
        return super().tokenize(text, *args, **kwargs)

    def prompt(self, arguments: Json, cache: Cache) -> Prompt:
        prompt = self.given_prompt or super().prompt(arguments, cache)
        if self.cut_at and not self._has_cut:
            raise Refusal("this model's chat format cannot continue a message", "continue_final_message")
        return prompt

    def answer(self, arguments: Json) -> Iterator[Json]:
        client, loaded, taken = self.client, self.loaded, 0
        self.last = completion = self.completion(arguments, loaded.cache)
        completion.ends_at = self.ends_at or (self._giving_way if completion.is_stream else None)

        def described(response: Json) -> tuple[Json, list[int], list[int]]:
            nonlocal taken
            prompt = [] if taken else completion.sequence.ids(0, completion.step.start)
            ids, taken = completion.log.ids[taken:], len(completion.log.ids)
            return response, prompt, ids

        with client.waiting_for(completion):
            if loaded.worker:
                client.submit(loaded.worker, self.number, ticket := Ticket(completion, described))
            for response, prompt, ids in (
                ticket if loaded.worker else map(described, alone.responses(self.own, completion))
            ):
                if self.logs:  # and not the question of which tool to call
                    self.prompt_ids = self.prompt_ids or prompt
                    self.unsent_ids += ids
                self.ran_out = response["choices"][0]["finish_reason"] == "length"
                yield response

    def _giving_way(self, text: bytearray) -> int | None:
        return len(text) if self.client.should_give_way else None
