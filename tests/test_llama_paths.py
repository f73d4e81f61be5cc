"""Every way in which a `Llama` is used."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import llama_cpp
import numpy as np
import pytest
from common import assets
from common.assets import open_llama
from common.chains import UNTRUNCATED
from common.prompts import FOREIGN
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding
from support.loading import cached, kinds, script, streamed, text_of

import canonical_llama as cl

MODES = pytest.mark.parametrize("mode", ["sample", "rewrite"])
WILD = {"max_tokens": 20, "seed": 3, **UNTRUNCATED}


def afresh(llm, *args, **settings):
    """Logits depend slightly on how the prompt was batched."""
    llm.reset()
    return llm(*args, **settings)


@MODES
def test_streams_match_whole_responses(gpt2, mode):
    with cl.attach(gpt2, mode=mode) as handle:
        for prompt in FOREIGN[::3]:
            whole, ids = text_of(afresh(gpt2, prompt, **WILD)), handle.last.ids
            assert streamed(afresh(gpt2, prompt, stream=True, **WILD)) == whole
            assert handle.last.ids == ids


def test_chat_streams_and_handlers_that_make_several_completions(smollm, monkeypatch):
    messages = [{"role": "user", "content": FOREIGN[0]}]
    with cl.attach(smollm) as handle:
        text = streamed(smollm.create_chat_completion(messages, stream=True, **WILD))
        assert smollm.oracle.join(handle.last.ids).decode().endswith(text)

        def twice(*, llama, **_request):
            for prompt in FOREIGN[:2]:
                yield from llama.create_completion(prompt, max_tokens=3, temperature=0, stream=True)

        monkeypatch.setattr(smollm, "chat_handler", twice)
        list(smollm.create_chat_completion(messages))
        assert len(handle.last.ids) == 6


@MODES
def test_generate_yields_final_tokens_and_can_be_continued(gpt2, mode):
    the, west, ern, western, side = gpt2.oracle.ids("the", " west", "ern", " western", " side")
    with cl.attach(gpt2, mode=mode) as handle:
        ids = list(islice(gpt2.generate([the], temp=0, logits_processor=script(west, ern, side)), 3))
        assert (ids[0] == western) == (mode == "rewrite")
        assert list(handle.last.ids) == ids
        assert cached(gpt2) == [the, *ids[:-1]]
        more = list(islice(gpt2.generate(ids[-1:], reset=False, temp=0), 2))
        assert gpt2.oracle.is_canonical([the, *ids, *more])


@MODES
def test_tokens_sent_into_generate_follow_the_last_one_yielded(gpt2, mode):
    the, comma, west, ern = gpt2.oracle.ids("the", ",", " west", "ern")
    with cl.attach(gpt2, mode=mode):
        tokens = gpt2.generate([the], temp=0)
        first = next(tokens)
        assert tokens.send([comma, west]) != ern
        assert cached(gpt2)[:4] == [the, first, comma, west]


def test_a_hand_written_loop_of_sample_and_eval(gpt2):
    def loop():
        gpt2.reset()
        gpt2.set_seed(5)
        gpt2.eval(gpt2.oracle.encode(FOREIGN[2]))
        for _ in range(30):
            gpt2.eval([gpt2.sample(temp=1, top_k=0, top_p=1, min_p=0)])
        return cached(gpt2)

    with cl.attach(gpt2):
        ids = loop()
        assert loop() == ids
        assert len({gpt2.sample(temp=2, top_k=0, top_p=1, min_p=0) for _ in range(10)}) > 3
    cursor = cl.Vocabulary.from_llama(gpt2).cursor()
    for token in ids:
        cursor.push(token)


@MODES
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("stop", "text", "count", "reported"), [(" side", " western", 1, False), ("ern si", " west", 1, True)]
)
def test_stop_strings(gpt2, stop, text, count, reported, stream, mode):
    with cl.attach(gpt2, mode=mode) as handle:
        steer = script(*gpt2.oracle.ids(" western", " side"))
        response = gpt2([262], stop=["never", stop], stream=stream, logits_processor=steer)
        assert (streamed(response) if stream else text_of(response)) == text
        assert len(handle.last.ids) == count
        assert kinds(handle.last.exceptions) == ["stop_string"] * reported


def test_stopping_criteria(gpt2):
    criteria = llama_cpp.StoppingCriteriaList([lambda ids, _logits: len(ids) >= 4])
    with cl.attach(gpt2):
        response = gpt2([262], temperature=0, stopping_criteria=criteria)
    assert (response["usage"]["total_tokens"], response["choices"][0]["finish_reason"]) == (4, "stop")


@MODES
@pytest.mark.parametrize("echo", [False, True])
def test_logprobs_line_up_with_the_text(smollm_with_logits, echo, mode):
    llm, prompt = smollm_with_logits, "Monday, Tuesday, Wednesday, "
    steer = [*llm.oracle.ids(" Thursday", " west", "ern"), *llm.oracle.encode(" 龘")]
    with cl.attach(llm, mode=mode) as handle:
        settings = {"max_tokens": 8, "temperature": 0, "logprobs": 2, "echo": echo}
        choice = afresh(llm, prompt, logits_processor=script(*steer), **settings)["choices"][0]
        logprobs, whole = choice["logprobs"], prompt * (not echo) + choice["text"]
        assert "".join(logprobs["tokens"]) == choice["text"]
        assert all(map(whole.startswith, logprobs["tokens"], logprobs["text_offset"]))
        ids, count = llm.oracle.encode(whole), len(handle.last.ids)
        chunks = afresh(llm, prompt, logits_processor=script(*steer), stream=True, **settings)
        streamed_values = [c["choices"][0]["logprobs"]["token_logprobs"][0] for c in list(chunks)[:-1]]
    llm.reset()
    llm.eval(ids)
    expected = [
        llm.logits_to_logprobs(llm.scores[at - 1])[ids[at]] for at in range(len(ids) - count, len(ids))
    ]
    assert logprobs["token_logprobs"][-count:] == pytest.approx(expected, abs=0.5)
    assert streamed_values == pytest.approx(expected, abs=0.5)


def test_bias_and_processors_work_together(gpt2):
    cat, dog = gpt2.oracle.ids(" cat", " dog")
    with cl.attach(gpt2):
        assert (
            text_of(gpt2([262], max_tokens=2, logit_bias={dog: 40}, logits_processor=script(cat)))
            == " cat dog"
        )


@pytest.mark.parametrize(
    "penalty", [{"repeat_penalty": 1.8}, {"frequency_penalty": 2.0}, {"presence_penalty": 9.0}]
)
def test_penalties_act_as_in_stock(gpt2, penalty):
    prompt, settings = gpt2.oracle.encode("no no no no no no"), {"max_tokens": 12, "temperature": 0}
    stock = text_of(afresh(gpt2, prompt, **settings, **penalty))
    with cl.attach(gpt2):
        assert (
            text_of(afresh(gpt2, prompt, **settings, **penalty)) == stock != text_of(gpt2(prompt, **settings))
        )


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_sees_allowed_tokens_and_steers_to_its_target(smollm_with_logits, version):
    llm, surprise = smollm_with_logits, {}
    prompt = llm.oracle.encode(FOREIGN[0])
    with cl.attach(llm) as handle:
        for tau in (1, 8):
            response = llm(
                prompt,
                max_tokens=40,
                seed=1,
                mirostat_mode=version,
                mirostat_tau=tau,
                logprobs=0,
                logit_bias={2: -100},
            )
            assert llm.oracle.is_canonical([*prompt, *handle.last.ids])
            surprise[tau] = -np.mean(response["choices"][0]["logprobs"]["token_logprobs"])
    assert surprise[8] > surprise[1] + 1


@MODES
def test_a_draft_model_saves_evaluations(mode):
    prompt, draft = (
        "one two three four. one two three four. one two",
        LlamaPromptLookupDecoding(num_pred_tokens=4),
    )
    with open_llama(assets.smollm(), draft_model=draft, n_ctx=256) as llm, cl.attach(llm, mode=mode):
        calls, evaluate = [], llm.eval
        llm.eval = lambda ids: (calls.append(ids), evaluate(ids))
        assert text_of(llm(prompt, max_tokens=12, temperature=0)).startswith(
            " three four. one two three four."
        )
        assert len(calls) < 9
        text = text_of(llm(FOREIGN[0], **WILD))
        assert cached(llm) == llm.tokenize((FOREIGN[0] + text).encode())[: llm.n_tokens]


def test_llama_cache_and_saved_states(gpt2, monkeypatch):
    monkeypatch.setattr(gpt2, "cache", llama_cpp.LlamaRAMCache())
    with cl.attach(gpt2) as handle:
        first = FOREIGN[0] + text_of(afresh(gpt2, FOREIGN[0], **WILD))
        state, size = gpt2.save_state(), gpt2.n_tokens
        gpt2("Something else", max_tokens=2)
        expected = text_of(gpt2(first + " und", max_tokens=5, temperature=0))
        assert handle.last.cached_tokens == size
        gpt2.cache = None
        gpt2("Something else", max_tokens=2)
        gpt2.load_state(state)
        assert text_of(gpt2(first + " und", max_tokens=5, temperature=0)) == expected
        assert handle.last.cached_tokens == size


@MODES
def test_an_abandoned_stream_does_not_disturb_the_next_call(gpt2, mode):
    with cl.attach(gpt2, mode=mode) as handle:
        expected = text_of(afresh(gpt2, FOREIGN[1], **WILD))
        abandoned = gpt2(FOREIGN[0], stream=True, **WILD)
        next(abandoned)
        current = afresh(gpt2, FOREIGN[1], stream=True, **WILD)
        start = streamed([next(current)])
        abandoned.close()
        assert start + streamed(current) == expected
        assert gpt2.oracle.join(handle.last.ids).decode().endswith(expected)


def test_two_llamas_in_two_threads(smollm, gpt2):
    def texts(llm):
        with cl.attach(llm):
            return [text_of(afresh(llm, prompt, **{**WILD, "max_tokens": 5})) for prompt in FOREIGN[:2]]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(texts, [smollm, gpt2]))
    assert together == [texts(smollm), texts(gpt2)]


def test_detach_restores_stock_exactly(gpt2):
    before, attributes = text_of(afresh(gpt2, FOREIGN[0], **WILD)), set(vars(gpt2))
    handle = cl.attach(gpt2)
    assert handle.last is None
    assert text_of(afresh(gpt2, FOREIGN[0], **WILD)) != before
    with pytest.raises(dataclasses.FrozenInstanceError):
        handle.last.checks = 0
    handle.detach()
    handle.detach()
    assert (text_of(afresh(gpt2, FOREIGN[0], **WILD)), set(vars(gpt2))) == (before, attributes)


def test_a_pickled_llama_comes_back_detached(tiny):
    with cl.attach(tiny):
        copy = pickle.loads(pickle.dumps(tiny))
    cl.attach(copy).detach()
    assert "generate" not in vars(copy)


def test_long_pieces_are_returned_whole(gpt2):
    (rule,) = gpt2.oracle.ids("-" * 64)
    with cl.attach(gpt2):
        assert text_of(gpt2([64], max_tokens=1, logits_processor=script(rule))) == "-" * 64


def test_a_hidden_control_token_is_reported(smollm):
    with cl.attach(smollm) as handle:
        assert text_of(smollm([99], max_tokens=1, logits_processor=script(1))) == ""
    assert kinds(handle.last.exceptions) == ["hidden_control"]


def test_image_positions_are_taken_as_given(gpt2):
    """A multimodal handler advances `n_tokens` past an image, and leaves whatever ids were there."""
    gpt2.reset()
    gpt2.eval(gpt2.oracle.encode("a b c d and to the west"))
    gpt2.input_ids[1:4] = [-7, 2**30, 11737]
    with cl.attach(gpt2) as handle:
        gpt2(cached(gpt2), max_tokens=1, logits_processor=script(*gpt2.oracle.ids("ern")))
    assert handle.last.rejections[0].tokens[0] == gpt2.oracle.ids("ern")[0]
    gpt2.reset()


def test_generate_says_so_if_it_is_stopped_inside_a_character(tiny):
    def is_inside_a_character(ids, _logits=None):
        return tiny.detokenize(list(ids)).decode(errors="replace").endswith("\ufffd")

    with cl.attach(tiny, mode="sample") as handle:
        tiny.set_seed(1)
        tokens = tiny.generate(
            [64], temp=1, top_k=0, top_p=1, min_p=0, stopping_criteria=is_inside_a_character
        )
        assert is_inside_a_character(list(tokens))
    assert kinds(handle.last.exceptions) == ["cut_short"]


def test_generate_holds_back_half_a_character_that_a_processor_chose(tiny):
    with cl.attach(tiny) as handle:
        tokens = tiny.generate(
            [64], logits_processor=script(11737), stopping_criteria=lambda ids, _: len(ids) > 1
        )
        assert list(tokens) == []
    assert [(event.kind, event.tokens) for event in handle.last.exceptions] == [("cut_back", (11737,))]
    assert handle.last.canonical


def test_echoed_logprobs_cover_special_tokens_and_are_plain(smollm_with_logits):
    with cl.attach(smollm_with_logits):
        choice = smollm_with_logits("<|im_start|>a<|im_end|>b.", max_tokens=1, echo=True, logprobs=1)[
            "choices"
        ][0]
    assert "".join(choice["logprobs"]["tokens"]) == choice["text"]
    assert set(map(type, choice["logprobs"]["tokens"])) == {str}
