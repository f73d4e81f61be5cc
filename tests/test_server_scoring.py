"""Scoring a prompt through `canonical-llama serve`, as evaluation harnesses do."""

import numpy as np
import pytest
from common import assets
from common.assets import open_llama
from scipy.special import log_softmax
from support import files
from support.api import WEEKDAYS, client_fixture

client = client_fixture()


def harness_scores(client, model, prompts, **fields):
    """The request of lm-evaluation-harness's `local-completions`, and the part of the reply that it reads."""
    fields = {"temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True} | fields
    reply = client.completions.create(model=model, prompt=prompts, **fields)
    assert [choice.index for choice in reply.choices] == list(range(len(prompts)))
    kept = slice(1, -1 if fields["max_tokens"] else None)
    for choice in reply.choices:
        scores, tops = choice.logprobs.token_logprobs[kept], choice.logprobs.top_logprobs[kept]
        yield scores, [score == max(top.values()) for score, top in zip(scores, tops, strict=True)]


@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("model", ["smol", "tiny"])
def test_a_scored_prompt_gets_the_models_own_scores(client, model, max_tokens):
    texts = [
        "The capital of Germany is Ber",  # healing would respell it
        WEEKDAYS,
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello! How can I help you today?",  # it ends
        "北京是中国的首都，鑫淼犇",  # tokens that are parts of characters
    ]
    path = assets.smollm() if model == "smol" else files.tiny_model("llama-spm")
    with open_llama(
        path, n_ctx=256, n_threads=1, n_threads_batch=1, logits_all=True, flash_attn=True
    ) as stock:
        prompts = [stock.tokenize(text.encode(), special=True) for text in texts]  # with BOS, for tiny
        by_ids = harness_scores(client, model, prompts, max_tokens=max_tokens)
        by_text = harness_scores(client, model, texts, max_tokens=max_tokens)
        for ids, (scores, greedy), (of_text, _) in zip(prompts, by_ids, by_text, strict=True):
            stock.reset()
            stock.eval(ids)
            rows = log_softmax(stock.scores[: len(ids) - 1].astype(float), axis=1)
            expected = rows[np.arange(len(rows)), ids[1:]]
            # A quantized model's rounding depends on how the prompt is split into batches.
            assert scores == pytest.approx(expected, abs=0.3)
            assert of_text == pytest.approx(expected[model == "tiny" :], abs=0.3)
            second, best = np.sort(rows)[:, -2:].T
            agrees = greedy == (rows.argmax(axis=1) == ids[1:])
            assert agrees[best - second > 0.3].all()


def test_echo_with_no_tokens_gives_the_prompt(client):
    reply = client.completions.create(model="smol", prompt=WEEKDAYS, echo=True, max_tokens=0)
    assert (reply.choices[0].text, reply.usage.completion_tokens) == (WEEKDAYS, 0)
