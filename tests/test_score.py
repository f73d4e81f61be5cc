"""Exact probabilities under the canonical model."""

import math
from itertools import product

import pytest
from common.assets import open_llama
from common.chains import UNTRUNCATED
from support import definition, files
from support.loading import text_of

import canonical_llama as cl


@pytest.fixture(scope="module", params=[("as ", "gpt-2"), ("a \n", "llama-bpe"), ("aé ", None)], ids=str)
def toy(request, tmp_path_factory):
    toy = definition.random_toy(1, *request.param)
    path = files.write_model(tmp_path_factory.mktemp("toy") / "toy.gguf", toy.tokenizer_fields())
    with open_llama(path, n_threads=1, n_threads_batch=1, logits_all=True) as llm:
        yield toy, llm


def test_probabilities_add_up_to_one(toy):
    """Texts that end within two tokens, and all longer sequences, share the whole probability."""
    definition_, llm = toy
    vocab, end = cl.Vocabulary.from_llama(llm), llm.token_eos()

    def chances(ids):
        llm.reset()
        llm.eval([end, *ids])
        weights = [
            math.exp(logit) * vocab.cursor(ids).allows(t) for t, logit in enumerate(llm.scores[len(ids)])
        ]
        return [weight / sum(weights) for weight in weights]

    going = {(): 1.0}
    for _ in range(3):
        going = {
            (*ids, t): mass * p
            for ids, mass in going.items()
            for t, p in enumerate(chances(ids))
            if p and t != end
        }
    texts = ("".join(letters) for size in range(9) for letters in product(definition_.alphabet, repeat=size))
    short = [text for text in texts if len(definition_.encode(text)) < 3]
    ended = sum(math.exp(cl.score(llm, text, end=True).logprob) for text in short)
    assert ended > 0.001
    assert ended + sum(going.values()) == pytest.approx(1, abs=1e-4)


def test_scores_match_how_often_texts_are_generated(toy):
    _, llm = toy
    with cl.attach(llm, mode="sample"):
        responses = [llm([llm.token_eos()], max_tokens=3, seed=seed, **UNTRUNCATED) for seed in range(1500)]
        texts = [text_of(each) for each in responses if each["choices"][0]["finish_reason"] == "stop"]
        commonest = max(texts, key=texts.count)
        expected = 1500 * math.exp(cl.score(llm, commonest, end=True).logprob)
    assert abs(texts.count(commonest) - expected) < 4 * math.sqrt(expected)


def test_on_a_real_model(smollm):
    text = "Die Würde des Menschen 龘"
    result = cl.score(smollm, text)
    assert list(result.ids) == smollm.oracle.encode(text)
    assert result.logprob == pytest.approx(result.unconstrained_logprob - sum(result.log_z))
    assert result.perplexity < result.unconstrained_perplexity
    likely, unlikely = (
        cl.score(smollm, city, context="The capital of France is") for city in (" Paris", " Oslo")
    )
    assert likely.logprob > -2 > unlikely.logprob


def test_what_cannot_be_scored_is_refused(gpt2):
    with pytest.raises(ValueError, match="exceed the context"):
        cl.score(gpt2, "word " * 600)
    with pytest.raises(ValueError, match="no canonical tokens after this context"):
        cl.score(gpt2, "ern", context="the west")
