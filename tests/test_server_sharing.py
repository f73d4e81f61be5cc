"""Several clients at once, on `canonical-llama serve`."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from common.llama_server import free_port
from support import files
from support.api import TOOLS, TURN, ask, choices, send, streamed_or_not, text_of
from support.serving import post, sent, serving

from canonical_llama._formats import bodies, llama_server
from canonical_llama._server import app, embeddings

# Like Qwen's, it shows tools and reasoning, and has a switch.
TEMPLATE = """{{ 'quick' if enable_thinking is false }}{{ tools | tojson if tools }}{% for m in messages -%}
[{{ m.role }}:{{ m.reasoning_content }}|{{ m.content }}]
{% endfor %}[assistant:|"""


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "log"


@pytest.fixture(scope="module")
def client(log):
    broken = files.write_model(log.with_name("nan.gguf"), files.tokenizer_of("gpt-2"))
    ones = np.ones(files.WIDTH, np.float32)  # the weights of a norm
    broken.write_bytes(broken.read_bytes().replace(ones.tobytes(), (ones * np.nan).tobytes()))
    models = {"own/tiny": files.tiny_model_with_template("agent", TEMPLATE), "nan": broken}
    entries = [
        {"model_alias": alias, "model": str(path), "n_ctx": 1024, "verbose": False}
        for alias, path in models.items()
    ]
    config, port = log.with_name("config.json"), free_port()
    config.write_text(json.dumps({"port": port, "api_key": "secret", "models": entries}), encoding="utf-8")
    with log.open("wb") as errors, serving(port, "--config_file", config, stderr=errors) as client:
        yield client


def test_four_conversations_each_keep_their_cache(client):
    system = {"role": "system", "content": "You answer briefly, and you never make anything up. " * 3}
    chats, earlier = [[system] for _ in range(4)], [0] * 4
    for turn in range(3):
        for number in random.Random(turn).sample(range(4), 4):
            chats[number].append(
                {"role": "user", "content": f"{number} asks question {turn}, at some length."}
            )
            reply = ask(client, chats[number], max_tokens=12, seed=turn)
            assert reply.usage.prompt_tokens_details.cached_tokens >= 0.9 * earlier[number]
            chats[number].append({"role": "assistant", "content": reply.choices[0].message.content})
            earlier[number] = reply.usage.total_tokens


def test_clients_that_hang_up_leave_the_others_replies_alone(client):
    def request(number):
        return {"prompt": f"Client {number % 10} says", "max_tokens": 6, "seed": number, "temperature": 0.8}

    def reply(number):
        if number % 2:
            with sent(
                client, "/v1/completions", **request(number) | {"max_tokens": 900, "stream": number % 4 == 1}
            ) as link:
                return link.recv(1) if number % 8 == 1 else None
        return text_of(send(client, "text", number % 4 == 0, **request(number)))

    with ThreadPoolExecutor(100) as pool:
        together = list(pool.map(reply, range(100)))
    assert together[::2] == [reply(number) for number in range(0, 100, 2)]


@streamed_or_not
def test_the_work_of_a_client_that_hangs_up_stops(client, stream):
    """It would take long. Loading another model empties the cache, and work that went on would refill it."""
    endless = {
        "prompt": ["a b c d e f"] * 200,
        "n": 10,
        "max_tokens": 200,
        "min_tokens": 200,
        "stream": stream,
    }
    with sent(client, "/v1/completions", **endless):
        assert send(client, "text", False, "Meanwhile", max_tokens=1)[0]["usage"]["completion_tokens"] == 1
    post(client, "/extras/tokenize", {"model": "nan", "input": "a"})
    post(client, "/extras/tokenize", {"input": "a"})
    assert (
        send(client, "text", False, "a b c d e f")[0]["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    )


def test_a_stream_is_not_cut_by_another_request(client):
    stream = ask(
        client, "One", max_tokens=60, stream=True, extra_body={"min_tokens": 60, "return_token_ids": True}
    )
    ask(client, "Two", max_tokens=2)
    assert sum(len(chunk.choices[0].token_ids) for chunk in stream) >= 58  # less what is cut back


def test_a_required_call_claims_only_what_was_cached_before(client):
    tools = [{"type": "function", "function": {"name": "new"}}, *TOOLS]
    usage = ask(client, "Something new", tools=tools, tool_choice="required", max_tokens=60).usage
    assert usage.prompt_tokens_details.cached_tokens < 12 < usage.prompt_tokens


@streamed_or_not
def test_our_own_call_id_can_be_replayed(client, stream):
    part = choices(send(client, "chat", stream, tools=TOOLS, tool_choice=TURN, max_tokens=40))[stream]
    [call] = part.get("message", part.get("delta"))["tool_calls"]
    messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": ""},
    ]
    assert ask(client, messages, max_tokens=1).choices
    assert len(call["id"]) == 9
    assert call["id"].isalnum()


def test_reasoning_and_variables_reach_the_template(client):
    messages = [{"role": "assistant", "content": "Yes", "reasoning_content": "Hmm"}]
    fields = {"chat_template_kwargs": {"enable_thinking": False}, "return_token_ids": True}
    [reply] = send(client, "chat", False, messages, **fields)
    shown = post(client, "/extras/detokenize", {"tokens": reply["prompt_token_ids"]})["text"]
    assert shown.startswith("quick[assistant:Hmm|Yes]")


def test_a_models_fault_is_a_logged_500(client, log):
    with pytest.raises(openai.InternalServerError, match="NaN"):
        send(client, "text", False, model="nan")
    assert "NaN" in log.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        *((bodies.CompletionBody, name) for name in ("prompt", "stop")),
        *((bodies.ChatBody, name) for name in ("messages", "tools", "functions")),
        *((llama_server.InfillBody, name) for name in ("input_extra", "logit_bias")),
        (embeddings.EmbeddingBody, "input"),
        (app.DetokenizeBody, "tokens"),
    ],
)
def test_a_list_fails_at_its_first_bad_item(kind, field):
    with pytest.raises(ValueError, match=field) as caught:
        kind(**{field: [None] * 1000})
    assert caught.value.error_count() < 8


def test_what_other_servers_accept(client):
    assert send(client, "text", False, top_k=-1, temperature=1)
    assert client.models.retrieve("own/tiny").id == "own/tiny"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")
