"""A `Llama`'s model, and llama.cpp's samplers, by way of private attributes."""

import contextlib
import ctypes
import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
from llama_cpp import Llama, _internals

from canonical_llama._native import compat
from canonical_llama._native.compat import api
from canonical_llama._native.library import Pointer, ffi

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


class Model:
    """What a `Llama` has loaded, and how it is set up."""

    def __init__(self, llm: Llama) -> None:
        compat.check_llama(llm)
        self.llm: Any = llm
        self.check_open()
        self.capacity = len(llm.input_ids)
        self.vocabulary_size = llm.n_vocab()
        self.vocab = api.llama_model_get_vocab(llm.model)
        hybrid = getattr(api, "llama_model_is_hybrid", lambda _model: False)
        self.is_recurrent: bool = api.llama_model_is_recurrent(llm.model) or hybrid(llm.model)
        self.window: int = api.llama_model_n_swa(llm.model)  # 0 unless attention slides

    def check_open(self) -> None:
        if self.llm._model.model is None or self.llm._ctx.ctx is None:
            raise ValueError("the Llama is closed")

    @property
    def is_open(self) -> bool:
        return self.llm._ctx.ctx is not None

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call back just before the model is freed."""
        self.llm._model._exit_stack.callback(callback)

    @property
    def key(self) -> Any:
        """Lives as long as the loaded model."""
        return self.llm._model

    @property
    def original_context(self) -> int:
        """The size that the model was first trained on."""
        values = {**self.llm.metadata, **(self.llm.kv_overrides or {})}
        original = values.get(f"{values.get('general.architecture')}.rope.scaling.original_context_length")
        return int(original or api.llama_model_n_ctx_train(self.llm.model))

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
