"""`rollouts`, against a toy model that is small enough to enumerate, and on real ones."""

import functools
import math
from collections import Counter

import numpy as np
import pytest
from common.assets import open_llama
from common.chains import last_logits
from support import definition, files
from support.loading import cached, text_of
from support.sampling import expected_distribution

import canonical_llama as cl
from canonical_llama._cache.own import OwnCache
from canonical_llama._cache.pool import Pool
from canonical_llama._native.host import Model

LENGTH = 3


def softmax(logits):
    weights = np.exp(logits.astype(float) - logits.max())
    return weights / weights.sum()


def logits_after(llm, ids):
    OwnCache(Model(llm)).rewind(0, 0)
    llm.eval(list(ids))
    return last_logits(llm)


class Enumerated:
    """Every output of up to LENGTH draws. Which are viable comes from the slow definition."""

    def __init__(self, llm, toy):
        self.llm, self.end = llm, llm.token_eos()
        self._canonical = toy.canonical_sequences(4 * LENGTH + 2)
        self._viable = {ids[:size] for ids in self._canonical for size in range(LENGTH + 1)}
        self.logits = functools.cache(lambda ids: logits_after(llm, (self.end, *ids)))

    def allowed(self, ids):
        return np.array(
            [*((*ids, token) in self._viable for token in range(self.end)), ids in self._canonical]
        )

    def conditioned(self, ids=()):
        """The model's probability of each output that masking permits."""
        if len(ids) == LENGTH or self.end in ids:
            return {ids: 1.0}
        step = softmax(self.logits(ids))
        return {
            output: step[token] * rest
            for token in np.flatnonzero(self.allowed(ids)).tolist()
            for output, rest in self.conditioned((*ids, token)).items()
        }

    def draws(self, rollout):
        return rollout.ids + (() if rollout.end_token is None else (rollout.end_token,))


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    tokenizer = definition.random_toy(1, "as", "gpt-2")
    path = files.write_model(tmp_path_factory.mktemp("toy") / "toy.gguf", tokenizer.tokenizer_fields())
    with open_llama(path) as llm:
        yield Enumerated(llm, tokenizer)


@pytest.mark.parametrize(
    "settings",
    [{}, {"temperature": 0.6}, {"top_k": 3, "temperature": 1.5}, {"min_p": 0.2}, {"top_p": 0.7}],
    ids=str,
)
def test_logprobs_are_exact(toy, settings):
    temperature = settings.get("temperature", 1)
    for rollout in cl.rollouts(toy.llm, [toy.end], n=40, max_tokens=LENGTH, seed=1, **settings):
        draws, log_weight = toy.draws(rollout), 0
        assert len(rollout.logprobs) == len(rollout.model_logprobs) == len(draws)
        for at, token in enumerate(draws):
            logits, allowed = toy.logits(draws[:at]), toy.allowed(draws[:at])
            expected = expected_distribution(logits, allowed, **settings)[token]
            assert rollout.logprobs[at] == pytest.approx(math.log(expected), abs=0.02)
            assert rollout.model_logprobs[at] == pytest.approx(math.log(softmax(logits)[token]), abs=0.02)
            log_weight += math.log(softmax(logits / temperature)[allowed].sum())
        assert rollout.log_weight == pytest.approx(log_weight, abs=0.03)


def test_weights_and_resampling_give_the_conditioned_distribution(toy):
    target = toy.conditioned()
    total = sum(target.values())

    def distance(batch, weigh):
        found = Counter()
        for rollout in batch:
            found[toy.draws(rollout)] += weigh(rollout.log_weight)
        assert found.keys() <= target.keys()
        return sum(abs(found[key] / found.total() - target[key] / total) for key in target) / 2

    plain, resampled = (
        cl.rollouts(toy.llm, [toy.end], n=12_800, max_tokens=LENGTH, seed=1, resample=resample)
        for resample in (False, True)
    )
    assert distance(plain, lambda _: 1) > 0.15
    assert distance(plain, math.exp) < 0.07
    assert distance(resampled, lambda _: 1) < 0.07
    for batch in (plain, resampled):
        assert np.mean([math.exp(each.log_weight) for each in batch]) == pytest.approx(total, rel=0.05)


def test_resampling_leaves_fewer_rollouts_stranded(toy):
    """One is stranded where most of what the model wants next is not allowed."""

    def stranded(rollout):
        draws = toy.draws(rollout)
        return any(
            softmax(toy.logits(draws[:at]))[toy.allowed(draws[:at])].sum() < 0.5
            for at in range(1, len(draws))
        )

    plain, resampled = (
        sum(
            map(
                stranded, cl.rollouts(toy.llm, [toy.end], n=640, max_tokens=LENGTH, seed=1, resample=resample)
            )
        )
        for resample in (False, True)
    )
    assert resampled < 0.75 * plain


@pytest.mark.parametrize("resample", [False, True])
@pytest.mark.parametrize("model", ["tiny", "tiny_spm", "recurrent", "hybrid"])
def test_each_rollout_is_canonical_and_has_its_own_context(request, model, resample):
    llm = request.getfixturevalue(model)
    batch = cl.rollouts(llm, "Go to the", n=6, max_tokens=6, seed=2, resample=resample)
    assert batch == cl.rollouts(llm, "Go to the", n=6, max_tokens=6, seed=2, resample=resample)
    assert len({rollout.ids for rollout in batch}) > 3
    for rollout in batch:
        assert [*rollout.prompt_ids, *rollout.ids] == llm.tokenize(f"Go to the{rollout.text}".encode())
        raw = softmax(logits_after(llm, rollout.prompt_ids + rollout.ids[:-1]))[rollout.ids[-1]]
        assert rollout.model_logprobs[len(rollout.ids) - 1] == pytest.approx(math.log(raw), abs=0.05)


def test_the_llamas_cache_is_left_alone(tiny):
    with cl.attach(tiny) as handle:
        expected = text_of(tiny("One, two.", max_tokens=8, temperature=0))
        chunks = tiny("One, two.", max_tokens=8, temperature=0, stream=True)
        first, before = text_of(next(chunks)), cached(tiny)
        cl.rollouts(tiny, "Other text", max_tokens=4)
        assert cached(tiny) == before
        assert first + "".join(map(text_of, chunks)) == expected
        assert handle.last.canonical


def test_an_adapter_is_applied(tmp_path, tiny):
    with open_llama(
        files.tiny_model("gpt-2"), lora_path=str(files.write_lora(tmp_path / "lora.gguf"))
    ) as llm:
        (rollout,) = cl.rollouts(llm, [262], n=1, max_tokens=1, seed=1)
        adapted, plain = (
            math.log(softmax(logits_after(each, [262]))[rollout.ids[0]]) for each in (llm, tiny)
        )
    assert rollout.model_logprobs[0] == pytest.approx(adapted, abs=0.02)
    assert adapted != pytest.approx(plain, abs=0.1)


def test_chat_messages_and_stops(smollm):
    messages = [
        {"role": "user", "content": "What is the capital of Italy?"},
        {"role": "assistant", "content": "Rome."},  # so that the reply is short whatever the rounding
        {"role": "user", "content": "What is the capital of France?"},
    ]
    (whole,) = cl.rollouts(smollm, messages, n=1, temperature=0)
    assert (whole.finish_reason, whole.end_token) == ("stop", smollm.token_eos())
    assert len(whole.logprobs) == len(whole.ids) + 1
    (cut,) = cl.rollouts(smollm, messages, n=1, temperature=0, stop="Par")
    assert (cut.text, cut.end_token) == (whole.text.partition("Par")[0], None)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"n": 0}, "n must"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"prompt": [10**6]}, "out of range"),
        ({"prompt": [1] * 512}, "exceed context window"),
    ],
)
def test_mistakes(tiny, settings, cause):
    with pytest.raises(ValueError, match=cause):
        cl.rollouts(tiny, **{"prompt": "a", **settings})


def test_a_control_token_in_a_rollout_is_reported(tmp_path):
    fields = definition.random_toy(1, "as", "gpt-2").tokenizer_fields()
    hidden = len(fields["tokens"])
    fields["tokens"], fields["token_type"] = [*fields["tokens"], "<|pause|>"], [*fields["token_type"], 3]
    with open_llama(files.write_model(tmp_path / "toy.gguf", fields)) as llm, pytest.warns(match="left out"):
        batch = cl.rollouts(llm, [llm.token_eos()], n=40, max_tokens=3, seed=1, temperature=3)
    for rollout in batch:
        places = [at for at, token in enumerate(rollout.ids) if token == hidden]
        assert [(event.kind, event.index) for event in rollout.exceptions] == [
            ("hidden_control", at) for at in places
        ]


def test_groups_are_drawn_in_one_batch(tiny, monkeypatch):
    passes, evaluate = [], Pool.evaluate
    monkeypatch.setattr(
        Pool, "evaluate", lambda pool, parts: (passes.append(len(parts)), evaluate(pool, parts))[1]
    )
    groups = cl.rollout_groups(tiny, [[262, number] for number in range(32)], n=1, max_tokens=4, seed=1)
    assert [group[0].prompt_ids for group in groups] == [(262, number) for number in range(32)]
    assert passes == [32] * 4
    assert cl.rollout_groups(tiny, []) == []
