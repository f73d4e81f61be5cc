"""What happened during a call."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Event:
    index: int
    """A position in `Report.ids`; negative in the prompt, and past the end in a part that was cut."""
    kind: str
    detail: str = ""
    tokens: tuple[int, ...] = ()
    """The tokens that were rejected, replaced or cut."""


@dataclass(frozen=True)
class Report:
    ids: tuple[int, ...]
    """The generated tokens. A completion's leave out the one that ended it."""
    checks: int
    rejections: tuple[Event, ...]
    rewrites: tuple[Event, ...]
    exceptions: tuple[Event, ...]
    cached_tokens: int
    """Prompt tokens that did not have to be evaluated."""
    prompt_ids: tuple[int, ...] = ()
    """As evaluated, so after healing. With `ids` they are the whole sequence."""
    end_token: int | None = None
    """The token that ended generation, if one did."""
    canonical: bool = True
    """Whether the guarantee held for the output."""


@dataclass
class Log:
    """One generation's record. Indices count from the start of the context until they are reported."""

    start: int = 0
    ids: list[int] = field(default_factory=list)
    prompt_ids: list[int] = field(default_factory=list)
    end_token: int | None = None
    checks: int = 0
    cached_tokens: int = 0
    rejections: list[Event] = field(default_factory=list)
    rewrites: list[Event] = field(default_factory=list)
    exceptions: list[Event] = field(default_factory=list)

    def note(self, index: int, kind: str, detail: str, tokens: Iterable[int] = ()) -> None:
        self.exceptions.append(Event(index, kind, detail, tuple(tokens)))


def summarize(logs: list[Log]) -> Report:
    """One report on all the generations of a call, such as a chat handler makes for a tool call."""
    ids: list[int] = []
    events: tuple[list[Event], ...] = ([], [], [])
    for log in logs:
        for gathered, own in zip(events, (log.rejections, log.rewrites, log.exceptions), strict=True):
            gathered.extend(replace(event, index=event.index - log.start + len(ids)) for event in own)
        ids += log.ids
    rejections, rewrites, exceptions = map(tuple, events)
    checks, cached = sum(log.checks for log in logs), sum(log.cached_tokens for log in logs)
    notices = ("cut_back", "mostly_rejected", "host_path", "noncanonical_prompt")
    canonical = all(event.kind in notices or event.index < 0 for event in exceptions)
    return Report(tuple(ids), checks, rejections, rewrites, exceptions, cached, tuple(logs[0].prompt_ids), logs[-1].end_token, canonical)
