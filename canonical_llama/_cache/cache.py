"""What every cache does: it knows which tokens each slot holds, and how far back a slot can go."""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from canonical_llama._cache.checkpoints import Checkpoint, Checkpoints
from canonical_llama._cache.context import Context
from canonical_llama._native.compat import api
from canonical_llama._native.host import Ids, Logits, Model
from canonical_llama._native.library import Pointer, ffi, lib, pointer_to

if TYPE_CHECKING:
    from canonical_llama._cache.draft import DraftPool

Rows = dict[int, Pointer]  # logits by position, valid until the next batch

_PARTIAL_ONLY = 1  # This flag asks for the part of a state that cannot be trimmed.
_SHORT_PASS = 64  # This is in tokens.


class Part(NamedTuple):
    """A slot's share of a batch: tokens that follow those it holds, and the positions that get logits."""

    slot: int
    ids: list[int]
    rows: Sequence[int]
    is_prompt: bool
    on_device: bool = False  # its one row is then a DeviceRow, unless llama.cpp declines


class Cache(ABC):
    draft: "DraftPool | None" = None
    costs: Pointer | None = None  # This is the model's `cl_costs`, once a job has needed them.

    def __init__(self, model: Model, context: Context, slots: int, capacity: int, batch_size: int) -> None:
        """`capacity` is the most tokens that one slot can hold."""
        self.model, self.slots, self.capacity, self.batch_size = model, slots, capacity, batch_size
        self.context, self.device = context, context.device
        self._logits_at = pointer_to(api.llama_get_logits_ith, "float *(*)(void *, int32_t)")
        self._checkpoints = [Checkpoints()] * slots

    @abstractmethod
    def held(self, slot: int) -> Ids:
        """The ids that the slot has been given."""

    @abstractmethod
    def _shortened(self, slot: int, length: int) -> None:
        """Record that llama.cpp holds no more than that."""

    @abstractmethod
    def evaluate(self, parts: Sequence[Part]) -> list[Rows]:
        """Make one pass through the model. After a `FailedPass` every slot is empty."""

    def is_cheaper_singly(self, count: int) -> bool:
        """On some processors, a pass of a few tokens takes longer than a pass for each of them."""
        return bool(self.costs and count <= lib.CL_COSTED_TOKENS and self.costs.passes[count - 1] > count)

    def _threads_for(self, parts: Sequence[Part]) -> contextlib.AbstractContextManager[None]:
        """A few tokens of a lone reply are generation, however many the pass has."""
        is_generation = len(parts) == 1 and 1 < len(parts[0].ids) <= _SHORT_PASS and not parts[0].is_prompt
        return self.context.on_generation_threads() if is_generation else contextlib.nullcontext()

    def _place_logits(self, part: Part) -> None:
        """Call this before a part is evaluated."""
        if part.on_device:
            self.device.install(part.slot, self.model)
        else:
            self.device.remove(part.slot)

    def _row(self, slot: int, index: int) -> Pointer:
        """Of the last batch's token at `index`."""
        if on_device := self.device.rows.get(slot):
            return on_device.receive(self.context.address, index)
        return self._logits_at(self.context.address, index)

    def rows_at_hand(self, slot: int, fixed: int) -> Rows:
        """Logits that an earlier call has left for the slot's tokens, of which `fixed` hold images."""
        return {}

    @property
    def kept_logits(self) -> Logits | None:
        """A row for every position, if the context keeps those anyway."""
        return None

    def shared(self, slot: int, ids: Pointer, count: int) -> int:
        """How many of these leading ids the slot holds."""
        held = self.held(slot)
        return int(lib.clpy_shared_prefix(ffi.from_buffer("int32_t[]", held), len(held), ids, count))

    # ---- Going back ----

    def _end(self, slot: int) -> int:
        """An interrupted pass leaves llama.cpp ahead of our record, and other code can leave it behind."""
        return int(api.llama_memory_seq_pos_max(self.context.memory, slot)) + 1

    def reachable(self, slot: int, length: int) -> int:
        """The most tokens, up to `length`, that the slot can be taken back to."""
        end = self._end(slot)
        if length >= end:
            return end
        if self.model.is_recurrent:
            saved = self._checkpoints[slot].up_to(length).latest
            return saved.length if saved else 0
        # Cells behind a sliding window are reused. A trim would succeed all the same, and give wrong logits.
        needed_from = max(length + 1 - self.model.window, 0) if self.model.window else length
        return length if api.llama_memory_seq_pos_min(self.context.memory, slot) <= needed_from else 0

    def rewind(self, slot: int, length: int, fixed: int = 0) -> int:
        """Keep as many of the first `length` tokens as the model can, and return how many that is.

        The first `fixed` hold images, which cannot be evaluated again, and may fill fewer positions.
        """
        held, end = len(self.held(slot)), self._end(slot)
        if length == held and (end == held or 0 < end < held == fixed):
            return length
        kept = self.reachable(slot, length)
        if kept < fixed:
            raise ValueError("the cache no longer holds this prompt's images; make the call again")
        saved = self._checkpoints[slot].up_to(kept).latest
        restored = not (saved and kept < end) or self._state("set_data", slot, saved.state, len(saved.state))
        if not (restored and api.llama_memory_seq_rm(self.context.memory, slot, kept, -1)):
            kept = 0
            api.llama_memory_seq_rm(self.context.memory, slot, -1, -1)
        self._shortened(slot, kept)
        return kept

    # ---- Saved states ----

    def _state(self, action: str, slot: int, *arguments: Any) -> int:
        partial = getattr(api, f"llama_state_seq_{action}_ext", None)  # older hosts save everything
        if partial:
            return int(partial(self.context.pointer, *arguments, slot, _PARTIAL_ONLY))
        return int(getattr(api, f"llama_state_seq_{action}")(self.context.pointer, *arguments, slot))

    def _save(self, slot: int, *, shared: bool) -> None:
        state = (ctypes.c_uint8 * self._state("get_size", slot))()
        if self._state("get_data", slot, state, len(state)) != len(state):
            raise RuntimeError("llama.cpp could not save the model's state")
        saved = Checkpoint(len(self.held(slot)), state)
        self._checkpoints[slot] = self._checkpoints[slot].adding(saved, shared=shared)

    def prepare(self, slot: int, end: int, floor: int | None = None, shared: int = 0) -> int:
        """Call this before a slot is extended up to `end`. Returns where that batch has to stop.

        It will be taken back no further than `floor`, and other slots will copy its first `shared` tokens.
        """
        if not self.model.is_recurrent:
            return end
        here = len(self.held(slot))
        self._checkpoints[slot] = self._checkpoints[slot].up_to(here)
        if here == shared > 0:
            self._save(slot, shared=True)
        due = None if floor is None else self._checkpoints[slot].next_due(here, floor)
        if due == here:
            self._save(slot, shared=False)
        return min(stop for stop in (end, due, shared) if stop is not None and stop > here)
