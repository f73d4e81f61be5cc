"""What `canonical-llama serve` tells in a reply and takes in a request, through the openai client."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from common.prompts import FOREIGN
from support import files
from support.api import (
    CAPITAL,
    SCHEMA,
    WEEKDAYS,
    ask,
    choices,
    client_fixture,
    ids_of,
    on_both_routes,
    send,
    streamed_or_not,
    text_of,
)
from support.command import run
from support.serving import post

client = client_fixture()


# ---- What a reply tells ----


def test_streaming_gives_the_same_reply(client):
    whole = ask(client, "What is the capital of France?", temperature=0).choices[0].message.content
    chunks = ask(client, "What is the capital of France?", temperature=0, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole
    assert "Paris" in whole


@on_both_routes
@streamed_or_not
def test_the_last_part_of_a_choice_says_whether_it_is_canonical(client, route, stream):
    *earlier, last = choices(send(client, route, stream))
    assert last["canonical"] == {"canonical": True, "exceptions": []}
    assert not any("canonical" in each or "token_ids" in each for each in earlier)

    parts = send(client, route, stream, grammar='root ::= "The western capital"', stop="tern", max_tokens=9)
    told = choices(parts)[-1]["canonical"]
    assert text_of(parts) == "The wes"
    assert told["canonical"] is False
    [exception] = told["exceptions"]
    assert exception.keys() == {"index", "kind", "detail", "tokens"}
    assert exception["kind"] == "stop_string"


@on_both_routes
@streamed_or_not
def test_token_ids_are_the_tokenizers_own_and_list_the_end(client, smollm, route, stream):
    grammar = 'root ::= "Berlin, oder 北京"'
    parts = send(client, route, stream, "Say: ", grammar=grammar, max_tokens=20, return_token_ids=True)
    prompt, (*output, end) = ids_of(parts)
    before = smollm.detokenize(prompt + output, special=True).decode().removesuffix("Berlin, oder 北京")
    assert before.endswith("Say: <|im_end|>\n<|im_start|>assistant\n" if route == "chat" else "Say: ")
    assert prompt + output == smollm.tokenize((before + text_of(parts)).encode(), special=True)
    assert smollm.detokenize([end], special=True) in (b"<|im_end|>", b"<|endoftext|>")
    [opening] = [part for part in parts if "prompt_token_ids" in json.dumps(part)]
    assert opening.get("prompt_token_ids") == (prompt if route == "chat" else None)


@on_both_routes
@streamed_or_not
def test_usage_counts_cached_tokens(client, route, stream):
    send(client, "text", False, "Unrelated", max_tokens=1, model="tiny")  # which empties every slot
    fields = {"stream_options": {"include_usage": True}, "return_token_ids": True}
    prompt = "One, two, three, four, five, six, seven, eight,"
    cold, warm = (send(client, route, stream, prompt, **fields) for _ in range(2))
    prompt_ids, ids = ids_of(cold)
    assert cold[-1]["usage"] == {
        "prompt_tokens": len(prompt_ids),
        "completion_tokens": 4,
        "total_tokens": len(prompt_ids + ids),
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    assert 0 <= len(prompt_ids) - warm[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] <= 3
    if stream:
        assert cold[-1]["choices"] == []
        assert all(part["usage"] is None for part in cold[:-1])
        assert all(part["choices"] and "usage" not in part for part in send(client, route, stream, prompt))


def test_concurrent_replies_pass_their_own_audit(client):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda prompt: ask(client, prompt, logprobs=True, seed=1), FOREIGN))
    for reply in replies:
        choice = reply.choices[0]
        assert (
            b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode()
            == choice.message.content
        )
    replies += [
        client.completions.create(model="smol", prompt=p, logprobs=1, seed=1)
        for p in (*FOREIGN[-3:], "is Berl")
    ]
    result = run("audit", "-", stdin="\n".join(reply.to_json(indent=None) for reply in replies))
    assert result.returncode == 0, result.stdout


def test_a_client_that_hangs_up(client):
    options = {"canonical": {"boundary": "joint"}}
    with ask(client, "Tell me a long story.", max_tokens=200, stream=True, extra_body=options) as stream:
        next(iter(stream))
    assert text_of(send(client, "text", False, WEEKDAYS, max_tokens=1)) == "Thursday"


# ---- What a request may ask ----


@on_both_routes
@streamed_or_not
def test_mode_and_boundary_are_for_one_request(client, smollm, route, stream):
    begun = [{"role": "user", "content": "List the days."}, {"role": "assistant", "content": WEEKDAYS}]
    prompt = begun if route == "chat" else WEEKDAYS

    def last_of_prompt(**options):
        fields = {"continue_final_message": True, "return_token_ids": True, "canonical": options}
        return smollm.detokenize(ids_of(send(client, route, stream, prompt, **fields))[0][-1:])

    assert last_of_prompt(boundary="joint") == b" "
    assert last_of_prompt() == b","
    assert last_of_prompt(mode="observe") == b" "  # it never heals
    assert last_of_prompt(mode="rewrite") == b","


@streamed_or_not
@pytest.mark.parametrize("model", ["smol", "caller"])
def test_a_continued_message_is_healed(client, stream, model):
    begun = {"role": "assistant", "content": "The capital of Germany is Ber"}
    messages = [{"role": "user", "content": "What is the capital of Germany?"}, begun]
    fields = {"model": model, "continue_final_message": True, "add_generation_prompt": False}
    parts = send(client, "chat", stream, messages, **fields)
    assert text_of(parts).startswith("lin")
    assert choices(parts)[-1]["canonical"]["canonical"]


@on_both_routes
@streamed_or_not
def test_n_choices_differ_and_a_seed_repeats_them(client, route, stream):
    fields = {"n": 3, "seed": 5, "temperature": 2, "min_p": 0, "return_token_ids": True}
    fields |= {"stream_options": {"include_usage": True}, "min_tokens": 4}
    send(client, route, stream, "A poem:\n", max_tokens=1)  # the same cache, and so the same rounding
    parts, again = (send(client, route, stream, "A poem:\n", **fields) for _ in range(2))
    texts = [text_of(parts, index) for index in range(3)]
    assert len(set(texts)) == 3
    assert texts == [text_of(again, index) for index in range(3)]
    assert len({part["id"] for part in parts}) == 1
    assert all(choices(parts, index)[-1]["canonical"]["canonical"] for index in range(3))
    assert parts[-1]["usage"]["prompt_tokens"] == len(ids_of(parts)[0])
    assert parts[-1]["usage"]["completion_tokens"] == sum(len(ids_of(parts, index)[1]) for index in range(3))


@streamed_or_not
def test_a_batch_of_prompts(client, stream):
    parts = send(client, "text", stream, [WEEKDAYS, f"{CAPITAL} Ber"], n=2, max_tokens=1)
    assert [text_of(parts, index) for index in range(4)] == ["Thursday", "Thursday", "lin", "lin"]


@on_both_routes
@streamed_or_not
def test_max_completion_tokens_wins_and_null_is_the_default(client, route, stream):
    nulls = dict.fromkeys(["n", "top_p", "presence_penalty", "stream_options", "canonical", "stop"])
    parts = send(client, route, stream, max_completion_tokens=2, return_token_ids=True, **nulls)
    assert len(ids_of(parts)[1]) == 2
    assert choices(parts)[-1]["finish_reason"] == "length"


@on_both_routes
@streamed_or_not
def test_response_format_of_type_json_schema(client, route, stream):
    wanted = {"type": "json_schema", "json_schema": {"name": "way", "strict": True, "schema": SCHEMA}}
    parts = send(client, route, stream, "Wohin?", max_tokens=80, response_format=wanted)
    assert json.loads(text_of(parts))["Richtung"] in ("nördlich", "western")


def test_json_schema(client):
    reply = ask(client, "Wohin?", max_tokens=80, response_format={"type": "json_object", "schema": SCHEMA})
    assert json.loads(reply.choices[0].message.content)["Richtung"] in ("nördlich", "western")


@on_both_routes
def test_logit_bias_by_id_and_by_text(client, smollm, route):
    [token] = smollm.tokenize(b"Yes")
    for bias in ({"logit_bias": {token: 100}}, {"logit_bias": {"Yes": 100}, "logit_bias_type": "tokens"}):
        assert text_of(send(client, route, False, "Well?\n", max_tokens=1, **bias)) == "Yes"


# ---- Other models and routes ----


def test_a_second_model_is_attached_too(client):
    reply = client.completions.create(model="gpt2", prompt=WEEKDAYS, max_tokens=1, temperature=0)
    assert reply.choices[0].text == "Thursday"
    assert client.completions.create(model="gpt2", prompt=[1169, 8830], max_tokens=1).usage.prompt_tokens == 2
    with pytest.raises(openai.BadRequestError, match="not canonical"):
        client.completions.create(model="gpt2", prompt=[1169, 7421, 1142])


def test_the_hosts_other_routes(client):
    text = {"model": "copilot-codex", "input": "the western"}
    assert [model.id for model in client.models.list()][:2] == ["smol", "gpt2"]
    assert post(client, "/extras/tokenize", text) == {"tokens": [1169, 8830]}
    assert post(client, "/extras/tokenize/count", text) == {"count": 2}
    assert np.shape(client.embeddings.create(**text).data[0].embedding) == (2, files.WIDTH)
    body = {"prompt": [1169, 8830], "max_tokens": 1, "echo": True}
    reply = post(client, "/v1/engines/copilot-codex/completions", body)
    assert reply["choices"][0]["text"].startswith("the western")
    described = client.get(str(client.base_url.join("/openapi.json")), cast_to=object)
    assert "return_token_ids" in described["components"]["schemas"]["ChatBody"]["properties"]
