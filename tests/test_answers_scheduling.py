"""What the scheduler and the pool do for jobs of every kind."""

import contextlib
import random

import llama_cpp
from support.architectures import checked_draws, opened

import canonical_llama as cl
from canonical_llama._cache.pool import Pool
from canonical_llama._native.batches import Batch, NoRoom
from canonical_llama._native.host import Model


def test_a_pool_asks_for_flash_attention_although_its_llama_has_none(tiny, monkeypatch):
    asked, create = [], llama_cpp.llama_init_from_model
    monkeypatch.setattr(
        llama_cpp,
        "llama_init_from_model",
        lambda model, params: asked.append(params) or create(model, params),
    )
    with contextlib.closing(Pool(Model(tiny), 2, 256, 128)):
        [params] = asked
    if hasattr(params, "flash_attn_type"):
        assert tiny.context_params.flash_attn_type == llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        assert params.flash_attn_type == llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO
    else:
        assert params.flash_attn != llama_cpp.llama_supports_gpu_offload()


def test_a_hybrid_model_with_a_window_makes_room_and_tries_again(monkeypatch):
    refusals, evaluate = [], Batch.evaluate

    def watched(batch):
        try:
            evaluate(batch)
        except NoRoom as error:
            refusals.append(error)
            raise

    monkeypatch.setattr(Batch, "evaluate", watched)
    rng = random.Random(0)
    shared = rng.choices(range(1000, 9000), k=1005)
    requests = [  # the later ones go back to the state that the first one saved
        {"prompt": shared + rng.choices(range(1000, 9000), k=30), "max_tokens": 10 + 3 * at, "seed": at}
        for at in range(16)
    ]
    window = {"lfm2.attention.sliding_window": 512}
    with opened("lfm2", n_ctx=2048, n_batch=512, kv_overrides=window) as llm, checked_draws(llm):
        results = list(cl.batch(llm, requests))
    assert [result.error for result in results] == [None] * 16
    assert 0 < len(refusals) < 30
