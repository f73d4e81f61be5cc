"""Learns what a template can show, and how its model marks thoughts and answers."""

import re
from functools import cached_property
from itertools import product
from typing import NamedTuple

from canonical_llama._replies.calls import PLAIN_CALLS, CallForm, learn_calls
from canonical_llama._replies.markers import TAG, first_tag
from canonical_llama._replies.probe import (
    ANSWER,
    ID,
    NAME,
    PLAIN_ARGUMENTS,
    QUESTION,
    RESULT,
    RULE,
    THINKING,
    THOUGHT,
    THOUGHT_KEYS,
    TOOLS,
    Probe,
    call_of,
)
from canonical_llama._requests.request import Json


class Delimiters(NamedTuple):
    opener: str = ""
    closer: str = ""


class _LearnedThought(NamedTuple):
    delimiters: Delimiters
    key: str | None = None  # under which the template finds a message's thought
    before_answer: str = ""  # what follows its closer
    turn_start: str = ""  # what comes before both it and an answer


class Dialect:
    def __init__(self, probe: Probe) -> None:
        self._probe, self.markers = probe, probe.markers
        question = {"role": "user", "content": QUESTION}
        self.takes_system = RULE in probe.whole([{"role": "system", "content": RULE}, question])
        without_thinking, with_thinking = (probe.whole([question], **each) for each in THINKING.values())
        self.has_thinking_switch = without_thinking != with_thinking
        thought = _shown_thought(probe) or _mentioned_thought(probe.source)
        self.thought_key = thought.key
        self.thought, self.answer = _thought_and_answer(probe, thought)  # either may be empty
        contents = [content for content in ("", None) if _renders_calls(probe, content)]
        self.renders_calls = bool(contents)  # and their results
        self.no_content = contents[0] if contents else ""  # what a message with only calls must have
        self.shows_tools = self.renders_calls and NAME in probe.whole([question], tools=TOOLS)

    @cached_property
    def calls(self) -> CallForm | None:
        """None if we cannot recognize them. Only a chat with tools or calls has them learned."""
        if not self.renders_calls:
            return PLAIN_CALLS
        return learn_calls(self._probe, self.no_content, self.thought.closer, self.answer.opener)


def _renders_calls(probe: Probe, content: str | None) -> bool:
    asked = {"role": "assistant", "content": content, "tool_calls": [call_of(PLAIN_ARGUMENTS)]}
    result = {"role": "tool", "tool_call_id": ID, "name": NAME, "content": RESULT}
    return NAME in probe.turn(asked, tools=TOOLS) and RESULT in probe.turn(asked, result, tools=TOOLS)


def _opener_of(closer: str) -> str:
    return closer.replace("/", "").replace("END", "START")


def _shown_thought(probe: Probe) -> _LearnedThought | None:
    """A thought with nothing before it, or nothing after it, cannot be told from an answer."""
    plain = probe.reply().partition(ANSWER)[0]
    off, on = (probe.turn(**variables) for variables in THINKING.values())
    with_call: Json = {"content": "", "tool_calls": [call_of(PLAIN_ARGUMENTS)]}  # Some keep no other thought.
    for fields, key in product(({}, with_call), THOUGHT_KEYS):
        before, found, after = probe.reply(**fields, **{key: THOUGHT}).partition(THOUGHT)
        after, turn_start = after.partition(ANSWER)[0], probe.shared(before, plain, off)
        tag = first_tag(after)
        paired = re.search(rf"{re.escape(_opener_of(tag))}\s*$", before)
        opener = paired[0] if paired else probe.beyond(before, turn_start) or probe.beyond(on, turn_start)
        if found and opener.strip() and tag and not tag.startswith(opener) and NAME not in tag:
            space, _, rest = after.partition(tag)
            return _LearnedThought(Delimiters(opener, space + tag), key, "" if fields else rest, turn_start)
    return None


def _mentioned_thought(source: str) -> _LearnedThought:
    """Some templates print no thought, but name its tags."""
    tags = (tag for tag in TAG.findall(source) if re.search("(?i)think|thought", tag))
    closer = next((tag for tag in tags if _opener_of(tag) != tag), None)
    return _LearnedThought(Delimiters(f"{_opener_of(closer)}\n", f"\n{closer}\n") if closer else Delimiters())


def _thought_and_answer(probe: Probe, thought: _LearnedThought) -> tuple[Delimiters, Delimiters]:
    """What follows a thought may open the answer, or else belong to the thought's end."""
    plain, _, tail = probe.reply().partition(ANSWER)
    (opener, closer), rest = thought.delimiters, thought.before_answer
    if rest:
        opening = probe.shared(rest, plain[len(thought.turn_start) :], ending=True)
    elif closer:
        opening = probe.beyond(plain, probe.prompt).rpartition(first_tag(closer))[2]
    else:
        opening = plain.removeprefix(probe.prompt) if plain.startswith(probe.prompt) else ""
    if not opening.strip():
        return Delimiters(opener, closer + rest), Delimiters()
    answer = Delimiters(opening, (probe.before_end(tail) or "").strip())
    return Delimiters(opener, closer + rest.removesuffix(opening)), answer
