"""What happened during a call."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

from canonical_llama._generation.sequence import Sequence
from canonical_llama._native.host import listed
from canonical_llama._native.library import Pointer, ffi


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
    """The tokens after the prompt. A completion's leave out the one that ended it."""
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


_REJECTIONS = {"rejected": "would have been drawn", "observed": "was drawn and kept"}
_REWRITES = {
    "healed": "the prompt's end in other tokens",
    "rewritten": "the same text in other tokens",
    "forced": "the grammar left no choice, so these were not drawn",
}
_OBSTACLES = {
    "seam": "the tokenizer would join this text to the prompt's last tokens, which are fixed",
    "reach": "mending this text needs tokens that are final, or more than the last 16",
    "unspellable": "the tokenizer cannot write this text",
    "not_text": "this token is not UTF-8 text",
    "banned": "the tokenizer writes this text with a banned token",
}
DETAILS = {
    **_REJECTIONS,
    **_REWRITES,
    "cut_back": "the output was cut back to end canonical",
    "mostly_rejected": "over half of the model's probability was not allowed",
    "noncanonical_prompt": "the prompt is taken as given",
    "spelled_special": "ordinary pieces spell out a special token",
    "cut_short": "generation was stopped where the sequence cannot end",
    "unverified": "the fallback found no place to tokenize from",
}

_Entry = tuple[Event, bool]  # and whether the guarantee breaks there


def engine_entry(event: Pointer) -> _Entry:
    kind = ffi.string(ffi.cast("cl_event_kind", event.kind)).removeprefix("CL_EVENT_").lower()
    if kind == "reach" and not event.token_count:
        detail = "this prompt token is unsettled, but cannot be healed"
    else:
        detail = DETAILS.get(kind) or f"{_OBSTACLES[kind]}; it was {'kept' if event.breaks else 'not kept'}"
    tokens = tuple(listed(event.tokens, 0, event.token_count))
    return Event(event.index, kind, detail, tokens), event.breaks or kind == "noncanonical_prompt"


class Log:
    """One generation's record. Indices count from the start of the context until they are reported."""

    def __init__(self) -> None:
        self.sequence: Sequence | None = None
        self.ids: list[int] = []
        self.reused = sys.maxsize
        self.entries: list[_Entry] = []
        self._start: int | None = None  # known for good once a second sequence takes over
        self._since = self._checks = 0
        self._closed = False

    def note(
        self, index: int | None, kind: str, detail: str, tokens: Iterable[int] = (), breaks: bool = False
    ) -> None:
        """No index means the start of the output."""
        self.entries.append((Event(-1 if index is None else index, kind, detail, tuple(tokens)), breaks))

    def _engine_entries(self) -> list[_Entry]:
        events = self.sequence.events() if self.sequence and not self._closed else []
        return [engine_entry(event) for event in events if event.index >= self._since]

    def close(self, length: int, without: str = "") -> None:
        """Keep what the sequence says of its first `length` ids. A later one speaks for the rest."""
        kept = [each for each in self._engine_entries() if each[0].index < length and each[0].kind != without]
        self.entries += kept
        self._start, self._since = self.start, length
        self._closed = True

    def follow(self, sequence: Sequence) -> None:
        self._checks += self.sequence.step.checks if self.sequence else 0
        self.sequence, self._closed = sequence, False

    @property
    def start(self) -> int:
        return int(self.sequence.step.start if self.sequence and self._start is None else self._start or 0)

    def report(self, offset: int) -> Report:
        """`offset` is the number of ids that earlier generations of the call made."""
        start, step = self.start, self.sequence and self.sequence.step
        entries = sorted([*self.entries, *self._engine_entries()], key=lambda each: each[0].index)
        shift = offset - start
        events = [
            replace(event, index=offset if event.index < 0 else event.index + shift) for event, _ in entries
        ]
        ended = step and step.end_token >= 0 and step.start + len(self.ids) == step.count
        return Report(
            tuple(self.ids),
            self._checks + (step.checks if step else 0),
            tuple(event for event in events if event.kind in _REJECTIONS),
            tuple(event for event in events if event.kind in _REWRITES),
            tuple(event for event in events if event.kind not in _REJECTIONS and event.kind not in _REWRITES),
            min(self.reused, start),
            tuple(self.sequence.ids(0, start)) if self.sequence else (),
            step.end_token if step and ended else None,
            not any(
                breaks and start <= event.index < start + len(self.ids) + bool(ended)
                for event, breaks in entries
            ),
        )


def summarize(logs: list[Log]) -> Report:
    """One report on all the generations of a call, such as a chat handler makes for a tool call."""
    whole = logs[0].report(0)
    for log in logs[1:]:
        part = log.report(len(whole.ids))
        added = ("ids", "checks", "rejections", "rewrites", "exceptions")
        sums = {name: getattr(whole, name) + getattr(part, name) for name in added}
        whole = replace(whole, **sums, end_token=part.end_token, canonical=whole.canonical and part.canonical)
    return whole
