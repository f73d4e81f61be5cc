"""Auditing the ways in which servers list a reply's tokens."""

import codecs
import random

import pytest
from common.replies import verdicts_on
from support.loading import real_vocabulary
from support.logs import chat, completion, entry, judged, lines
from support.tokenizer import awkward_text

import canonical_llama as cl

# ---- llama-server's way of listing, on other vocabularies and on wrong splits ----


def as_llama_server_lists(host, ids):
    entries, unsent = [], b""
    for token in ids:
        unsent += host.pieces[token]
        if codecs.utf_8_decode(unsent)[1] == len(unsent):
            entries.append(entry(unsent, id=token))
            unsent = b""
    return chat(host.join(ids).decode(errors="ignore"), entries, count=len(ids))


@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "llama-spm"])
def test_tokens_that_are_left_out_never_change_the_verdict(name):
    vocab, host = real_vocabulary(name)
    rng, known = random.Random(0), []
    single = {piece: token for token, piece in reversed(list(enumerate(host.pieces))) if len(piece) == 1}
    for _ in range(400):
        ids = host.encode(awkward_text(rng, host) + rng.choice(["龘", "é", "🐑鱻", "", " 글"]))
        if not ids or set(ids) & host.specials:
            continue
        if rng.random() < 0.5:
            at = rng.randrange(len(ids))
            ids[at : at + 1] = [single[bytes([byte])] for byte in host.pieces[ids[at]]]
        ids = ids[: rng.choice([None, None, -1])]
        (verdict,) = verdicts_on(vocab, lines(as_llama_server_lists(host, ids)))
        assert verdict.canonical in (None, cl.audit(vocab, ids).canonical), ids
        if cl.audit(vocab, ids).canonical:
            known.append(verdict.canonical is not None)
    assert sum(known) > 0.9 * len(known)


def test_the_count_alone_keeps_a_reply_from_passing():
    assert judged(lines(chat("é", [entry("é")], count=1), chat("é", [entry("é")], count=2))) == [True, None]
    assert judged(lines(chat("é", [entry("é"), entry("")], "stop", count=3))) == [None]
    assert judged(lines(chat("a", [entry("a")], "stop", count=2), chat("a", [entry("a")], "stop", 9))) == [
        True,
        None,
    ]


def test_an_end_token_without_an_id():
    assert judged(lines(chat("a", [entry("a"), entry("")], "stop"))) == [True]


def test_ids_of_another_vocabulary_are_not_judged():
    assert judged(lines(chat("the end", [entry("the", id=5), entry(" end", id=6)]))) == [None]


# ---- Lists that cannot hold part of a character ----


def replaced(pieces):
    """SGLang and older vLLM."""
    return [piece.decode(errors="replace") for piece in pieces]


def replaced_bytewise(pieces):
    """Ollama."""
    escaped = (piece.decode(errors="surrogateescape") for piece in pieces)
    return ["".join("\ufffd" if "\udc80" <= c <= "\udcff" else c for c in text) for text in escaped]


def incremental(pieces):
    """This package, in process."""
    return list(map(codecs.getincrementaldecoder("utf-8")().decode, pieces))


def withheld(pieces):
    """TGI and vLLM."""
    texts, unsent = [], b""
    for piece in pieces:
        unsent += piece
        whole = not unsent.decode(errors="replace").endswith("\ufffd")
        texts.append(unsent.decode() if whole else "")
        unsent = b"" if whole else unsent
    return texts


@pytest.mark.parametrize("listing", [replaced, replaced_bytewise, incremental, withheld])
@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "llama-spm"])
def test_parts_of_characters(name, listing):
    vocab, host = real_vocabulary(name)
    for text in ["İstanbul", "Es ist über 龘 ü", "🐑🐑 a", "鱻글 ที่ कि", "a 𝕏\n"]:
        pieces = [host.pieces[token] for token in host.encode(text)]
        listed = listing(pieces)
        records = [completion(text, listed)]
        if listing is not incremental:  # these servers take the bytes from the string
            records.append(chat(text, list(map(entry, listed))))
        expected = True if [each.encode() for each in listed] == pieces else None
        assert judged(lines(*records), name) == [expected] * len(records), (text, listed)
    for pieces in [[b"a", b"\xc3", b"\xa9"], [b"a", b" ", b"\xc3", b"\xa9", b" b"]]:
        assert not cl.audit(vocab, host.ids(*pieces)).canonical
        text = b"".join(pieces).decode()
        assert judged(lines(chat(text, list(map(entry, listing(pieces))))), name) == [None]


def test_bytes_that_are_no_text_do_not_pass_as_the_replacement_character():
    assert judged(lines(chat("a\ufffd", [entry("a"), entry("\ufffd")]))) == [None]


def test_a_wrong_split_in_text_alone_is_still_found():
    assert judged(lines(completion("é western", ["é", " west", "ern"]))) == [False]


# ---- What is not listed is not passed ----


@pytest.mark.parametrize(
    "record",
    [
        chat("the western world", []),
        chat("the western world", [entry("the")]),
        chat("the western world", [entry("the", id=1169)]),
        chat("the\n\n", [entry("the")]),
        completion("the western world", []),
        completion("the western world", ["the", " world"]),
        {"choices": [{"text": "the western world", "token_ids": [1169]}]},
        {"choices": [{"text": "the western world", "token_ids": []}]},
        {"choices": [{"text": "the western", "token_ids": [1169], "prompt_token_ids": [64, 1169, 8830]}]},
        {"content": "the western world", "tokens": [], "stop": True},
        {"content": "the western world", "tokens": [1169], "stop": True},
        chat(None, [], message={"tool_calls": [{"function": {"name": "f"}}]}),
        chat("a", [entry("a")], message={"content": "a", "reasoning_content": "the west"}),
    ],
)
def test_a_short_list_is_unknown(record):
    assert judged(lines(record)) == [None]


@pytest.mark.parametrize(("ids", "canonical"), [([1169, 8830], True), ([1169, 7421, 1142], False)])
def test_ids_wherever_servers_put_them(ids, canonical):
    text, named = "the western", [f"token_id:{token}" for token in ids]
    pieces = [real_vocabulary("gpt-2")[1].pieces[token] for token in ids]
    records = [
        {"content": text, "tokens": [*ids, 50256], "stop": True, "stop_type": "eos"},
        {"choices": [{"text": text, "token_ids": ids, "prompt_token_ids": [50256]}]},
        {"choices": [{"text": "a " + text[4:], "token_ids": ids[1:], "prompt_token_ids": [64]}]},  # echoed
        {"choices": [{"message": {"content": text}, "token_ids": [*ids, 50256]}], "prompt_token_ids": [198]},
        completion(text, named),
        chat(text, list(map(entry, named))),
        {"model": "m", "response": text, "done": True, "logprobs": list(map(entry, pieces))},
    ]
    assert judged(lines(*records)) == [canonical] * len(records)


def test_prompt_ids_show_a_seam():
    record = {"choices": [{"text": "ern", "token_ids": [1142], "prompt_token_ids": [7421]}]}
    assert verdicts_on(real_vocabulary("gpt-2")[0], lines(record))[0].cause == "seam"


def test_usage_is_for_all_choices():
    choice = {"text": "a", "token_ids": [64], "finish_reason": "length"}
    choices = [{**choice, "index": 0}, {**choice, "index": 1}]
    log = lines(*({"choices": choices, "usage": {"completion_tokens": count}} for count in (2, 3, 10000)))
    fair, padded, far = verdicts_on(real_vocabulary("gpt-2")[0], log)
    assert (fair.canonical, padded.canonical, far.canonical) == (True, None, None)
    assert far.cause.startswith("the server counts 10,000 tokens, but lists only 2; ask the server for")


@pytest.mark.parametrize(
    ("written", "arguments", "canonical"),
    [
        ('{"city": "Oslo"}', ['{"city": "Oslo"}'], True),
        ('<call>{"name": "f", "arguments": {"city": "Oslo"}}</call>', ['{"city":"Oslo"}'], True),
        ('{"city": "Oslo"}', [{"city": "Oslo"}], True),
        ('{"city', ['{"city": "Oslo"}'], None),
        ('{"city": "Oslo"}', ['{"city": "Bergen"}'], None),
        ('{"city": "Oslo"}', ['{"city": "Oslo"}'] * 2, None),
    ],
)
def test_tokens_must_write_the_arguments_of_calls(written, arguments, canonical):
    host = real_vocabulary("gpt-2")[1]
    message = {"tool_calls": [{"function": {"name": "f", "arguments": each}} for each in arguments]}
    entries = [entry(host.pieces[token]) for token in host.encode(written)]
    assert judged(lines(chat(None, entries, "tool_calls", message=message))) == [canonical]


def test_a_streamed_calls_arguments_are_joined():
    def chunk(piece, listed):
        delta = {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
        return {"id": "s", "choices": [{"delta": delta, "logprobs": {"content": list(map(entry, listed))}}]}

    end = {"id": "s", "choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    assert judged(lines(chunk("[", ["["]), chunk("1]", ["1", "]"]), end)) == [True]
    assert judged(lines(chunk("[", ["["]), chunk("1]", ["1"]), end)) == [None]


def test_a_split_at_the_opening_is_not_taken_for_healing():
    assert judged(lines(chat("do", [entry("d"), entry("o")]), completion("do", ["d", "o"]))) == [None, None]
    assert judged(lines(completion("do western", ["d", "o", " west", "ern"]))) == [False]


def test_bytes_made_from_the_text_accuse_nobody():
    assert judged(lines(chat("The über", list(map(entry, ["The", " ", "ü", "ber"]))))) == [None]


def sglang(text, ids, count, finish=None):
    reason = finish and {"type": finish}
    return {
        "text": text,
        "output_ids": ids,
        "meta_info": {"id": "r", "finish_reason": reason, "completion_tokens": count},
    }


@pytest.mark.parametrize(("ids", "canonical"), [([1169, 8830], True), ([1169, 7421, 1142], False)])
def test_sglang(ids, canonical):
    text, size = "the western", len(ids)
    whole = sglang(text, ids, size, "length")
    with_logprobs = {
        "text": text,
        "meta_info": {**whole["meta_info"], "output_token_logprobs": [[-1, t, None] for t in ids]},
    }
    for log in (
        lines(whole),
        lines([whole]),
        lines(with_logprobs),
        lines(sglang(text, [7421, 1142, *ids, 50256], size + 1, "stop")),  # after the prompt's last ids
        lines(sglang("the", ids[:1], 1), whole, prefix="data: "),
        lines(sglang("the", ids[:1], 1), sglang(" western", ids[1:], size, "length"), prefix="data: "),
    ):
        assert judged(log) == [canonical]
    assert judged(lines(sglang(text, ids, size + 1, "length"), sglang("the", ids[:1], 1))) == [None, None]


def test_a_batchs_lines_are_judged_by_the_reply_inside():
    def line(status, body, error=None):
        response = status and {"status_code": status, "request_id": "r", "body": body}
        return {"id": "batch_req_1", "custom_id": "a", "response": response, "error": error}

    error = {"code": "invalid_request", "message": "no"}
    replies = [line(200, completion(" western", pieces)) for pieces in ([" western"], [" west", "ern"])]
    log = lines(*replies, line(400, {"error": error}), line(None, None, error))
    whole, split, *failed = verdicts_on(real_vocabulary("gpt-2")[0], log)
    assert (whole.canonical, split.cause) == (True, "split")
    assert [each.cause for each in failed] == [
        f"bad line {n}: this is a server's error, not a reply" for n in (3, 4)
    ]
