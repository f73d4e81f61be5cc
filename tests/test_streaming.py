"""Asking which tokens are final never changes them."""

import numpy as np
import pytest
from support.loading import streamed, text_of

import canonical_llama as cl


def west_then_ern(llm):
    west, ern = llm.oracle.ids(" west", "ern")
    tokens = np.arange(llm.n_vocab())

    def process(ids, logits):
        if ids[-1] == west:
            return np.where(tokens == ern, logits, -np.inf)
        return logits + 60 * (tokens == (llm.token_eos() if ids[-1] == ern else west))

    return [process]


@pytest.mark.parametrize("stream", [False, True])
def test_a_processor_that_constrains_late_still_gets_canonical_ids(tiny, stream):
    with cl.attach(tiny, mode="sample") as handle:
        reply = tiny(tiny.oracle.encode("Go"), logits_processor=west_then_ern(tiny), stream=stream)
        assert (streamed(reply) if stream else text_of(reply)) == " western"
    assert list(handle.last.ids) == tiny.oracle.ids(" western")
    assert not handle.last.exceptions


@pytest.mark.parametrize("settings", [{}, {"repeat_penalty": 1.3}], ids=str)
def test_sample_without_processors_yields_each_token_before_the_next_pass(tiny, settings):
    prompt = tiny.oracle.encode("Go")
    with cl.attach(tiny, mode="sample"):
        tiny.reset()
        for count, _ in zip(range(12), tiny.generate(prompt, **settings), strict=False):
            assert tiny.n_tokens == len(prompt) + count
