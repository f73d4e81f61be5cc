"""A llama.cpp context: making one like a `Llama`'s, and telling whether its passes really ran."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

from canonical_llama._cache.device import Device
from canonical_llama._native.batches import NoRoom
from canonical_llama._native.compat import api
from canonical_llama._native.host import Model
from canonical_llama._native.library import pointer_to
from canonical_llama._native.log import captured_log


class FailedPass(RuntimeError):
    """A pass gave no logits that can be trusted, and its context is of no more use."""


def _cause(errors: list[str]) -> str:
    return "; ".join(list(dict.fromkeys(errors))[:3]) or "it gave no reason"


def _apply_adapter(llm: Any, context: Any) -> None:
    if hasattr(api, "llama_set_adapters_lora"):
        adapters = (api.llama_adapter_lora_p_ctypes * 1)(llm._lora_adapter)
        failed = api.llama_set_adapters_lora(context, adapters, 1, (ctypes.c_float * 1)(llm.lora_scale))
    else:
        failed = api.llama_set_adapter_lora(context, llm._lora_adapter, llm.lora_scale)
    if failed:
        api.llama_free(context)
        raise RuntimeError("llama.cpp could not apply the LoRA adapter")


def new_context(model: Model, params: Any) -> Any:
    """Make a context with the `Llama`'s threads and adapter. The caller frees it."""
    llm = model.llm
    if llm.model_params.vocab_only:  # llama.cpp would abort at the first pass.
        raise ValueError("the Llama was loaded with vocab_only=True, so it has no weights to run")
    with captured_log(hides=not llm.verbose) as errors:
        context = api.llama_init_from_model(llm.model, params)
    if not context:
        raise MemoryError(f"llama.cpp cannot make a context of {params.n_ctx:,} tokens: {_cause(errors)}")
    api.llama_set_n_threads(context, api.llama_n_threads(llm.ctx), api.llama_n_threads_batch(llm.ctx))
    if llm._lora_adapter:
        _apply_adapter(llm, context)
    return context


class Context:
    """The context that a cache uses now. Without one, llama.cpp takes its memory for an empty one."""

    def __init__(self, pointer: Any = None) -> None:
        self.device = Device()
        self.failure: str | None = None  # This says why the latest pass failed, if it did.
        self.move_to(pointer)

    def move_to(self, pointer: Any) -> None:
        """Call this once the earlier context has been freed."""
        self.pointer, self.address = pointer, pointer_to(pointer)
        self.memory = api.llama_get_memory(pointer) if pointer else None
        self.device.move_to(pointer)

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Wait for the passes that are made meanwhile, and raise `FailedPass` unless they went well.

        Metal returns from a pass before it has run. If it then fails, as when memory runs out, that is
        only logged at the next synchronization, and the logits are those of the pass before.
        """
        with captured_log(hides=False) as errors:
            try:
                yield
                api.llama_synchronize(self.pointer)
            except RuntimeError as error:
                if isinstance(error, NoRoom) or not errors:
                    raise
        self.failure = f"a pass through the model failed: {_cause(errors)}" if errors else None
        if self.failure:
            raise FailedPass(self.failure)

    @contextlib.contextmanager
    def on_generation_threads(self) -> Iterator[None]:
        """llama.cpp gives two tokens the prompt's threads, by default all cores. When those are busy,
        the threads wait for one another for seconds. Stock pays that once; forced text would at every pass.
        """
        threads, for_prompts = api.llama_n_threads(self.pointer), api.llama_n_threads_batch(self.pointer)
        try:
            api.llama_set_n_threads(self.pointer, threads, threads)
            yield
        finally:
            api.llama_set_n_threads(self.pointer, threads, for_prompts)
