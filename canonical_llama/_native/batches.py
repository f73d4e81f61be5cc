"""A batch over several sequences, in whichever of llama.cpp's two forms the host has."""

import ctypes
from collections.abc import Sequence
from typing import Any

from canonical_llama._native.compat import api


class NoRoom(RuntimeError):
    """llama.cpp found too few free cells, and evaluated nothing."""


class Batch:
    def __init__(self, context: Any, size: int) -> None:
        self._context, self._count = context, 0
        self._is_current = hasattr(api, "llama_process")
        self._batch = (
            api.llama_batch_ext_init(context) if self._is_current else api.llama_batch_init(size, 0, 1)
        )

    def free(self) -> None:
        (api.llama_batch_ext_free if self._is_current else api.llama_batch_free)(self._batch)

    def clear(self) -> None:
        self._count = 0
        if self._is_current:
            api.llama_batch_ext_clear(self._batch)

    def add(self, sequence: int, start: int, ids: list[int], rows: Sequence[int]) -> int:
        """Returns the index of the first of these tokens. The positions `rows` get logits."""
        batch, first, wanted = self._batch, self._count, set(rows)
        for at, token in enumerate(ids, first):
            position = start + at - first
            if self._is_current:
                api.llama_batch_ext_add_token(batch, sequence, token)
                api.llama_batch_ext_set_pos(batch, at, ctypes.byref(ctypes.c_int32(position)))
                api.llama_batch_ext_set_output_logits(batch, at, position in wanted)
            else:
                batch.token[at], batch.pos[at], batch.logits[at] = token, position, position in wanted
                batch.n_seq_id[at], batch.seq_id[at][0], batch.n_tokens = 1, sequence, at + 1
        self._count += len(ids)
        return first

    def evaluate(self) -> None:
        if self._is_current:
            status = api.llama_process(self._context, api.LLAMA_PROCESS_TYPE_DECODE, self._batch)
        else:
            status = api.llama_decode(self._context, self._batch)
        if status:
            raise (NoRoom if status == 1 else RuntimeError)(
                f"llama.cpp could not evaluate a batch: status {status}"
            )
