"""Sampling on the device: only the leading logits cross to the host, unless a draw needs more."""

from canonical_llama._cache.cache import Cache
from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.sequence import Sequence
from canonical_llama._generation.settings import Sampling
from canonical_llama._native import host, loading
from canonical_llama._native.library import check, create, lib

LEADING = 256  # logits that come back; top-k may ask for half as many


def obstacle(cache: Cache, sampling: Sampling) -> str | None:
    """Why this request must use the host path, if it must."""
    engine, selection = cache.model, sampling.selection()
    shaped = selection["temperature"] > 0
    needs_whole_row = selection["top_p"] < 1 or selection["typical_p"] < 1
    obstacles = {
        "this llama-cpp-python is too old for it": not host.supports_device_sampling(),
        "logits_all, logprobs and draft models need every logit": engine.keeps_all_logits
        or sampling.logprobs is not None,
        "it serves one sequence at a time": not isinstance(cache, OwnCache),
        "an embedding context returns every logit": engine.llm.context_params.embeddings,
        "a grammar needs every logit": sampling.grammar is not None,
        "logit bias and logits processors need every logit": sampling.logit_bias or sampling.logits_processor,
        "penalties need every logit": sampling.penalties,
        "mirostat needs every logit": shaped and selection["mirostat"],
        "top-p and typical need every logit without top-k": shaped
        and needs_whole_row
        and not selection["top_k"],
        "top-k is too large": shaped and selection["top_k"] > 128,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


class Device:
    def __init__(self, engine: host.Engine, tables: Tables, temperature: float) -> None:
        self._engine, self._tables, self._temperature = engine, tables, temperature
        self._chain = host.Chain()
        self.was_declined = False

    def install(self, cache: OwnCache) -> bool:
        """Take the context over, unless it is ours still. llama.cpp aborts on a chain that it has seen."""
        if cache.device_chain is not self._chain:
            symbols, _names = loading.symbols(device=True)
            self._sampler = create(
                lib.clpy_device_new, self._tables.pointer, symbols, LEADING, self._temperature
            )
            self._chain = host.Chain().add(host.as_host_sampler(self._sampler))
        self.was_declined = not cache.use_device(self._chain)
        return not self.was_declined

    def read(self, sequence: Sequence) -> None:
        check(lib.clpy_device_read(self._sampler, loading.pointer_to(self._engine.llm.ctx), sequence.pointer))
