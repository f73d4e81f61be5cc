"""A cache of many slots, in a second context on a `Llama`'s model."""

from collections.abc import Collection, Sequence

import numpy as np

from canonical_llama._cache.cache import Cache, Part, Rows
from canonical_llama._cache.checkpoints import Checkpoints
from canonical_llama._cache.context import FailedPass
from canonical_llama._cache.second import SecondContext, cells_like_the_llamas
from canonical_llama._native.batches import NoRoom
from canonical_llama._native.compat import api
from canonical_llama._native.host import Ids, Model, listed
from canonical_llama._native.library import Pointer

MOST_SLOTS = 64  # The oldest llama.cpp takes no more, and more would only make attention slower.


class Pool(Cache):
    context: SecondContext

    def __init__(
        self,
        model: Model,
        slots: int,
        cells: int | None = None,
        capacity: int | None = None,
        *,
        apart: bool = False,
        batch_sizes: tuple[int, int] | None = None,
    ) -> None:
        """The slots share up to `cells` tokens, or with `apart` have that many each.

        `batch_sizes` are llama.cpp's `n_batch` and `n_ubatch`. All sizes are by default the `Llama`'s.
        """
        cells = cells_like_the_llamas(model, max(cells or model.capacity, slots))
        with model.in_use():
            context = SecondContext(model, slots, cells, batch_sizes or model.batch_sizes, apart)
        super().__init__(model, context, slots, min(capacity or model.capacity, cells), context.batch_size)
        self.cells = cells * slots if apart else cells
        self.budget = self.cells  # Past this many cells, idle slots are emptied before the context grows.
        self._ids = np.zeros((slots, self.capacity + 1), np.intc)
        self._held = [ids[:0] for ids in self._ids]
        self._common = np.zeros((slots, slots), np.int32)  # These are the leading cells that two slots share.

    def close(self) -> None:
        """Give its memory back. If it is used again, it starts empty."""
        self.context.release()
        self._held = [ids[:0] for ids in self._ids]
        self._common[:] = 0
        self._checkpoints = [Checkpoints()] * self.slots

    def __del__(self) -> None:
        if hasattr(self, "context"):
            self.context.release()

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

    def has_room_for(self, count: int, cells: int) -> bool:
        """Whether `count` more tokens would leave it within so many cells."""
        room = cells - count
        return sum(map(len, self._held)) <= room or self.cells_of(range(self.slots)) <= room

    def copy(self, source: int, target: int) -> None:
        """All of it, since a recurrent state has no parts. The cells are shared, so this costs little."""
        api.llama_memory_seq_rm(self.context.memory, target, -1, -1)
        api.llama_memory_seq_cp(self.context.memory, source, target, -1, -1)
        length = len(self._held[source])
        self._ids[target, :length] = self._held[source]
        self._held[target] = self._ids[target, :length]
        self._checkpoints[target] = self._checkpoints[source].up_to(length)
        self._common[source, source] = length
        self._common[target] = self._common[:, target] = self._common[source].copy()

    def evaluate(self, parts: Sequence[Part]) -> list[Rows]:
        starts = [len(self._held[part.slot]) for part in parts]
        try:
            places = self._decode_with_room(parts, starts)
        except FailedPass:
            self.close()
            raise
        for part, start in zip(parts, starts, strict=True):
            self._ids[part.slot, start : start + len(part.ids)] = part.ids
            self._held[part.slot] = self._ids[part.slot, : start + len(part.ids)]
        return [
            {at: self._row(part.slot, place + at - start) for at in part.rows}
            for part, start, place in zip(parts, starts, places, strict=True)
        ]

    def _decode_with_room(self, parts: Sequence[Part], starts: list[int]) -> list[int]:
        count = sum(len(part.ids) for part in parts)
        if not self.has_room_for(count, self.context.size):
            self._grow(self.cells_of(range(self.slots)) + count)
        while True:
            try:
                return self._decode(parts, starts)
            except NoRoom:  # A restored state brings its own copy of a window, which we count as shared.
                if self.context.size >= self.cells:
                    raise
                self._grow(self.context.size + count)

    def _grow(self, needed: int) -> None:
        if not self.context.grow(needed, self.budget) and any(map(len, self._held)):
            raise FailedPass("llama.cpp could not move the cache to a larger context")

    def _decode(self, parts: Sequence[Part], starts: list[int]) -> list[int]:
        """Return the index in the batch of each part's first token."""
        batch = self.context.batch
        for part in parts:
            self._place_logits(part)
        batch.clear()
        places = [
            batch.add(part.slot, at, part.ids, part.rows) for part, at in zip(parts, starts, strict=True)
        ]
        with self.context.checked(), self._threads_for(parts):
            batch.evaluate()
        return places
