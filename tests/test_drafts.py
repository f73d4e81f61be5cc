"""A draft model or a prediction changes how many passes a reply takes, and nothing else."""

import contextlib
import json
import random

import pytest
from common import assets
from common.assets import open_llama
from common.chains import UNTRUNCATED
from common.llama_server import free_port
from common.messages import record
from support import files
from support.command import run
from support.loading import batches_of, streamed, text_of
from support.serving import serving

import canonical_llama as cl
from canonical_llama._cache.context import FailedPass
from canonical_llama._cache.draft import DraftPool
from canonical_llama._cache.pool import Pool
from canonical_llama._grammars.grammar import for_schema

SCHEMA = record(name={"type": "string", "maxLength": 40}, tags={"type": "array", "items": {"enum": [1, 22]}})
CONSTRAINTS = [{}, {}, {"grammar": for_schema(SCHEMA, "schema")}, {"regex": "[a-z ]{20,60}"}]
PROMPTS = ["The capital of Germany is Berl", "Dear ", "one two one two one", "日本"]
SHAPINGS = [{"temperature": 0}, {"temperature": 0.8}, UNTRUNCATED, {"mirostat_mode": 2}]


@pytest.fixture
def cheap_drafts(monkeypatch):
    """A tiny draft is no smaller than its model, so it would otherwise never be asked."""
    costs_for = DraftPool._costs_for

    def cheap(pool, target):
        costs = costs_for(pool, target)
        costs.draft_step, costs.draft_token, costs.draft_agreement = 0.01, 0, 0.9
        return costs

    monkeypatch.setattr(DraftPool, "_costs_for", cheap)


@pytest.fixture(scope="module")
def drafts(tmp_path_factory, tiny):
    """The model itself, a noisy copy of it, and a stranger."""
    noisy = files.write_model(
        tmp_path_factory.mktemp("draft") / "noisy.gguf", files.tokenizer_of("gpt-2"), noise=0.1
    )
    paths = {"noisy": noisy, "stranger": files.tiny_model("gpt-2", "window")}
    with contextlib.ExitStack() as stack:
        yield {"same": tiny} | {name: stack.enter_context(open_llama(path)) for name, path in paths.items()}


def outcomes(llm, requests, **options):
    found = []
    with cl.attach(llm, **options) as handle, batches_of(llm) as batches:
        for request in requests:
            llm.reset()
            reply = llm.create_completion(**request)
            found.append((streamed(reply) if request.get("stream") else text_of(reply), handle.last))
    return found, len(batches)


def random_requests(seed, count):
    rng = random.Random(seed)
    return [
        {
            **rng.choice(SHAPINGS),
            **CONSTRAINTS[number % len(CONSTRAINTS)],
            **rng.choice([{}, {}, {"repeat_penalty": 1.2}, {"stop": ["e t"]}, {"logit_bias": {262: 6}}]),
            "prompt": rng.choice(PROMPTS),
            "max_tokens": rng.choice([3, 24]),
            "seed": rng.randrange(1000),
            "stream": rng.random() < 0.3,
        }
        for number in range(count)
    ]


@pytest.mark.parametrize("mode", ["rewrite", "sample", "observe"])
def test_any_draft_gives_the_same_ids_and_report(tiny, drafts, cheap_drafts, mode):
    requests = random_requests(mode, 12)
    expected, plain_passes = outcomes(tiny, requests, mode=mode)
    passes = {}
    for name, draft in drafts.items():
        found, passes[name] = outcomes(tiny, requests, mode=mode, draft=draft)
        assert found == expected, name
    assert passes["same"] < 0.6 * plain_passes
    assert passes["same"] <= passes["noisy"] < passes["stranger"]


def test_a_draft_on_sentencepiece_with_a_thought(cheap_drafts):
    path = files.tiny_model_with_template("qwen3-spm", assets.templates()["Qwen-Qwen3-0.6B"], "llama-spm")
    request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 48, "seed": 1}
    with open_llama(path) as llm:
        found = []
        for draft in (None, path):
            with cl.attach(llm, draft=draft) as handle, batches_of(llm) as batches:
                llm.reset()
                reply = llm.create_chat_completion(**request, response_format={"type": "json_object"})
            found.append((reply["choices"], handle.last, len(batches)))
    assert found[0][:2] == found[1][:2]
    assert found[1][2] < found[0][2]


@pytest.fixture
def draft_passes(monkeypatch):
    passes = []
    monkeypatch.setattr(DraftPool, "_decode", lambda *given: passes.append(1) or Pool._decode(*given))
    return passes


def test_a_draft_stands_aside_when_passes_are_full(tiny, monkeypatch, draft_passes, cheap_drafts):
    costs_for = DraftPool._costs_for

    def a_tenth(pool, target):
        costs = costs_for(pool, target)
        costs.draft_step = 0.1
        return costs

    monkeypatch.setattr(DraftPool, "_costs_for", a_tenth)
    requests = [{"prompt": "Hello", "max_tokens": 12, "seed": seed} for seed in range(16)]
    expected = [result.report.ids for result in cl.batch(tiny, requests, 16)]
    assert [result.report.ids for result in cl.batch(tiny, requests, 16, draft=tiny)] == expected
    crowded = len(draft_passes)
    assert [result.report.ids for result in cl.batch(tiny, requests, 2, draft=tiny)] == expected
    assert crowded < 16 < len(draft_passes) / 4


def test_a_draft_that_knows_nothing_is_never_asked(smollm, tmp_path, draft_passes):
    tokenizer = files.tokenizer_of(assets.smollm())
    with cl.attach(smollm, draft=files.write_model(tmp_path / "random.gguf", tokenizer)):
        assert text_of(smollm("One, two, three,", max_tokens=6, temperature=0)).startswith(" four")
    assert not draft_passes


def test_vocabularies_may_differ_in_tokens_that_are_not_text(tiny, cheap_drafts):
    request = {"prompt": "Hello", "max_tokens": 12, "seed": 1, "logit_bias": {50257: 12}}
    with open_llama(files.tiny_model_with_added_tokens()) as larger:
        expected, _ = outcomes(larger, [request])
        assert 50257 in expected[0][1].ids
        assert outcomes(larger, [request], draft=tiny)[0] == expected
        request = request | {"logit_bias": None}
        assert outcomes(tiny, [request], draft=larger)[0] == outcomes(tiny, [request])[0]


def test_what_cannot_draft_is_refused_with_its_cause(tiny, tiny_spm, recurrent, hybrid, tmp_path):
    tokenizer = files.tokenizer_of("gpt-2")
    tokenizer["tokens"][1000:1002] = tokenizer["tokens"][1001:999:-1]
    swapped = files.write_model(tmp_path / "swapped.gguf", tokenizer)
    for llm, draft, error, cause in [
        (tiny, tiny_spm, ValueError, "another vocabulary: 32,000 tokens, against the model's 50,257"),
        (tiny, swapped, ValueError, "another vocabulary: its token 1000 is"),
        (tiny, recurrent, ValueError, "the draft is recurrent"),
        (hybrid, tiny, ValueError, "the model is recurrent"),
        (tiny, "missing.gguf", FileNotFoundError, "missing.gguf"),
        (tiny, 3, TypeError, "draft must be a Llama"),
    ]:
        with pytest.raises(error, match=cause):
            cl.attach(llm, draft=draft)
        assert "create_completion" not in vars(llm)
        with pytest.raises(error, match=cause):
            list(cl.batch(llm, [], draft=draft))


def test_a_refused_draft_leaves_the_llama_attached_as_it_was(tiny):
    with cl.attach(tiny) as handle:
        with pytest.raises(FileNotFoundError):
            cl.attach(tiny, draft="missing.gguf")
        tiny("Hello", max_tokens=2)
        assert handle.last.ids


def test_a_llama_without_weights_is_no_draft(tiny):
    with open_llama(tiny.model_path, vocab_only=True) as draft, pytest.raises(ValueError, match="vocab_only"):
        cl.attach(tiny, draft=draft)


def test_a_reply_goes_on_without_a_draft_whose_pass_fails(tiny, cheap_drafts, monkeypatch):
    request, tries = {"prompt": "Hello", "max_tokens": 12, "seed": 1}, []

    def failing(*_):
        tries.append(1)
        raise FailedPass("out of memory")

    expected, plain = outcomes(tiny, [request])
    with cl.attach(tiny, draft=tiny), batches_of(tiny) as batches:
        with monkeypatch.context() as patch:
            patch.setattr(DraftPool, "_decode", failing)
            assert text_of(tiny(**request)) == expected[0][0]
        assert len(tries) == 1
        batches.clear()
        assert text_of(tiny(**request)) == expected[0][0]
        assert len(batches) < plain


def test_a_reply_outgrows_a_draft_whose_context_is_bounded(tiny, cheap_drafts, draft_passes):
    """A LongRoPE model that was loaded with a short context gets no second one past its original size."""
    request = {"prompt": " a" * (files.ORIGINAL_CONTEXT - 8), "max_tokens": 24, "seed": 1}
    with open_llama(files.tiny_model("gpt-2", "longrope"), n_ctx=256) as draft:
        assert outcomes(tiny, [request], draft=draft)[0] == outcomes(tiny, [request])[0]
    assert draft_passes


def test_a_draft_is_tried_on_a_text_that_begins_as_prompts_do(tiny_spm, monkeypatch):
    """Without BOS, models such as Gemma write nonsense, on which they need not agree."""
    samples = []
    monkeypatch.setattr("canonical_llama._cache.draft._likeliest", lambda _model, ids: samples.append(ids))
    cl.attach(tiny_spm, draft=tiny_spm).detach()
    assert [ids[0] for ids in samples] == [tiny_spm.token_bos()] * 2


def test_a_closed_draft_is_named_and_a_loaded_one_is_freed(tiny, cheap_drafts):
    with open_llama(tiny.model_path) as draft, cl.attach(tiny, draft=draft):
        draft.close()
        with pytest.raises(ValueError, match="the draft's Llama is closed"):
            tiny("Hello", max_tokens=4)
    with open_llama(tiny.model_path) as llm:
        loaded = cl.attach(llm, draft=tiny.model_path)._cache.draft.model
        llm("Hello", max_tokens=8)
        assert loaded.is_open
    assert not loaded.is_open


def test_a_prediction_saves_passes_even_after_an_edit(tiny):
    request = {"prompt": "Hello", "max_tokens": 120, "seed": 1, **UNTRUNCATED}
    [(text, report)], plain = outcomes(tiny, [request], mode="sample")
    words = text.split(" ")
    edited = " ".join([*words[:30], "other", "words", *words[31:]])
    for prediction, most in ((text, 0.15), (edited, 0.25), ("something else \udc80", 1.1)):
        found, passes = outcomes(tiny, [request | {"prediction": prediction}], mode="sample")
        assert found == [(text, report)]
        assert passes < most * plain


def test_nothing_is_drawn_past_a_stop_string(tiny):
    request = {"prompt": "Hello", "max_tokens": 40, "seed": 1, **UNTRUNCATED}
    [(text, _)], _ = outcomes(tiny, [request], mode="sample")
    request["stop"] = text[60:70]
    expected, plain = outcomes(tiny, [request], mode="sample")
    found, passes = outcomes(tiny, [request | {"prediction": text}], mode="sample")
    assert found == expected
    assert passes < plain


def test_a_reply_that_repeats_itself_is_guessed(tiny):
    request = {"prompt": "Hello", "max_tokens": 100, "temperature": 0, "logit_bias": {262: 50}}
    [(text, _)], passes = outcomes(tiny, [request])
    assert text == " the" * 100
    assert passes < 20


def test_the_commands_take_a_draft(tiny, tiny_spm, tmp_path):
    body = {"prompt": "Hi", "max_tokens": 2}
    (tmp_path / "in").write_text(json.dumps({"custom_id": "1", "url": "/v1/completions", "body": body}))
    for command in (
        ["generate", "Hi"],
        ["chat"],
        ["batch", tmp_path / "in", "-o", tmp_path / "out"],
        ["measure"],
    ):
        result = run(*command, "-m", tiny.model_path, "--draft", tiny_spm.model_path)
        assert (result.returncode, "another vocabulary" in result.stderr) == (2, True)
    port = free_port()
    with serving(port, "--port", port, "-m", tiny.model_path, "--draft", tiny.model_path) as client:
        served = client.completions.create(model="", prompt="Hi", max_tokens=8, temperature=0).choices[0].text
    assert served == outcomes(tiny, [{"prompt": "Hi", "max_tokens": 8, "temperature": 0}])[0][0][0]
