"""A model is timed once, and passes follow from the kept times alone."""

import contextlib
import json
from itertools import count
from weakref import WeakKeyDictionary

import pytest
from common.assets import open_llama
from support import files
from support.loading import batches_of, text_of

import canonical_llama as cl
from canonical_llama._cache import costs
from canonical_llama._cache.pool import Pool
from canonical_llama._native.host import Model
from canonical_llama._python.batch import results
from canonical_llama._requests.settings import Options

# Here a few tokens take longer together than apart, and eight take less than seven.
STEEP = {1: 1, 2: 3.7, 3: 4.9, 4: 5.3, 5: 6.5, 6: 6.9, 7: 7.2, 8: 6.3, 12: 7.5, 16: 7.6, 32: 14}


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setattr(costs, "_LEAST_BYTES", 0)
    # Other tests share `tiny`, and expect it to have no times.
    monkeypatch.setattr(costs, "_KNOWN", WeakKeyDictionary())
    monkeypatch.setenv("CANONICAL_LLAMA_CACHE", str(tmp_path))
    return tmp_path / "costs"


def fresh(**settings):
    return open_llama(files.tiny_model("gpt-2"), **{"n_threads": 1} | settings)


def test_a_model_is_timed_once_for_each_setup(folder, monkeypatch):
    def table(**settings):
        with fresh(**settings) as llm:
            return list(costs.costs_of(Model(llm)).passes)

    first = table()
    assert first[0] == 1
    assert min(first) > 0
    monkeypatch.setattr(costs, "_measure", lambda _model: STEEP)
    assert table() == first
    assert table(n_threads=2)[7:10] == pytest.approx([6.3, 7.5, 7.9])
    assert len(list(folder.glob("*.json"))) == 2


def test_a_busy_machine_is_timed_on_one_thread(folder, monkeypatch):
    ticks, threads = count(), []
    monkeypatch.setattr(costs.time, "process_time", lambda: next(ticks) * 1e-6)

    def timed(pool, _clock):
        threads.append(costs.api.llama_n_threads(pool.context.pointer))
        return STEEP

    monkeypatch.setattr(costs, "_time_passes", timed)
    with fresh(n_threads=2, n_gpu_layers=0) as llm:
        costs._measure(Model(llm))
    assert threads == [1]


def test_times_that_cannot_be_kept_are_not_used(folder):
    folder.write_text("a file in the folder's place")
    with fresh() as llm:
        assert costs.costs_of(Model(llm)).passes[1] == pytest.approx(1.3)


def test_a_clock_that_ticks_too_seldom_is_not_used(folder, monkeypatch):
    monkeypatch.setattr(costs, "_threads_were_kept_waiting", lambda _pool: True)
    monkeypatch.setattr(costs, "_OWN_TIME", lambda: 0.0)
    with fresh(n_gpu_layers=0) as llm:
        assert min(costs.seconds_by_size(Model(llm)).values()) > 0


@pytest.mark.parametrize("setting", ["vocab_only", "embedding"])
def test_a_llama_that_is_not_loaded_to_generate_is_not_timed(folder, setting):
    with fresh(**{setting: True}) as llm, cl.attach(llm):
        assert llm.tokenize(b"Hello") == [15496]
    assert not folder.exists()


def test_a_llama_may_be_closed_while_it_is_timed(folder, monkeypatch):
    with fresh() as llm:
        monkeypatch.setattr(costs, "_time_passes", lambda *_: llm.close() or STEEP)
        with pytest.raises(ValueError, match="closed"):
            cl.attach(llm)


def test_a_damaged_file_is_named(folder):
    with fresh() as llm:
        path = costs._file_for(Model(llm))
        folder.mkdir()
        path.write_text(json.dumps(STEEP)[:30])
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            cl.attach(llm)
        assert "create_completion" not in vars(llm)


def test_passes_avoid_the_sizes_that_are_dear(tiny, folder, monkeypatch):
    request = {"prompt": "Hello there", "regex": "(a|b) and so on (c|d) and then (e|f)", "seed": 1}
    with cl.attach(tiny):
        expected = text_of(tiny.create_completion(**request))
    monkeypatch.setattr(costs, "_measure", lambda _model: STEEP)
    sizes, decode = [], Pool._decode

    def watched(pool, parts, starts):
        sizes.append(sum(len(part.ids) for part in parts))
        return decode(pool, parts, starts)

    monkeypatch.setattr(Pool, "_decode", watched)
    with fresh() as llm:
        with cl.attach(llm), batches_of(llm) as batches:
            assert text_of(llm.create_completion(**request)) == expected
        assert not {len(ids) for _, ids in batches} & {2, 3, 4, 5, 6, 7}
        requests = [{"prompt": "Hello", "max_tokens": 8, "seed": seed} for seed in range(2)]
        assert all(result.response for result in cl.batch(llm, requests))
    assert sizes.count(1) > 12


def test_one_matching_token_after_a_broken_copy_buys_no_dear_pass(folder, monkeypatch):
    """Such a match goes on only half of the time, and a pass with guesses costs three of one token here."""
    request = {"prompt": "Hello", "max_tokens": 40, "seed": 1, "temperature": 1, "top_k": 0}
    monkeypatch.setattr(costs, "_measure", lambda _model: dict.fromkeys(STEEP, 3) | {1: 1, 32: 6})
    with fresh() as llm, cl.attach(llm, mode="sample") as handle:
        llm.create_completion(**request)
        second = llm.detokenize(handle.last.ids[1:2]).decode()
        llm.reset()
        with batches_of(llm) as batches:
            llm.create_completion(**request, prediction=" zebra" + second + " zebra" * 30)
    assert [len(ids) for _, ids in batches[1:]] == [1] * 39


def test_a_job_that_has_just_ended_is_not_evaluated_again(folder, monkeypatch, passes):
    """Two jobs get a pass each. The first one ends in its own, and the second then needs its cells."""
    monkeypatch.setattr(costs, "_measure", lambda _model: STEEP)
    requests = [
        {
            "prompt": list(range(first, first + 80)),
            "max_tokens": count,
            "seed": 1,
            "logit_bias": {50256: -100},
        }
        for first, count in ((1000, 49), (2000, 60), (3000, 1))
    ]
    with fresh() as llm:
        costs.costs_of(model := Model(llm))
        with contextlib.closing(Pool(model, 2, 255)) as pool:
            assert all(result.response for result in results(pool, requests, Options(mode="sample")))
    assert [ids[0] for ids in passes].count(1000) == 1
