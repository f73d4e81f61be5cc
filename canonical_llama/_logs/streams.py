"""Joins the chunks of streams, which may be interleaved, into whole responses."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from canonical_llama._logs.replies import LoggedReply, LoggedResponse

MOST_OPEN = 4096
LINGER = 256  # A finished stream waits for so many more values, in case its usage or another choice comes.


def _joined(parts: list[LoggedReply], prompt_ids: list[int] | None) -> LoggedReply:
    listed = [part.entries for part in parts if part.entries is not None]
    named = [part.ids for part in parts if part.ids is not None]
    calls: defaultdict[int, list[str]] = defaultdict(list)
    for index, arguments in (call for part in parts for call in part.calls.items()):
        calls[index].append(arguments)
    return LoggedReply(
        is_chat=any(part.is_chat for part in parts),
        text="".join(part.text for part in parts),
        reasoning="".join(part.reasoning for part in parts),
        calls={index: "".join(arguments) for index, arguments in calls.items()},
        entries=[entry for entries in listed for entry in entries] if listed else None,
        ids=[token for ids in named for token in ids] if named else None,
        prompt_ids=next((part.prompt_ids for part in parts if part.prompt_ids is not None), prompt_ids),
        finish=next((part.finish for part in parts if part.finish), None),
        streamed=True,
        counts_end=all(part.counts_end for part in parts),
    )


class Place(NamedTuple):
    record: int
    line: int


class Stream:
    def __init__(self, place: Place, first: LoggedResponse) -> None:
        self.place, self._first = place, first
        self.doubt: str | None = None
        """Why its chunks may not be those of one whole reply."""
        self._parts: defaultdict[int, list[LoggedReply]] = defaultdict(list)
        self._finished: set[int] = set()
        self._count: int | None = None

    @property
    def is_finished(self) -> bool:
        return len(self._finished) == len(self._parts)

    def is_restarted_by(self, chunk: LoggedResponse) -> bool:
        """Says whether the chunk begins a new stream that happens to have the same id."""
        return any(
            index in self._finished and (reply.text or reply.entries or reply.ids or reply.prompt_ids)
            for index, reply in chunk.replies
        )

    def add(self, chunk: LoggedResponse) -> None:
        if chunk.counts_up and chunk.count and chunk.count <= (self._count or 0):
            self.doubt = "the chunks of several streams are mixed, and have no id to tell them apart"
        self._count = self._count if chunk.count is None else chunk.count
        if chunk.restates:
            self._parts.clear()
        for index, reply in chunk.replies:
            self._parts[index].append(reply)
            if reply.finish:
                self._finished.add(index)

    def whole(self) -> LoggedResponse:
        replies = [(at, _joined(parts, self._first.prompt_ids)) for at, parts in sorted(self._parts.items())]
        return LoggedResponse(replies, self._count, ids_option=self._first.ids_option)


class Streams:
    """The streams that may get more chunks. A method that closes some of them yields those."""

    def __init__(self) -> None:
        self._open: dict[Hashable, Stream] = {}
        self._finished_at: OrderedDict[Hashable, int] = OrderedDict()
        self._clock = 0

    def continues(self, chunk: LoggedResponse) -> bool:
        stream = self._open.get(chunk.stream)
        return stream is not None and chunk.is_chunk is not False and not stream.is_restarted_by(chunk)

    def begin(self, chunk: LoggedResponse, place: Place) -> Iterator[Stream]:
        if chunk.stream in self._open:
            yield self._close(chunk.stream)
        if len(self._open) == MOST_OPEN:
            oldest = self._close(next(iter(self._open)))
            oldest.doubt = f"more than {MOST_OPEN:,} streams were open at once"
            yield oldest
        self._open[chunk.stream] = Stream(place, chunk)
        yield from self.add(chunk)

    def add(self, chunk: LoggedResponse) -> Iterator[Stream]:
        stream = self._open[chunk.stream]
        stream.add(chunk)
        self._finished_at.pop(chunk.stream, None)
        if stream.is_finished:
            self._finished_at[chunk.stream] = self._clock
            # Nothing follows the usage, and only OpenAI's format, whose ids are strings, has more choices.
            if not chunk.replies or not isinstance(chunk.stream, str):
                yield self._close(chunk.stream)

    def tick(self) -> Iterator[Stream]:
        self._clock += 1
        while self._finished_at and next(iter(self._finished_at.values())) + LINGER < self._clock:
            yield self._close(next(iter(self._finished_at)))

    def end_one(self) -> Iterator[Stream]:
        """Handles `[DONE]`. It does not say which stream it ends, so it counts only if just one is open."""
        if len(self._open) == 1 and self._finished_at:
            yield from self.end_all()

    def end_all(self) -> Iterator[Stream]:
        yield from map(self._close, list(self._open))

    def _close(self, key: Hashable) -> Stream:
        self._finished_at.pop(key, None)
        return self._open.pop(key)
