"""Auditing the replies of a running llama-server, and of an attached `Llama`."""

import json

import pytest
from common import assets
from common.assets import open_llama
from common.replies import FORMS, llama_server, verdicts_on
from support.loading import real_vocabulary, script
from support.logs import judged, lines
from support.programs import llama_program

import canonical_llama as cl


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
    assert [verdict.canonical for verdict in verdicts_on(smol, lines(reply))] == [True]


@pytest.mark.parametrize("stream", [False, True])
def test_our_own_completion_in_process(stream):
    ids = real_vocabulary("gpt-2")[1].ids("The", b" \xc3", b"\xbc", "ber")
    with open_llama(assets.gpt2(), logits_all=True, n_ctx=64) as llm, cl.attach(llm):
        reply = llm([50256], logprobs=1, max_tokens=4, logits_processor=script(*ids), stream=stream)
        log = lines(*reply) if stream else lines(reply)
    assert b'"\\u00fc"' in log
    assert judged(log) == [None]  # a split into ` ` and `ü` would look the same
