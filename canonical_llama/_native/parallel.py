"""A second context on a `Llama`'s model, which holds many sequences and leaves the first one alone."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence

from canonical_llama._native import loading
from canonical_llama._native.compat import api
from canonical_llama._native.host import Engine
from canonical_llama._native.library import Pointer

MOST_SEQUENCES = 64  # what the oldest host takes; more would only make attention slower


class Parallel:
    """Each sequence has a slot. Rows of logits are valid until the next batch."""

    def __init__(self, engine: Engine, stack: contextlib.ExitStack, slots: int, cells: int) -> None:
        llm = engine.llm
        params = type(llm.context_params).from_buffer_copy(llm.context_params)
        params.n_seq_max, params.kv_unified, params.embeddings = slots, True, False
        self._batch_size = params.n_batch = params.n_ubatch = max(min(params.n_ubatch, cells), slots)
        params.n_ctx = max(cells, self._batch_size)
        with contextlib.nullcontext() if llm.verbose else loading.captured_log():
            self._context = api.llama_init_from_model(llm.model, params)
        if not self._context:
            raise MemoryError(f"llama.cpp cannot make a context of {cells:,} tokens; lower n or max_tokens")
        stack.callback(api.llama_free, self._context)
        self._batch = api.llama_batch_init(self._batch_size, 0, 1)
        stack.callback(api.llama_batch_free, self._batch)
        self._memory = api.llama_get_memory(self._context)
        if llm._lora_adapter:
            self._adapt(llm._lora_adapter, llm.lora_scale)

    def _adapt(self, adapter: object, scale: float) -> None:
        if hasattr(api, "llama_set_adapters_lora"):
            adapters, scales = (api.llama_adapter_lora_p_ctypes * 1)(adapter), (ctypes.c_float * 1)(scale)
            failed = api.llama_set_adapters_lora(self._context, adapters, 1, scales)
        else:
            failed = api.llama_set_adapter_lora(self._context, adapter, scale)
        if failed:
            raise RuntimeError("llama.cpp could not apply the LoRA adapter")

    def _decode(self, entries: Sequence[tuple[int, int, int]], first_row: int) -> list[Pointer]:
        batch = self._batch
        batch.n_tokens = len(entries)
        for at, (slot, position, token) in enumerate(entries):
            batch.token[at], batch.pos[at], batch.logits[at] = token, position, at >= first_row
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, slot
        if status := api.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        rows = (api.llama_get_logits_ith(self._context, at) for at in range(first_row, len(entries)))
        return [loading.pointer_to(row, "float *") for row in rows]

    def start(self, prompt: list[int], slots: int) -> Pointer:
        """Evaluate the prompt once, for that many slots, and return its last row."""
        api.llama_memory_clear(self._memory, False)
        entries = [(0, position, token) for position, token in enumerate(prompt)]
        for at in range(0, len(entries), self._batch_size):
            part = entries[at : at + self._batch_size]
            rows = self._decode(part, len(part) - 1)
        for slot in range(1, slots):
            self.copy(0, slot)
        return rows[0]

    def extend(self, position: int, tokens: dict[int, int]) -> dict[int, Pointer]:
        """One token for each of these slots."""
        entries = [(slot, position, token) for slot, token in tokens.items()]
        return dict(zip(tokens, self._decode(entries, 0), strict=True))

    def copy(self, source: int, target: int) -> None:
        api.llama_memory_seq_rm(self._memory, target, -1, -1)
        api.llama_memory_seq_cp(self._memory, source, target, -1, -1)


@contextlib.contextmanager
def opened(engine: Engine, slots: int, cells: int) -> Iterator[Parallel]:
    with contextlib.ExitStack() as stack:
        yield Parallel(engine, stack, slots, cells)
