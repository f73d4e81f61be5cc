"""Sampling inside ggml's graph, on whichever backend the host has."""

from itertools import zip_longest

import numpy as np
import pytest
from common.chains import UNTRUNCATED, last_logits
from common.prompts import CAPITALS, FOREIGN
from support.loading import kinds, script, streamed, text_of
from support.sampling import expected_distribution, fit

import canonical_llama as cl
from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._generation import device
from canonical_llama._generation.sequence import Sequence
from canonical_llama._native import host

on_device = pytest.mark.skipif(not host.supports_device_sampling(), reason="this host is too old")


@on_device
@pytest.mark.parametrize("leading", [1, 4, 256])  # with 1, the only candidate that comes back is rejected
@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 1.4}, {"top_k": 20, "top_p": 0.9}, {"min_p": 0.01}], ids=str
)
def test_draws_follow_the_restricted_distribution(smollm, monkeypatch, leading, settings):
    monkeypatch.setattr(device, "LEADING", leading)
    engine, full = host.Engine(smollm), {**UNTRUNCATED, **settings}
    tables = Tables.from_engine(engine)
    prompt = smollm.oracle.encode(CAPITALS) + smollm.oracle.ids(" h", "an")
    smollm.reset()
    smollm.eval(prompt)
    logits = last_logits(smollm)
    start = Sequence.new(tables, prompt, "sample", full, heals=False)
    sampler = device.Device(engine, tables, full["temperature"])
    draws, cache = [], OwnCache(engine)
    try:
        assert sampler.install(cache)
        cache.rewind(0, len(prompt) - 1)
        smollm.eval(prompt[-1:])
        for stream in range(2500):
            sequence = start.clone()
            sequence.reseed(1, stream)
            sampler.read(sequence)
            draws.append(sequence.step.drawn[len(prompt)])
    finally:
        cache.use_device(None)
    position = Position(tables)
    position.feed(prompt)
    allowed = position.mask()
    assert not allowed[logits.argmax()]
    assert fit(draws, expected_distribution(logits, allowed, **settings)) > 1e-3


@on_device
@pytest.mark.parametrize("mode", ["sample", "rewrite"])
def test_generation_matches_the_host_path_where_the_noise_does(smollm, mode):
    texts = []
    for on in (False, True):
        with cl.attach(smollm, mode=mode, device=on) as handle:
            smollm.reset()
            texts.append(
                [text_of(smollm(prompt, max_tokens=12, seed=2)) for prompt in (*FOREIGN[:3], CAPITALS)]
            )
            assert "host_path" not in kinds(handle.last.exceptions)
    assert texts[0] == texts[1]


@on_device
def test_the_host_gets_its_logits_back_after_an_abandoned_stream(smollm):
    smollm.reset()
    stock = text_of(smollm(FOREIGN[0], max_tokens=8, temperature=0))
    with cl.attach(smollm, device=True):
        stream = smollm(FOREIGN[0], stream=True, **UNTRUNCATED)
        next(stream)
    smollm.reset()
    assert text_of(smollm(FOREIGN[0], max_tokens=8, temperature=0)) == stock
    assert np.isfinite(last_logits(smollm)).all()
    assert list(stream)


@on_device
@pytest.mark.parametrize("second", [{}, {"temperature": 1.3}, {"repeat_penalty": 1.2}], ids=str)
def test_two_streams_read_in_turns_are_as_if_read_alone(tiny, second):
    requests = [{"prompt": "One day", "seed": 1}, {"prompt": "Two ways", "seed": 2, **second}]
    with cl.attach(tiny, device=True):
        alone = [streamed(tiny(**request, max_tokens=8, stream=True)) for request in requests]
        turns = list(zip_longest(*(tiny(**request, max_tokens=8, stream=True) for request in requests)))
    assert [streamed(filter(None, chunks)) for chunks in zip(*turns, strict=True)] == alone


@pytest.mark.parametrize("conflict", [{"repeat_penalty": 1.2}, {"logits_processor": script()}, {"top_k": 0}])
def test_a_conflicting_request_uses_the_host_path_and_says_so(tiny, conflict):
    with cl.attach(tiny, device=True) as handle:
        tiny([262], max_tokens=2, **conflict)
    assert "host_path" in kinds(handle.last.exceptions)
    assert handle.last.ids


def test_an_older_host_uses_the_host_path(tiny, monkeypatch):
    monkeypatch.setattr(host, "supports_device_sampling", lambda: False)
    with cl.attach(tiny, device=True) as handle:
        tiny([262], max_tokens=2)
    assert "too old" in handle.last.exceptions[0].detail
