"""The C sampler, for llama.cpp's low-level API."""

import operator
from typing import Any

from canonical_llama._checking.position import Rule, SpelledSpecials, flags_for
from canonical_llama._checking.tables import Tables
from canonical_llama._checking.vocabulary import Vocabulary, tables_of
from canonical_llama._native import compat, host
from canonical_llama._native.library import Pointer, create, ffi, lib


def new_sampler(tables: Tables, seed: int | None, **settings: float) -> Pointer:
    """A `llama_sampler` for the caller to free. `settings` are fields of `cl_sampler_params`."""
    params = ffi.new("cl_sampler_params *", lib.cl_sampler_defaults())
    if seed is not None:
        params.seed = operator.index(seed) % 2**32  # as llama.cpp takes it: -1 is a random seed
    for name, value in settings.items():
        setattr(params, name, value)
    return create(lib.cl_sampler_new, tables.pointer, params)


def sampler_chain(
    vocab: Vocabulary,
    *,
    seed: int | None = None,
    temperature: float = 0.8,
    top_k: int = 40,
    top_p: float = 0.95,
    min_p: float = 0.05,
    typical_p: float = 1.0,
    rule: Rule = "viable",
    spelled_specials: SpelledSpecials = "refuse",
) -> Any:
    """A `llama_sampler_p` that draws allowed tokens only.

    Feed it the prompt with `llama_sampler_accept`; `llama_sampler_apply` sets `selected`. The caller
    frees it with `llama_sampler_free`, before or after the vocabulary goes.
    """
    sampler = new_sampler(
        tables_of(vocab),
        seed,
        flags=flags_for(rule, spelled_specials),
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        typical_p=typical_p,
    )
    chain = compat.api.llama_sampler_chain_init(compat.api.llama_sampler_chain_default_params())
    compat.api.llama_sampler_chain_add(chain, host.as_host_sampler(sampler))
    return chain
