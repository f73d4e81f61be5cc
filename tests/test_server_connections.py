"""Clients that hang up, and embeddings, on a server that the tests can reach into."""

import threading

import numpy as np
import openai
import pytest
from llama_cpp import Llama
from support import files
from support.serving import post, sent, serving_in_a_thread

from canonical_llama._server.models import Loaded

MANY = ["a b c"] * 1000


@pytest.fixture(scope="module")
def client():
    path = str(files.tiny_model("gpt-2"))
    models = [{"model_alias": "writer"}, {"model_alias": "embedder", "embedding": True}]
    with serving_in_a_thread(*({"model": path} | each for each in models)) as client:
        yield client


class Gate:
    """Stands in for a slow function: it counts its calls, and holds them until it is opened."""

    def __init__(self, monkeypatch, owner, name):
        self.calls, self.reached, self.opened = 0, threading.Event(), threading.Event()
        original = getattr(owner, name)

        def held(*arguments, **more):
            self.calls += 1
            self.reached.set()
            assert self.opened.wait(300)
            return original(*arguments, **more)

        monkeypatch.setattr(owner, name, held)

    def open_once_noticed(self, client):
        """The server has seen a client hang up by the time that it has answered later requests."""
        for _ in range(3):
            client.models.list()
        self.opened.set()


def wait_until_idle(client, model):
    """Another model is loaded only once all requests for this one have ended."""
    post(client, "/tokenize", {"model": "embedder" if model == "writer" else "writer", "content": "a"})


@pytest.mark.parametrize(
    ("path", "body", "owner", "name"),
    [
        ("/v1/completions", {"model": "writer", "prompt": MANY}, Loaded, "prompt_for"),
        ("/completion", {"model": "writer", "prompt": MANY, "stream": True}, Loaded, "prompt_for"),
        ("/v1/embeddings", {"model": "embedder", "input": MANY}, Llama, "create_embedding"),
    ],
)
def test_no_more_is_begun_for_a_client_that_has_gone(client, monkeypatch, path, body, owner, name):
    gate = Gate(monkeypatch, owner, name)
    with sent(client, path, **body):
        assert gate.reached.wait(300)
    gate.open_once_noticed(client)
    wait_until_idle(client, body["model"])
    assert gate.calls == 1


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"model": "embedder", "input": "a"}),
        ("/v1/responses", {"model": "writer", "input": "a"}),
        ("/extras/tokenize", {"model": "writer", "input": "a"}),
        ("/detokenize", {"model": "writer", "tokens": [1]}),
    ],
)
def test_a_request_that_waits_its_turn_is_dropped(client, monkeypatch, path, body):
    """It is neither answered, nor is its model loaded."""
    gate = Gate(monkeypatch, Llama, "create_embedding")
    with sent(client, "/v1/embeddings", model="embedder", input="a") as staying:
        assert gate.reached.wait(300)
        embedder = client.served._loaded
        with sent(client, path, **body):
            client.models.list()
        gate.open_once_noticed(client)
        assert staying.recv(12) == b"HTTP/1.1 200"
    client.embeddings.create(model="embedder", input="b")
    assert (gate.calls, client.served._loaded) == (2, embedder)


def test_many_texts_are_embedded_in_order(client):
    texts = [f"text {number}" for number in range(40)]
    reply = client.embeddings.create(model="embedder", input=texts)
    assert ([each.index for each in reply.data], reply.usage.total_tokens) == (list(range(40)), 80)
    [last] = client.embeddings.create(model="embedder", input=texts[-1]).data
    assert np.allclose(reply.data[-1].embedding, last.embedding, atol=1e-2)


def test_a_text_that_is_too_long_to_embed_is_not_cut(client):
    with pytest.raises(openai.BadRequestError, match="600 tokens, and --n_batch allows 512"):
        client.embeddings.create(model="embedder", input=["a", " a" * 600])
