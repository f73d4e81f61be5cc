"""The job that draws a request's tokens, with its own sequence, steering and log."""

import secrets
import sys
from collections.abc import Sequence as Tokens
from typing import Any

import numpy as np
from llama_cpp import Llama

from canonical_llama._cache.cache import Cache, Rows
from canonical_llama._cache.context import FailedPass
from canonical_llama._cache.costs import costs_of
from canonical_llama._cache.device import DeviceRow
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._generation import device
from canonical_llama._generation.drafting import add_draft
from canonical_llama._generation.driver import Job, Need
from canonical_llama._generation.report import Log
from canonical_llama._generation.sequence import Sequence
from canonical_llama._generation.steering import Steering
from canonical_llama._grammars import grammar as grammars
from canonical_llama._native.host import listed
from canonical_llama._native.library import Pointer, ffi, lib
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._requests.request import Request

_RANDOM_SEED = 2**32 - 1
_CHARACTERS_A_TOKEN = 8  # Ordinary text has fewer.


def resolved_seed(seed: int | None) -> int:
    """As llama.cpp takes it: -1 is a random one."""
    return secrets.randbelow(_RANDOM_SEED) if seed is None or seed % 2**32 == _RANDOM_SEED else seed % 2**32


def _whole(row: Pointer) -> Pointer:
    return row.fetch() if isinstance(row, DeviceRow) else row


class Drawing(Job):
    def __init__(self, cache: Cache, request: Request, prompt: Prompt, seed: int) -> None:
        self.cache, self.model, self.request, self.prompt = cache, cache.model, request, prompt
        self.tables, self.log, self.options = Tables.of(cache.model), Log(), request.options
        self._sampling, self._seed, self.fixed = request.sampling, resolved_seed(seed), prompt.fixed
        self._early_rows = Rows()  # These came in the earlier passes of a step that takes several.
        self._is_planned = False  # It is true once the next pass has been given its guesses.
        self._may_draft = not self.fixed  # A draft cannot see images.
        self._held_back = sys.maxsize  # A stop string may still cut the output back to here.
        self._on_device = self.options.device
        if self._on_device and (obstacle := device.obstacle(cache, request)):
            self._leave_device(obstacle)
        for kind, detail in prompt.notes:
            self.log.note(None, kind, detail)

    def _leave_device(self, reason: str) -> None:
        self._on_device = False
        self.log.note(None, "host_path", reason)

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
        model, options, grammar = self.model, self.options, self.prompt.grammar
        self._steering = steering = Steering(model, self.tables, self._sampling, output)
        if options.boundary == "free" and not self.log.sequence:
            settings = {"position": Position(self.tables, options.flags), **settings}
        mode = mode or options.mode
        guesses = not (steering.needs_every_row or model.is_recurrent or self._on_device)
        if guesses and mode in ("rewrite", "sample") and not self.cache.costs:
            self.cache.costs = costs_of(model)
        self.sequence = Sequence.new(
            self.tables,
            prompt,
            mode,
            {**self._sampling.selection(), "flags": options.flags, "seed": self._seed},
            banned=steering.banned,
            grammar=grammars.started(grammar, self.tables, model.llm.model, output) if grammar else None,
            bias_only=not self._sampling.logits_processor,
            fixed=self.fixed,
            forces=not steering.needs_every_row and self.request.max_tokens != 0,
            guesses=guesses,
            prediction=self._predicted_ids() if guesses else (),
            costs=self.cache.draft.costs_with_draft if self.cache.draft else self.cache.costs,
            **settings,
        )
        self.sequence.reseed(self._seed, stream)
        self.step, self.prompt_size = self.sequence.step, len(prompt)
        self.log.follow(self.sequence)
        self._is_planned = False

    def _predicted_ids(self) -> list[int]:
        """No reply is longer than the context, so the end of a longer prediction is left out."""
        text = (self.request.prediction or "")[: _CHARACTERS_A_TOKEN * self.cache.capacity]
        return Llama.tokenize(self.model.llm, text.encode(errors="replace"), add_bos=False) if text else []

    @property
    def is_done(self) -> bool:
        return bool(self.step.end)

    @property
    def is_out_of_room(self) -> bool:
        return bool(self.step.end == lib.CL_END_LENGTH)

    def evaluates_from(self, position: int) -> None:
        self.log.reused = min(self.log.reused, position)

    def before_pass(self, slot: int, sharers: int) -> None:
        if self._is_planned or self.step.end:
            return
        self._is_planned = True
        self.sequence.share(sharers)
        if self.cache.draft and self._may_draft:
            try:
                add_draft(self.sequence, self.cache.draft, slot, self._adjusted_draft)
            except FailedPass:  # The text is the same without it, and its memory has been given back.
                self._may_draft = False
        if self.has_read_prompt:
            self._propose_hosts_guesses()

    def need(self) -> Need:
        step, rows = self.step, ffi.unpack(self.step.rows, self.step.row_count)
        goes_back = self.options.mode != "observe" or self.model.llm.draft_model is not None
        floor = min(step.floor, self._held_back, rows[0]) if goes_back else None
        missing = [at for at in rows if at not in self._early_rows] if self._early_rows else rows
        return Need(step.context, step.context_count, missing, floor, self.fixed, self._on_device)

    def read(self, rows: Rows, *, complete: bool) -> None:
        """Make every draw that the batch serves."""
        step = self.step
        if self._on_device and rows and not self.cache.device.rows and not self.fixed:
            self._leave_device("llama.cpp declined to sample on the device")
        if not complete:
            wanted = rows.keys() & ffi.unpack(step.rows, step.row_count)
            self._early_rows |= {at: self.model.copied(_whole(rows[at])) for at in wanted}
            return
        rows, self._early_rows = self._early_rows | rows, {}
        while True:
            self.draw(rows[step.row])
            if step.end or step.row_count:
                break
        self._is_planned = False

    def draw(self, row: Pointer | DeviceRow) -> None:
        sequence, step, steering = self.sequence, self.step, self._steering
        pointer = row.fetch(steering.may_raise) if isinstance(row, DeviceRow) else row
        may_stop = step.adjustable and steering.needs_every_row
        if may_stop and steering.stops(step, self.model.as_array(pointer)):
            sequence.cut(step.count, exactly=False)
        elif isinstance(row, DeviceRow):
            while not sequence.try_to_read(row, self._adjusted(pointer)):
                pass
        else:
            sequence.read(row, self._adjusted(row))

    def _adjusted(self, row: Pointer) -> Pointer:
        if not self.step.adjustable or self._steering.is_idle:
            return ffi.NULL
        adjusted = self._steering.adjust(self.step, self.prompt_size, self.model.as_array(row))
        self.model.check_open()
        return ffi.NULL if adjusted is None else ffi.from_buffer("float[]", adjusted)

    def _adjusted_draft(self, row: Pointer) -> Pointer:
        if self._steering.is_idle:
            return ffi.NULL
        return ffi.from_buffer("float[]", self._steering.adjust_draft(self.step, self.model.as_array(row)))

    def _propose_hosts_guesses(self) -> None:
        """A `Llama` may have a `draft_model` of its own, such as a lookup in the prompt."""
        llm, step = self.model.llm, self.step
        if llm.draft_model is None or lib.clpy_sequence_heals(self.sequence.pointer):
            return
        context = np.array(listed(step.context, 0, step.context_count), np.intc)
        guesses = np.asarray(llm.draft_model(context), int)
        self.sequence.propose(guesses[: max(self.cache.capacity - step.context_count, 0)].tolist())
