"""What `canonical-llama serve` answers to a client's mistakes."""

import contextlib
import http.client
import json

import openai
import pytest
from support.api import (
    TURN,
    client_fixture,
    on_both_routes,
    send,
    streamed_or_not,
    text_of,
)

client = client_fixture()


MISTAKES = [
    ({"grammar": "root ::= ("}, "grammar"),
    ({"canonical": {"mode": "rewrote"}}, "canonical.mode"),
    ({"canonical": {"rule": "strict"}}, "canonical.rule"),
    ({"logit_bias": {"Yes": 1}}, "'Yes' is not a token id"),
    ({"logit_bias": {"-1": 1}}, "not a token id"),
    ({"logit_bias": {"49152": 1}}, "from 0 to 49151"),
    ({"n": 0}, "n: "),
    ({"n": 129}, "128"),
    ({"top_p": 2}, "top_p"),
    ({"temperature": "nan"}, "temperature"),
    ({"max_completion_tokens": -2}, "max_completion_tokens"),
    ({"response_format": {"type": "json_schema"}}, "needs a json_schema"),
    ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "text"}}}}, "schema"),
    ({"prompt": "word " * 300}, "maximum context length is 256"),
    ({"prompt": "word " * 10**6}, "maximum context length is 256"),
]
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
MISTAKES_BY_ROUTE = {
    "text": [
        ({"prompt": [1, 49152]}, "out of range"),
        ({"prompt": [[504], [-1]]}, "out of range"),
        ({"prompt": [1169, 7421, 1142], "model": "gpt2"}, "not canonical"),
        ({"prompt": ["Fine", "word " * 300]}, "maximum context length"),
        ({"prompt": ["a"] * 1025, "n": 2}, "2048"),
        ({"prompt": {"text": "a"}}, "prompt"),
    ],
    "chat": [
        ({"prompt": []}, "at least one message"),
        ({"prompt": [{"role": "robot", "content": "a"}]}, "role"),
        ({"prompt": [{"role": "tool", "content": "a"}]}, "tool_call_id"),
        ({"prompt": [{"role": "user", "content": [PICTURE]}]}, "cannot render"),
        ({"continue_final_message": True}, "assistant"),
        ({"tool_choice": TURN}, "no tool named 'turn'"),
        ({"tool_choice": "required"}, "no tools"),
    ],
}


@on_both_routes
@streamed_or_not
def test_mistakes_get_400_before_any_chunk(client, route, stream):
    for fields, cause in MISTAKES + MISTAKES_BY_ROUTE[route]:
        with pytest.raises(openai.BadRequestError) as caught:
            send(client, route, stream, **fields)
        error = caught.value.body
        assert error.keys() == {"message", "type", "param", "code"}
        assert error["type"] == "invalid_request_error"
        assert cause in error["message"]
        assert (error["code"] == "context_length_exceeded") == ("context" in cause)
    assert text_of(send(client, route, stream))


@pytest.mark.parametrize(
    ("path", "data", "status", "cause"),
    [
        ("/v1/completions", lambda: b'{"prompt": ', 400, "not JSON"),
        ("/v1/completions", lambda: b"[]", 400, "dictionary"),
        ("/v1/completions", lambda: rb'{"prompt": "\ud83d"}', 400, "surrogate"),
        ("/v1/completions", lambda: b" " * (2**26 + 1), 413, "64 MiB"),
        ("/v1/completions", lambda: iter([b" " * 2**20] * 65), 413, "64 MiB"),
        ("/v1/embeddings", lambda: b'{"input": "a"}', 400, "--embedding"),
        ("/extras/detokenize", lambda: b'{"tokens": [49152]}', 400, "out of range"),
        ("/v1/messages", lambda: b"{}", 404, "no route POST /v1/messages"),
        ("/v1/responses/resp_1/cancel", lambda: b"{}", 404, "canonical-llama run"),
    ],
)
def test_bodies_that_the_client_library_would_not_send(client, path, data, status, cause):
    headers = {"Authorization": "Bearer secret", "Content-Type": "application/json"}
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=600)
    with contextlib.closing(connection):
        connection.request("POST", path, data(), headers)
        response = connection.getresponse()
        assert response.status == status
        assert cause in json.load(response)["error"]["message"]
