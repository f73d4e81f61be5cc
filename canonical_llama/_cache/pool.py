"""A cache of many slots, in a second context on a `Llama`'s model."""

import contextlib
import ctypes
import weakref
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from canonical_llama._cache.cache import Cache, Part, Rows
from canonical_llama._native import batches, loading
from canonical_llama._native.compat import api
from canonical_llama._native.host import Ids, Model, listed
from canonical_llama._native.library import Pointer

MOST_SLOTS = 64  # what the oldest host takes; more would only make attention slower

UNUSED_CONTEXT = {
    "n_ctx": 256,
    "n_batch": 32,
    "n_ubatch": 32,
}  # for a Llama whose own context will stay empty

_OPEN: "weakref.WeakKeyDictionary[Any, weakref.WeakSet[Pool]]" = weakref.WeakKeyDictionary()


def cells_like_the_llamas(model: Model, wanted: int) -> int:
    """The size nearest to `wanted` at which a second context gives the `Llama`'s own logits.

    LongRoPE chooses its factors by whether a context is larger than the original one.
    """
    original = model.original_context
    if model.capacity > original:
        return max(wanted, original + 1)
    return max(min(wanted, original // 256 * 256), min(wanted, model.capacity))  # llama.cpp rounds up to 256


def _apply_adapter(llm: Any, context: Any) -> None:
    if hasattr(api, "llama_set_adapters_lora"):
        adapters = (api.llama_adapter_lora_p_ctypes * 1)(llm._lora_adapter)
        failed = api.llama_set_adapters_lora(context, adapters, 1, (ctypes.c_float * 1)(llm.lora_scale))
    else:
        failed = api.llama_set_adapter_lora(context, llm._lora_adapter, llm.lora_scale)
    if failed:
        raise RuntimeError("llama.cpp could not apply the LoRA adapter")


def _prefer_flash_attention(params: Any) -> None:
    """llama.cpp uses it wherever the device can, but a `Llama` turns it off unless asked."""
    if hasattr(params, "flash_attn_type"):
        params.flash_attn_type = api.llama_context_default_params().flash_attn_type
    elif not api.llama_supports_gpu_offload():  # 0.3.16 cannot ask a device, and every CPU can
        params.flash_attn = True


class Pool(Cache):
    def __init__(
        self,
        model: Model,
        slots: int,
        cells: int,
        capacity: int,
        *,
        apart: bool = False,
        batch_sizes: tuple[int, int] | None = None,
    ) -> None:
        """The slots share `cells` tokens, or with `apart` have that many each.

        `batch_sizes` are llama.cpp's `n_batch` and `n_ubatch`, by default the `Llama`'s.
        """
        llm = model.llm
        params = type(llm.context_params).from_buffer_copy(llm.context_params)
        params.n_seq_max, params.kv_unified, params.embeddings = slots, not apart, False
        params.swa_full = True  # in a smaller cache, the cells of a shared prefix would never be free again
        _prefer_flash_attention(params)
        self.cells = params.n_ctx = max(cells, slots) * (slots if apart else 1)
        sizes = batch_sizes or (params.n_batch, params.n_ubatch)
        params.n_batch, params.n_ubatch = (max(min(size, cells), slots) for size in sizes)
        params.n_threads = api.llama_n_threads(llm.ctx)
        params.n_threads_batch = api.llama_n_threads_batch(llm.ctx)
        with contextlib.nullcontext() if llm.verbose else loading.captured_log():
            context = api.llama_init_from_model(llm.model, params)
        if not context:
            raise MemoryError(f"llama.cpp cannot make a context of {self.cells:,} tokens for {slots} slots")
        super().__init__(model, context, slots, capacity, params.n_batch)
        self._batch = batches.Batch(context, params.n_batch)
        self._free = weakref.finalize(self, _free, self._batch, context)
        self._free.atexit = False  # a server's thread may be using it
        _close_before_the_model(self)
        if llm._lora_adapter:
            _apply_adapter(llm, context)
        self._ids = np.zeros((slots, capacity + 1), np.intc)
        self._held = [ids[:0] for ids in self._ids]
        self._common = np.zeros((slots, slots), np.int32)  # leading cells that two slots share

    @classmethod
    def in_place_of_own(
        cls, model: Model, slots: int, size: int, batch_sizes: tuple[int, int] = (512, 512)
    ) -> "Pool":
        """For a `Llama` that was given `UNUSED_CONTEXT` in place of `n_ctx=size`."""
        cells = -(-(size or api.llama_model_n_ctx_train(model.llm.model)) // 256) * 256
        return cls(model, slots, cells, cells, batch_sizes=batch_sizes)

    def close(self) -> None:
        self._free()

    def held(self, slot: int) -> Ids:
        return self._held[slot]

    def _shortened(self, slot: int, length: int) -> None:
        self._held[slot] = self._ids[slot, :length]
        self._common[slot] = self._common[:, slot] = np.minimum(self._common[slot], length)

    def shared_by_each(self, ids: Pointer, count: int) -> list[int]:
        """`shared` for every slot."""
        differs = self._ids[:, : count + 1] != np.array([*listed(ids, 0, count), -1])
        return [
            min(at, len(held)) for at, held in zip(differs.argmax(axis=1).tolist(), self._held, strict=True)
        ]

    def cells_of(self, slots: Collection[int]) -> int:
        """How many these slots fill together."""
        chosen = list(slots)
        borrowed = np.tril(self._common[np.ix_(chosen, chosen)], -1).max(axis=1, initial=0).sum()
        return sum(len(self._held[slot]) for slot in chosen) - int(borrowed)

    def has_room_for(self, count: int) -> bool:
        room = self.cells - count
        return sum(map(len, self._held)) <= room or self.cells_of(range(self.slots)) <= room

    def copy(self, source: int, target: int) -> None:
        """All of it, since a recurrent state has no parts. The cells are shared, so this costs little."""
        api.llama_memory_seq_rm(self._memory, target, -1, -1)
        api.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        length = len(self._held[source])
        self._ids[target, :length] = self._held[source]
        self._held[target] = self._ids[target, :length]
        self._checkpoints[target] = self._checkpoints[source].up_to(length)
        self._common[source, source] = length
        self._common[target] = self._common[:, target] = self._common[source].copy()

    def evaluate(self, parts: Sequence[Part]) -> list[Rows]:
        starts = [len(self._held[part.slot]) for part in parts]
        for part in parts:
            self._place_logits(part)
        self._batch.clear()
        places = [
            self._batch.add(part.slot, at, part.ids, part.rows)
            for part, at in zip(parts, starts, strict=True)
        ]
        self._batch.evaluate()
        for part, start in zip(parts, starts, strict=True):
            self._ids[part.slot, start : start + len(part.ids)] = part.ids
            self._held[part.slot] = self._ids[part.slot, : start + len(part.ids)]
        return [
            {at: self._row(part.slot, place + at - start) for at in part.rows}
            for part, start, place in zip(parts, starts, places, strict=True)
        ]


def _free(batch: batches.Batch, context: Any) -> None:
    batch.free()
    api.llama_free(context)


def _close_before_the_model(pool: Pool) -> None:
    if (pools := _OPEN.get(pool.model.key)) is None:
        pools = _OPEN[pool.model.key] = weakref.WeakSet()
        pool.model.on_close(lambda: list(map(Pool.close, pools)))
    pools.add(pool)
