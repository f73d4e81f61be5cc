"""The C sequence engine, which decides every token."""

from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from canonical_llama._cache.device import DeviceRow
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._native import callbacks
from canonical_llama._native.host import Chain, listed
from canonical_llama._native.library import Pointer, check, create, ffi, lib, pointer_to

MODES = {name: getattr(lib, f"CL_MODE_{name.upper()}") for name in ("sample", "rewrite", "observe", "mask")}
_LAYOUTS: WeakKeyDictionary[Tables, Pointer] = WeakKeyDictionary()  # as each model has written JSON so far


def _check(status: int) -> None:
    if status:
        callbacks.raise_failure()
        check(status)


class Sequence:
    def __init__(self, pointer: Pointer, layout: Pointer) -> None:
        if not pointer:
            callbacks.raise_failure()
            raise MemoryError
        self._grammar, self._layout = callbacks.take_clone(), layout  # the engine has only pointers to them
        self.pointer: Pointer = ffi.gc(pointer, lib.cl_sequence_free)
        self.step: Pointer = lib.cl_sequence_step(pointer)

    @classmethod
    def new(
        cls,
        tables: Tables,
        prompt: list[int],
        mode: str,
        sampling: Mapping[str, float],
        *,
        position: Position | None = None,
        banned: Iterable[int] = (),
        grammar: callbacks.Grammar | tuple[Chain, bytes] | None = None,
        bias_only: bool = False,
        prediction: Iterable[int] = (),
        costs: Pointer | None = None,
        **settings: int,
    ) -> "Sequence":
        """`sampling` and `settings` are fields of `cl_sampler_params` and `cl_sequence_params`.

        `bias_only` promises that no logits processor will adjust a row.
        """
        params = ffi.new("cl_sequence_params *", lib.cl_sequence_defaults())
        for name, value in sampling.items():
            setattr(params.sampling, name, value)
        arrays: dict[str, Any] = {  # These must live until the call.
            "banned": ffi.new("int32_t[]", list(banned)),
            "prediction": ffi.new("int32_t[]", list(prediction)),
        }
        if isinstance(grammar, tuple):
            params.grammar, arrays["grammar_text"] = (
                pointer_to(grammar[0].pointer),
                ffi.from_buffer(grammar[1]),
            )
        for name, value in {**settings, **arrays}.items():
            setattr(params, name, value)
        params.mode, params.banned_count = MODES[mode], len(arrays["banned"])
        params.prediction_count = len(arrays["prediction"])
        if costs:
            params.costs = costs[0]
        params.cursor = position.pointer if position else ffi.NULL
        params.layout = layout = _LAYOUTS.setdefault(tables, ffi.new("cl_layout *"))
        tables.check_usable()
        arguments = tables.pointer, prompt, len(prompt), params
        if grammar is None or isinstance(grammar, tuple):
            sequence = cls(create(lib.cl_sequence_new, *arguments), layout)
        else:
            with callbacks.lent(grammar) as lent:
                sequence = cls(create(lib.cl_sequence_new_with_grammar, *arguments, lent), layout)
        if bias_only:
            lib.cl_sequence_promise_bias_only(sequence.pointer)
        return sequence

    @property
    def grammar(self) -> callbacks.Grammar | None:
        """The engine's own copy of a grammar that is written in Python. It has read the output so far."""
        return ffi.from_handle(self._grammar) if self._grammar else None

    def clone(self) -> "Sequence":
        return Sequence(lib.cl_sequence_clone(self.pointer), self._layout)

    def reseed(self, seed: int, stream: int) -> None:
        lib.cl_sequence_reseed(self.pointer, seed, stream % 2**32)

    def ids(self, start: int = 0, end: int | None = None) -> list[int]:
        return listed(self.step.ids, start, self.step.count if end is None else min(end, self.step.count))

    def read(self, row: Pointer, adjusted: Pointer = ffi.NULL) -> None:
        _check(lib.cl_sequence_read(self.pointer, row, adjusted))

    def try_to_read(self, row: DeviceRow, adjusted: Pointer = ffi.NULL) -> bool:
        """False if the draw needed more logits. They have then been fetched, and nothing else has changed."""
        status, was_read = row.offer(self.pointer, adjusted)
        _check(status)
        return was_read

    def share(self, sharers: int) -> None:
        _check(lib.cl_sequence_share(self.pointer, sharers))

    def draft(self, held: int) -> "Sequence | None":
        """Return None unless it would pay to drive a draft, with a model that holds so many of the tokens."""
        if pointer := lib.cl_sequence_draft(self.pointer, held):
            return Sequence(pointer, self._layout)
        callbacks.raise_failure()
        return None

    def take_draft(self, draft: "Sequence") -> None:
        _check(lib.cl_sequence_take_draft(self.pointer, draft.pointer))

    def propose(self, guesses: list[int]) -> None:
        _check(lib.cl_sequence_propose(self.pointer, guesses, len(guesses)))

    def commit(self) -> int:
        return int(lib.cl_sequence_commit(self.pointer))

    def last_ending(self, most: int) -> int:
        return int(lib.cl_sequence_last_ending(self.pointer, most))

    def cut(self, length: int, *, exactly: bool) -> None:
        _check(lib.cl_sequence_cut(self.pointer, length, exactly))

    def events(self) -> list[Pointer]:
        count = ffi.new("size_t *")
        events = lib.cl_sequence_events(self.pointer, count)
        return [events[at] for at in range(count[0])]
