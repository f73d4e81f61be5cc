"""Learns the text that a template writes around calls."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from canonical_llama._replies.markers import TAG, first_tag
from canonical_llama._replies.notation import TRIAL, Notation, Render, around_json, learn_notation
from canonical_llama._replies.probe import (
    ANSWER,
    ID,
    KEY,
    NAME,
    NEXT_ID,
    NEXT_NAME,
    PLAIN_ARGUMENTS,
    WORD,
    Probe,
    call_of,
)
from canonical_llama._requests.request import Json

_PLAIN_JSON = rf'\{{\s*"{KEY}"\s*:\s*"{WORD}"\s*\}}'


class CallForm(NamedTuple):
    """The text around the arguments of calls. Each field lists the ways to write it, the template's first."""

    openings: tuple[str, ...]
    between: tuple[str, ...]  # none if there is one call at most
    closings: tuple[str, ...]
    after_text: tuple[str, ...] = ()  # openings of a call that follows some text in the same turn
    notation: Notation | None = None  # None if arguments are JSON
    key_order: Callable[[str], str] | None = None  # by which the template sorts keys, if it does

    def ordered(self, schema: Any) -> Any:
        """Puts a schema's keys in the order that the model writes them in."""
        if self.key_order and isinstance(schema, dict):
            return {key: self.ordered(schema[key]) for key in sorted(schema, key=self.key_order)}
        return list(map(self.ordered, schema)) if self.key_order and isinstance(schema, list) else schema

    def written(self, calls: list[tuple[str, str]]) -> str:
        """Writes calls, given the name of each and the text of its arguments."""
        text, earlier = "", None
        for name, arguments in calls:
            head = self.between[0].replace(NAME, earlier) if earlier else self.openings[0].replace(NAME, name)
            text, earlier = text + head.replace(NEXT_NAME, name).replace(ID, "a1b2c3d4e") + arguments, name
        return text + self.closings[0].replace(NAME, earlier or "").replace(ID, "a1b2c3d4e")

    def example(self) -> str:
        arguments = self.notation.example if self.notation else f'{{"{KEY}": "{WORD}"}}'
        return self.written(
            [("tool_name", arguments.replace(KEY, "parameter").replace(WORD, "value"))]
        ).strip()


_HEAD, _NEXT_HEAD = (f'{{"name": "{name}", "arguments": ' for name in (NAME, NEXT_NAME))
ARGUMENTS_ALONE = CallForm(("",), (), ("",))
NAME_AND_ARGUMENTS = CallForm((_HEAD,), (), ("}",))
# The first of each is ours. The others are what many models have learned, whatever their template says.
PLAIN_CALLS = CallForm(
    tuple(f"<tool_call>{gap}{_HEAD}" for gap in ("[", "\n", "")),
    (f"}}, {_NEXT_HEAD}", *(f"}}{gap}</tool_call>\n<tool_call>{gap}{_NEXT_HEAD}" for gap in ("\n", ""))),
    tuple(f"}}{gap}</tool_call>" for gap in ("]", "\n", "")),
)


def _key_order(render: Render) -> Callable[[str], str] | None:
    """Jinja's `dictsort` ignores case, and `json.dumps` does not."""
    keys = [f"{letter}_{KEY}" for letter in "bCa"]
    text = render(dict.fromkeys(keys, WORD))
    letters = "".join(key[0] for key in sorted(keys, key=text.find))
    orders: dict[str, Callable[[str], str]] = {"abC": str.lower, "Cab": str}
    return orders.get(letters)


def _opening(probe: Probe, turn: str, thought_closer: str) -> str | None:
    """Gives the part of a turn that the model writes, after any empty thought."""
    if not thought_closer:
        return turn.removeprefix(probe.prompt) if turn.startswith(probe.prompt) else None
    written = probe.beyond(turn, probe.prompt)
    return written.split(thought_closer if thought_closer in written else first_tag(thought_closer), 1)[-1]


def _closings(probe: Probe, tails: list[str]) -> tuple[str, ...]:
    after_answer, closings = probe.reply().partition(ANSWER)[2], []
    for tail in tails:
        if (closing := probe.before_end(tail)) is not None:
            whole = closing
        else:  # What ends every turn is not known to be an end, so the model may write it or not.
            whole, closing = tail, tail.removesuffix(probe.shared(tail, after_answer, ending=True))
        # The last marker may be one that ends the turn.
        closings += [closing, re.sub(r"<\|[^<>]+>\s*$", "", closing), whole]
    return tuple(dict.fromkeys(closing.rstrip() for closing in closings))


def learn_calls(
    probe: Probe, no_content: str | None, thought_closer: str, answer_opener: str
) -> CallForm | None:
    """Gives None if the template's calls could not be told from other text, or could not be read."""

    def render(arguments: Json) -> str:
        return probe.reply(no_content, tool_calls=[call_of(arguments)])

    notation = None if around_json(render(TRIAL), TRIAL) else learn_notation(probe, render)
    arguments = re.compile(re.escape(notation.example) if notation else _PLAIN_JSON)
    calls = [call_of(PLAIN_ARGUMENTS), call_of(PLAIN_ARGUMENTS, NEXT_NAME, NEXT_ID)]
    head, *tails = arguments.split(render(PLAIN_ARGUMENTS))
    opening = _opening(probe, head, thought_closer)
    if len(tails) != 1 or not opening or NAME not in opening or probe.before_end(opening) is not None:
        return None
    # A name that comes before an answer's header, as in gpt-oss, is also written inside it.
    header = TAG.match(answer_opener)
    moved = header and re.sub(rf"^( \S+{NAME})({re.escape(header[0])}\w+)", r"\2\1", opening)
    between: tuple[str, ...] = ()
    if len(two := arguments.split(probe.reply(no_content, tool_calls=calls))) == 3:
        between = (two[1].replace(NEXT_ID, ID),)
        tails.append(two[2].replace(NEXT_ID, ID).replace(NEXT_NAME, NAME))
    after_text = arguments.split(probe.reply(tool_calls=calls[:1]))[0].partition(ANSWER)[2]
    follows_text = NAME in after_text and probe.before_end(after_text) is None
    return CallForm(
        tuple(dict.fromkeys([opening, moved or opening])),
        between,
        _closings(probe, tails),
        (after_text,) if follows_text else (),
        notation,
        _key_order(render),
    )
