"""Auditing what real servers send, saved as people save it."""

import codecs
import gzip
import json
import random
import tracemalloc

import pytest
from common import assets
from common.assets import open_llama
from common.replies import FORMS, llama_server, verdicts_on
from support.command import run
from support.loading import real_vocabulary, script
from support.programs import llama_program
from support.tokenizer import awkward_text

import canonical_llama as cl
from canonical_llama._logs import streams
from canonical_llama._logs.documents import Unreadable, values_in
from canonical_llama._logs.records import Judge
from canonical_llama._logs.verdicts import verdicts


def lines(*records, prefix=""):
    return "".join(f"{prefix}{json.dumps(record)}\n" for record in records).encode()


def judged(log, name="gpt-2"):
    return [verdict.canonical for verdict in verdicts_on(real_vocabulary(name)[0], log)]


def entry(piece, **more):
    data = piece if isinstance(piece, bytes) else piece.encode()
    return {"token": data.decode(errors="ignore"), "bytes": list(data), **more}


def chat(text, entries, finish="length", count=None, **more):
    choice = {"message": {"content": text}, "logprobs": {"content": entries}, "finish_reason": finish, **more}
    return {"choices": [choice], **({"usage": {"completion_tokens": count}} if count else {})}


def completion(text, tokens, **more):
    return {"choices": [{"text": text, "logprobs": {"tokens": tokens}, "finish_reason": "length", **more}]}


def chunks(name, *pieces, index=0):
    def chunk(**choice):
        return {"id": name, "object": "chat.completion.chunk", "choices": [{"index": index, **choice}]}

    return [
        chunk(delta={"role": "assistant"}, finish_reason=None),
        *(chunk(delta={"content": p}, logprobs={"content": [entry(p)]}, finish_reason=None) for p in pieces),
        chunk(delta={}, finish_reason="length"),
    ]


# ---- llama-server, for real ----


@pytest.fixture(scope="module")
def server():
    with llama_server(llama_program("llama-server"), assets.smollm()) as running:
        yield running


@pytest.fixture(scope="module")
def smol():
    return cl.Vocabulary.from_gguf(assets.smollm())


def forcing(host, ids):
    """A grammar that named the tokens would abort llama-server inside a character."""
    text = json.dumps(host.join(ids).decode(), ensure_ascii=False)
    return {"grammar": f"root ::= {text}", "logit_bias": [[token, 80] for token in set(ids)]}


@pytest.mark.parametrize(("route", "stream"), FORMS)
@pytest.mark.parametrize(
    ("pieces", "most", "canonical"),
    [
        ([b"Paris", b"."], 9, True),  # ends on EOS
        ([b"the", b" west", b"ern"], 9, False),
        ([b"a", b"\xc3", b"\xa9"], 3, False),  # listed as one é
        ([b"a", b"\xe9", b"\xbe", b"\x98"], 9, True),
        ([b"a", b"\xe9", b"\xbe", b"\x98", b"\xe9", b"\xbe", b"\x98"], 5, False),  # ends inside a character
    ],
)
def test_llama_server(server, smol, smollm, route, stream, pieces, most, canonical):
    ids = smollm.oracle.ids(*pieces)
    assert smollm.oracle.is_canonical(ids[:most]) is canonical
    body = server.ask(route, "Hi", stream=stream, max_tokens=most, **forcing(smollm.oracle, ids))
    (verdict,) = verdicts_on(smol, body)
    truth = cl.audit(smol, ids[:most])
    if most < len(ids) and (stream or route == "chat"):  # only the count tells of the last character
        assert verdict.cause.startswith("the server counts 5 tokens, but lists only 4;")
        return
    assert (verdict.canonical, verdict.cause) == (canonical, truth.cause)
    assert verdict.first_divergence == truth.first_divergence


@pytest.mark.parametrize("stream", [False, True])
def test_llama_servers_tokens_need_no_logprobs(server, smol, smollm, stream):
    for pieces, canonical in [([b"a", b"\xc3", b"\xa9"], False), ([b"a", b"\xe9", b"\xbe", b"\x98"], True)]:
        forced = forcing(smollm.oracle, smollm.oracle.ids(*pieces))
        body = server.send("/completion", prompt="Hi", return_tokens=True, stream=stream, **forced)
        assert [verdict.canonical for verdict in verdicts_on(smol, body)] == [canonical]


@pytest.mark.parametrize(("route", "stream"), FORMS)
def test_llama_server_is_not_accused_at_a_stop_string(server, smol, smollm, route, stream):
    forced = forcing(smollm.oracle, smollm.oracle.encode("one two three\n\nUser: four"))
    for stop in ("User", "ree", "two or", "User: four"):
        body = server.ask(route, "Hi", stream=stream, stop=[stop], **forced)
        assert [verdict.canonical for verdict in verdicts_on(smol, body)] in ([True], [None]), stop


# ---- Its way of listing, on other vocabularies and on wrong splits ----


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


def test_our_own_replies_in_process(smollm_with_logits, smol):
    llm, host = smollm_with_logits, smollm_with_logits.oracle
    with cl.attach(llm):
        ids = host.encode("İstanbul ü 龘")
        reply = llm.create_chat_completion(
            [{"role": "user", "content": "Hi"}],
            logprobs=True,
            top_logprobs=1,
            max_tokens=len(ids),
            logits_processor=script(*ids),
        )
    assert reply["choices"][0]["message"]["content"] == "İstanbul ü 龘"
    assert [verdict.canonical for verdict in verdicts_on(smol, lines(reply))] == [None]


@pytest.mark.parametrize("stream", [False, True])
def test_our_own_completion_in_process(stream):
    ids = real_vocabulary("gpt-2")[1].ids("The", b" \xc3", b"\xbc", "ber")
    with open_llama(assets.gpt2(), logits_all=True, n_ctx=64) as llm, cl.attach(llm):
        reply = llm([50256], logprobs=1, max_tokens=4, logits_processor=script(*ids), stream=stream)
        log = lines(*reply) if stream else lines(reply)
    assert b'"\\u00fc"' in log
    assert judged(log) == [None]  # a split into ` ` and `ü` would look the same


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


# ---- Streams ----

SPLIT, WHOLE = chunks("a", "the", " west", "ern"), chunks("b", "the", " western", " world")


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


# ---- Files ----

RECORDS = [chat("the western", [entry("the"), entry(" western")]), {"ids": [1169, 7421, 1142]}, [64]]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        json.dumps(RECORDS, indent=0),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
        "[" + ",\n".join(map(json.dumps, RECORDS)) + "]",
        "".join(map(json.dumps, RECORDS)),
        "\n\n".join(json.dumps(record, indent="\t") for record in RECORDS).replace("\n", "\r\n"),
        "".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
)
def test_any_layout_of_json(text):
    assert judged(text.encode("utf-8-sig")) == [True, False, True]


def test_what_is_cut_off_takes_no_good_record_with_it():
    vocab = real_vocabulary("gpt-2")[0]
    for cut in (b'{"ids": [1,', b'{"ids": [1', b'{"ids', b'{\n  "ids": [\n    1'):
        first, *rest = verdicts_on(vocab, cut + b"\n" + lines(*RECORDS))
        assert first.cause.startswith("bad line 1:")
        assert [verdict.canonical for verdict in rest] == [True, False, True]
    (broken,) = verdicts_on(vocab, b'\n{\n  "ids": [\n    oops\n  ]\n}')
    assert broken.cause.startswith("bad line 4: not JSON at column 5")


def test_a_document_past_the_limit_is_refused_at_once():
    endless = (b"1," if number else b"[" for number in range(10**9))
    ((_, found),) = values_in(endless, 1 << 12)
    assert isinstance(found, Unreadable)
    assert "save one record a line" in found.reason


def audit_of(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    return run("audit", "-m", assets.vocabulary("gpt-2"), "--json", tmp_path / "log")


def test_gzip(tmp_path):
    result = audit_of(tmp_path, gzip.compress(lines(*SPLIT, *RECORDS)))
    found = [(each["record"], each["canonical"]) for each in map(json.loads, result.stdout.splitlines())]
    assert (result.returncode, found) == (1, [(1, False), (2, True), (3, False), (4, True)])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lines(*RECORDS).decode().encode("utf-16"), "is in UTF-16"),
        (lines(*RECORDS).decode().encode("utf-16-be"), "is in UTF-16"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n \n", "is empty"),
        (gzip.compress(lines(*RECORDS))[:20], "cut-off gzip"),
    ],
    ids=["utf-16", "utf-16-be", "empty", "blank", "gzip"],
)
def test_a_file_that_cannot_be_audited_gets_one_message(tmp_path, data, cause):
    result = audit_of(tmp_path, data)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr


def test_the_summary_counts_what_was_billed(tmp_path):
    split = chat("the western", [entry("the"), entry(" west"), entry("ern")], count=3)
    result = audit_of(tmp_path, lines(split, chat("a", [entry("a")], count=50), [64]))
    assert result.stderr.endswith(
        "; 53 tokens billed, 5 checked, +1 in excess; no usage in 1 of the records\n"
    )
    assert [json.loads(line)["billed"] for line in result.stdout.splitlines()] == [3, 50, None]
