"""Auditing, from Python and from the command line."""

import json
import random

import pytest
from common import assets
from common.replies import verdicts_on
from support.command import run
from support.loading import real_vocabulary
from support.tokenizer import awkward_text

import canonical_llama as cl
from canonical_llama._logs import lines as log_lines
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


LINES = ["[1169, 8830]", '{"ids": [1169, 7421, 1142]}', '{"ids": [1142], "prompt_ids": [7421]}']


def audit_of(tmp_path, data, *flags):
    (tmp_path / "in.jsonl").write_bytes(data)
    return run("audit", "-m", assets.vocabulary("gpt-2"), *flags, tmp_path / "in.jsonl")


def test_files_as_people_save_them(tmp_path):
    clean = audit_of(tmp_path, "\n".join(LINES).encode(), "--json")
    records = list(map(json.loads, clean.stdout.splitlines()))
    assert [(r["canonical"], r["first_divergence"], r["excess_tokens"]) for r in records] == [
        (True, None, 0),
        (False, 1, 1),
        (False, 0, 1),
    ]
    messy = audit_of(tmp_path, ("\r\n" + "\r\n \r\n".join(LINES) + "\r\n\r\n").encode("utf-8-sig"), "--json")
    assert (messy.returncode, messy.stdout, messy.stderr) == (1, clean.stdout, clean.stderr)


def test_bad_lines_are_named_and_the_rest_audited(tmp_path):
    bad = [b"{oops", b"[1, 999999]", b"[true]", b'{"choices": [7]}', b"\xff", b"[" * 100_000, b"7"]
    result = audit_of(tmp_path, b"\n".join([*bad, LINES[1].encode()]))
    assert result.returncode == 2
    assert [line.split(":")[0] for line in result.stderr.splitlines()[:-1]] == [
        f"line {n}" for n in range(1, 8)
    ]
    assert '" west" "ern"' in result.stdout


def test_standard_input():
    assert run("audit", "-m", assets.vocabulary("gpt-2"), "-", stdin=LINES[0]).returncode == 0


def test_a_line_past_the_limit_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(log_lines, "MAX_LINE", 8)
    (tmp_path / "in").write_bytes(b"[1]\n" + b"1" * 50 + b"\n[2]")
    with (tmp_path / "in").open("rb") as file:
        assert list(log_lines._lines(file)) == [b"[1]\n", None, b"[2]"]
