"""A `Llama`'s model, and llama.cpp's samplers, by way of private attributes."""

import contextlib
import ctypes
import inspect
import random
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from llama_cpp import Llama, _internals

from canonical_llama._native import compat
from canonical_llama._native.compat import api
from canonical_llama._native.library import Pointer, ffi
from canonical_llama._native.lifetime import Lifetime

Logits = npt.NDArray[np.float32]
Ids = npt.NDArray[np.intc]

CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


def supports_device_sampling() -> bool:
    return compat.has_backend_samplers()


class Candidates:
    """A `llama_token_data_array` for samplers that neither sort nor shorten it."""

    def __init__(self, ids: npt.ArrayLike, logits: npt.ArrayLike) -> None:
        data = np.zeros(np.size(ids), CANDIDATE)
        data["id"], data["logit"] = ids, logits
        self.logits: Logits = data["logit"]
        self.pointer = ctypes.pointer(
            api.llama_token_data_array(data.ctypes.data_as(api.llama_token_data_p), len(data), -1, False)
        )


class Chain:
    """A llama.cpp sampler chain that frees itself."""

    def __init__(self) -> None:
        self._owner: Any = _internals.LlamaSampler()  # type: ignore[no-untyped-call]
        self.pointer = self._owner.sampler

    def add(self, sampler: Any) -> "Chain":
        api.llama_sampler_chain_add(self.pointer, sampler)
        return self

    def add_penalties(
        self, size: int, last: int, repeat: float, frequency: float, presence: float
    ) -> "Chain":
        takes_size = "n_vocab" in inspect.signature(self._owner.add_penalties).parameters
        self._owner.add_penalties(*[size][:takes_size], last, repeat, frequency, presence)
        return self

    def apply(self, candidates: Candidates) -> None:
        api.llama_sampler_apply(self.pointer, candidates.pointer)

    def accept(self, token: int) -> None:
        api.llama_sampler_accept(self.pointer, token)


def as_host_sampler(sampler: Pointer) -> Any:
    """From cffi to a `llama_sampler_p`."""
    return ctypes.cast(int(ffi.cast("uintptr_t", sampler)), api.llama_sampler_p_ctypes)


def listed(ids: Pointer, start: int, end: int) -> list[int]:
    unpacked: list[int] = ffi.unpack(ids + start, end - start) if start < end else []
    return unpacked


class PoolSettings(NamedTuple):
    """How second contexts are set up. They follow their `Llama`, unless it has `UNUSED_CONTEXT`."""

    capacity: int
    batch_sizes: tuple[int, int] = (512, 512)  # These are llama.cpp's `n_batch` and `n_ubatch`.
    tries_flash_attention: bool = True


UNUSED_CONTEXT = {"n_ctx": 256, "n_batch": 32, "n_ubatch": 32}  # This is the least that a `Llama` can have.
_POOL_SETTINGS: "weakref.WeakKeyDictionary[Any, PoolSettings]" = weakref.WeakKeyDictionary()


def configure_pools(llm: Any, capacity: int | None, **settings: Any) -> None:
    """Set the `PoolSettings` of a `Llama`. Without a `capacity`, it is the model's trained length."""
    _POOL_SETTINGS[llm._model] = PoolSettings(capacity or api.llama_model_n_ctx_train(llm.model), **settings)


class Model:
    """What a `Llama` has loaded, and how it is set up."""

    def __init__(self, llm: Llama) -> None:
        compat.check_llama(llm)
        self.llm: Any = llm
        self.lifetime = Lifetime.of(llm)
        own = PoolSettings(len(llm.input_ids), (llm.context_params.n_batch, llm.context_params.n_ubatch))
        self.capacity, self.batch_sizes, self.tries_flash_attention = _POOL_SETTINGS.get(self.key, own)
        with self.in_use():
            self.vocabulary_size = llm.n_vocab()
            self.vocab = api.llama_model_get_vocab(llm.model)
            hybrid = getattr(api, "llama_model_is_hybrid", lambda _model: False)
            self.is_recurrent: bool = api.llama_model_is_recurrent(llm.model) or hybrid(llm.model)
            self.window: int = api.llama_model_n_swa(llm.model)  # It is 0 unless attention slides.
            self._trained_context: int = api.llama_model_n_ctx_train(llm.model)

    @property
    def is_open(self) -> bool:
        return self.lifetime.is_open and self.llm._ctx.ctx is not None and self.llm._model.model is not None

    def check_open(self) -> None:
        if not self.is_open:
            raise ValueError("the Llama is closed")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the model loaded meanwhile, even if the `Llama` is closed. Raise if it is closed already."""
        with self.lifetime:
            self.check_open()
            yield

    @property
    def key(self) -> Any:
        """Lives as long as the loaded model."""
        return self.llm._model

    def _rope_scaling(self, name: str) -> Any:
        values = {**self.llm.metadata, **(self.llm.kv_overrides or {})}
        return values.get(f"{values.get('general.architecture')}.rope.scaling.{name}")

    @property
    def original_context(self) -> int:
        """The size that the model was first trained on."""
        return int(self._rope_scaling("original_context_length") or self._trained_context)

    @property
    def has_long_rope(self) -> bool:
        """Phi's files have an original size, and name no type of scaling."""
        kind = self._rope_scaling("type")
        return kind == "longrope" if kind else bool(self._rope_scaling("original_context_length"))

    @property
    def seed(self) -> int:
        return int(self.llm._seed)

    def next_seed(self, given: int | None) -> int:
        """As in the host's completions, each seed that is not given follows from the last."""
        self.llm.set_seed(random.Random(self.seed).randint(0, 2**32) if given is None else given)
        return self.seed

    @property
    def keeps_all_logits(self) -> bool:
        return bool(self.llm._logits_all)

    @property
    def has_own_detokenizer(self) -> bool:
        llm = self.llm
        overridden = getattr(llm.detokenize, "__func__", None) is not Llama.detokenize
        return overridden or type(llm.tokenizer_).detokenize is not api.LlamaTokenizer.detokenize

    def as_array(self, row: Pointer) -> Logits:
        return np.frombuffer(ffi.buffer(row, 4 * self.vocabulary_size), np.float32)

    def copied(self, row: Pointer) -> Pointer:
        """A row that outlasts its batch."""
        return ffi.from_buffer("float[]", self.as_array(row).copy())

    def chat_handler(self) -> Any:
        llm = self.llm
        handler = llm.chat_handler or llm._chat_handlers.get(llm.chat_format)
        return handler or api.llama_chat_format.get_chat_completion_handler(llm.chat_format)


@contextlib.contextmanager
def replaced(target: object, attributes: dict[str, Any]) -> Iterator[None]:
    """Set instance attributes, and put back exactly what was there."""
    own = vars(target)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            own.pop(name, None)
        own.update(before)
