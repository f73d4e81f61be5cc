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
from canonical_llama._native.library import Pointer, ffi, lib
from canonical_llama._native.loading import pointer_to

Logits = npt.NDArray[np.float32]
Ids = npt.NDArray[np.intc]

CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


def supports_device_sampling() -> bool:
    return compat.has_backend_samplers()


def stop_ids(criteria: Any) -> list[int] | None:
    """The ids that these stopping criteria look for, if they are a Jinja chat template's and no others."""
    if type(criteria) is not api.StoppingCriteriaList or len(criteria) != 1:
        return None
    if getattr(criteria[0], "__qualname__", "") != "Jinja2ChatFormatter.__call__.<locals>.stop_on_last_token":
        return None
    return getattr(criteria[0].__closure__[0].cell_contents, "stop_token_ids", None)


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
        hybrid = getattr(api, "llama_model_is_hybrid", lambda _model: False)
        self.is_recurrent: bool = api.llama_model_is_recurrent(llm.model) or hybrid(llm.model)
        self.context_pointer = pointer_to(llm.ctx)
        self._logits_at = pointer_to(api.llama_get_logits_ith, "float *(*)(void *, int32_t)")
        self.is_evaluating = False  # as against a chat handler, which evaluates text around images
        self.device_chain: Chain | None = None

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
    def has_own_detokenizer(self) -> bool:
        llm = self.llm
        overridden = getattr(llm.detokenize, "__func__", None) is not Llama.detokenize
        return overridden or type(llm.tokenizer_).detokenize is not api.LlamaTokenizer.detokenize

    @property
    def cached(self) -> Ids:
        ids: Ids = self.llm.input_ids[: self.llm.n_tokens]
        return ids

    def cached_part(self, ids: Pointer, count: int) -> int:
        """How many leading ids the cache holds."""
        cached = ffi.from_buffer("int32_t[]", self.llm.input_ids)
        return int(lib.clpy_shared_prefix(cached, self.llm.n_tokens, ids, count))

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

    def evaluate(self, ids: Sequence[int], outputs: Sequence[int] = ()) -> None:
        """One batch. Besides the last, the tokens at the offsets `outputs` get logits."""
        batch = self.llm._batch

        def set_batch(*args: Any, **kwargs: Any) -> None:
            type(batch).set_batch(batch, *args, **kwargs)
            for offset in outputs:
                batch.batch.logits[offset] = True

        self.mark_stale()  # in case of an interruption
        self.is_evaluating = True
        try:
            if outputs:
                with replaced(batch, {"set_batch": set_batch}):
                    self.llm.eval(ids)
            else:
                self.llm.eval(ids)
        finally:
            self.is_evaluating = False

    def row(self, offset: int = -1) -> Pointer:
        """Logits from the last batch, valid until the next."""
        row = self._logits_at(self.context_pointer, offset)
        if not row:
            raise ValueError("the Llama has no logits for that position")
        return row

    def as_array(self, row: Pointer) -> Logits:
        return np.frombuffer(ffi.buffer(row, 4 * self.vocabulary_size), np.float32)

    def logits(self, offset: int = -1) -> Logits:
        return self.as_array(self.row(offset))

    def logits_after_each(self, ids: Sequence[int], batch_size: int = 64) -> Iterator[Logits]:
        """Evaluate more tokens, with logits for all of them even without `logits_all`."""
        batch_size = min(batch_size, self.llm.n_batch)
        for at in range(0, len(ids), batch_size):
            batch = ids[at : at + batch_size]
            self.evaluate(batch, range(len(batch)))
            yield from map(self.logits, range(len(batch)))

    def use_device(self, chain: Chain | None) -> bool:
        """Have the next batches sampled on the device by `chain`, or by nothing."""
        if chain is not self.device_chain and self.is_open:
            self.mark_stale()
            accepted = api.llama_set_sampler(self.llm.ctx, 0, chain and chain.pointer)
            self.device_chain = chain if accepted else None
        return chain is self.device_chain

    def print_timings(self) -> None:
        self.llm._ctx.print_timings()

    def _reach(self, method: str, call: Callable[[], object]) -> tuple[Any, dict[str, Any]]:
        """Run `call` until it reaches one of the `Llama`'s methods. Returns the prompt and the keywords."""

        def intercept(*args: object, **kwargs: object) -> NoReturn:
            raise _Reached(args[0] if args else kwargs["prompt"], kwargs)

        with replaced(self.llm, {method: intercept}):
            try:
                call()
            except _Reached as reached:
                return reached.args[0], reached.args[1]
        return refuse_host(f"a request did not go through Llama.{method}")

    def prepare_completion(self, stock: Callable[..., Iterator[Any]], request: dict[str, Any]) -> list[int]:
        """Run the host's completion up to where it would generate, and return the prompt's ids.

        By then it has checked the request, built the prompt, consulted `llm.cache` and set the seed.
        """
        return list(self._reach("generate", lambda: next(stock(**{**request, "logit_bias": None})))[0])

    def chat_request(self, messages: object) -> tuple[list[int], Any]:
        """The ids and the stop strings that the chat format makes, with no change to the cache."""

        def refuse(*_arguments: object) -> NoReturn:
            raise ValueError("this chat format evaluates the prompt itself, as those for images do; give ids")

        with replaced(self.llm, {"reset": refuse, "eval": refuse}):
            prompt, request = self._reach(
                "create_completion", lambda: self.llm.create_chat_completion(messages)
            )
        ids = self.llm.tokenize(prompt.encode(), special=True) if isinstance(prompt, str) else list(prompt)
        return ids, request.get("stop")

    def chat_prompt(self, messages: object) -> list[int]:
        return self.chat_request(messages)[0]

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
