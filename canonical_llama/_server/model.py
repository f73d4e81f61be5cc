"""A loaded model, set up for one request at a time."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from llama_cpp import Llama
from llama_cpp.llama_chat_format import LlamaChatCompletionHandlerNotFoundException

from canonical_llama import Report, attach
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.attach import hooks_of
from canonical_llama._native import host, server
from canonical_llama._server.bodies import Body
from canonical_llama._server.errors import Refusal

_SHARED_FIELDS = {
    *("model", "temperature", "top_p", "top_k", "min_p", "stop", "stream", "presence_penalty"),
    *("frequency_penalty", "repeat_penalty", "mirostat_mode", "mirostat_tau", "mirostat_eta", "logprobs"),
}
_TOO_LONG = re.compile(r"(\d+)\D* exceed (?:the )?context window")


class Model:
    def __init__(self, llm: Llama, options: Mapping[str, Any]) -> None:
        self.llm: Any = llm
        self._handle = attach(llm, **options)
        hooks, engine = hooks_of(llm), host.Engine(llm)
        assert hooks
        hooks.keeps_bytes = True
        self._hooks, self.tables = hooks, Tables.from_engine(engine)
        template = llm.metadata.get("tokenizer.chat_template", "")
        self.shows_calls = llm.chat_format != "chat_template.default" or "tool_calls" in template
        try:
            engine.chat_handler()
        except LlamaChatCompletionHandlerNotFoundException as error:
            raise ValueError(str(error)) from None

    @property
    def report(self) -> Report:
        """On the generation that is under way, or has just ended."""
        report = self._handle.last
        assert report
        return report

    def arguments(self, body: Body, seed: int | None) -> dict[str, Any]:
        """Those that text and chat completions share."""
        if body.logit_bias_type != "tokens":
            for key in body.logit_bias or ():
                if not key.isdecimal() or int(key) >= self.tables.size:
                    message = f"logit_bias: {key[:40]!r} is not a token id from 0 to {self.tables.size - 1}"
                    raise Refusal(message, "logit_bias")
        return {
            **body.model_dump(include=_SHARED_FIELDS),
            **server.sampling_arguments(self.llm, body),
            "max_tokens": body.max_completion_tokens or body.max_tokens,
            "seed": seed,
        }

    @contextlib.contextmanager
    def choosing(self, **options: Any) -> Iterator[None]:
        """With other options of `attach`, for a while."""
        before = self._hooks.options
        self._hooks.options = replace(before, **options)
        try:
            yield
        finally:
            self._hooks.options = before

    @contextlib.contextmanager
    def refusing_long_prompts(self, param: str) -> Iterator[None]:
        tokenize, window = self.llm.tokenize, self.llm.n_ctx()

        def refusal(count: object) -> Refusal:
            # Agent libraries know this opening, and shorten the history when they see it.
            message = f"This model's maximum context length is {window} tokens, and the prompt has {count}."
            return Refusal(f"{message} Leave room for at least one more.", param, "context_length_exceeded")

        def tokenize_if_it_may_fit(text: bytes, *args: Any, **kwargs: Any) -> Any:
            if len(text) > window and len(text) > window * self._longest_piece:  # megabytes take minutes
                raise refusal(f"over {len(text) // self._longest_piece}")
            return tokenize(text, *args, **kwargs)

        try:
            with host.replaced(self.llm, {"tokenize": tokenize_if_it_may_fit}):
                yield
        except ValueError as error:
            if match := _TOO_LONG.search(str(error)):
                raise refusal(match[1]) from None
            raise

    @cached_property
    def _longest_piece(self) -> int:
        return max(len(self.tables.piece(token)) for token in range(self.tables.size))
