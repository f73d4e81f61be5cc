"""`Llama.generate` and `Llama.sample`, which deal in ids rather than text."""

from collections.abc import Callable, Generator, Sequence

from canonical_llama._checking.position import Position, shared_prefix
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.context import Context
from canonical_llama._generation.drawer import Drawer
from canonical_llama._generation.report import Event, Log
from canonical_llama._generation.run import Run
from canonical_llama._generation.settings import Options, Sampling
from canonical_llama._native.host import Engine


def yield_tokens(
    run: Run, admit: Callable[[Sequence[int], Sequence[int]], list[int]], is_current: Callable[[], bool]
) -> Generator[int, Sequence[int] | None, None]:
    """Yield each token once it is final. Tokens that the caller sends follow the last one yielded."""
    engine = run.engine
    run.begin()
    position = len(run.transcript.ids)
    going = True
    while going:
        full = len(run.transcript.ids) > engine.capacity
        going = not full and run.step() is not None
        while position < (run.final if going else run.last_ending(len(run.transcript.ids))):
            token = run.transcript.ids[position]
            run.log.ids.append(token)
            position += 1
            cached = engine.cached.tobytes()
            try:
                sent = yield token
            except GeneratorExit:
                # As with the stock loop, the cache ends just before the last token yielded.
                if is_current() and engine.is_open and cached == engine.cached.tobytes():
                    engine.trim(position - 1)
                raise
            if sent is not None and len(sent):
                run.insert(position, admit(run.tables.ids(sent), run.transcript.ids[:position]))
                position = len(run.transcript.ids)
        if not going and run.last_ending(position) < position:
            run.log.note(position - 1, "cut_short", "generation was stopped where the sequence cannot end")
        if full:
            raise ValueError(f"the context window of {engine.capacity} tokens is full")


class BareSampler:
    """For a caller who runs the loop and owns the cache, so tokens are masked and never rewritten."""

    def __init__(self, engine: Engine, tables: Tables, options: Options) -> None:
        self._engine, self._tables, self._options = engine, tables, options
        self.step = 0  # it runs on across calls: reused noise makes a model loop
        self._seen: list[int] = []
        self._expected: list[int] = []
        self._position = Position(tables, options.flags)

    def _position_after(self, ids: list[int], log: Log) -> Position:
        """Checks only the ids that are new, if the caller is continuing."""
        free = self._options.boundary == "free"
        if ids != self._expected if free else shared_prefix(self._seen, ids) < len(self._seen):
            self._seen, self._position = ids if free else [], Position(self._tables, self._options.flags)
        if given := self._position.feed(ids[len(self._seen) :]):
            log.note(len(self._seen) + given - 1, "noncanonical_prompt", "the context is taken as given")
        self._seen = ids
        return self._position

    def sample(self, sampling: Sampling, index: int | None, log: Log) -> int:
        engine = self._engine
        cached = engine.cached.tolist()
        length = log.start = log.cached_tokens = len(cached) if index is None else index + 1
        if not 0 < length <= len(cached):
            raise ValueError(f"there is nothing to sample after: {len(cached)} tokens have been evaluated")
        if not engine.logits_are_fresh(if_unknown=True):
            Context(engine).advance(cached)
        if length < len(cached) and not engine.keeps_all_logits:
            raise ValueError("sampling at an earlier index needs logits_all=True")
        ids, drawer = cached[:length], Drawer(engine, self._tables, sampling, log)
        position = self._position_after(ids, log)
        drawer.load(ids, Context(engine).logits(length))
        observes = self._options.mode == "observe"
        self.step += 1
        token = drawer.draw(None if observes else position, self.step - 1, length)
        if observes and not position.may_choose(token):
            log.rejections.append(Event(length, "observed", "was drawn and kept", (token,)))
        log.ids.append(token)
        self._expected = [*ids, token]
        return token
