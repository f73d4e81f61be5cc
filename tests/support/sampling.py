"""Driving a sampler by hand, and what llama.cpp's own truncation makes of the same logits."""

import ctypes

import llama_cpp
import numpy as np
from common.chains import as_array, candidates, stock_chain
from scipy import stats


def draw(sampler, data):
    data = data.copy()
    array = as_array(data)
    llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
    assert 0 <= array.selected < array.size
    return int(data["id"][array.selected])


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
