"""`batch`, beside `attach`, on each kind of model."""

import gc
import json
import random
import weakref
from dataclasses import replace
from itertools import count, islice, pairwise

import llama_cpp
import pytest
from common.chains import last_logits
from support import files
from support.architectures import TOLERANCE, checked_draws, clear, each_architecture, fresh_logits, opened
from support.loading import cached, kinds, script, text_of
from test_habits import multimodal_handler

import canonical_llama as cl
from canonical_llama._cache.pool import Pool
from canonical_llama._generation.sequence import Sequence

llm = each_architecture()
# A GPU's logits move by about 0.01 with the batch, which decides a near tie in a few outputs.
ON_GPU = llama_cpp.llama_supports_gpu_offload()

SYSTEM = "You answer briefly, and you never make anything up. " * 3
OPENINGS = ["Monday, Tuesday, Wednes", "Answer: ", SYSTEM + "the west", SYSTEM + "Grüße aus ", "a" * 9]
SCHEMA = {
    "type": "object",
    "properties": {"way": {"enum": ["western", "nördlich"]}, "far": {"type": "boolean"}},
    "required": ["way", "far"],
}


def random_request(rng):
    text = rng.choice(OPENINGS)
    request = {
        "seed": rng.randrange(1000),
        "max_tokens": rng.randint(1, 24),
        "temperature": rng.choice([0, 1]),
    }
    grammar = llama_cpp.LlamaGrammar.from_string('root ::= ("yes" | "no") " and " [a-z]+', verbose=False)
    extras = [
        {},
        {"stop": ["e", "ing"]},
        {"repeat_penalty": 1.3},
        {"logit_bias": {262: 3}},
        {"grammar": grammar},
    ]
    if rng.random() < 0.5:
        return (
            request | {"prompt": text} | rng.choice([*extras, {"logprobs": 2}, {"logprobs": 1, "echo": True}])
        )
    extras.append({"response_format": {"type": "json_object", "schema": SCHEMA}})
    return request | {"messages": [{"role": "user", "content": text}]} | rng.choice([*extras, extras[-1]])


def call(llm, request):
    return (llm.create_chat_completion if "messages" in request else llm.create_completion)(**request)


def comparable(report):
    exceptions = tuple(event for event in report.exceptions if event.kind != "untrimmable_cache")
    return replace(
        report, cached_tokens=0, checks=0, exceptions=exceptions, rejections=len(report.rejections)
    )


@pytest.fixture
def evaluated(monkeypatch):
    """The number of tokens in each batch, for each slot."""
    batches, evaluate = [], Pool.evaluate

    def watched(pool, parts):
        batches.append([len(part.ids) for part in parts])
        return evaluate(pool, parts)

    monkeypatch.setattr(Pool, "evaluate", watched)
    return batches


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
def test_random_requests_get_what_attach_gives(llm, mode):
    rng = random.Random(mode)
    requests = [random_request(rng) for _ in range(14)]
    with checked_draws(llm):
        results = list(cl.batch(llm, requests, parallel=5, mode=mode))
    with checked_draws(llm), cl.attach(llm, mode=mode) as handle:
        ties = 0
        for request, result in zip(requests, results, strict=True):
            response = call(llm, request)
            assert result.error is None
            if ON_GPU and ties < 3 and result.report.ids != handle.last.ids:
                ties += 1
                continue
            assert comparable(result.report) == comparable(handle.last)
            assert (text_of(result.response), result.response["usage"]) == (
                text_of(response),
                response["usage"],
            )
            if "logprobs" in request:
                ours, theirs = (
                    each["choices"][0]["logprobs"]["token_logprobs"] for each in (result.response, response)
                )
                assert ours == pytest.approx(theirs, abs=0.1)


def test_a_shared_prefix_is_evaluated_once(llm, evaluated):
    requests = [{"prompt": f"{SYSTEM}Row {number}:", "max_tokens": 2} for number in range(12)]
    with checked_draws(llm):
        results = list(cl.batch(llm, requests, parallel=4))
    size = len(llm.oracle.encode(SYSTEM + "Row"))
    assert [result.report.cached_tokens >= size - 1 for result in results] == [False] + [True] * 11
    assert sum(map(sum, evaluated)) < size + 12 * 8


def test_requests_that_outgrow_the_context_together_take_turns(evaluated):
    requests = [{"prompt": f"{number}." * 10, "max_tokens": 120, "temperature": 0} for number in range(4)]
    with opened("longrope") as llm:  # its second context cannot be larger than the first
        results = list(cl.batch(llm, requests, parallel=4, mode="observe"))  # which keeps each token as drawn
        assert max(map(len, evaluated)) == 4
        assert sum(len(result.report.ids) for result in results) > files.ORIGINAL_CONTEXT
        # A near tie may go either way, on a GPU above all. So each token is held against a fresh evaluation.
        for report in (result.report for result in results):
            logits = fresh_logits(llm, report.prompt_ids)
            for token in report.ids:
                assert logits.max() - logits[token] < TOLERANCE
                llm.eval([token])
                logits = last_logits(llm)
            assert len(report.ids) == 120


def test_a_long_prompt_beside_a_long_job_gets_every_other_pass(evaluated):
    requests = [
        {"prompt": [token] * size, "max_tokens": 6, "temperature": 0}
        for token, size in [(262, 512), (290, 1024)]
    ]
    with opened("llama", n_ctx=2048, n_batch=512) as llm, checked_draws(llm):
        results = list(cl.batch(llm, requests, mode="observe"))
    assert [len(result.report.ids) for result in results] == [6, 6]
    assert evaluated[:5] == [[512], [512], [1], [512], [1, 1]]


def test_a_stream_keeps_its_cells_when_a_newer_prompt_runs_out_in_its_own_pass(evaluated):
    requests = [
        {"prompt": [token] * size, "max_tokens": most, "temperature": 0}
        for token, size, most in [(262, 2500, 120), (290, 5620, 1)]
    ]
    with opened("llama", n_ctx=8192, n_batch=64) as llm:
        stream, newer = cl.batch(llm, requests, mode="observe", parallel=2)
    assert (len(stream.report.ids), len(newer.report.ids)) == (120, 1)
    writes = [number for number, sizes in enumerate(evaluated) if 1 in sizes]
    assert max(later - earlier for earlier, later in pairwise(writes)) == 2


def test_a_free_slot_is_refilled_at_once(tiny, evaluated):
    requests = [
        {"prompt": [262], "max_tokens": 20 if number == 0 else 2, "temperature": 0} for number in range(11)
    ]
    assert len(list(cl.batch(tiny, requests, parallel=2, mode="observe"))) == 11
    assert list(map(len, evaluated)) == [2] * 20


def test_a_bad_request_fails_alone(tiny):
    def failing(_ids, _logits):
        raise KeyError("mine")

    good = {"prompt": "One", "max_tokens": 3, "seed": 1}
    bad = [
        ({"prompt": "word " * 600}, ValueError),
        ({"prompt": [10**6]}, ValueError),
        ({"prompt": "a", "logits_processor": [failing]}, KeyError),
        ({"prompt": "a", "logits_processor": [lambda _, logits: logits * float("nan")]}, ValueError),
        ({"prompt": "a", "temprature": 1}, TypeError),
        ({"prompt": "a", "stream": True}, ValueError),
        ({"messages": [], "response_format": {"type": "json_schema"}}, ValueError),
        ("a", TypeError),
    ]
    results = list(cl.batch(tiny, [each for request, _ in bad for each in (request, good)]))
    for result, (_, kind) in zip(results[::2], bad, strict=True):
        assert isinstance(result.error, kind)
        assert result.response is result.report is None
    assert len({text_of(result.response) for result in results[1::2]}) == 1


def test_requests_are_read_lazily_and_nothing_piles_up(tiny, monkeypatch):
    numbers, alive, new = count(), weakref.WeakSet(), Sequence.new
    monkeypatch.setattr(Sequence, "new", lambda *a, **k: (made := new(*a, **k), alive.add(made))[0])
    results = cl.batch(tiny, ({"prompt": [number], "max_tokens": 2} for number in numbers), parallel=4)
    gc.disable()  # memory must not wait for the collector
    try:
        assert [result.report.prompt_ids for result in islice(results, 90)] == [(at,) for at in range(90)]
        assert next(numbers) <= 100
        assert len(alive) <= 8
    finally:
        gc.enable()


def test_what_is_under_way_survives_a_failing_source(tiny):
    def requests():
        yield {"prompt": "a", "max_tokens": 3}
        raise OSError("the disk")

    results = cl.batch(tiny, requests())
    assert next(results).response
    with pytest.raises(OSError, match="the disk"):
        next(results)


def test_the_llama_is_left_alone_and_may_be_closed():
    with opened("llama") as llm:
        llm("Before", max_tokens=2)
        before, results = (
            cached(llm),
            cl.batch(llm, [{"prompt": "a", "max_tokens": size} for size in (1, 50)]),
        )
        assert next(results).response
        assert cached(llm) == before
    with pytest.raises(ValueError, match="closed"):
        next(results)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_handler_that_makes_several_completions(tiny, monkeypatch, choice):
    monkeypatch.setattr(tiny, "chat_format", "chatml-function-calling")
    tools = [
        {"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("go", "turn")
    ]
    request = {"messages": [{"role": "user", "content": "Go"}], "tools": tools, "tool_choice": choice}
    request |= {"temperature": 0, "logits_processor": None, "seed": 1, "max_tokens": 128}
    [result] = cl.batch(tiny, [request])
    with cl.attach(tiny, mode="rewrite") as handle:
        message = call(tiny, request)["choices"][0]["message"]
    assert result.report.ids == handle.last.ids
    for made in message.get("tool_calls") or ():
        assert json.loads(made["function"]["arguments"]).keys() == {"way", "far"}
    assert choice == "auto" or message["tool_calls"]


def test_images_are_answered_one_at_a_time(tiny, monkeypatch):
    monkeypatch.setattr(tiny, "chat_handler", multimodal_handler(" Yes"))
    requests = [
        {"messages": [], "max_tokens": 3},
        {"prompt": [64], "logits_processor": script(262), "max_tokens": 1},
    ]
    first, second = cl.batch(tiny, requests)
    with cl.attach(tiny, mode="rewrite"):
        assert text_of(first.response) == text_of(call(tiny, requests[0]))
    assert (text_of(second.response), kinds(second.report.exceptions)) == (" the", [])
    clear(tiny)


@pytest.mark.parametrize(
    "missing", [["llama_decode", "llama_batch_get_one", "llama_batch_init"], ["llama_process"]]
)
def test_either_way_of_making_batches_serves(tiny, monkeypatch, missing):
    if not hasattr(llama_cpp, "llama_process"):
        pytest.skip("this host has only the old way")
    requests = [{"prompt": text, "seed": 1} for text in OPENINGS]
    expected = [result.report.ids for result in cl.batch(tiny, requests)]
    for name in missing:
        monkeypatch.delattr(llama_cpp, name)
    assert [result.report.ids for result in cl.batch(tiny, requests)] == expected


@pytest.mark.parametrize(
    ("settings", "cause"), [({"parallel": 0}, "parallel"), ({"mode": "rewrote"}, "mode")]
)
def test_mistakes_are_refused_at_once(tiny, settings, cause):
    with pytest.raises(ValueError, match=cause):
        cl.batch(tiny, [], **settings)
