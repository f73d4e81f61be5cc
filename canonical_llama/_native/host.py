"""A `Llama`'s model and context, and llama.cpp's samplers, by way of private attributes."""

import contextlib
import ctypes
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt
from llama_cpp import Llama, _internals

from canonical_llama._native import compat
from canonical_llama._native.compat import api, refuse_host
from canonical_llama._native.grammars import join_surrogates
from canonical_llama._native.library import Pointer, ffi
from canonical_llama._native.loading import pointer_to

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
        compat.check_llama(llm)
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
