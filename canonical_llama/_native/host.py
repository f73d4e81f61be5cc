"""All that depends on llama-cpp-python's private attributes or on its version."""

import contextlib
import ctypes
import inspect
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import llama_cpp
import numpy as np
import numpy.typing as npt
from llama_cpp import Llama, _ggml, _internals, _logger

from canonical_llama._native.grammars import join_surrogates
from canonical_llama._native.library import HOST_SYMBOLS, Pointer, ffi

Logits = npt.NDArray[np.float32]
Ids = npt.NDArray[np.intc]

CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
COMPLETION_HOOK = "_create_completion"

api: Any = llama_cpp  # its ctypes annotations do not survive strict checking

_SAMPLER_FIELDS = ["name", "accept", "apply", "reset", "clone", "free"]
_BACKEND_FIELDS = ["backend_init", "backend_accept", "backend_apply", "backend_set_input", "backend_reset"]
_PRIVATE_ATTRIBUTES = ["_model", "_ctx", "_batch", "_seed", "_logits_all", COMPLETION_HOOK]
_DEVICE_SYMBOLS = """
    ggml_nelements ggml_set_output ggml_cont ggml_reshape_2d ggml_top_k ggml_get_rows ggml_argmax ggml_scale
    ggml_sub ggml_relu ggml_exp ggml_sum_rows ggml_concat ggml_backend_tensor_get llama_synchronize
    llama_get_sampled_logits_ith llama_get_sampled_probs_ith llama_get_sampled_candidates_ith"""
_LOG_LOCK = threading.Lock()


def _sampler_fields() -> list[str]:
    return [field[0] for field in api.llama_sampler_i._fields_]


def refuse_host(reason: str) -> NoReturn:
    raise RuntimeError(f"llama-cpp-python {llama_cpp.__version__} is not supported: {reason}")


def check_supported() -> None:
    version = tuple(int(part) for part in re.findall(r"\d+", llama_cpp.__version__)[:3])
    if not (0, 3, 16) <= version < (0, 4):
        refuse_host("install 0.3.16 or a later 0.3 version")
    if _sampler_fields()[:6] != _SAMPLER_FIELDS or ctypes.sizeof(api.llama_token_data) != CANDIDATE.itemsize:
        refuse_host("its sampler interface has changed")


def supports_device_sampling() -> bool:
    return _sampler_fields()[6:11] == _BACKEND_FIELDS and hasattr(api, "llama_set_sampler")


def pointer_to(value: Any, kind: str = "void *") -> Pointer:
    """From ctypes to cffi."""
    return ffi.cast(kind, ctypes.cast(value, ctypes.c_void_p).value or 0)


def symbols(*, device: bool = False) -> tuple[Pointer, object]:
    """A `cl_symbol` list from the loaded llama.cpp, and the names, which must outlive its use."""
    libraries = [llama_cpp.llama_cpp._lib, _ggml.libggml]
    if os.name == "nt":  # a DLL's handle does not reach the DLLs that it depends on
        libraries.append(ctypes.CDLL("ggml-base.dll", winmode=0))
    entries = [
        (ffi.new("char[]", name.encode()), pointer_to(getattr(library, name), "void (*)(void)"))
        for name in (_DEVICE_SYMBOLS.split() if device else HOST_SYMBOLS)
        for library in libraries
        if hasattr(library, name)
    ]
    return ffi.new("cl_symbol[]", [*entries, (ffi.NULL, ffi.NULL)]), entries


def model_destructor() -> Pointer:
    return pointer_to(llama_cpp.llama_cpp._lib.llama_model_free, "void (*)(void *)")


@contextlib.contextmanager
def loading(path: Path) -> Iterator[None]:
    """Hide llama.cpp's log, and turn a failure to load `path` into an error that names the cause."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path} is not a GGUF file")
    errors: list[str] = []

    def collect(_level: int, text: bytes, _data: object) -> None:
        if b"error" in text or b"failed" in text:
            errors.append(text.decode(errors="replace").strip())

    callback = api.llama_log_callback(collect)
    with _LOG_LOCK:
        api.llama_log_set(callback, None)
        try:
            yield
        except ValueError as error:
            cause = (errors[0] if errors else str(error)).split(": ", 1)[-1]
            message = f"cannot load {path}, which may be cut off, damaged or newer than llama.cpp: {cause}"
            raise ValueError(message) from None
        finally:
            api.llama_log_set(_logger.llama_log_callback, None)


def load_without_weights(path: Path) -> Any:
    """A `llama_model` for the caller to free."""
    params = api.llama_model_default_params()
    params.vocab_only = True
    params.n_gpu_layers = 0
    with loading(path):
        model = api.llama_model_load_from_file(os.fsencode(path), params)
        if not model:
            raise ValueError("llama.cpp gave no reason")
    return model


def trained_context(path: Path) -> int:
    model = load_without_weights(path)

    def metadata(key: bytes) -> bytes:
        value = ctypes.create_string_buffer(256)
        api.llama_model_meta_val_str(model, key, value, len(value))
        return value.value

    try:
        return int(metadata(metadata(b"general.architecture") + b".context_length") or 0)
    finally:
        api.llama_model_free(model)


def silence() -> None:
    """Hide llama.cpp's log, including the warnings that `verbose=False` lets through."""
    _logger.logger.setLevel(logging.CRITICAL + 1)


class Candidates:
    """A `llama_token_data_array` for samplers that neither sort nor shorten it."""

    def __init__(self, ids: npt.ArrayLike, logits: npt.ArrayLike) -> None:
        data = np.zeros(np.size(ids), CANDIDATE)
        data["id"], data["logit"] = ids, logits
        self.logits: Logits = data["logit"]
        self.data: Pointer = ffi.from_buffer(data)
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

    def reset(self) -> None:
        api.llama_sampler_reset(self.pointer)


def as_host_sampler(sampler: Pointer) -> Any:
    """From cffi to a `llama_sampler_p`."""
    return ctypes.cast(int(ffi.cast("uintptr_t", sampler)), api.llama_sampler_p_ctypes)


class _Reached(Exception):
    """Carries a prompt out of the host's code."""


class Engine:
    """A `Llama`'s model and context."""

    def __init__(self, llm: Llama) -> None:
        check_supported()
        if not isinstance(llm, Llama):
            raise TypeError(f"expected a llama_cpp.Llama, not {type(llm).__name__}")
        for name in _PRIVATE_ATTRIBUTES:
            if not hasattr(llm, name):
                refuse_host(f"its Llama has no {name}")
        self.llm: Any = llm
        self.check_open()
        self.capacity = len(llm.input_ids)
        self.vocabulary_size = llm.n_vocab()
        self._row_address, self._row = 0, np.empty(0, np.float32)

    def check_open(self) -> None:
        if self.llm._model.model is None or self.llm._ctx.ctx is None:
            raise ValueError("the Llama is closed")

    @property
    def is_open(self) -> bool:
        return self.llm._ctx.ctx is not None

    def on_close(self, callback: Callable[[], None]) -> None:
        """Call back just before the model is freed."""
        self.llm._model._exit_stack.callback(callback)

    @property
    def model_key(self) -> Any:
        """Lives as long as the loaded model."""
        return self.llm._model

    @property
    def seed(self) -> int:
        return int(self.llm._seed)

    @property
    def keeps_all_logits(self) -> bool:
        return bool(self.llm._logits_all)

    @property
    def is_recurrent(self) -> bool:
        return api.llama_model_is_recurrent(self.llm.model) or getattr(self.llm, "_is_hybrid", False)

    @property
    def cached(self) -> Ids:
        ids: Ids = self.llm.input_ids[: self.llm.n_tokens]
        return ids

    def logits_are_fresh(self, *, if_unknown: bool) -> bool:
        """Whether the context's logits follow the last cached token. Older hosts keep no record."""
        return not getattr(self.llm, "_requires_eval", not if_unknown)

    def mark_stale(self) -> None:
        if hasattr(self.llm, "_requires_eval"):
            self.llm._requires_eval = True

    def trim(self, count: int) -> bool:
        """Keep the first `count` cached tokens. False, and no change, if this model cannot."""
        if count >= self.llm.n_tokens:
            return True
        if not api.llama_memory_seq_rm(api.llama_get_memory(self.llm.ctx), 0, count, -1):
            return False
        self.llm.n_tokens = count
        self.mark_stale()
        return True

    def evaluate(self, ids: Sequence[int]) -> None:
        self.mark_stale()  # in case of an interruption
        self.llm.eval(ids)

    def logits(self, offset: int = -1) -> Logits:
        """A view of the last batch's logits, valid until the next evaluation."""
        row = api.llama_get_logits_ith(self.llm.ctx, offset)
        if not row:
            raise ValueError("the Llama has no logits for that position")
        address = ctypes.addressof(row.contents)
        if address != self._row_address:  # it rarely moves, and making a view costs as much as a draw
            self._row = np.frombuffer(ffi.buffer(pointer_to(row), 4 * self.vocabulary_size), np.float32)
            self._row_address = address
        return self._row

    def logits_after_each(self, ids: Sequence[int], batch_size: int = 64) -> Iterator[Logits]:
        """Evaluate more tokens, with logits for all of them even without `logits_all`."""
        self.llm.eval([])  # drops what the host's memory holds past the cached tokens
        batch_size = min(batch_size, self.llm.n_batch)
        for at in range(0, len(ids), batch_size):
            batch, past = ids[at : at + batch_size], self.llm.n_tokens
            self.mark_stale()
            self.llm._batch.set_batch(batch=batch, n_past=past, logits_all=True)
            self.llm._ctx.decode(self.llm._batch)
            self.llm.input_ids[past : past + len(batch)] = batch
            if self.keeps_all_logits:
                self.llm.scores[past : past + len(batch)] = [self.logits(i) for i in range(len(batch))]
            self.llm.n_tokens += len(batch)
            yield from map(self.logits, range(len(batch)))

    def grammar_sampler(self, grammar: Any) -> Any:
        vocab = api.llama_model_get_vocab(self.llm.model)
        rules = join_surrogates(grammar._grammar).encode()
        sampler = api.llama_sampler_init_grammar(vocab, rules, grammar._root.encode())
        if not sampler:
            raise ValueError("llama.cpp cannot parse the grammar")
        return sampler

    def set_device_sampler(self, chain: Chain | None) -> bool:
        self.mark_stale()
        return bool(api.llama_set_sampler(self.llm.ctx, 0, chain and chain.pointer))

    def _first_argument(self, method: str, call: Callable[[], object]) -> Any:
        """Run `call` until it reaches one of the `Llama`'s methods, and return what it passes first."""

        def intercept(*args: object, **kwargs: object) -> NoReturn:
            raise _Reached(args[0] if args else kwargs["prompt"])

        with replaced(self.llm, {method: intercept}):
            try:
                call()
            except _Reached as reached:
                return reached.args[0]
        refuse_host(f"a request did not go through Llama.{method}")

    def prepare_completion(self, stock: Callable[..., Iterator[Any]], request: dict[str, Any]) -> list[int]:
        """Run the host's completion up to where it would generate, and return the prompt's ids.

        By then it has checked the request, built the prompt, consulted `llm.cache` and set the seed.
        """
        return list(self._first_argument("generate", lambda: next(stock(**{**request, "logit_bias": None}))))

    def chat_prompt(self, messages: object) -> list[int]:
        return list(
            self._first_argument("create_completion", lambda: self.llm.create_chat_completion(messages))
        )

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
