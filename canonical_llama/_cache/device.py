"""Samplers in ggml's graph, which leave a slot's logits on the device but for what a draw needs."""

from collections.abc import Sequence
from typing import Any

from canonical_llama._checking.tables import Tables
from canonical_llama._native import host, loading
from canonical_llama._native.compat import api
from canonical_llama._native.library import Pointer, check, create, ffi, lib

LEADING = 256  # logits that always come back


class DeviceRow:
    """A slot's latest row. Logits that have not come back read as -inf."""

    def __init__(self, tables: Tables) -> None:
        symbols, _names = loading.symbols(device=True)
        self._sampler, self._size = create(lib.clpy_device_new, tables.pointer, symbols, LEADING), tables.size
        self.chain = host.Chain().add(host.as_host_sampler(self._sampler))
        self.logits: Pointer = lib.clpy_device_logits(self._sampler)
        self._was_read = ffi.new("bool *")

    @property
    def is_ready(self) -> bool:
        return bool(lib.clpy_device_is_ready(self._sampler))

    @property
    def bytes_moved(self) -> int:
        return int(lib.clpy_device_bytes(self._sampler))

    def receive(self, context: Pointer, index: int) -> "DeviceRow":
        check(lib.clpy_device_receive(self._sampler, context, index))
        return self

    def fetch(self, tokens: Sequence[int] | None = None) -> Pointer:
        """By default all."""
        lib.clpy_device_fetch(self._sampler, tokens or ffi.NULL, 2**31 if tokens is None else len(tokens))
        return self.logits

    def offer(self, sequence: Pointer, adjusted: Pointer) -> tuple[int, bool]:
        """A status, and whether the sequence has drawn. If not, more logits have been fetched for it."""
        return lib.clpy_device_offer(self._sampler, sequence, adjusted, self._was_read), self._was_read[0]


class Device:
    """A context's samplers. Each stays until its slot needs whole rows, since a change costs llama.cpp a new
    graph reservation. With one, a slot gets a single row from each batch."""

    def __init__(self) -> None:
        self._context: Any = None
        self.rows: dict[int, DeviceRow] = {}
        self._has_declined = False
        self._bytes_of_removed = 0

    @property
    def bytes_moved(self) -> int:
        """Of logits and their ids, by all samplers so far."""
        return self._bytes_of_removed + sum(row.bytes_moved for row in self.rows.values())

    def move_to(self, context: Any) -> None:
        """The samplers of the earlier context went with it."""
        self._context, self._bytes_of_removed = context, self.bytes_moved
        self.rows.clear()

    def install(self, slot: int, model: host.Model) -> None:
        if slot in self.rows or self._has_declined:
            return
        row = self.rows[slot] = DeviceRow(Tables.of(model))  # llama.cpp aborts on a chain it has seen
        if not (api.llama_set_sampler(self._context, slot, row.chain.pointer) and row.is_ready):
            self._has_declined = True
            self.remove(slot)

    def remove(self, slot: int) -> None:
        if slot in self.rows:
            api.llama_synchronize(self._context)  # a graph may still be writing to the row
            api.llama_set_sampler(self._context, slot, None)
            self._bytes_of_removed += self.rows.pop(slot).bytes_moved
