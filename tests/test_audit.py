"""Auditing ids and single replies from Python."""

import json
import random

import pytest
from common.replies import verdicts_on
from support.loading import real_vocabulary
from support.tokenizer import awkward_text

import canonical_llama as cl
from canonical_llama._logs.records import Judge
from canonical_llama._logs.replies import read_response


def test_a_split_is_located_and_counted():
    vocab, host = real_vocabulary("gpt-2")
    verdict = cl.audit(vocab, host.ids("the", " west", "ern", " side"))
    assert verdict == cl.Audit(False, 1, 1, "split", (b" west", b"ern"), (b" western",))


def test_other_causes():
    vocab, host = real_vocabulary("gpt-2")
    assert cl.audit(vocab, [64, 11737]) == cl.Audit(False, cause="cut_short")
    assert cl.audit(vocab, [64, 246]).cause == "not_text"
    assert cl.audit(vocab, [64, 628, 65]).excess_tokens == -1
    assert cl.audit(vocab, host.encode("a<|endoftext|>", special=False)).cause == "spelled_special"
    seam = cl.audit(vocab, host.ids("ern"), context=host.ids("the", " west"))
    assert (seam.cause, seam.first_divergence) == ("seam", 0)
    assert cl.audit(vocab, host.ids(" side"), context=host.ids(" west", "ern")).canonical


@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "llama-spm"])
def test_no_suffix_of_honest_tokens_is_accused(name):
    vocab, host = real_vocabulary(name)
    rng = random.Random(0)
    for ids in filter(host.is_canonical, (host.encode(awkward_text(rng, host)) for _ in range(150))):
        for at in range(len(ids)):
            assert cl.audit(vocab, ids[at:]).canonical, (ids, at)
            assert cl.audit(vocab, ids[at:], context=ids[:at]).canonical


def chat_response(*pieces):
    entries = [{"token": piece.decode(errors="replace"), "bytes": list(piece)} for piece in pieces]
    return {"choices": [{"logprobs": {"content": entries}}]}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (chat_response(b"a", b"\xe9\xbe", b"\x98"), True),
        (chat_response(b" west", b"ern"), False),
        (chat_response(b"a", b" notatokenatall"), None),
        (
            {"choices": [{"text": "a龘", "logprobs": {"tokens": ["a", "bytes:\\xe9\\xbe", "bytes:\\x98"]}}]},
            True,
        ),
        ({"choices": [{"text": "a龘", "logprobs": {"tokens": ["a", "", ""]}}]}, None),
        ({"choices": [{"text": "a — b", "logprobs": {"tokens": ["a", " ", " b"]}}]}, None),
        ({"choices": [{"text": "in.", "logprobs": None}]}, None),
        (
            {"choices": [{"text": "iner", "logprobs": {"tokens": ["in", "er"]}}]},
            None,
        ),  # a split, unless it came after a healed " Berl"
    ],
)
def test_responses(record, expected):
    (verdict,) = verdicts_on(real_vocabulary("gpt-2")[0], json.dumps(record).encode())
    assert verdict.canonical is expected
    assert expected or verdict.cause


def test_the_worst_of_several_choices_is_shown():
    short, split = chat_response(b"a", b"\n", b"\n"), chat_response(b"a", b" west", b"ern")
    response = read_response({"choices": short["choices"] + split["choices"]})
    verdict, count, _ = Judge(real_vocabulary("gpt-2")[0]).judge_response(response)
    assert (verdict.cause, verdict.excess_tokens, count) == ("split", 2, 6)
