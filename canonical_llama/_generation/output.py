"""What a request yields, before any format has written it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from canonical_llama._generation.report import Report


class Rival(NamedTuple):
    id: int
    data: bytes
    logprob: float


class Scored(NamedTuple):
    logprob: float
    leading: list[Rival]


class Token(NamedTuple):
    id: int
    text: str  # the characters that it completes
    data: bytes
    offset: int  # in characters, from the start of the prompt
    scored: Scored | None


class ToolCall(NamedTuple):
    """A call, or in a stream a part of one. Only the first part has the name."""

    number: int
    name: str | None
    arguments: str


class Ending(NamedTuple):
    reason: Literal["stop", "length", "tool_calls"]
    report: Report
    seconds: tuple[float, float] = (0, 0)  # for the prompt, and for the reply
    unwritten: Token | None = None  # what would have followed a scored prompt whose reply is empty
    stop_string: str = ""  # the request's stop string that ended the text, if one did


class Output(NamedTuple):
    """The next part of a stream, or else a whole reply."""

    text: str = ""
    reasoning: str = ""
    calls: Sequence[ToolCall] = ()
    tokens: Sequence[Token] = ()
    echoed: Sequence[Token] = ()  # the prompt's tokens, if they were scored
    prompt_ids: Sequence[int] | None = None  # only in the first part
    ending: Ending | None = None  # only in the last part
