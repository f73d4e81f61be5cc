"""The requests that `canonical-llama serve` answers, through the openai client and LangChain."""

import contextlib
import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from scipy.special import log_softmax
from support import assets, files
from support.command import run
from support.loading import open_llama
from support.prompts import FOREIGN
from support.serving import free_port, post, serving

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
WEEKDAYS = "Monday, Tuesday, Wednesday, "
# It trims messages, and uses a call's arguments in each of the ways that published templates do.
TEMPLATE = """{% for m in messages %}{{ m.role + ':' + m.content | trim }}{% for c in m.tool_calls %}
{{ c.function.arguments | tojson }}|{{ '' + c.function.arguments + '|' }}{{ c.function.arguments }}|
{%- for key, value in c.function.arguments | items %}{{ key }}={{ value }}{% endfor %}
{% endfor %};{% endfor %}"""

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
on_both_routes = pytest.mark.parametrize("route", ["chat", "text"])


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("server")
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
    with serving(port, "--config_file", config, "--prompts", "reject") as client:
        yield client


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
    send(client, "text", False, "Unrelated", max_tokens=1)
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


# ---- Tools ----


@pytest.mark.parametrize("model", ["smol", "caller"])
def test_a_streamed_call_is_named_once_and_can_be_replayed(client, model):
    messages = [{"role": "user", "content": "Wohin?"}]
    settings = {"model": model, "temperature": 0, "max_tokens": 60}
    chunks = ask(client, messages, tools=TOOLS, tool_choice=TURN, stream=True, **settings)
    deltas = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    name, arguments = (
        "".join(getattr(delta.function, part) or "" for delta in deltas) for part in ("name", "arguments")
    )
    assert name == "turn"
    assert json.loads(arguments).keys() == {"Richtung"}
    [call_id] = [delta.id for delta in deltas if delta.id]

    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": call_id, "content": "Done."}
    for content in ({}, {"content": None, "refusal": None, "function_call": None}):
        replay = [*messages, {"role": "assistant", "tool_calls": [call], **content}, result]
        for stream in (False, True):
            assert text_of(send(client, "chat", stream, replay, model=model))


@pytest.mark.parametrize("tools", [TOOLS, TOOLS[1:]], ids=["two", "one"])
def test_a_required_call(client, tools):
    choice = ask(client, "Halt!", tools=tools, tool_choice="required", max_tokens=60, seed=1).choices[0]
    [call] = choice.message.tool_calls
    keys = {"turn": ["Richtung"], "halt": []}[call.function.name]
    assert (choice.finish_reason, list(json.loads(call.function.arguments))) == ("tool_calls", keys)


@streamed_or_not
def test_a_call_that_is_cut_off_says_so(client, stream):
    parts = send(client, "chat", stream, tools=TOOLS, tool_choice=TURN, max_tokens=2)
    assert choices(parts)[-1]["finish_reason"] == "length"


def test_what_a_template_is_given(client):
    call = {"id": "1", "type": "function", "function": {"name": "turn", "arguments": '{"a":1}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "assistant", "content": "So "},
    ]
    fields = {"continue_final_message": True, "return_token_ids": True, "canonical": {"boundary": "joint"}}
    prompt, _ = ids_of(send(client, "chat", False, messages, model="tiny", **fields))
    rendered = post(client, "/extras/detokenize", {"model": "tiny", "tokens": prompt})["text"]
    assert rendered.lstrip() == 'system:A\nB;assistant:{"a": 1}|{"a":1}|{"a":1}|a=1;assistant:So '


@pytest.fixture
def langchain(client):
    settings = {"temperature": 0, "max_tokens": 60, "max_retries": 0}
    return ChatOpenAI(model="smol", base_url=str(client.base_url), api_key="secret", **settings)


@pytest.mark.parametrize("streaming", [False, True])
def test_langchain_completes_a_tool_call(langchain, streaming):
    @tool
    def weather(city: Literal["Paris", "Berlin"]) -> str:
        """The weather in a city."""
        return f"It is sunny in {city}."

    model = langchain.model_copy(update={"streaming": streaming, "stream_usage": True})
    question = HumanMessage("What is the weather in Berlin?")
    asked = model.bind_tools([weather], tool_choice="any").invoke([question])
    [call] = asked.tool_calls
    assert (call["name"], call["args"]) == ("weather", {"city": "Berlin"})
    answer = model.bind_tools([weather]).invoke([question, asked, weather.invoke(call)], max_tokens=16)
    assert answer.content
    assert answer.usage_metadata["input_token_details"]["cache_read"] >= asked.usage_metadata["input_tokens"]


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain_gets_a_structured_output(langchain, method):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    structured = langchain.with_structured_output(Person, method=method)
    assert structured.invoke("Alice is 30 years old. Give her name and age.") == Person(name="Alice", age=30)


def test_the_recipe_in_the_docs(client, capsys):
    page = (Path(__file__).parents[1] / "docs" / "serve.md").read_text(encoding="utf-8")
    [recipe] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(recipe.replace("http://127.0.0.1:8000/v1", str(client.base_url)), names)
    assert json.loads(names["call"].function.arguments) == {"city": "Berlin"}
    assert names["choice"].message.content.startswith("lin")
    assert names["choice"].canonical["canonical"]
    assert names["reply"].usage.prompt_tokens_details.cached_tokens > 20
    assert capsys.readouterr().out.startswith("lin")


# ---- Scoring ----


def harness_scores(client, model, prompts, **fields):
    """The request of lm-evaluation-harness's `local-completions`, and the part of the reply that it reads."""
    fields = {"temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True} | fields
    reply = client.completions.create(model=model, prompt=prompts, **fields)
    assert [choice.index for choice in reply.choices] == list(range(len(prompts)))
    kept = slice(1, -1 if fields["max_tokens"] else None)
    for choice in reply.choices:
        scores, tops = choice.logprobs.token_logprobs[kept], choice.logprobs.top_logprobs[kept]
        yield scores, [score == max(top.values()) for score, top in zip(scores, tops, strict=True)]


@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("model", ["smol", "tiny"])
def test_a_scored_prompt_gets_the_models_own_scores(client, model, max_tokens):
    texts = [
        "The capital of Germany is Ber",  # healing would respell it
        WEEKDAYS,
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello! How can I help you today?",  # it ends
        "北京是中国的首都，鑫淼犇",  # tokens that are parts of characters
    ]
    path = assets.smollm() if model == "smol" else files.tiny_model("llama-spm")
    with open_llama(path, n_ctx=256, n_threads=1, n_threads_batch=1, logits_all=True) as stock:
        prompts = [stock.tokenize(text.encode(), special=True) for text in texts]  # with BOS, for tiny
        by_ids = harness_scores(client, model, prompts, max_tokens=max_tokens)
        by_text = harness_scores(client, model, texts, max_tokens=max_tokens)
        for ids, (scores, greedy), (of_text, _) in zip(prompts, by_ids, by_text, strict=True):
            stock.reset()
            stock.eval(ids)
            rows = log_softmax(stock.scores[: len(ids) - 1].astype(float), axis=1)
            expected = rows[np.arange(len(rows)), ids[1:]]
            # A quantized model's rounding depends on how the prompt is split into batches.
            assert scores == pytest.approx(expected, abs=0.3)
            assert of_text == pytest.approx(expected[model == "tiny" :], abs=0.3)
            assert greedy == (rows.argmax(axis=1) == ids[1:]).tolist()


def test_echo_with_no_tokens_gives_the_prompt(client):
    reply = client.completions.create(model="smol", prompt=WEEKDAYS, echo=True, max_tokens=0)
    assert (reply.choices[0].text, reply.usage.completion_tokens) == (WEEKDAYS, 0)


# ---- Mistakes ----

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
    ({"max_completion_tokens": 0}, "max_completion_tokens"),
    ({"response_format": {"type": "json_schema"}}, "needs a json_schema"),
    ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "text"}}}}, "schema"),
    ({"response_format": {"type": "json_object", "schema": {"type": "string", "maxLength": 10**9}}}, "10000"),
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
        ("/v1/responses", lambda: b"{}", 404, "Not Found"),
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
    assert "return_token_ids" in described["components"]["schemas"]["ChatRequest"]["properties"]
