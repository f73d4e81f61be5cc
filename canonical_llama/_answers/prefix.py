"""The tokens before a value, and the job that reads what the model would write after them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from canonical_llama._cache.cache import Rows
from canonical_llama._checking.position import Position, flags_for, shared_prefix
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.driver import Job, Need
from canonical_llama._native.host import Logits, Model
from canonical_llama._native.library import check, ffi, lib
from canonical_llama._prompts.chat import chat_ids

_MOST_CHARACTERS = 2_000_000
_CONTEXT_FOR_LESSONS = 1024  # A model with a shorter context is given no made-up lesson.

Lesson = tuple[str, list[tuple[str, str]]]  # a task, and texts with the answers that they should get


def if_there_is_room(model: Model, made_up: Sequence[Lesson]) -> Sequence[Lesson]:
    return made_up if model.original_context >= _CONTEXT_FOR_LESSONS else []


class TooLong(ValueError):
    """A text and its answer do not fit the context."""


class FewShotPrompt:
    """A chat that all texts share, and then a turn for one text, which belongs to the last lesson."""

    def __init__(
        self,
        model: Model,
        lessons: Sequence[Lesson],
        capacity: int | None = None,
        *,
        answer_room: int = 0,
    ) -> None:
        """With no `capacity`, a text may fill the `Llama`'s context, and `answer_room` tokens may follow."""
        self.model, self.tables = model, Tables.of(model)
        self._messages: list[dict[str, str]] = []
        for task, examples in lessons:
            # The task goes in the user's turn, since not every template has a system turn.
            self._lead = f"{task}\n\n" if task else ""
            for text, answer in examples:
                self._messages += [self._turn(text), {"role": "assistant", "content": answer}]
                self._lead = ""
        self.shared = shared_prefix(self._ids("a"), self._ids("b"))
        widened = min(model.capacity + self.shared + answer_room, model.original_context)
        self.capacity = capacity or max(model.capacity, widened)
        if self.shared >= self.capacity:
            raise TooLong(
                f"the instruction, descriptions and examples take {self.shared:,} tokens, "
                f"which leaves no room for a text in a context of {self.capacity:,}"
            )

    def _turn(self, text: str) -> dict[str, str]:
        if not isinstance(text, str):
            raise TypeError(f"a text must be a string, not {type(text).__name__}")
        if len(text) > _MOST_CHARACTERS:
            raise TooLong(f"a text can have {_MOST_CHARACTERS:,} characters, and this has {len(text):,}")
        return {"role": "user", "content": f"{self._lead}Text: {text.strip()}"}

    def _ids(self, text: str) -> list[int]:
        return chat_ids(self.model, [*self._messages, self._turn(text)])

    def context(self, text: str) -> "Prefix":
        """Up to where the model's answer begins."""
        # With this flag, text that spells a marker stays text.
        start = Prefix(self, [], Position(self.tables, flags_for("viable", "allow")))
        return start.after(self._ids(text))


@dataclass(frozen=True)
class Prefix:
    """The tokens that the model has read when it is asked what comes next."""

    prompt: FewShotPrompt
    ids: list[int]
    position: Position

    def after(self, ids: Sequence[int]) -> "Prefix":
        position = self.position.copy()
        position.feed(ids)
        return Prefix(self.prompt, [*self.ids, *ids], position)

    def spell(self, text: str) -> list[int]:
        if (ids := self.position.spell(text.encode())) is None:
            apart = self.position.copy()  # a template may end in a space, which the text would have joined
            apart.forget()
            ids = apart.spell(text.encode())
        if ids is None:
            raise ValueError(f"the model's tokenizer cannot write {text!r}")
        return ids

    def writing(self, text: str) -> "Prefix":
        return self.after(self.spell(text))


class Branch(Job):
    """Gives `take` the canonical logprobs after the prefix, and after each of the `ids` that follow it."""

    is_branch = True

    def __init__(self, prefix: Prefix, ids: Sequence[int], take: Callable[[int, Logits], None]) -> None:
        self.longest, capacity = len(prefix.ids) + len(ids), prefix.prompt.capacity
        if self.longest > capacity:
            raise TooLong(
                f"the text and its answer need {self.longest:,} tokens; the context has {capacity:,}"
            )
        self._prefix, self._ids, self._take = prefix, ids, take
        self._pointer, self._position = ffi.new("int32_t[]", [*prefix.ids, *ids]), prefix.position.copy()
        self._count = 0  # of rows read

    @property
    def is_done(self) -> bool:
        return self._count > len(self._ids)

    def need(self) -> Need:
        rows = range(len(self._prefix.ids) - 1 + self._count, self.longest)
        return Need(self._pointer, self.longest, rows, self._prefix.prompt.shared)

    def read(self, rows: Rows, *, complete: bool) -> None:
        for row in rows.values():
            logprobs = np.empty(self._position.tables.size, np.float32)
            check(
                lib.clpy_cursor_normalize(self._position.pointer, row, ffi.from_buffer("float[]", logprobs))
            )
            self._take(self._count, logprobs)
            self._position.feed(self._ids[self._count : self._count + 1])
            self._count += 1
