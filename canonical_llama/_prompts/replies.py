"""Builds the shape of a chat's reply: perhaps a thought, and then an answer or calls."""

import json
import re
import string
from collections.abc import Mapping
from functools import cache, partial
from itertools import product
from typing import Literal

from canonical_llama._native.callbacks import Grammar
from canonical_llama._prompts.dialect import ID, NAME, TAG, CallForm, first_tag
from canonical_llama._prompts.shape import (
    COMMITMENT,
    Fixed,
    Free,
    Run,
    Shape,
    State,
    Then,
    Value,
    ending,
    fixed,
)
from canonical_llama._prompts.template import Template
from canonical_llama._requests.request import Chat

# A thought may yet begin, has just been opened, is under way, is over; or the answer is under way.
Stage = Literal["start", "opened", "thinking", "thought", "answering"]

_VARYING = re.compile(rf"{ID}|(?<=[:\"])\d\b")  # a call's id or number, which the model chooses
_ID_BYTES, _LONGEST_ID = f"{string.ascii_letters}{string.digits}_-".encode(), 40
_MOST_SPACE = 4  # bytes around a marker


def _spaced(then: Then) -> list[State]:
    return [Run(b" \n", 0, _MOST_SPACE, then)]


class Reply:
    def __init__(
        self,
        template: Template,
        answer: Grammar | None,
        functions: Mapping[str, Grammar],
        form: CallForm,
        chat: Chat,
    ) -> None:
        """`answer` governs the content, and `functions` the arguments of each call that may be made."""
        self._dialect, self._markers = template.dialect, template.markers
        self._answer, self._functions, self._form = answer, functions, form
        self._has_tools, self._must_call = bool(chat.tools), chat.must_call
        self._after_call = cache(self._after_call)  # type: ignore[method-assign]

    def _read_as(self, text: str) -> bytes:
        data = text.encode()
        present = sorted((piece for piece in self._markers if piece in data), key=len, reverse=True)
        pattern = b"|".join(map(re.escape, present))
        return re.sub(pattern, lambda found: self._markers[found[0]], data) if present else data

    def _text(self, text: str, then: Then, name: str = "") -> list[State]:
        before, *rest = _VARYING.split(text, 1)
        if rest:
            varying: list[State] = [Run(_ID_BYTES, 1, _LONGEST_ID, partial(self._text, rest[0], then, name))]
            then = varying.copy
        written = json.dumps(name, ensure_ascii=False)[1:-1]
        return fixed(self._read_as(before).replace(NAME.encode(), written.encode()), cache(then))

    # ---- Calls ----

    def _calls(self, *heads: str) -> list[State]:
        def arguments(name: str) -> list[State]:
            return [Value("arguments", self._functions[name], self._after_call, (("name", name.encode()),))]

        states = []
        for head, name in product(heads, self._functions):
            states += self._text(head, partial(arguments, name), name)
        return states

    def _after_call(self) -> list[State]:
        states = self._calls(*self._form.between)
        for closing in self._form.closings:
            states += self._text(closing, partial(_spaced, ending))
        return states

    # ---- Answers ----

    def _after_answer(self) -> list[State]:
        """Where each part of a reply is a message of its own, a call may follow the text."""
        between = (self._dialect.thought or ("", ""))[1].removeprefix(self._dialect.answer[1])
        return ending() + self._calls(*(between + head for head in self._form.openings))

    def _answering(self) -> list[State]:
        """Without the text that opens it."""
        closer = self._read_as(self._dialect.answer[1])
        if self._answer:
            closings = fixed(closer, ending) if closer else []
            return [Value("content", self._answer, lambda: ending() + closings)]
        exits: dict[bytes, Then] = {closer: self._after_answer} if closer else {}
        if not self._has_tools or self._dialect.answer[0]:
            return [Free("content", exits)]
        # A call is begun once its tag has been written. One that has no tag can only begin the reply.
        heads = [head.lstrip() for head in self._form.openings]
        lead = heads[0].partition(NAME)[0]
        trigger = first_tag(lead) if TAG.search(lead) else "".join(lead.partition(":")[:2])
        rest = cache(partial(self._calls, *(head.removeprefix(trigger) for head in heads)))
        if trigger.startswith(("<", "[")):
            return [Free("content", exits | {self._read_as(trigger): rest})]
        calls: list[State] = [Fixed(self._read_as(trigger), rest, ((COMMITMENT, b""),))]
        return [*(calls if self._functions else []), Free("content", exits)]

    def _after_thought(self, *, is_spaced: bool = True) -> list[State]:
        opening, *heads = (
            text.lstrip() if is_spaced else text for text in (self._dialect.answer[0], *self._form.openings)
        )
        answers = [] if self._must_call else self._text(opening, self._answering)
        return answers + (self._calls(*heads) if self._must_call or self._answer or opening else [])

    # ---- Thoughts ----

    def _closing(self, text: str) -> list[State]:
        """Spaces on a later line are the answer's own indentation."""
        breaks = Run(b"\n", 0, _MOST_SPACE, cache(self._after_thought))
        return self._text(text.rstrip(), lambda: [Run(b" ", 0, 1, lambda: [breaks])])

    def _thinking(self, closer: str) -> list[State]:
        tag = first_tag(closer)
        exits = {self._read_as(tag): partial(self._closing, closer.partition(tag)[2])}
        return [Free("reasoning", exits, may_end=not (self._answer or self._must_call))]

    def shape(self, stage: Stage, budget: int | None) -> Shape:
        """`stage` is where the prompt ends."""
        opener, closer = self._dialect.thought or ("", "")
        thinking = partial(self._thinking, closer)
        if stage in ("start", "thought"):
            states = self._after_thought(is_spaced=False)
        elif stage == "answering":
            states = self._answering()
        else:
            states = _spaced(thinking) if stage == "opened" else thinking()
        if stage == "start":
            opening = Fixed(self._read_as(opener.strip()), partial(_spaced, thinking), ((COMMITMENT, b""),))
            is_spaced = opener[0].isspace() or not self._dialect.answer[0]
            states = (_spaced(lambda: [opening]) if is_spaced else [opening]) + states
        return Shape(states, self._markers, budget, partial(self._closing, closer))
