"""A server with several models, and requests to it that suit both routes, streamed or not."""

import json

import pytest
from common import assets
from common.llama_server import free_port

from support import files
from support.serving import serving

SCHEMA = {
    "type": "object",
    "properties": {"Richtung": {"enum": ["nördlich", "western"]}},
    "required": ["Richtung"],
}
TOOLS = [
    {"type": "function", "function": {"name": "turn", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "halt"}},
]
TURN = {"type": "function", "function": {"name": "turn"}}
CAPITAL = "The capital of Germany is"
WEEKDAYS = "Sunday, Monday, Tuesday, Wednesday, "
# It trims messages, and uses a call's arguments in each of the ways that published templates do.
TEMPLATE = """{% for m in messages %}{{ m.role + ':' + m.content | trim }}{% for c in m.tool_calls %}
{{ c.function.name }}:{{ c.function.arguments | tojson }}|
{{- '' + c.function.arguments + '|' }}{{ c.function.arguments }}|
{%- for key, value in c.function.arguments | items %}{{ key }}={{ value }}{% endfor %}
{% endfor %};{% endfor %}"""

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
on_both_routes = pytest.mark.parametrize("route", ["chat", "text"])


def _serving_models(folder):
    port = free_port()
    config, template = folder / "config.json", folder / "tokenizer_config.json"
    template.write_text(json.dumps({"chat_template": TEMPLATE, "bos_token": "<s>", "eos_token": "</s>"}))
    models = {
        "smol": {"model": assets.smollm()},
        "gpt2": {"model": assets.gpt2()},
        "caller": {"model": assets.smollm(), "chat_format": "chatml-function-calling"},
        "tiny": {
            "model": files.tiny_model("llama-spm"),
            "chat_format": "hf-tokenizer-config",
            "hf_tokenizer_config_path": template,
        },
        "copilot-codex": {"model": files.tiny_model("gpt-2"), "embedding": True},
    }
    entries = [
        {"model_alias": alias, "n_ctx": 256, "verbose": False} | each for alias, each in models.items()
    ]
    settings = {"port": port, "api_key": "secret", "interrupt_requests": False, "models": entries}
    config.write_text(json.dumps(settings, default=str))
    return serving(port, "--config_file", config, "--prompts", "reject")


def client_fixture():
    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        with _serving_models(tmp_path_factory.mktemp("server")) as client:
            yield client

    return fixture


def ask(client, content, **settings):
    settings = {"model": "smol", "max_tokens": 16, "temperature": 1, **settings}
    messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
    return client.chat.completions.create(messages=messages, **settings)


def send(client, route, stream, prompt=CAPITAL, **fields):
    """The reply or its chunks, as a list of JSON objects. All `fields` go into the body unchecked."""
    fields = {"model": "smol", "max_tokens": 4, "temperature": 0} | fields
    if route == "chat":
        result = ask(client, prompt, stream=stream, extra_body=fields)
    else:
        result = client.completions.create(model="", prompt=prompt, stream=stream, extra_body=fields)
    return [part.to_dict() for part in (result if stream else [result])]


def choices(parts, index=0):
    return [choice for part in parts for choice in part["choices"] if choice["index"] == index]


def text_of(parts, index=0):
    return "".join(
        each["text"] if "text" in each else each.get("message", each.get("delta")).get("content") or ""
        for each in choices(parts, index)
    )


def ids_of(parts, index=0):
    own = choices(parts, index)
    [prompt] = [each["prompt_token_ids"] for each in own if "prompt_token_ids" in each]
    return prompt, [token for each in own for token in each["token_ids"]]
