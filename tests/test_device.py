"""Sampling inside ggml's graph, on whichever backend the host has."""

import numpy as np
import pytest
from support.loading import kinds, script, text_of
from support.prompts import CAPITALS, FOREIGN
from support.sampling import UNTRUNCATED, expected_distribution, fit

import canonical_llama as cl
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._generation import device
from canonical_llama._generation.run import Run
from canonical_llama._generation.settings import Options, Sampling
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
    sampling = Sampling(
        full["temperature"], full["top_k"], full["top_p"], full["min_p"], 1, 1, 0, 0, 0, 5, 0.1, None, None
    )
    smollm.set_seed(1)
    run = Run(engine, tables, Options("sample", 0, "joint", "keep", True), sampling, prompt, False)
    try:
        run.begin()
        run.context.advance(prompt)
        assert run.context.device
        logits = run.context.logits(len(prompt)).copy()
        draws = [run._draw(masked=True) for _ in range(2500)]
    finally:
        run.context.leave_device()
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
    assert np.isfinite(host.Engine(smollm).logits()).all()
    assert list(stream)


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
