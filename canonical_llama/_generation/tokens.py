"""`Llama.generate` and `Llama.sample`, which deal in ids rather than text."""

from collections.abc import Generator, Sequence
from itertools import count

from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import Position, shared_prefix
from canonical_llama._generation import alone
from canonical_llama._generation.drawing import Drawing
from canonical_llama._generation.report import DETAILS
from canonical_llama._native.library import ffi
from canonical_llama._prompts.raw import admitted


def yield_tokens(
    cache: OwnCache, drawing: Drawing, prompt: list[int]
) -> Generator[int, Sequence[int] | None, None]:
    """Yield each token once it is final. Tokens that the caller sends follow the last one yielded."""
    model, tables, log, streams = cache.model, drawing.tables, drawing.log, count()
    output: list[int] = []

    def go_on_after(ids: list[int]) -> None:
        if len(ids) > cache.capacity:
            raise ValueError(f"{len(ids)} tokens exceed the context window of {cache.capacity}")
        drawing.begin(ids, output=output, stream=next(streams), heals=False, max_length=cache.capacity + 1)

    go_on_after(prompt)
    position = len(prompt)
    while True:
        sequence, step = drawing.sequence, drawing.step
        if position < sequence.commit():
            token = step.ids[position]
        elif not step.end:
            alone.advance(cache, drawing)
            continue
        elif step.end_token >= 0:  # the host leaves it to the caller to stop there
            token = step.end_token
        else:
            break
        output.append(token)
        log.ids.append(token)
        position += 1
        cached = (cache.passes, cache.held().tobytes())
        try:
            sent = yield token
        except GeneratorExit:
            # As with the stock loop, the cache ends just before the last token yielded.
            if model.is_open and cached == (cache.passes, cache.held().tobytes()):
                alone.leave_cache_at(cache, drawing, position - 1, position - 1)
            raise
        model.check_open()
        given = [] if sent is None else tables.ids(sent)
        if given or position > step.count:
            ids = [*sequence.ids(0, position - 1), token]
            given = given and admitted(tables, drawing.options, given, ids)
            log.close(position)
            go_on_after(ids + given)
            log.ids += given
            position += len(given)
    if position > step.count:
        log.close(position, without="cut_back")
        log.note(position - 1, "cut_short", DETAILS["cut_short"], breaks=True)
    if drawing.is_out_of_room:
        raise ValueError(f"the context window of {cache.capacity} tokens is full")


class BareSampler:
    """For a caller who runs the loop and owns the cache, so tokens are masked and never rewritten."""

    def __init__(self) -> None:
        self.calls = 0  # each has its own noise: reused noise makes a model loop
        self._seen: list[int] = []
        self._expected: list[int] = []
        self._position: Position | None = None

    def _position_after(self, drawing: Drawing, ids: list[int]) -> Position:
        """Checks only the ids that are new, if the caller is continuing."""
        free = drawing.options.boundary == "free"
        continues = ids == self._expected if free else shared_prefix(self._seen, ids) == len(self._seen)
        if not self._position or not continues:
            self._seen, self._position = ids if free else [], Position(drawing.tables, drawing.options.flags)
        if given := self._position.feed(ids[len(self._seen) :]):
            index = len(self._seen) + given - 1
            drawing.log.note(index, "noncanonical_prompt", "the context is taken as given")
        self._seen = ids
        return self._position

    def sample(self, cache: OwnCache, drawing: Drawing, index: int | None) -> int:
        model, cached = cache.model, cache.held().tolist()
        length = len(cached) if index is None else index + 1
        if not 0 < length <= len(cached):
            raise ValueError(f"there is nothing to sample after: {len(cached)} tokens have been evaluated")
        if length < len(cached) and not model.keeps_all_logits:
            raise ValueError("sampling at an earlier index needs logits_all=True")
        ids, mode = cached[:length], "observe" if drawing.options.mode == "observe" else "mask"
        drawing.begin(ids, mode=mode, stream=self.calls, position=self._position_after(drawing, ids))
        self.calls += 1
        if length < len(cached):
            drawing.draw(ffi.from_buffer("float[]", model.llm.scores[length - 1]))
        elif cache.logits_are_fresh(if_unknown=True):
            drawing.draw(cache.last_row())
        else:
            while drawing.step.drawn_count == length:
                alone.advance(cache, drawing)
        token = int(drawing.sequence.step.drawn[length])
        drawing.log.ids += drawing.sequence.ids(length)
        self._expected = [*ids, token]
        return token
