"""`POST /v1/systemone`, through TypeSafe's own client."""

import asyncio
import contextlib
import json

import pytest
from common import assets
from common.assets import open_llama
from common.llama_server import free_port
from llama_cpp.server.settings import ModelSettings
from support import files
from support.serving import serving

import canonical_llama as cl
from canonical_llama._answers.prefix import FewShotPrompt
from canonical_llama._requests.request import Refusal
from canonical_llama._server.decisions import DecisionBody, decide
from canonical_llama._server.models import Models

sdk = pytest.importorskip("typesafe_sdk", reason="it needs Python 3.11")

STATE = {"ticket": "My parcel has still not arrived."}
TEAMS = {"billing": None, "delivery": "parcels and post", "returns": None}
LEVELS = ["can wait", "today", "right now"]
NOUL = {"q": {"type": "noul", "instructions": "Is it late?"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    port, config, tiny = (
        free_port(),
        tmp_path_factory.mktemp("server") / "config.json",
        files.tiny_model("gpt-2"),
    )
    models = {
        "smol": {"model": assets.smollm()},
        "tiny": {"model": tiny},
        "embedder": {"model": tiny, "embedding": True},  # it has no pool
    }
    entries = [{"model_alias": name, "n_ctx": 512, "verbose": False} | each for name, each in models.items()]
    config.write_text(json.dumps({"port": port, "api_key": "secret", "models": entries}, default=str))
    with (
        serving(port, "--config_file", config),
        sdk.TypeSafeClient(
            api_key="secret",
            base_url=f"http://127.0.0.1:{port}",
            timeout=120,
            retry=sdk.RetryPolicy(max_retries=0),
        ) as client,
    ):
        yield client


def test_each_kind_of_question(client):
    questions = {
        "team": sdk.Choice(instructions="Which team should handle this?", criteria=TEAMS),
        "urgency": sdk.Score(instructions="How urgent is this?", criteria=LEVELS),
        "late": sdk.Noul(instructions="Is it late?"),
    }
    reply = client.system_one(STATE, questions)
    assert list(reply.answers) == list(questions)
    team, urgency, late = reply.answers.values()
    assert (team.choice, list(team.probabilities)) == ("delivery", list(TEAMS))
    assert urgency.legend == dict(enumerate(LEVELS))
    assert sum(team.probabilities.values()) == pytest.approx(sum(urgency.probabilities.values())) == 1
    assert 0 < late.noul < 1
    assert reply.usage.input_tokens > 100 and reply.usage.output_tokens == 0


def test_a_request_for_a_refund_is_one(client):
    question = {"q": sdk.Noul(instructions="Does it ask for a refund?")}
    assert client.system_one("Please refund the duplicate charge.", question).answers["q"].noul > 0.5


@pytest.mark.parametrize("model", ["tiny", "embedder"])
def test_the_probabilities_are_those_of_choose(client, model):
    reply = client.system_one(STATE, {"team": sdk.Choice(criteria=TEAMS), **NOUL}, model=model)
    with open_llama(files.tiny_model("gpt-2"), n_threads=1, n_threads_batch=1) as llm:
        team = cl.choose(llm, json.dumps(STATE), TEAMS)
        late = cl.choose(llm, json.dumps(STATE), ["yes", "no"], instruction="Is it late?")
    assert reply.answers["team"].probabilities == pytest.approx(team.probabilities, abs=0.01)
    assert reply.answers["q"].noul == pytest.approx(late.probabilities["yes"], abs=0.01)


def test_scores_and_confidences_are_worked_out_as_llama_server_does():
    kinds = {"c": {"type": "choice", "criteria": TEAMS}, "s": {"type": "score", "criteria": LEVELS}}
    choice, score = DecisionBody(state="", questions=kinds).questions.values()
    assert choice.answer([0.1, 0.6, 0.3])["confidence"] == pytest.approx(0.4)
    assert [score.answer([0.1, 0.2, 0.7])[key] for key in ("score", "confidence")] == pytest.approx(
        [1.6, 0.4]
    )


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"state": None}, 400, "state"),
        ({"questions": {}}, 400, "questions"),
        ({"questions": {"q": {"type": "box"}}}, 400, "box"),
        ({"questions": {"q": {"type": "noul"}}}, 400, "instructions"),
        ({"questions": {"q": {"type": "choice", "criteria": {}}}}, 400, "criteria"),
        ({"questions": {"q": {"type": "score", "criteria": ["one"]}}}, 400, "criteria"),
        ({"state": "long " * 600}, 400, "the context has 512"),
        ({"images": [IMAGE["image_url"]["url"]]}, 501, "images"),
        ({"state": [{"role": "user", "content": [IMAGE]}]}, 501, "images"),
    ],
)
def test_what_cannot_be_answered_is_refused(client, fields, status, cause):
    with pytest.raises(sdk.TypeSafeAPIError, match=cause) as caught:
        client.system_one(STATE, NOUL, model="tiny", extra_body=fields)
    assert caught.value.status == status


def test_a_compressed_body_is_refused_with_the_cause(client):
    with pytest.raises(sdk.TypeSafeAPIError, match="cannot be compressed"):
        client.system_one(STATE, NOUL, model="tiny", extra_headers={"Content-Encoding": "zstd"})


def test_a_state_that_is_too_long_has_typesafes_code(client):
    with pytest.raises(sdk.TypeSafeAPIError) as caught:
        client.system_one("long " * 600, NOUL, model="tiny")
    assert (
        caught.value.body["error"]["code"]
        == caught.value.body["detail"]["error_type"]
        == "max_tokens_exceeded"
    )


def states_tokenized(monkeypatch, state, then):
    """How often the state is tokenized for 256 questions. `then` is given the request's task, and awaited."""
    count, context = [], FewShotPrompt.context
    questions = {str(number): {"type": "noul", "instructions": f"Is it {number}?"} for number in range(256)}

    async def ask():
        models, begun, loop = Models([settings], 4), asyncio.Event(), asyncio.get_running_loop()

        def watched(prompt, text):
            if text == state:
                count.append(1)
                loop.call_soon_threadsafe(begun.set)
            return context(prompt, text)

        monkeypatch.setattr(FewShotPrompt, "context", watched)
        task = asyncio.ensure_future(anext(decide(models, DecisionBody(state=state, questions=questions))))
        await begun.wait()
        await then(task)
        async with models.using(None) as loaded:
            loaded.close()

    settings = ModelSettings(model=str(files.tiny_model("gpt-2")), n_ctx=512, n_threads=1, verbose=False)
    asyncio.run(ask())
    return len(count)


def test_a_long_state_is_refused_at_the_first_question(monkeypatch):
    async def refused(task):
        with pytest.raises(Refusal, match="the context has 512"):
            await task

    assert states_tokenized(monkeypatch, "long " * 20_000, refused) == 1


def test_the_work_stops_when_the_client_hangs_up(monkeypatch):
    async def hang_up(task):
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    assert states_tokenized(monkeypatch, "long " * 100, hang_up) <= 2
