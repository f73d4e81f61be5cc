"""What real models generate goes back through llama.cpp's tokenizer unchanged."""

import contextlib
from itertools import islice

import pytest
from common.chains import UNTRUNCATED
from common.prompts import CAPITALS, CONVERSATIONS, FOREIGN
from support.loading import cached, kinds, script, streamed, text_of

import canonical_llama as cl
from canonical_llama._native.host import Model
from canonical_llama._prompts.chat import chat_ids


def stock_or(llm, mode):
    return cl.attach(llm, mode=mode) if mode else contextlib.nullcontext()


def round_trips(llm, prompt_ids, response):
    """The cache holds the tokens that the model really used, perhaps without the last."""
    host, context = llm.oracle, cached(llm)
    expected = host.encode(host.decode(prompt_ids) + text_of(response).encode())
    return len(expected) == response["usage"]["total_tokens"] and context == expected[: len(context)]


def first_failure(llm, mode, seeds):
    with stock_or(llm, mode) as handle:
        for prompt in FOREIGN:
            for seed in seeds:
                response = llm(prompt, max_tokens=14, seed=seed, **UNTRUNCATED)
                hidden = handle and "hidden_control" in kinds(handle.last.exceptions)
                if not hidden and not round_trips(llm, llm.oracle.encode(prompt), response):
                    return prompt, seed
    return None


@pytest.mark.parametrize("model", ["smollm", "gpt2"])
def test_completions_round_trip_only_when_attached(request, model):
    llm = request.getfixturevalue(model)
    assert not first_failure(llm, "sample", range(2))
    assert not first_failure(llm, "rewrite", range(2, 4))
    assert first_failure(llm, None, range(4))


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
def test_chat_replies_round_trip(smollm, mode):
    with cl.attach(smollm, mode=mode) as handle:
        for seed in range(12):
            messages = [{"role": "user", "content": FOREIGN[seed % len(FOREIGN)]}]
            response = smollm.create_chat_completion(messages, max_tokens=14, seed=seed, **UNTRUNCATED)
            assert len(handle.last.ids) == response["usage"]["completion_tokens"]
            assert round_trips(smollm, chat_ids(Model(smollm), messages), response)


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize("language", CONVERSATIONS)
def test_no_cached_token_is_evaluated_again_in_a_chat(smollm, language, mode):
    messages = []
    with cl.attach(smollm, mode=mode) as handle:
        for seed, question in enumerate(CONVERSATIONS[language]):
            before = smollm.n_tokens
            messages.append({"role": "user", "content": question})
            reply = smollm.create_chat_completion(messages, max_tokens=48, seed=seed, **UNTRUNCATED)
            messages.append(reply["choices"][0]["message"])
            assert seed == 0 or handle.last.cached_tokens == before


def test_observe_and_sample_agree_up_to_the_first_rejection(gpt2):
    rejections = 0
    for seed, prompt in enumerate(FOREIGN):
        reports = []
        for mode in ("observe", "sample"):
            gpt2.reset()
            gpt2.set_seed(seed)
            with cl.attach(gpt2, mode=mode) as handle:
                list(islice(gpt2.generate(gpt2.oracle.encode(prompt), temp=1, top_k=0, top_p=1, min_p=0), 24))
            reports.append(handle.last)
        observed, sampled = reports
        first = observed.rejections[0].index if observed.rejections else 24
        assert observed.ids[:first] == sampled.ids[:first]
        if observed.rejections:
            rejections += 1
            assert (sampled.rejections[0].index, sampled.rejections[0].tokens[0]) == (
                first,
                observed.ids[first],
            )
    assert rejections


def test_rewrite_keeps_the_word_that_masking_changes(smollm):
    stock = text_of(smollm(CAPITALS, max_tokens=8, temperature=0, stop="\n"))
    with cl.attach(smollm, mode="rewrite") as handle:
        response = smollm(CAPITALS, max_tokens=8, temperature=0, stop="\n")
        assert text_of(response) == stock == " hanzi"
        assert "rewritten" in kinds(handle.last.rewrites)
        assert round_trips(smollm, smollm.oracle.encode(CAPITALS), response)
    with cl.attach(smollm, mode="sample") as handle:
        assert text_of(smollm(CAPITALS, max_tokens=8, temperature=0, stop="\n")) != " hanzi"
        assert "mostly_rejected" in kinds(handle.last.exceptions)


def test_greedy_rewrite_has_the_stock_text_through_the_first_conflict(smollm):
    host, conflicts = smollm.oracle, 0
    for word in ("HANZI", "KAZUMBE", "OKTAVIUS", "ZWETSCHGE", "YILDIRIM", "NKEMELU"):
        prompt = host.encode(CAPITALS.replace("HANZI", word))
        smollm.reset()
        with cl.attach(smollm, mode="observe") as handle:
            smollm(prompt, max_tokens=6, temperature=0)
        if handle.last.rejections:
            conflicts += 1
            stock = host.join(handle.last.ids[: handle.last.rejections[0].index + 1]).decode()
            smollm.reset()
            with cl.attach(smollm, mode="rewrite"):
                assert text_of(smollm(prompt, max_tokens=9, temperature=0)).startswith(stock)
    assert conflicts


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_length_limit_cuts_back_to_a_canonical_end(gpt2, mode, stream):
    prompt, tokens = gpt2.oracle.encode("Dragon"), [25, 11737, 246]  # a colon, and 龘 in two parts
    with cl.attach(gpt2, mode=mode) as handle:
        response = gpt2(prompt, max_tokens=2, logits_processor=script(*tokens), stream=stream)
        assert (streamed(response) if stream else text_of(response)) == ":"
        assert handle.last.ids == (25,)
        assert kinds(handle.last.exceptions) == ["cut_back"]
        assert cached(gpt2) == [*prompt, 25]
        assert stream or response["usage"]["completion_tokens"] == 1
        assert text_of(gpt2(prompt, max_tokens=3, logits_processor=script(*tokens))) == ":龘"


def test_a_full_context_cuts_back_too(tiny):
    prompt = [262] * 510
    with cl.attach(tiny, mode="sample") as handle:
        response = tiny(prompt, max_tokens=None, logits_processor=script(25, 11737))
    assert (handle.last.ids, response["choices"][0]["finish_reason"]) == ((25,), "length")


def test_generation_ends_only_where_the_sequence_is_canonical(gpt2):
    end = gpt2.token_eos()
    with cl.attach(gpt2, mode="sample") as handle:
        gpt2([64], max_tokens=3, temperature=0, logits_processor=script(198, 198, end))
        assert handle.last.rejections[0].tokens[0] == end
        assert len(handle.last.ids) == 3
    with cl.attach(gpt2, mode="rewrite") as handle:
        gpt2([64], max_tokens=9, temperature=0, logits_processor=script(198, 198, end))
        assert (handle.last.ids, cached(gpt2)) == ((628,), [64, 628])


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
def test_strict_rule_is_canonical_after_every_token(gpt2, mode):
    prompt = gpt2.oracle.encode(FOREIGN[-1])
    with cl.attach(gpt2, rule="strict", mode=mode) as handle:
        gpt2(prompt, max_tokens=16, seed=1, **UNTRUNCATED)
    ids = handle.last.ids
    assert ids
    assert all(gpt2.oracle.is_canonical([*prompt, *ids[:size]]) for size in range(len(ids) + 1))
