"""Models whose state cannot be trimmed."""

import numpy as np
import pytest
from common.chains import UNTRUNCATED, last_logits
from support.loading import batches_of, cached, kinds, script, text_of

import canonical_llama as cl

PROMPT = "One day, long after the rain had stopped and the river had gone down, we walked to the"


@pytest.fixture(params=["recurrent", "hybrid"])
def llm(request):
    model = request.getfixturevalue(request.param)
    model.reset()
    return model


def assert_state_is_that_of_its_ids(llm):
    ids = cached(llm)
    llm.eval([262])
    logits = last_logits(llm)
    llm.reset()
    llm.eval([*ids, 262])
    assert np.allclose(logits, last_logits(llm), atol=0.05)


@pytest.mark.parametrize("stream", [False, True])
def test_split_words_are_kept_without_reading_the_prompt_again(llm, stream):
    pieces = llm.oracle.ids(" west", "ern", " side", ",") * 20
    with cl.attach(llm, mode="rewrite") as handle, batches_of(llm) as batches:
        response = llm(
            llm.oracle.encode(PROMPT), max_tokens=60, logits_processor=script(*pieces), stream=stream
        )
        list(response)
        assert sum(map(len, handle._cache._checkpoints[0])) <= 2
    report = handle.last
    assert list(report.prompt_ids + report.ids) == llm.oracle.encode(PROMPT + " western side," * 20)
    assert not report.exceptions
    assert all(position >= len(report.prompt_ids) - 1 for position, _ in batches[2:])
    assert max(len(ids) for _, ids in batches) <= 48
    assert_state_is_that_of_its_ids(llm)


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
def test_healing_and_cutting_back(llm, mode):
    (western,) = llm.oracle.ids(" western")
    with cl.attach(llm, mode=mode) as handle, batches_of(llm) as batches:
        response = llm(
            PROMPT + " wes", max_tokens=3, logits_processor=script(western, 25, 11737), temperature=0
        )
    assert text_of(response) == "tern:"
    assert kinds(handle.last.exceptions) == ["cut_back"]
    assert cached(llm) == llm.oracle.encode(PROMPT + " western:")
    assert [position for position, _ in batches].count(0) == 1
    assert_state_is_that_of_its_ids(llm)


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize(
    "steering", [{}, {"logit_bias": {262: 1}}, {"logits_processor": script()}], ids=" ".join
)
def test_a_growing_chat_evaluates_only_what_is_new(llm, steering, mode):
    text = PROMPT * 4
    with cl.attach(llm, mode=mode) as handle:
        for turn in range(4):
            before, text = llm.n_tokens, text + "\nUser: tell me more.\nAssistant:"
            with batches_of(llm) as batches:
                text += text_of(llm(text, max_tokens=12, seed=turn, **UNTRUNCATED, **steering))
            assert min(position for position, _ in batches) == before == handle.last.cached_tokens
            assert cached(llm) == llm.oracle.encode(text)[: llm.n_tokens]


def test_cached_tokens_are_not_claimed_when_the_prompt_is_read_again(llm):
    with cl.attach(llm) as handle:
        llm(PROMPT + " river", max_tokens=2)
        llm(PROMPT[:40] + "!", max_tokens=2)
    assert handle.last.cached_tokens == 0
