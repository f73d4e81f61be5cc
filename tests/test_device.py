"""Logits that stay in ggml's graph, on whichever backend the host has."""

import contextlib
from itertools import zip_longest

import llama_cpp
import numpy as np
import pytest
from common.assets import open_llama
from common.chains import UNTRUNCATED, last_logits
from common.messages import extraction, messages
from common.prompts import CAPITALS, FOREIGN
from support import files
from support.loading import kinds, script, streamed, text_of
from support.platforms import llama_log
from support.sampling import expected_distribution, fit

import canonical_llama as cl
from canonical_llama._cache import device
from canonical_llama._cache.cache import Part
from canonical_llama._cache.own import OwnCache
from canonical_llama._cache.pool import Pool
from canonical_llama._checking.position import Position
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.sequence import Sequence
from canonical_llama._native import host
from canonical_llama._python import batch
from canonical_llama._requests.settings import Options

on_device = pytest.mark.skipif(not host.supports_device_sampling(), reason="this host is too old")

WORDS = llama_cpp.LlamaGrammar.from_string('root ::= ([a-f]+ " " [0-9] [0-9] ", ")+', verbose=False)
SETTINGS = [
    {},
    UNTRUNCATED,
    {"temperature": 0, "repeat_penalty": 3},
    {"repeat_penalty": 1.1, "frequency_penalty": 0.5},
    {"repeat_penalty": 0.5, "presence_penalty": -1},
    {"top_k": 0, "top_p": 0.6, "min_p": 0},
    {"logit_bias": {5000: 3, 6000: 12, 262: -100}},
    {"logit_bias": dict.fromkeys(range(4000, 4100), 6)},
    {"grammar": WORDS, "repeat_penalty": 1.1},
]


def bytes_moved(llm):
    return OwnCache(host.Model(llm)).device.bytes_moved


@on_device
@pytest.mark.parametrize("leading", [1, 256])  # with 1, the only candidate that comes back is rejected
@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 1.4}, {"top_k": 20, "top_p": 0.9}, {"min_p": 0.01}], ids=str
)
def test_draws_follow_the_restricted_distribution(smollm, monkeypatch, leading, settings):
    monkeypatch.setattr(device, "LEADING", leading)
    cache = OwnCache(host.Model(smollm))
    tables = Tables.of(cache.model)
    prompt = smollm.oracle.encode(CAPITALS) + smollm.oracle.ids(" h", "an")
    smollm.reset()
    smollm.eval(prompt[:-1])
    smollm.eval(prompt[-1:])
    logits = last_logits(smollm).copy()
    start, draws = Sequence.new(tables, prompt, "sample", UNTRUNCATED | settings, heals=False), []
    cache.rewind(0, len(prompt) - 1)
    cache.evaluate([Part(0, prompt[-1:], [len(prompt) - 1], is_prompt=False, on_device=True)])
    for stream in range(2000):
        sequence, row = start.clone(), cache.row()
        sequence.reseed(1, stream)
        while not sequence.try_to_read(row):
            pass
        draws.append(sequence.step.drawn[len(prompt)])
    cache.leave_device()
    position = Position(tables)
    position.feed(prompt)
    allowed = position.mask()
    assert not allowed[logits.argmax()]
    assert fit(draws, expected_distribution(logits, allowed, **settings)) > 1e-3


@on_device
@pytest.mark.parametrize(
    ("model", "mode"),
    [("smollm", "sample"), ("tiny", "rewrite"), ("tiny_spm", "sample"), ("hybrid", "rewrite")],
)
def test_a_seed_gives_the_host_paths_tokens(request, model, mode):
    llm, runs = request.getfixturevalue(model), {False: [], True: []}
    prompt = llm.tokenize(b"Wien, Graz und")  # as ids, so that both paths make the same batches
    for on, reports in runs.items():
        with cl.attach(llm, mode=mode, device=on) as handle:
            for seed, settings in enumerate(SETTINGS):
                llm.reset()
                llm(prompt, max_tokens=6, seed=seed, **settings)
                assert "host_path" not in kinds(handle.last.exceptions)
                reports.append(handle.last.ids)
    assert runs[True] == runs[False]


@on_device
def test_healing_forced_text_and_schemas_work_on_the_device(smollm):
    runs = []
    for on in (False, True):
        with cl.attach(smollm, mode="rewrite", device=on) as handle:
            smollm.reset()
            healed = text_of(smollm("The capital of Germany is Berl", max_tokens=2, temperature=0))
            record = smollm.create_chat_completion(**extraction(messages(1)[0]), temperature=0, max_tokens=16)
            assert "forced" in kinds(handle.last.rewrites)
            assert "host_path" not in kinds(handle.last.exceptions)
            runs.append((healed, text_of(record)))
    assert runs[0] == runs[1]
    assert runs[0][0].startswith("in")


@on_device
@pytest.mark.parametrize("model", ["tiny", "hybrid"])
def test_many_slots_give_the_host_paths_tokens(request, model):
    """The batches are cut into several graphs, and one request needs the host."""
    llm, runs = request.getfixturevalue(model), []
    requests = [
        {"prompt": llm.tokenize(f"{seed} days".encode() * 5), "max_tokens": 6, "seed": seed, **settings}
        for seed, settings in enumerate([*SETTINGS[:4], {"logprobs": 1}, *SETTINGS[4:]])
    ]
    for on in (False, True):
        options = Options("sample", "viable", "auto", "refuse", "keep", on)
        with contextlib.closing(Pool(host.Model(llm), 3, 256, 64, batch_sizes=(64, 8))) as pool:
            results = dict(enumerate(batch.results(pool, requests, options)))
            assert bool(pool.device.bytes_moved) == on
        runs.append([result.report.ids for result in results.values()])
    assert runs[0] == runs[1]
    assert [at for at, result in results.items() if "host_path" in kinds(result.report.exceptions)] == [4]


@on_device
def test_a_default_step_moves_under_2_percent_of_a_128k_row():
    with open_llama(files.tiny_model("llama-bpe")) as llm, cl.attach(llm, device=True) as handle:
        llm(llm.tokenize(b"One day"), max_tokens=48, seed=1, repeat_penalty=1.1)
        assert llm.n_vocab() > 128_000
        assert 0 < bytes_moved(llm) / len(handle.last.ids) <= 0.02 * 4 * llm.n_vocab()


@on_device
@pytest.mark.parametrize("settings", [{"repeat_penalty": 1.1, "logit_bias": {5000: 1}}, UNTRUNCATED], ids=str)
def test_a_real_model_seldom_needs_a_whole_row(smollm, settings):
    before, chat = bytes_moved(smollm), [{"role": "user", "content": "Describe a cat."}]
    with cl.attach(smollm, device=True) as handle:
        smollm.create_chat_completion(chat, max_tokens=24, seed=1, **settings)
    assert 0 < (bytes_moved(smollm) - before) / len(handle.last.ids) < 4 * smollm.n_vocab() / 3


@on_device
def test_further_requests_reserve_no_graph(tiny):
    with cl.attach(tiny, device=True), llama_log() as log:
        for settings in [{"temperature": 0.3}, *SETTINGS]:
            tiny("One da", max_tokens=3, **settings)
        tiny.create_chat_completion([{"role": "user", "content": "Hi"}], max_tokens=2)
    assert "".join(log).count("reserving ...") == 1


@on_device
def test_other_code_gets_all_its_logits(smollm):
    def logits():
        smollm.reset()
        smollm.eval(smollm.tokenize(FOREIGN[0].encode()))
        return last_logits(smollm).copy()

    stock = logits()
    with cl.attach(smollm, device=True):
        smollm(FOREIGN[0], max_tokens=1)
        assert np.array_equal(logits(), stock)
        stream = smollm(FOREIGN[0], stream=True, max_tokens=4, **UNTRUNCATED)
        next(stream)
    assert np.array_equal(logits(), stock)
    assert list(stream)


@on_device
@pytest.mark.parametrize("second", [{"temperature": 1.3}, {"mirostat_mode": 2}], ids=str)
def test_two_streams_read_in_turns_are_as_if_read_alone(tiny, second):
    requests = [{"prompt": "One day", "seed": 1}, {"prompt": "Two ways", "seed": 2, **second}]
    with cl.attach(tiny, device=True):
        alone = [streamed(tiny(**request, max_tokens=8, stream=True)) for request in requests]
        turns = list(zip_longest(*(tiny(**request, max_tokens=8, stream=True) for request in requests)))
    assert [streamed(filter(None, chunks)) for chunks in zip(*turns, strict=True)] == alone


@pytest.mark.parametrize("conflict", [{"logits_processor": script()}, {"mirostat_mode": 2}, {"top_k": 200}])
def test_a_conflicting_request_uses_the_host_path_and_says_so(tiny, conflict):
    with cl.attach(tiny, device=True) as handle:
        tiny([262], max_tokens=2, **conflict)
    assert "host_path" in kinds(handle.last.exceptions)
    assert handle.last.ids


@on_device
def test_a_context_that_declines_uses_the_host_path(monkeypatch):
    monkeypatch.setattr(device.api, "llama_set_sampler", lambda *_: False)
    with open_llama(files.tiny_model("gpt-2")) as llm, cl.attach(llm, device=True) as handle:
        llm([262], max_tokens=2)
    assert "declined" in handle.last.exceptions[0].detail


def test_an_older_host_uses_the_host_path(tiny, monkeypatch):
    monkeypatch.setattr(host, "supports_device_sampling", lambda: False)
    with cl.attach(tiny, device=True) as handle:
        tiny([262], max_tokens=2)
    assert "too old" in handle.last.exceptions[0].detail
