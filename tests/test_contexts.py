"""The second contexts that we make: their size, their settings, and a `Llama` that closes under them."""

import itertools
import threading

import llama_cpp
import pytest
from support import files
from support.architectures import checked_draws, opened
from support.command import run

import canonical_llama as cl
from canonical_llama._cache.pool import Pool

LABELS = ["billing", "delivery"]
REQUEST = {"prompt": "Monday", "max_tokens": 3}
WAYS = {
    "batch": (cl.batch, REQUEST),
    "choose": (lambda llm, texts: cl.choose(llm, texts, LABELS), "Text"),
}


@pytest.fixture
def made(monkeypatch):
    """The settings of each context that is made."""
    settings, create = [], llama_cpp.llama_init_from_model

    def watched(model, params):
        settings.append(type(params).from_buffer_copy(params))
        return create(model, params)

    monkeypatch.setattr(llama_cpp, "llama_init_from_model", watched)
    return settings


def test_a_short_text_takes_a_small_context_whatever_the_llamas(made):
    with opened("llama", n_ctx=32768) as llm:
        made.clear()
        cl.choose(llm, "I was charged twice.", LABELS)
        assert len(list(cl.batch(llm, [REQUEST] * 20))) == 20
        assert [params.n_ctx for params in made] == [1024, 1024]

        made.clear()
        assert all(not each.error for each in cl.choose(llm, [f"{row} " * 40 for row in range(100)], LABELS))
        assert max(params.n_ctx for params in made) < 3000


def test_the_memory_of_one_long_text_is_not_kept(made):
    with opened("llama", n_ctx=8192, n_batch=512) as llm:
        cl.choose(llm, "word " * 3000, LABELS)
        assert 3000 < made[-1].n_ctx < 6000
        cl.choose(llm, "Short", LABELS)
        assert made[-1].n_ctx < 2048


@pytest.mark.parametrize("architecture", ["llama", "window", "mamba", "lfm2"])
def test_a_pool_grows_without_evaluating_anything_again(architecture, made, monkeypatch):
    counts, evaluate = [], Pool.evaluate
    monkeypatch.setattr(
        Pool,
        "evaluate",
        lambda pool, parts: counts.extend(len(p.ids) for p in parts) or evaluate(pool, parts),
    )
    shared = list(range(1000, 1200))
    requests = [{"prompt": shared + [2000 + row] * 200, "max_tokens": 20, "seed": row} for row in range(4)]
    with opened(architecture, n_ctx=512, n_batch=256) as llm, checked_draws(llm):
        made.clear()
        results = list(cl.batch(llm, requests, mode="observe"))
    assert [result.error for result in results] == [None] * 4
    assert len(made) == 2 and made[0].n_ctx < made[1].n_ctx
    assert sum(counts) <= 200 + 4 * 220


def test_a_context_that_cannot_grow_fails_only_the_request_that_needs_it(monkeypatch):
    create = llama_cpp.llama_init_from_model
    with opened("llama", n_ctx=4096, n_batch=512) as llm:
        monkeypatch.setattr(
            llama_cpp,
            "llama_init_from_model",
            lambda model, params: create(model, params) if params.n_ctx < 2000 else None,
        )
        results = list(cl.batch(llm, [REQUEST, {"prompt": [262] * 3000}, REQUEST], parallel=1))
    assert [result.error is None for result in results] == [True, False, True]
    assert "cannot make a context" in str(results[1].error)


def test_a_cache_type_that_flash_attention_cannot_take():
    with opened("llama", type_k=llama_cpp.GGML_TYPE_Q8_0) as llm:  # Its heads are smaller than a block.
        assert cl.choose(llm, "Text", LABELS).value in LABELS
        assert next(cl.batch(llm, [REQUEST])).error is None


def test_flash_attention_can_be_turned_off(tiny, made, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_FLASH_ATTN", "off")
    next(cl.batch(tiny, [REQUEST]))
    name = "flash_attn_type" if hasattr(made[0], "flash_attn_type") else "flash_attn"
    assert [getattr(params, name) for params in made] == [0]


def test_a_command_takes_a_text_of_the_trained_length_and_no_longer(tmp_path):
    path = files.write_model(tmp_path / "long.gguf", files.tokenizer_of("gpt-2"), trained_length=6000)
    assert run("generate", "-m", path, "--threads", 1, "-n", 1, " a" * 5000).returncode == 0
    assert "context window of 6000" in run("generate", "-m", path, " a" * 6001).stderr


@pytest.mark.parametrize("way", WAYS)
def test_closing_between_two_results(way):
    ask, item = WAYS[way]
    with opened("llama") as llm:
        results = ask(llm, [item] * 300)
        next(results)
    with pytest.raises(ValueError, match="closed"):
        next(results)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("count", [0, 3])
def test_closing_from_the_source(way, count):
    def source():
        yield from [item] * count
        llm.close()
        yield item

    ask, item = WAYS[way]
    with opened("llama") as llm, pytest.raises(ValueError, match="closed"):
        list(ask(llm, source()))


@pytest.mark.parametrize("way", [*WAYS, "attach", "rollouts"])
def test_closing_from_another_thread(way):
    def work():
        if way in WAYS:
            ask, item = WAYS[way]
            list(ask(llm, itertools.repeat(item)))
        while way == "rollouts":
            cl.rollouts(llm, "Monday")
        with cl.attach(llm):
            while True:
                llm("Monday", max_tokens=100)

    for delay in (0.001, 0.01, 0.03, 0.1):
        with opened("llama") as llm:
            cl.Vocabulary.from_llama(llm)
            (timer := threading.Timer(delay, llm.close)).start()
            with pytest.raises(ValueError, match="closed"):
                work()
            timer.join()
            assert llm.model is None


def test_a_close_during_a_pass_frees_the_model_after_it():
    def close(_ids, logits):
        llm.close()
        seen.append(llm.model is not None)
        return logits

    seen = []
    with opened("llama") as llm:
        with pytest.raises(ValueError, match="closed"):
            list(cl.batch(llm, [REQUEST | {"logits_processor": [close]}] * 2))
        assert (seen, llm.model) == ([True], None)
