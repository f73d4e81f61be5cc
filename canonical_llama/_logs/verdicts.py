"""Turns a log's values into records, and gives each its verdict."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from canonical_llama._checking.audit import Audit
from canonical_llama._logs.documents import END_OF_STREAM, Found, Unreadable
from canonical_llama._logs.records import Judge, Verdict, holds_ids
from canonical_llama._logs.replies import read_response
from canonical_llama._logs.streams import Place, Stream, Streams

PlacedVerdict = tuple[Place, Verdict | Unreadable]

_MOST_WAITING = 10_000  # results that may wait for an earlier stream to end


def _records(values: Iterable[Found]) -> Iterator[Found]:
    for line, value in values:
        holds_records = isinstance(value, list) and value and isinstance(value[0], list | dict)
        for record in value if isinstance(value, list) and holds_records else [value]:
            yield line, record


def _attempt(judge: Callable[[], Verdict]) -> Verdict | Unreadable:
    try:
        return judge()
    except ValueError as error:
        return Unreadable(str(error))


class _LogReader:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._streams, self._count = judge, Streams(), 0

    def results(self, values: Iterable[Found]) -> Iterator[PlacedVerdict]:
        for line, record in _records(values):
            yield from self._of_streams(self._streams.tick())
            if record is END_OF_STREAM:
                yield from self._of_streams(self._streams.end_one())
            elif isinstance(record, Unreadable):
                yield self._new_place(line), record
            elif holds_ids(record):
                yield self._new_place(line), _attempt(partial(self._judge.judge_ids, record))
            else:
                yield from self._of_response(line, record)
        yield from self._of_streams(self._streams.end_all())

    def _new_place(self, line: int) -> Place:
        self._count += 1
        return Place(self._count, line)

    def _of_response(self, line: int, record: object) -> Iterator[PlacedVerdict]:
        try:
            response = read_response(record)
        except ValueError as error:
            yield self._new_place(line), Unreadable(str(error))
            return
        if self._streams.continues(response):
            yield from self._of_streams(self._streams.add(response))
        elif not response.is_chunk:
            yield self._new_place(line), _attempt(partial(self._judge.judge_response, response))
        elif response.replies:
            yield from self._of_streams(self._streams.begin(response, self._new_place(line)))

    def _of_streams(self, streams: Iterable[Stream]) -> Iterator[PlacedVerdict]:
        for stream in streams:
            if stream.doubt:
                yield stream.place, Verdict(Audit(None, cause=stream.doubt))
            else:
                yield stream.place, _attempt(partial(self._judge.judge_response, stream.whole()))


def verdicts(judge: Judge, values: Iterable[Found]) -> Iterator[PlacedVerdict]:
    """Yields in the order in which the records begin, except that a stream far behind the rest comes late."""
    waiting: list[PlacedVerdict] = []
    due = 1
    for result in _LogReader(judge).results(values):
        heapq.heappush(waiting, result)
        while waiting and (waiting[0][0].record <= due or len(waiting) > _MOST_WAITING):
            due = max(due, waiting[0][0].record + 1)
            yield heapq.heappop(waiting)
