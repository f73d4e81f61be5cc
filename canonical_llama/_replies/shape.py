"""Builds the shape of a chat's reply: perhaps a thought, and then an answer or calls."""

import json
import re
import string
from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import product
from typing import Literal

from canonical_llama._native.callbacks import Grammar
from canonical_llama._replies.arguments import translated
from canonical_llama._replies.calls import CallForm
from canonical_llama._replies.dialect import Dialect
from canonical_llama._replies.markers import MARKER_OR_TAG, first_tag
from canonical_llama._replies.probe import ID, NAME, NEXT_NAME
from canonical_llama._replies.progress import Progress
from canonical_llama._replies.states import (
    Filler,
    Free,
    Segment,
    Then,
    Verbatim,
    Way,
    committing,
    ending,
    fixed,
    giving,
)
from canonical_llama._replies.walk import ReplyShape
from canonical_llama._requests.request import Chat

# A thought may yet begin, has just been opened, is under way, is over; or the answer is under way.
Stage = Literal["start", "opened", "thinking", "thought", "answering"]

_NAME, _NEXT_NAME = NAME.encode(), NEXT_NAME.encode()
_VARYING = re.compile(rb'%s|(?<=[:"])\d\b' % ID.encode())  # a call's id or number, which the model chooses
_ID_BYTES, _LONGEST_ID = f"{string.ascii_letters}{string.digits}_-".encode(), 40
_MOST_SPACE = 4  # bytes around a marker


def _spaced(then: Then) -> list[Way]:
    return [Way(Filler(b" \n", 0, _MOST_SPACE, then))]


def _named(text: bytes, name: str, next_name: str = "") -> bytes:
    written = {_NAME: name, _NEXT_NAME: next_name}
    return re.sub(
        b"|".join(written),
        lambda found: json.dumps(written[found[0]], ensure_ascii=False)[1:-1].encode(),
        text,
    )


class ShapeBuilder:
    def __init__(
        self,
        dialect: Dialect,
        answer: Grammar | None,
        functions: Mapping[str, Grammar],
        form: CallForm,
        chat: Chat,
    ) -> None:
        """`answer` governs the content, and `functions` the arguments of each call that may be made."""
        self._dialect, self._read = dialect, dialect.markers.of_template
        self._answer, self._functions, self._form = answer, functions, form
        self._has_tools, self._must_call = bool(chat.tools), chat.must_call
        self._openings = [self._read(text) for text in form.openings]

    def shape(self, stage: Stage, budget: int | None) -> ReplyShape:
        """`stage` is where the prompt ends."""
        thought = self._dialect.thought
        is_binding = bool(self._answer or self._has_tools or (budget is not None and thought.opener))
        cut_off = partial(self._thought_end, thought.closer)
        return ReplyShape(partial(self._start, stage), self._dialect.markers, is_binding, budget, cut_off)

    def _start(self, stage: Stage) -> list[Way]:
        if stage == "answering":
            return self._answering()
        if stage in ("opened", "thinking"):
            return _spaced(self._thinking) if stage == "opened" else self._thinking()
        ways = self._after_thought(is_spaced=False)
        if stage == "thought":
            return ways
        opener = self._dialect.thought.opener
        thought = committing(self._read(opener.strip()), partial(_spaced, self._thinking))
        is_spaced = opener[0].isspace() or not self._dialect.answer.opener
        return (_spaced(thought.copy) if is_spaced else thought) + ways

    # ---- Thoughts ----

    def _thinking(self) -> list[Way]:
        """A call in a thought is a second reading, which counts only if the reply ends with that call."""
        closer = self._dialect.thought.closer
        tag = first_tag(closer)
        exits = committing(
            self._read(tag), partial(self._thought_end, closer.partition(tag)[2]), ends_thought=True
        )
        trigger, may_follow_text = self._trigger()
        if self._functions and may_follow_text and not self._dialect.answer.opener:
            exits += fixed(trigger, partial(self._calls_after, trigger))
        return [Way(Free("reasoning", exits, may_end=not (self._answer or self._must_call)))]

    def _thought_end(self, text: str) -> list[Way]:
        """Spaces on a later line are the answer's own indentation."""
        breaks = Filler(b"\n", 0, _MOST_SPACE, cache(self._after_thought))
        return fixed(self._read(text.rstrip()), lambda: [Way(Filler(b" ", 0, 1, lambda: [Way(breaks)]))])

    def _after_thought(self, *, is_spaced: bool = True) -> list[Way]:
        opener, *heads = (
            text.lstrip() if is_spaced else text
            for text in (self._read(self._dialect.answer.opener), *self._openings)
        )
        calls = self._calls(heads) if self._must_call or self._answer or opener else []
        return calls if self._must_call else calls + fixed(opener, self._answering)

    # ---- Answers ----

    def _answering(self) -> list[Way]:
        """Gives the ways through an answer, without the text that opens it."""
        closer = self._read(self._dialect.answer.closer)
        if self._answer:
            closings = fixed(closer, ending) if closer else []
            return [Way(Verbatim(Progress(self._answer), "content", lambda: ending() + closings))]
        exits = committing(closer, self._after_answer) if closer else []
        trigger, may_follow_text = self._trigger()
        after_text = self._calls(map(self._read, self._form.after_text))
        if not self._has_tools or self._dialect.answer.opener:
            return [Way(Free("content", exits + after_text))]
        calls = committing(trigger, partial(self._calls_after, trigger))
        if may_follow_text:
            return [Way(Free("content", exits + calls))]
        return [*(calls if self._functions else []), Way(Free("content", exits + after_text))]

    def _after_answer(self) -> list[Way]:
        """Where each part of a reply is a message of its own, a call may follow the text."""
        between = self._read(self._dialect.thought.closer.removeprefix(self._dialect.answer.closer))
        heads = [between + head for head in self._openings]
        closer = self._dialect.answer.closer
        heads += [
            self._read(text.removeprefix(closer)) for text in self._form.after_text if text.startswith(closer)
        ]
        return ending() + self._calls(heads)

    # ---- Calls ----

    def _trigger(self) -> tuple[bytes, bool]:
        """Gives the text that shows a call to have begun, and whether it can be told from prose anywhere."""
        lead = self._openings[0].lstrip().partition(_NAME)[0]
        if tag := MARKER_OR_TAG.search(lead):
            return lead[: tag.end()], True
        trigger = b"".join(lead.partition(b":")[:2])
        if not re.search(rb"\w", trigger):  # It takes a tool's name to tell.
            return b"", False
        return trigger, trigger.startswith((b"<", b"["))

    def _calls_after(self, trigger: bytes) -> list[Way]:
        return self._calls(head.lstrip().removeprefix(trigger) for head in self._openings)

    def _calls(self, heads: Iterable[bytes], earlier: str = "") -> list[Way]:
        """A head is the text before a call's arguments. If it follows an `earlier` call, it may name both."""
        ways = []
        for head, name in product(dict.fromkeys(heads), self._functions):
            names = (earlier, name) if earlier else (name,)
            is_certain = not head.endswith((_NAME, _NEXT_NAME))  # A name may be the start of another.
            ways += self._text(head, names, partial(self._arguments, name), is_certain=is_certain)
        return ways

    def _text(
        self, text: bytes, names: tuple[str, ...], then: Then, *, is_certain: bool = False
    ) -> list[Way]:
        before, *rest = _VARYING.split(text, 1)
        if not rest:
            return (committing if is_certain else fixed)(_named(text, *names), then)
        after_id = partial(self._text, rest[0], names, then, is_certain=is_certain)
        return fixed(_named(before, *names), lambda: [Way(Filler(_ID_BYTES, 1, _LONGEST_ID, after_id))])

    def _arguments(self, name: str) -> list[Way]:
        progress, notation = Progress(self._functions[name].clone()), self._form.notation
        then = cache(partial(self._after_call, name))
        ways = (
            translated(notation.outermost, progress, then)
            if notation
            else [Way(Verbatim(progress, "arguments", then))]
        )
        return giving(Segment("name", name.encode()), ways)

    def _after_call(self, name: str) -> list[Way]:
        ways = []
        for closing in self._form.closings:
            ways += self._text(self._read(closing), (name,), partial(_spaced, ending))
        return ways + self._calls(map(self._read, self._form.between), name)
