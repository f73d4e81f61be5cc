"""A second context on a `Llama`'s model. It starts small, and grows with the work."""

import ctypes
import os
from typing import Any

from canonical_llama._cache.context import Context, FailedPass, new_context
from canonical_llama._native.batches import Batch
from canonical_llama._native.compat import api
from canonical_llama._native.host import Model

_CELL_STEP = 256  # llama.cpp rounds the size of a context up to a multiple of this.
_LEAST_GROWTH = 1024  # This is in cells, and is also the size that a context starts with.
_FLASH_VARIABLE = "LLAMA_ARG_FLASH_ATTN"  # llama.cpp's own programs read it too, with these values for no.
_OFF = ("off", "disabled", "false", "0")


def cells_like_the_llamas(model: Model, wanted: int) -> int:
    """Return the size nearest to `wanted` at which a second context gives the `Llama`'s own logits.

    LongRoPE chooses its factors by whether a context is larger than the original one.
    """
    original = model.original_context
    if not model.has_long_rope:
        return wanted
    if model.capacity > original:
        return max(wanted, original + 1)
    return max(min(wanted, original // _CELL_STEP * _CELL_STEP), min(wanted, model.capacity))


def _with_flash_attention(params: Any) -> Any:
    """llama.cpp uses it wherever the device can, but a `Llama` turns it off unless asked."""
    params = type(params).from_buffer_copy(params)
    if hasattr(params, "flash_attn_type"):
        params.flash_attn_type = api.llama_context_default_params().flash_attn_type
    elif not api.llama_supports_gpu_offload():  # Version 0.3.16 cannot ask a device, and every CPU can.
        params.flash_attn = True
    return params


class SecondContext(Context):
    def __init__(
        self, model: Model, slots: int, cells: int, batch_sizes: tuple[int, int], apart: bool
    ) -> None:
        """The slots share up to `cells` tokens. If they are `apart`, each has that many from the start."""
        super().__init__()
        self._model, self._most_cells, self.size = model, cells * slots if apart else cells, 0
        params = type(model.llm.context_params).from_buffer_copy(model.llm.context_params)
        params.n_seq_max, params.kv_unified, params.embeddings = slots, not apart, False
        params.swa_full = True  # In a smaller cache, the cells of a shared prefix would never be free again.
        params.n_batch, params.n_ubatch = (max(min(size, cells), slots) for size in batch_sizes)
        self.batch_size: int = params.n_batch
        least = cells_like_the_llamas(model, max(_LEAST_GROWTH, self.batch_size))
        self._least_cells = self._most_cells if apart else least
        is_off = not model.tries_flash_attention or os.environ.get(_FLASH_VARIABLE, "").lower() in _OFF
        self._params = params if is_off else _with_flash_attention(params)
        try:
            self._open(0)
        except MemoryError:  # Flash attention cannot take every type of cache with every size of head.
            self._params = params
            self._open(0)

    def _open(self, cells: int) -> None:
        self._params.n_ctx = size = min(max(cells, self._least_cells), self._most_cells)
        self.move_to(new_context(self._model, self._params))
        self.size, self.batch = size, Batch(self.pointer, self.batch_size)
        self._model.lifetime.own_context(self._free)

    def _free(self) -> None:
        self.batch.free()
        api.llama_free(self.pointer)
        self.move_to(None)
        self.size = 0

    @property
    def has_grown(self) -> bool:
        return self.size > self._least_cells

    def release(self) -> None:
        """Give its memory back. `grow` makes it anew."""
        self._model.lifetime.free_context(self._free)

    def grow(self, needed: int, budget: int) -> bool:
        """Make room for `needed` cells, and for more within the `budget`. Return whether its tokens stayed.

        The old context goes first, so that the two never take memory together.
        """
        wanted = -(-(needed + max(needed // 2, _LEAST_GROWTH)) // _CELL_STEP) * _CELL_STEP
        state = self._state() if self.pointer else None
        self.release()
        try:
            self._open(min(wanted, budget) if needed <= budget else wanted)
        except MemoryError as error:
            self.failure = str(error)
            raise FailedPass(self.failure) from None
        return bool(state and api.llama_state_set_data(self.pointer, state, len(state)))

    def _state(self) -> Any:
        state = (ctypes.c_uint8 * api.llama_state_get_size(self.pointer))()
        return state if api.llama_state_get_data(self.pointer, state, len(state)) else None
