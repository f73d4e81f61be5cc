"""llama.cpp's own samplers, and candidates for them."""

import ctypes

import llama_cpp
import numpy as np

from canonical_llama._native.host import CANDIDATE

UNTRUNCATED = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
DEFAULTS = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}


def candidates(logits, ids=None):
    data = np.zeros(len(logits), CANDIDATE)
    data["id"], data["logit"] = np.arange(len(logits)) if ids is None else ids, logits
    return data


def as_array(data):
    return llama_cpp.llama_token_data_array(
        ctypes.cast(data.ctypes.data, llama_cpp.llama_token_data_p), len(data), -1, False
    )


def stock_chain(temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, typical_p=1.0, seed=1):
    chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
    for wanted, make, arguments in [
        (top_k, llama_cpp.llama_sampler_init_top_k, [top_k]),
        (typical_p < 1, llama_cpp.llama_sampler_init_typical, [typical_p, 1]),
        (top_p < 1, llama_cpp.llama_sampler_init_top_p, [top_p, 1]),
        (min_p, llama_cpp.llama_sampler_init_min_p, [min_p, 1]),
        (temperature != 1, llama_cpp.llama_sampler_init_temp, [temperature]),
        (True, llama_cpp.llama_sampler_init_dist, [seed]),
    ]:
        if wanted:
            llama_cpp.llama_sampler_chain_add(chain, make(*arguments))
    return chain


def last_logits(llm):
    return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llm.ctx, -1), (llm.n_vocab(),)).copy()
