"""Watches a chat handler, which hands over ids, to learn which of them began as text."""

from collections.abc import Callable, Sequence
from typing import Any

from canonical_llama._generation.context import Memory
from canonical_llama._generation.report import Log


class Chat:
    """One outermost chat call. A handler may make several completions."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._engine = memory, memory.engine
        self.logs: list[Log] = []
        self.tokenized: list[int] | None = None
        self._text = range(0)  # the last run of positions that the handler evaluated as text

    def watching(self, evaluate: Callable[..., Any]) -> Callable[..., Any]:
        """A multimodal handler evaluates the prompt itself, and skips the positions of images."""

        def watched(tokens: Sequence[int]) -> Any:
            if self._engine.is_evaluating:
                return evaluate(tokens)
            llm, memory = self._engine.llm, self._memory
            start = self._text.start if self._text and llm.n_tokens == self._text.stop else llm.n_tokens
            if start == llm.n_tokens:
                memory.forget()  # other images may stand behind the same ids
                if start and memory.checkpoints:
                    memory.checkpoints.save()
            result = evaluate(tokens)
            self._text = range(start, llm.n_tokens)
            return result

        return watched

    def images_end(self, prompt: list[int]) -> int | None:
        """For a prompt that the handler has evaluated, the length up to its last image."""
        if prompt == self.tokenized or not prompt or prompt != self._engine.cached.tolist():
            return None
        return self._text.start if self._text.stop == len(prompt) else len(prompt)
