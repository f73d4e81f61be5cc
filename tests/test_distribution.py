"""The C sampler through llama.cpp's low-level API."""

import llama_cpp
import numpy as np
import pytest
from common import assets
from common.chains import UNTRUNCATED, candidates
from support.loading import real_vocabulary
from support.sampling import draw, expected_distribution, fit

import canonical_llama as cl
from canonical_llama._checking.tables import Tables
from canonical_llama._native.library import lib
from canonical_llama._native.loading import pointer_to

SETTINGS = [
    {},
    {"temperature": 0.6},
    {"temperature": 1.7},
    {"top_k": 5},
    {"top_k": 3000},
    {"top_p": 0.7},
    {"top_p": 0.95, "temperature": 1.5},
    {"min_p": 0.02},
    {"top_p": 0.9, "min_p": 0.01},
    {"typical_p": 0.6, "top_k": 200},
    {"top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature": 0.8},
]


class Step:
    """After ` west`, with much of the probability on tokens that cannot follow."""

    def __init__(self):
        self.vocab, self.host = real_vocabulary("gpt-2")
        self.context = self.host.encode("to the west")
        self.allowed = self.vocab.cursor(self.context).mask()
        rng = np.random.default_rng(0)
        self.logits = rng.normal(0, 2.2, len(self.vocab)).astype(np.float32)
        self.logits[rng.choice(np.flatnonzero(self.allowed), 12)] = rng.uniform(7, 11, 12)
        self.logits[rng.choice(np.flatnonzero(~self.allowed), 6)] = rng.uniform(9, 12, 6)
        self.chains = []

    def chain(self, vocab=None, seed=1, **settings):
        chain = cl.sampler_chain(vocab or self.vocab, seed=seed, **{**UNTRUNCATED, **settings})
        self.chains.append(chain)
        for token in self.context:
            llama_cpp.llama_sampler_accept(chain, token)
        return chain

    def draws(self, chain, count, data=None):
        data = candidates(self.logits) if data is None else data
        return [draw(chain, data) for _ in range(count)]


def plugin_of(chain):
    return pointer_to(llama_cpp.llama_sampler_chain_get(chain, 0))


@pytest.fixture(scope="module")
def step():
    step = Step()
    yield step
    for chain in step.chains:
        llama_cpp.llama_sampler_free(chain)


@pytest.mark.parametrize("settings", [*SETTINGS, {"typical_p": 0.5}], ids=str)
def test_draws_follow_the_restricted_distribution(step, settings):
    draws = step.draws(step.chain(**settings), 3000)
    expected = expected_distribution(step.logits, step.allowed, **settings)
    # llama.cpp sums in single precision, which moves a deep nucleus's edge by a few tokens.
    edge = step.logits[expected > 0].min()
    draws = [
        token for token in draws if not (step.allowed[token] and edge - 0.01 < step.logits[token] < edge)
    ]
    assert fit(draws, expected) > 1e-3


def test_the_fit_notices_a_small_bias(step):
    draws = step.draws(step.chain(temperature=1.08), 5000)
    assert fit(draws, expected_distribution(step.logits, step.allowed)) < 1e-3


def test_draws_when_almost_nothing_is_allowed(step):
    logits = np.where(step.allowed, step.logits - 14, step.logits + 3).astype(np.float32)
    draws = step.draws(step.chain(), 1500, candidates(logits))
    assert fit(draws, expected_distribution(logits, step.allowed)) > 1e-3


def test_noise_is_independent_within_a_block(step):
    logits = np.full(len(step.vocab), -np.inf, np.float32)
    neighbours = np.flatnonzero(step.allowed)[500:600]
    logits[neighbours] = np.linspace(0, 3, 100)
    draws = step.draws(step.chain(), 20000, candidates(logits[:1024]))
    assert fit(draws, expected_distribution(logits, np.isfinite(logits))) > 1e-3


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_seed_gives_the_same_tokens_on_every_path(step, settings):
    expected = step.draws(step.chain(**settings), 40)
    portable = step.chain(**settings)
    lib.clpy_sampler_use_portable(plugin_of(portable))
    assert step.draws(portable, 40) == expected
    shuffled = np.random.default_rng(1).permutation(candidates(step.logits))
    assert step.draws(step.chain(**settings), 40, shuffled) == expected
    assert step.draws(step.chain(seed=2, **settings), 40) != expected


def test_the_fallback_draws_the_same_tokens(step):
    fallback = cl.Vocabulary(Tables.from_file(assets.vocabulary("gpt-2"), fallback=True))
    for settings in ({}, {"top_k": 40}, {"top_p": 0.6}):
        assert step.draws(step.chain(fallback, **settings), 20) == step.draws(step.chain(**settings), 20)


def test_mean_checks_stay_within_one_over_z(step):
    chain, data, checks = step.chain(), candidates(step.logits), []
    for _ in range(3000):
        draw(chain, data)
        checks.append(lib.clpy_sampler_outcome(plugin_of(chain)).checks)
    weights = np.exp(step.logits.astype(float))
    assert 1.2 < np.mean(checks) <= weights.sum() / weights[step.allowed].sum()


def test_greedy_takes_the_likeliest_allowed_token(step):
    assert step.draws(step.chain(temperature=0), 1) == [np.where(step.allowed, step.logits, -np.inf).argmax()]


def test_the_default_seed_is_random(step):
    assert step.draws(step.chain(seed=None), 30) != step.draws(
        step.chain(seed=llama_cpp.LLAMA_DEFAULT_SEED), 30
    )


def test_clone_and_reset(step):
    chain = step.chain()
    first = step.draws(chain, 10)
    step.chains.append(clone := llama_cpp.llama_sampler_clone(chain))
    assert step.draws(clone, 10) == step.draws(chain, 10) != first
    llama_cpp.llama_sampler_reset(chain)
    for token in step.context:
        llama_cpp.llama_sampler_accept(chain, token)
    assert step.draws(chain, 10) == first


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_unusable_logits_end_the_generation(step, value):
    chain = step.chain()
    assert draw(chain, candidates(np.full(len(step.vocab), value))) == 50256
    assert lib.cl_sampler_status(plugin_of(chain)) == lib.CL_BAD_LOGITS


def test_a_chain_outlives_its_vocabulary(step):
    chain = step.chain(cl.Vocabulary(Tables.from_file(assets.vocabulary("gpt-2"), fallback=True)))
    assert step.allowed[step.draws(chain, 5)].all()


@pytest.mark.parametrize("settings", [{"temperature": -1}, {"top_p": np.nan}, {"rule": "lax"}])
def test_bad_settings_are_named(step, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        step.chain(**settings)
