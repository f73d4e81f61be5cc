"""Driving a sampler by hand, and what llama.cpp's own truncation makes of the same logits."""

import ctypes

import llama_cpp
import numpy as np
from scipy import stats

from canonical_llama._native.host import CANDIDATE

UNTRUNCATED = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}


def candidates(logits, ids=None):
    data = np.zeros(len(logits), CANDIDATE)
    data["id"], data["logit"] = np.arange(len(logits)) if ids is None else ids, logits
    return data


def as_array(data):
    return llama_cpp.llama_token_data_array(
        ctypes.cast(data.ctypes.data, llama_cpp.llama_token_data_p), len(data), -1, False
    )


def draw(sampler, data):
    data = data.copy()
    array = as_array(data)
    llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
    assert 0 <= array.selected < array.size
    return int(data["id"][array.selected])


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


def expected_distribution(logits, allowed, **settings):
    """The stock chain's, given the allowed tokens alone."""
    data = candidates(logits[allowed], np.flatnonzero(allowed))
    array, chain = as_array(data), stock_chain(**settings)
    llama_cpp.llama_sampler_apply(chain, ctypes.byref(array))
    llama_cpp.llama_sampler_free(chain)
    kept, probabilities = data[: array.size], np.zeros(len(logits))
    probabilities[kept["id"]] = np.exp(kept["logit"].astype(float) - kept["logit"].max())
    return probabilities / probabilities.sum()


def fit(draws, probabilities):
    """The p-value of a chi-squared test. Rare tokens are pooled with their neighbours in rank."""
    counts = np.bincount(draws, minlength=len(probabilities))
    if counts[probabilities == 0].any():
        return 0.0
    order = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities)]
    expected = probabilities[order] * len(draws)
    _, bins = np.unique((np.cumsum(expected[::-1])[::-1] - 1e-9).clip(0) // 25, return_inverse=True)
    return stats.chisquare(np.bincount(bins, counts[order]), np.bincount(bins, expected)).pvalue
