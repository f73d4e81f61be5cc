"""Starting `canonical-llama serve` with flags and files, and stopping it."""

import contextlib
import inspect
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import typer
from common.llama_server import free_port
from support import files
from support.command import run
from support.serving import serving

import canonical_llama as cl
from canonical_llama._cli.app import app
from canonical_llama._native.host import supports_device_sampling
from canonical_llama._requests.settings import Options
from canonical_llama._server import app as server_app
from canonical_llama._server.models import Loaded


@pytest.fixture
def started(monkeypatch):
    """Runs the command up to where it would load its models, and returns what it would serve."""

    def start(*arguments):
        calls = []
        monkeypatch.setattr(server_app, "run", lambda *served: calls.append(served))
        typer.main.get_command(app)(["serve", *map(str, arguments)], standalone_mode=False)
        return calls[0]

    return start


@pytest.fixture
def config(tmp_path):
    path, model = tmp_path / "config.json", str(files.tiny_model("gpt-2"))
    models = [{"model": model, "model_alias": alias, "n_ctx": 128, "n_batch": 32} for alias in "ab"]
    path.write_text(
        json.dumps({"host": "localhost", "port": 1, "api_key": "old", "models": models}, indent=1)
    )
    return path


def test_the_default_model_with_settings_passed_through():
    port = free_port()
    with serving(port, "--port", port, "--ctx", 256, "--api_key", "secret") as client:
        request = {"model": "", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}
        assert client.chat.completions.create(**request).choices[0].message.content
        with pytest.raises(openai.AuthenticationError) as caught:
            client.with_options(api_key="wrong").chat.completions.create(**request)
        assert caught.value.code == "invalid_api_key"


def test_flags_win_over_the_file(config):
    port = free_port()
    flags = [
        "--api_key",
        "secret",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--ctx",
        300,
        "--boundary",
        "joint",
    ]
    with serving(port, *flags, "--device", CONFIG_FILE=str(config), PORT="2") as client:
        for key in ("old", "none"):
            with pytest.raises(openai.AuthenticationError):
                client.with_options(api_key=key).models.list()
        plain = client.completions.create(model="b", prompt="a", max_tokens=4).choices[0]
        is_served = "host_path" not in [event["kind"] for event in plain.canonical["exceptions"]]
        assert is_served == supports_device_sampling()
        fields = {"return_token_ids": True, "logit_bias": {"0": 1}, "mirostat_mode": 2}
        reply = client.completions.create(model="b", prompt="a " * 200, max_tokens=1, extra_body=fields)
        assert reply.choices[0].prompt_token_ids[199:] == [257, 220]  # not healed
        assert "host_path" in [event["kind"] for event in reply.choices[0].canonical["exceptions"]]


def test_every_option_of_attach_has_a_flag(started, config):
    defaults = {name: each.default for name, each in inspect.signature(cl.attach).parameters.items()}
    del defaults["llm"], defaults["draft"]
    assert started("--config_file", config, "--draft", "small.gguf")[0].draft == "small.gguf"
    assert started("--config_file", config)[2] == Options(**defaults)
    chosen = {"mode": "sample", "rule": "strict", "boundary": "free", "spelled_specials": "allow"}
    chosen["prompts"] = "canonicalize"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items()]
    assert started("--config_file", config, *flags, "--device")[2] == Options(**chosen, device=True)


def test_a_models_flags_are_for_each_model_of_the_file(started, config):
    server, models, _ = started("--config_file", config, "--threads", 3, "--gpu-layers", 2, "--n_ubatch", 16)
    assert (server.host, server.port, server.api_key) == ("localhost", 1, "old")
    assert [
        (each.n_threads, each.n_threads_batch, each.n_gpu_layers, each.n_ubatch, each.n_batch, each.n_ctx)
        for each in models
    ] == [(3, 3, 2, 16, 32, 128)] * 2


def test_defaults_without_a_file(started, monkeypatch):
    monkeypatch.setenv("HOST", "elsewhere")
    flags = ["--threads", 3, "--n_threads_batch", 5]
    server, [model], _ = started("-m", files.tiny_model("gpt-2"), *flags)
    assert (server.host, server.port) == ("127.0.0.1", 8000)
    assert (model.n_gpu_layers, model.verbose) == (-1, False)
    with contextlib.closing(Loaded(model, 1)) as loaded:
        assert loaded.cache.capacity == 512  # This is the model's trained length.
    assert (model.n_threads, model.n_threads_batch) == (3, 5)


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(started, config, suffix, encoding):
    saved = config.with_name(f"saved{suffix}")
    saved.write_text(config.read_text() + "\n\n", encoding=encoding, newline="\r\n")
    assert started("--config_file", saved) == started("--config_file", config)


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, ["-m", "other.gguf"], "--model names one model, and the config file has 2"),
        (None, ["--ctx", 64, "--n_ctx", 32], "--ctx is contradicted by --n_ctx"),
        (None, ["--api-kye", "secret"], "unrecognized arguments: --api-kye"),
        (None, ["--cache_size", 9], "--cache_size has no effect without --cache"),
        (None, ["--interrupt_requests", "true"], "interrupt_requests cannot be honoured"),
        (None, ["--n_batch", 0], "n_batch"),
        (None, ["--ssl_keyfile", "key.pem"], "needs --ssl_certfile"),
        ('{"models": [{"model": "m", "n_cxt": 1}]}', [], "n_cxt"),
        ('{"port": 1}', [], "lacks a model"),
        ("[]", [], "must hold an object"),
        ("{", [], "cannot read"),
    ],
)
def test_what_cannot_be_honoured_is_refused(started, config, content, flags, cause):
    if content:
        config.write_text(content)
    with pytest.raises(ValueError, match=cause):
        started("--config_file", config, *flags)


def test_a_refusal_to_start_takes_one_line():
    result = run("serve", "-m", files.tiny_model("gpt-2"), "--port", free_port(), "--chat_format", "nonesuch")
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("canonical-llama: Invalid chat handler: nonesuch")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_sigterm_ends_it_cleanly():
    port = free_port()
    with serving(port, "-m", files.tiny_model("gpt-2"), "--port", port) as client:
        client.process.terminate()
        assert client.process.wait(300) == 0


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send SIGINT to one process")
@pytest.mark.parametrize("stream", [False, True])
def test_ctrl_c_stops_it_during_a_request(stream):
    port = free_port()

    def ask_for_hours(client):
        request = {"prompt": ["a"] * 16, "n": 128, "max_tokens": 500, "extra_body": {"min_tokens": 500}}
        return list(client.completions.create(model="", stream=stream, **request))

    with (
        ThreadPoolExecutor(1) as pool,
        serving(port, "-m", files.tiny_model("gpt-2"), "--port", port) as client,
    ):
        reply = pool.submit(ask_for_hours, client)
        time.sleep(1)
        assert not reply.done()
        client.process.send_signal(signal.SIGINT)
        assert client.process.wait(300) == 0
        assert isinstance(reply.exception(300), openai.APIConnectionError)
