"""Auditing replies that were logged chunk by chunk."""

import tracemalloc

import pytest
from support.loading import real_vocabulary
from support.logs import SPLIT, WHOLE, chunks, completion, entry, judged, lines

from canonical_llama._logs import streams
from canonical_llama._logs.documents import values_in
from canonical_llama._logs.records import Judge
from canonical_llama._logs.verdicts import verdicts


@pytest.mark.parametrize("prefix", ["", "data: ", "data:", "event: message\n: ping\ndata: "])
def test_streams_are_joined(prefix):
    mixed = [chunk for pair in zip(SPLIT, WHOLE, strict=True) for chunk in pair]
    assert judged(lines(*SPLIT, prefix=prefix) + b"\ndata: [DONE]\n" + lines(*WHOLE, prefix=prefix)) == [
        False,
        True,
    ]
    assert judged(lines(*mixed, prefix=prefix)) == [False, True]
    assert judged(lines(*SPLIT[:3], [64], *SPLIT[3:-1], prefix=prefix)) == [False, True]


def test_a_cut_stream_is_unknown_unless_it_is_split_already():
    assert judged(lines(*WHOLE[:-1], *SPLIT[:-1])) == [None, False]
    assert judged(lines(*WHOLE, *chunks("b", "the", index=1)[:-1])) == [None]


def test_each_choice_is_judged_after_its_own_prompt():
    def chunk(index, text, ids, prompt):
        own = {"index": index, "token_ids": ids, "prompt_token_ids": prompt, "finish_reason": "length"}
        return {"id": "n", "prompt_token_ids": prompt, "choices": [{"delta": {"content": text}, **own}]}

    first = chunk(0, "ern", [8830], [1169])  # healed, from a prompt that ends with " west"
    assert judged(lines(first, chunk(1, " side", [1735], [1169, 7421]))) == [True]
    assert judged(lines(first, chunk(1, "ern", [1142], [1169, 7421]))) == [False]
    assert judged(lines(chunk(0, " side", [1735], [1169, 7421]), chunk(1, "ern", [1142], [1169, 198]))) == [
        True
    ]


def test_streams_of_other_shapes():
    assert judged(lines(*chunks("", " west"), *chunks("", "ern"))) == [True, True]
    assert judged(lines(*chunks("a", " west"), *chunks("a", "ern", index=1))) == [True]
    texts = [{"id": "c", **completion(piece, [piece], finish_reason=None)} for piece in (" west", "ern")]
    assert judged(lines(*texts, {"id": "c", **completion("", [])})) == [False]
    with_ids = [{"id": "v", "choices": [{"delta": {}, "token_ids": [token]}]} for token in (7421, 1142)]
    assert judged(lines(*with_ids)) == [False]
    ollama = [{"model": "m", "response": p, "done": False, "logprobs": [entry(p)]} for p in (" west", "ern")]
    assert judged(lines(*ollama, {"model": "m", "response": "", "done": True, "eval_count": 3})) == [False]


def test_a_streams_usage_comes_after_its_end():
    usage = {"id": "b", "choices": [], "usage": {"completion_tokens": 9}}
    assert judged(lines(*WHOLE, *SPLIT, usage)) == [None, False]


def test_mixed_streams_without_ids_are_unknown():
    def chunk(text, token, count):
        return {"content": text, "tokens": [token], "stop": False, "tokens_predicted": count}

    assert judged(lines(chunk(" west", 7421, 1), chunk("ern", 1142, 1))) == [None]


def test_too_many_open_streams_are_not_passed(monkeypatch):
    monkeypatch.setattr(streams, "MOST_OPEN", 1)
    assert judged(lines(*SPLIT[:3], *WHOLE, *SPLIT[3:]))[0] is None


def test_memory_does_not_grow_with_the_log():
    judge = Judge(real_vocabulary("gpt-2")[0])

    def peak(count):
        log = (lines(chunk) for number in range(count) for chunk in chunks(str(number), "a"))
        tracemalloc.start()
        assert sum(1 for _ in verdicts(judge, values_in(log, 1 << 20))) == count
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # builds the tables
    assert peak(2000) < peak(200) + 100_000
