"""Drives one sequence with a `Llama`: the engine decides, and this evaluates."""

import secrets
import sys
from collections.abc import Sequence as Tokens
from typing import Any

import numpy as np

from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._generation import device
from canonical_llama._generation.context import Context, Memory, Rows
from canonical_llama._generation.report import Log
from canonical_llama._generation.sequence import Sequence, listed
from canonical_llama._generation.settings import Options, Sampling
from canonical_llama._generation.steering import Steering
from canonical_llama._grammars.grammar import started
from canonical_llama._native.library import Pointer, ffi, lib

_RANDOM_SEED = 2**32 - 1


def resolved_seed(seed: int | None) -> int:
    """As llama.cpp takes it: -1 is a random one."""
    return secrets.randbelow(_RANDOM_SEED) if seed is None or seed % 2**32 == _RANDOM_SEED else seed % 2**32


class Run:
    def __init__(
        self, memory: Memory, tables: Tables, options: Options, sampling: Sampling, log: Log, fixed: int = 0
    ) -> None:
        self.engine, self.tables, self.options, self.log = memory.engine, tables, options, log
        self.context = Context(memory, fixed)
        self._sampling, self._seed = sampling, resolved_seed(self.engine.seed)
        self._device: device.Device | None = None
        self._batches = 0
        self.unchanged = 0  # leading ids that have stood since the caller last set this
        self.held = sys.maxsize  # the caller may still cut the output back to here

    def begin(
        self,
        prompt: list[int],
        *,
        mode: str | None = None,
        output: Tokens[int] = (),
        stream: int = 0,
        **settings: Any,
    ) -> None:
        """Start a sequence, or go on in a new one. `output` is what grammar and penalties have seen."""
        engine, options, grammar = self.engine, self.options, self._sampling.grammar
        self._steering = steering = Steering(engine, self.tables, self._sampling, output)
        if options.boundary == "free" and not self.log.sequence:
            settings = {"position": Position(self.tables, options.flags), **settings}
        self.sequence = Sequence.new(
            self.tables,
            prompt,
            mode or options.mode,
            {**self._sampling.selection(), "flags": options.flags, "seed": self._seed},
            banned=steering.banned,
            grammar=grammar and started(grammar, self.tables, engine.llm.model, output),
            fixed=self.context.earliest_reachable(prompt),
            forces=not steering.needs_every_row,
            guesses=not (steering.needs_every_row or engine.is_recurrent),
            **settings,
        )
        self.sequence.reseed(self._seed, stream)
        self._prompt_size = len(prompt)
        self.log.follow(self.sequence)

    @property
    def is_out_of_room(self) -> bool:
        return bool(self.sequence.step.end == lib.CL_END_LENGTH)

    def use_device(self) -> None:
        obstacle = device.obstacle(self.engine, self._sampling)
        if not obstacle:
            self._device = device.Device(self.engine, self.tables, self._sampling.selection()["temperature"])
        else:
            self.log.note(None, "host_path", obstacle)

    def leave_device(self) -> None:
        if self._device:
            self._device.remove()
        self._device = None

    def tell(self, message: str) -> None:
        if self.engine.llm.verbose:
            print(message, file=sys.stderr)

    def _evaluate(self) -> Rows:
        engine, sequence, step = self.engine, self.sequence, self.sequence.step
        heals = lib.clpy_sequence_heals(sequence.pointer)
        drafter = engine.llm.draft_model
        if drafter is not None and self._batches and not heals:
            draft = np.asarray(drafter(np.array(listed(step.context, 0, step.context_count), np.intc)), int)
            sequence.propose(draft[: max(len(engine.llm.scores) - step.context_count, 0)].tolist())
        if heals or not self._device:
            engine.use_device(None)
        elif not self._device.install():
            self._device = None
            self.log.note(None, "host_path", "llama.cpp declined to sample on the device")
        floor = min(step.floor, self.held) if self.options.mode != "observe" or drafter is not None else None
        rows = self.context.rows_for(step, floor, remember=heals and not self._batches)
        self.log.reused = min(self.log.reused, self.context.reused)
        if not self._batches and (reused := min(self.context.reused, self._prompt_size)):
            remaining = self._prompt_size - reused
            hit = f"{reused} prefix-match hit, remaining {remaining} prompt tokens to eval"
            self.tell(f"Llama.generate: {hit if remaining else 'full prompt already cached, skipping reset'}")
        self._batches += 1
        return rows

    def read(self, row: Pointer | None) -> None:
        """No row means that it is on the device."""
        sequence, step, steering = self.sequence, self.sequence.step, self._steering
        adjusted = None
        if step.adjustable and not steering.is_idle:
            # Stock Llama has no logits for stopping criteria either, without logits_all.
            logits = self.engine.as_array(row) if row else self.engine.llm.scores[0]
            if steering.stops(step, logits):
                sequence.cut(step.count, exactly=False)
                return
            adjusted = steering.adjust(step, self._prompt_size, logits)
            self.engine.check_open()
        if row:
            sequence.read(row, ffi.NULL if adjusted is None else ffi.from_buffer("float[]", adjusted))
        elif self._device:
            self._device.read(sequence)

    def advance(self) -> None:
        """One batch, and every draw that it serves. Its rows do not outlast a turn of other code."""
        self.engine.check_open()
        step, rows = self.sequence.step, self._evaluate()
        while True:
            self.read(rows.get(step.row))
            self.unchanged = min(self.unchanged, step.unchanged)
            if step.end or step.row_count:
                return

    def leave_cache_at(self, least: int, most: int) -> None:
        """Like the host, leave the cache holding the final tokens, perhaps without the last one."""
        step = self.sequence.step
        self.engine.use_device(None)
        if not self.context.settle(step.ids, min(max(least, step.start), most), most):
            self.log.note(most, "untrimmable_cache", "this model's cache still holds tokens past the output")
        self.log.reused = min(self.log.reused, self.context.reused)
