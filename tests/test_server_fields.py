"""Each field that a client may send is honoured, harmless or refused, and web pages are kept out."""

import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
import write_fields
from common import assets
from common.llama_server import free_port
from openai.types import completion_create_params as text_parameters
from openai.types.chat import completion_create_params as chat_parameters
from support import templates
from support.api import choices, on_both_routes, send, text_of
from support.serving import post, serving

import canonical_llama as cl
from canonical_llama._formats import bodies, fields, llama_server
from canonical_llama._formats.llama import request_from
from canonical_llama._native.host import Model
from canonical_llama._requests.settings import Options


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    model = str(templates.write_model(folder / "model.gguf", assets.templates()["Qwen-Qwen2.5-7B-Instruct"]))
    eyes = {"chat_format": "llava-1-5", "clip_model_path": model}  # which is read only when it is first used
    entries = [
        {"model_alias": "smol"},
        {"model_alias": "eyes"} | eyes,
        {"model_alias": "saving", "cache": True},
    ]
    entries = [{"model": model, "n_ctx": 256, "verbose": False} | each for each in entries]
    (config := folder / "config.json").write_text(json.dumps({"models": entries}), encoding="utf-8")
    flags = ["--allow-origin", "https://friend.example", "--allow-host", "proxy.example"]
    with serving(
        port := free_port(), "--config_file", config, "--host", "127.0.0.1", "--port", port, *flags
    ) as client:
        yield client


def exchange(client, method, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=300)
    try:
        connection.request(
            method, path, headers={name.replace("_", "-"): value for name, value in headers.items()}
        )
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://foreign.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost.foreign.example"}, 403),
        ({"Host": "foreign.example:80", "Origin": "http://foreign.example:80"}, 403),
        ({"Origin": "https://friend.example"}, 200),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Host": "proxy.example"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_foreign_pages_are_refused(client, headers, status):
    found, answered, _ = exchange(client, "GET", "/v1/models", **headers)
    assert found == status
    assert answered["Access-Control-Allow-Origin"] == (headers.get("Origin") if status == 200 else None)
    assert "Access-Control-Allow-Credentials" not in answered


@pytest.mark.parametrize("model", ["smol", "eyes"])
@pytest.mark.parametrize("url", ["file:///picture.png", "http://127.0.0.1:1/picture.png"])
def test_no_image_is_read_or_fetched(client, model, url):
    for image in (url, {"url": url}):
        messages = [{"role": "user", "content": [{"type": "image_url", "image_url": image}]}]
        with pytest.raises(openai.BadRequestError, match="data: URL"):
            send(client, "chat", False, messages, model=model)


def test_a_model_with_saved_states_answers_in_its_own_context(client):
    assert text_of(send(client, "chat", True, model="saving", n=2), 1) == text_of(send(client, "chat", False))


def test_every_field_of_openai_and_llama_server_is_in_the_table():
    known = {*fields.IGNORED, *fields.REFUSED}
    for kind, body in ((chat_parameters, bodies.ChatBody), (text_parameters, bodies.CompletionBody)):
        assert kind.CompletionCreateParamsBase.__annotations__.keys() <= known | {*fields.honoured(body)}
    readme = assets.server_readme().partition("### POST `/completion`")[2].partition("**Response format**")[0]
    assert {*re.findall(r"^`(\w+)`:", readme, re.MULTILINE)} - known - {
        *fields.honoured(llama_server.EditorBody)
    } == set()
    assert not known & {*fields.honoured(bodies.ChatBody), *fields.honoured(bodies.CompletionBody)}


def test_the_manual_lists_the_fields():
    page = (Path(__file__).parents[1] / "docs" / "serve.md").read_text(encoding="utf-8")
    assert all(f"| {title} | {names} |" in page for title, names in write_fields.rows())


@on_both_routes
def test_what_cannot_be_honoured_is_named(client, route):
    foreign = {"chat": {"echo": True}, "text": {"suffix": "b"}}[route]
    for given in ({"xtc_probability": 0.5}, {"best_of": 3}, {"lora": [{"id": 0}]}, foreign):
        with pytest.raises(openai.BadRequestError) as caught:
            send(client, route, False, **given)
        assert caught.value.body["param"] == next(iter(given))
        assert next(iter(given)) in caught.value.body["message"]
    assert send(client, route, False, xtc_probability=0, best_of=1, lora=[], user="me", made_up=1)


@on_both_routes
@pytest.mark.parametrize(
    "given",
    [
        {"json_schema": {"const": 12}},
        {"guided_json": '{"const": 12}'},
        {"response_format": {"type": "json_schema", "schema": {"const": 12}}},
        {"structured_outputs": {"json": {"const": 12}}},
        {"structured_outputs": {"regex": "12"}},
        {"structured_outputs": {"choice": ["12"]}},
        {"structured_outputs": {"grammar": 'root ::= "12"'}},
        {"guided_choice": ["12"]},
    ],
    ids=str,
)
def test_each_name_for_a_constraint(client, route, given):
    assert text_of(send(client, route, False, **given, max_tokens=9)).strip() == "12"


@on_both_routes
def test_limits_are_as_on_llama_server(client, route):
    def written(**given):
        [reply] = send(client, route, False, **given)
        return reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]

    ending = {"logit_bias": {"3001": 100}}
    assert [written(max_tokens=0), written(max_tokens=3.0), written(n_predict=2)] == [
        (size, "length") for size in (0, 3, 2)
    ]
    assert written(max_tokens=-1, min_tokens=20, **ending) == (20, "stop")
    assert (written(**ending), written(ignore_eos=True, **ending)) == ((0, "stop"), (4, "length"))
    ids = choices(send(client, route, False, return_token_ids=True))[0]["token_ids"]
    assert written(stop_token_ids=ids[2:3]) == (ids.index(ids[2]), "stop")


def test_there_are_as_many_rivals_as_were_asked_for(client):
    [choice] = choices(
        send(
            client,
            "chat",
            False,
            logprobs=True,
            top_logprobs=2,
            temperature=2,
            seed=1,
            canonical={"boundary": "joint"},
        )
    )
    assert {len(entry["top_logprobs"]) for entry in choice["logprobs"]["content"]} == {2}
    reply = post(
        client,
        "/completion",
        {"prompt": "a.", "max_completion_tokens": 2, "n_probs": 3, "return_tokens": True},
    )
    assert [entry["id"] for entry in reply["completion_probabilities"]] == reply["tokens"]
    assert [len(entry["top_logprobs"]) for entry in reply["completion_probabilities"]] == [3, 3]


def test_llama_servers_other_routes(client):
    assert json.loads(exchange(client, "GET", "/v1/health")[2]) == {"status": "ok"}
    props = json.loads(exchange(client, "GET", "/props")[2])
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"], props["eos_token"]) == (
        256,
        4,
        "</s>",
    )
    ids = post(client, "/tokenize", {"content": "the <|im_end|>"})["tokens"]
    assert post(client, "/detokenize", {"tokens": ids}) == {"content": "the <|im_end|>"}
    pieces = post(client, "/tokenize", {"content": "the龘", "with_pieces": True})["tokens"]
    assert [each["piece"] for each in pieces] == ["the", [233], [190], [152]]
    assert client.models.list().data[0].created > 0


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads as Linux lists them")
def test_waiting_requests_take_no_threads(client):
    def ask(number):
        with client.completions.create(model="smol", prompt="a", max_tokens=8, stream=True) as stream:
            counts.append(len(list(Path(f"/proc/{client.process.pid}/task").iterdir())))
            return list(stream)

    counts = [len(list(Path(f"/proc/{client.process.pid}/task").iterdir()))]
    with ThreadPoolExecutor(100) as pool:
        assert all(pool.map(ask, range(100)))
    assert max(counts) - counts[0] <= 32  # those that render prompts


@on_both_routes
def test_the_defaults_that_clients_spell_out_are_taken(client, route):
    order = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
    idle = {"add_special_tokens": route == "text", "spaces_between_special_tokens": False, "samplers": order}
    idle |= {"response_format": {}, "tools": [], "top_logprobs": 0, "echo": False, "suffix": ""}
    drawn = {"temperature": 0.7, "seed": 1}
    assert text_of(send(client, route, False, **idle, **drawn)) == text_of(
        send(client, route, False, **drawn)
    )


@pytest.mark.parametrize(
    ("route", "given"),
    [
        ("chat", {"top_logprobs": 2}),
        ("chat", {"add_special_tokens": True}),
        ("text", {"add_special_tokens": False}),
        ("text", {"echo": True, "stream": True}),
        ("text", {"samplers": ["temperature", "top_p"], "temperature": 2}),
        ("text", {"samplers": ["temperature", "temp"], "temperature": 2}),
        ("text", {"samplers": "ket", "temperature": 0, "repeat_penalty": 2}),
        ("text", {"samplers": ["top_j"]}),
        ("text", {"response_fields": ["content"]}),
    ],
    ids=str,
)
def test_what_would_be_dropped_is_refused(client, route, given):
    path = {"chat": "/v1/chat/completions", "text": "/v1/completions"}[route]
    with pytest.raises(openai.BadRequestError) as caught:
        post(client, path, {"prompt": "a", "messages": templates.QUESTION} | given)
    assert caught.value.body["param"] == next(iter(given))


def texts(client, **fields):
    """The different replies among eight."""
    parts = send(client, "text", False, n=8, seed=1, **fields)
    return {text_of(parts, index) for index in range(8)}


@pytest.mark.parametrize(
    "given",
    [
        {"temperature": -1},
        {"temperature": 2, "top_k": 1, "samplers": ["top-k", "Temp"]},
        {"temperature": 2, "top_p": 0, "samplers": ["NUCLEUS"]},
        {"temperature": 2, "min_p": 1, "samplers": "mt"},
        {"temperature": 0, "repeat_penalty": 9, "samplers": ["temperature", "penalties", "top_p", "top_k"]},
    ],
    ids=str,
)
def test_what_is_greedy_on_llama_server(client, given):
    assert texts(client, **given) == texts(client, temperature=0)


def test_the_temperature_applies_before_mirostat(client):
    unhealed = {"canonical": {"boundary": "joint"}}
    cold = texts(client, temperature=1e-6, mirostat=2, mirostat_tau=12, **unhealed)
    assert cold == texts(client, temperature=0, **unhealed)


def test_what_is_not_greedy_on_llama_server(client):
    assert len(texts(client, temperature=0, samplers=["top_k"])) > 1
    assert len(texts(client, temperature=1, mirostat=2, mirostat_tau=12)) > 1
    [typical] = texts(client, temperature=0, typical_p=0.01)
    assert {typical} != texts(client, temperature=0)


def test_a_request_id_of_any_form_is_sent_back(client):
    status, headers, _ = exchange(client, "GET", "/v1/models", X_Request_Id="req-123")
    assert (status, headers["X-Request-Id"]) == (200, "req-123")
    assert exchange(client, "GET", "/v1/models")[1]["X-Request-Id"]


def test_typesafes_client_lists_the_models(client):
    sdk = pytest.importorskip("typesafe_sdk", reason="it needs Python 3.11")
    with sdk.TypeSafeClient(base_url=f"http://127.0.0.1:{client.base_url.port}", api_key="none") as typesafe:
        assert [model.name for model in typesafe.models.list().models] == ["smol", "eyes", "saving"]


@pytest.mark.parametrize("content", ["a b", [{"type": "text", "text": text} for text in ("a ", "b")]])
def test_a_prediction_reaches_the_request(tiny, content):
    body = bodies.CompletionBody(prompt="a", prediction={"type": "content", "content": content})
    [(request, _)] = body.expand(Model(tiny), Options(), lambda _: None)
    assert request.prediction == "a b"
    for given in ("a b", {"type": "content", "content": content}):
        assert request_from({"prompt": "a", "prediction": given}, Options()).prediction == "a b"


def test_python_callers_may_give_a_prediction(smollm):
    request = {"max_tokens": 3, "temperature": 0}
    sources = [{"prompt": "One, two,"}, {"messages": templates.QUESTION}]
    plain, predicted = (
        [each.report.ids for each in cl.batch(smollm, [source | request | more for source in sources])]
        for more in ({}, {"prediction": " three, four"})
    )
    assert plain == predicted
    with cl.attach(smollm) as handle:
        smollm.create_completion(**sources[0], **request, prediction=" three, four")
        assert handle.last.ids == plain[0]
        smollm.create_chat_completion(**sources[1], **request, prediction={"content": "It is"})
        assert handle.last.ids == plain[1]
        with pytest.raises(ValueError, match="prediction"):
            smollm.create_completion("a", prediction=1)


def test_a_sampler_that_is_not_listed_is_off(client):
    fond = {"logit_bias": {"262": 20}, "presence_penalty": 99}
    assert text_of(send(client, "text", False, **fond)) != " the" * 4
    assert text_of(send(client, "text", False, samplers=["top_k"], **fond)) == " the" * 4
