"""`canonical-llama serve`, through the openai client."""

import contextlib
import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support import assets
from support.command import COMMAND, ENVIRONMENT, run
from support.prompts import FOREIGN

SCHEMA = {
    "type": "object",
    "properties": {"Richtung": {"enum": ["nördlich", "western"]}},
    "required": ["Richtung"],
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(port, *arguments):
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="secret", max_retries=0)
    with subprocess.Popen([COMMAND, "serve", *map(str, arguments)], env=ENVIRONMENT) as server:
        try:
            for _ in range(600):
                assert server.poll() is None
                with contextlib.suppress(openai.APIConnectionError):
                    client.models.list()
                    break
                time.sleep(0.2)
            yield client
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    port = free_port()
    config = tmp_path_factory.mktemp("server") / "config.json"
    models = {"smol": assets.smollm(), "gpt2": assets.gpt2()}
    entries = [
        {"model": str(path), "model_alias": alias, "n_ctx": 256, "verbose": False}
        for alias, path in models.items()
    ]
    config.write_text(
        json.dumps({"port": port, "api_key": "secret", "interrupt_requests": False, "models": entries})
    )
    with serving(port, "--config_file", config, "--prompts", "reject") as client:
        yield client


def ask(client, content, **settings):
    settings = {"max_tokens": 16, "temperature": 1, **settings}
    return client.chat.completions.create(
        model="smol", messages=[{"role": "user", "content": content}], **settings
    )


def test_streaming_gives_the_same_reply(client):
    whole = ask(client, "What is the capital of France?", temperature=0).choices[0].message.content
    chunks = ask(client, "What is the capital of France?", temperature=0, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole
    assert "Paris" in whole


def test_json_schema(client):
    reply = ask(client, "Wohin?", max_tokens=80, response_format={"type": "json_object", "schema": SCHEMA})
    assert json.loads(reply.choices[0].message.content)["Richtung"] in ("nördlich", "western")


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
    with ask(client, "Tell me a long story.", max_tokens=200, stream=True) as stream:
        next(iter(stream))
    assert ask(client, "Hello").choices[0].message.content


def test_a_second_model_is_attached_too(client):
    reply = client.completions.create(
        model="gpt2", prompt="Monday, Tuesday, Wednesday, ", max_tokens=1, temperature=0
    )
    assert reply.choices[0].text == "Thursday"
    assert client.completions.create(model="gpt2", prompt=[1169, 8830], max_tokens=1).usage.prompt_tokens == 2
    with pytest.raises(openai.BadRequestError, match="not canonical"):
        client.completions.create(model="gpt2", prompt=[1169, 7421, 1142])


def test_the_default_model_with_settings_passed_through():
    port = free_port()
    with serving(port, "--port", port, "--ctx", 256, "--api_key", "secret") as client:
        assert ask(client, "Hello").choices[0].message.content
        with pytest.raises(openai.AuthenticationError):
            ask(client.with_options(api_key="wrong"), "Hello")
