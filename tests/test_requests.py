"""A request means the same through every way in, and its defaults are right."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Literal

import gguf
import pydantic
import pytest
from common.assets import open_llama
from common.llama_server import free_port
from support import files, templates
from support.api import SCHEMA, TOOLS, TURN
from support.command import run
from support.loading import batches_of, kinds, streamed, text_of
from support.serving import post, serving
from test_batch_command import Batch

import canonical_llama as cl
from canonical_llama._grammars.matcher import Matcher
from canonical_llama._measuring import cases

CHATML = """{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant\n\n"""
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its file recommends a temperature of 0."""
    path, finish = tmp_path_factory.mktemp("requests") / "model.gguf", files._finish

    def recommending(writer):
        writer.add_key_value("general.sampling.temp", 0.0, gguf.GGUFValueType.FLOAT32)
        finish(writer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_finish", recommending)
        return templates.write_model(path, CHATML)


@pytest.fixture(scope="module")
def llm(model):
    with open_llama(model, n_threads=1, n_threads_batch=1, flash_attn=True) as llm:
        yield llm


@pytest.fixture(scope="module")
def client(model):
    with serving(port := free_port(), "-m", model, "--port", port) as client:
        yield client


def random_body(rng):
    body = {
        "seed": rng.randrange(1000),
        "max_tokens": rng.randint(1, 20),
        "temperature": rng.choice([0, 0.7, 1.5]),
    }
    body |= {
        "top_k": rng.choice([0, 5, 40]),
        "top_p": 0.9,
        "min_p": 0.02,
        "repeat_penalty": rng.choice([1, 1.2]),
    }
    text = rng.choice(["The west", "Say: ", "a <|im_end|> b", "Grüße aus "])
    wanted = {"type": "json_schema", "json_schema": {"name": "way", "schema": SCHEMA}}
    extras = [
        {},
        {"stop": ["e", " t"]},
        {"min_tokens": 9},
        {"response_format": wanted},
        {"regex": "[a-c]{3,9}"},
    ]
    extras += [{"logit_bias": {"262": 5}}, {"choices": ["yes", "no"]}, {"grammar": 'root ::= "a" [0-9]+'}]
    if rng.random() < 0.4:
        return body | {"prompt": text} | rng.choice(extras)
    call = {"id": "1", "type": "function", "function": {"name": "turn", "arguments": '{"a": "ö"}'}}
    history = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": text},
    ]
    content = rng.choice([text, [{"type": "text", "text": text}] * 2])
    extras += [{"tools": TOOLS[1:], "tool_choice": choice} for choice in ("auto", "required")]
    extras += [{"tools": TOOLS, "tool_choice": TURN, "max_tokens": 60}]
    return (
        body
        | {"messages": [{"role": "user", "content": content}, *history * rng.randint(0, 1)]}
        | rng.choice(extras)
    )


def route_of(body):
    return "/v1/chat/completions" if "messages" in body else "/v1/completions"


def outcome(reply, report=None):
    choice = reply["choices"][0]
    ids = (
        [*report.prompt_ids, *report.ids, *[report.end_token] * (report.end_token is not None)]
        if report
        else choice["prompt_token_ids"] + choice["token_ids"]
    )
    return (
        ids,
        choice["finish_reason"],
        [reply["usage"][f"{name}_tokens"] for name in ("prompt", "completion")],
    )


def from_the_command(model, folder, bodies):
    batch = Batch(folder, model)
    lines = [
        {"custom_id": at, "url": route_of(body), "body": body | {"return_token_ids": True}}
        for at, body in enumerate(bodies)
    ]
    assert batch.run(list(map(json.dumps, lines))) == 0
    return [
        outcome(each["response"]["body"])
        for each in sorted(batch.replies, key=lambda each: each["custom_id"])
    ]


def from_the_server(client, bodies):
    return [outcome(post(client, route_of(body), body | {"return_token_ids": True})) for body in bodies]


def test_every_way_in_gives_the_same_reply(model, llm, client, tmp_path):
    rng, attached = random.Random(27), []
    bodies = [random_body(rng) for _ in range(40)]
    with cl.attach(llm) as handle:
        for body in bodies:
            reply = (llm.create_chat_completion if "messages" in body else llm.create_completion)(**body)
            attached.append(outcome(reply, handle.last))
    assert {reason for _, reason, _ in attached} == {"stop", "length", "tool_calls"}
    assert [outcome(each.response, each.report) for each in cl.batch(llm, bodies)] == attached
    assert from_the_command(model, tmp_path, bodies) == attached
    assert from_the_server(client, bodies) == attached


def test_the_server_and_the_commands_share_the_models_defaults(model, llm, client, tmp_path):
    continued = {
        "messages": [*HELLO, {"role": "assistant", "content": "The we"}],
        "continue_final_message": True,
    }
    bodies = [{"prompt": "The west"}, {"messages": HELLO, "max_tokens": 16}, continued | {"max_tokens": 3}]
    served = from_the_server(client, bodies)
    assert from_the_command(model, tmp_path, bodies) == served
    with cl.attach(llm, mode="rewrite") as handle:
        assert outcome(llm("The west", temperature=0, repeat_penalty=1), handle.last) == served[0]
    generated = json.loads(run("generate", "-m", model, "-n", 16, "--json", "Hello").stdout)
    assert generated["prompt_ids"] + generated["ids"] == served[1][0]


def test_the_default_mode_loses_no_name(gpt2):
    def copied():
        replies = (gpt2(line.prompt, max_tokens=8, temperature=0, stop="\n") for line in lines)
        return {line.rest for line, reply in zip(lines, replies, strict=True) if text_of(reply) == line.rest}

    lines = list(islice(cases.names(), 6))
    stock = copied()
    with cl.attach(gpt2, mode="sample"):
        assert not stock <= copied()
    with cl.attach(gpt2):
        assert stock <= copied()


# ---- Constraints ----


class Ticket(pydantic.BaseModel):
    kind: Literal["bug", "billing"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("wanted", "stop", "text"),
    [({"const": [1, 2]}, [","], [1, 2]), ({"enum": ["a<|im_end|>b"]}, [], "a<|im_end|>b")],
)
def test_a_stop_string_does_not_cut_a_value_short(llm, wanted, stop, text, stream):
    with cl.attach(llm):
        reply = llm.create_chat_completion(
            HELLO, response_format={"type": "json_object", "schema": wanted}, stop=stop, stream=stream, seed=1
        )
        assert json.loads(streamed(reply) if stream else text_of(reply)) == text


def test_a_stop_string_ends_a_text_that_fits(llm):
    with cl.attach(llm):
        assert (
            text_of(llm.create_completion("Say:\n", regex="a,b(,c){9}|a,b", stop=",", min_tokens=3)) == "a,b"
        )


def test_stop_strings_that_do_not_apply_cost_linear_work(llm, monkeypatch):
    read, accept = [], Matcher.accept
    monkeypatch.setattr(Matcher, "accept", lambda self, text: read.append(len(text)) or accept(self, text))
    with cl.attach(llm):
        text = text_of(llm.create_completion("Say:\n", regex="([ab],){100}", stop=",", max_tokens=300))
    assert len(text) == 200
    assert sum(read) < 10 * len(text)


def test_classes_rules_patterns_and_choices_in_python(llm):
    with cl.attach(llm):
        for ask in (
            lambda **more: llm.create_chat_completion(HELLO, **more),
            lambda **more: llm.create_completion("a:\n", max_tokens=99, **more),
        ):
            assert Ticket.model_validate_json(text_of(ask(response_format=Ticket)))
            assert text_of(ask(grammar='root ::= "west"')) == "west"
            assert text_of(ask(regex="[0-9]{3}")).isdecimal()
            assert text_of(ask(choices=["up", "down"])) in ("up", "down")
            with pytest.raises(ValueError, match="cannot both"):
                ask(regex="a", choices=["b"])


def test_a_reply_that_pydantic_rejects_is_an_error(llm):
    class Picky(Ticket):
        @pydantic.model_validator(mode="after")
        def never(self):
            raise ValueError("no ticket will do")

    with cl.attach(llm), pytest.raises(ValueError, match="no ticket will do"):
        llm.create_chat_completion(HELLO, response_format=Picky)


def test_the_flags_of_generate_constrain(model):
    assert run("generate", "-m", model, "--regex", "x[0-9]y", "a").stdout[::2] == "xy"
    assert run("generate", "-m", model, "--raw", "--choice", "up", "--choice", "down", "a:").stdout in (
        "up\n",
        "down\n",
    )


@pytest.mark.parametrize("field", ["response_format", "tools"])
def test_a_malformed_schema_is_refused(llm, field):
    bad = {"type": "text"}
    given = {
        "response_format": {"type": "json_object", "schema": bad},
        "tools": [{"function": {"name": "a", "parameters": bad}}],
    }
    with cl.attach(llm), pytest.raises(ValueError, match=f"schema in {field}.*type"):
        llm.create_chat_completion(HELLO, **{field: given[field]})


# ---- Scoring ----


def test_score_takes_messages_and_keeps_the_cache(llm):
    with cl.attach(llm, boundary="joint") as handle:
        llm.create_chat_completion(HELLO, max_tokens=1)
    with batches_of(llm) as batches:
        scores = [cl.score(llm, text, context=HELLO) for text in ("Yes", "No")]
    assert all(position >= len(handle.last.prompt_ids) - 1 for position, _ in batches)
    llm.reset()
    assert scores[1].logprob == pytest.approx(
        cl.score(llm, "No", context=handle.last.prompt_ids).logprob, abs=0.02
    )


# ---- Threads and notebooks ----


def test_threads_take_turns_and_each_reads_its_own_report(llm):
    def ask(number):
        chunks = llm(f"Thread {number} says", max_tokens=30, temperature=0, stream=number % 2)
        text = streamed(chunks) if number % 2 else text_of(chunks)
        return text, handle.last.prompt_ids

    with cl.attach(llm) as handle:
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(ask, range(12)))
        assert together == list(map(ask, range(12)))


def test_a_stream_that_is_left_unread_holds_no_thread_up(llm):
    with cl.attach(llm):
        next(unread := llm("One", max_tokens=30, stream=True))
        other = threading.Thread(target=llm, args=["Two"], daemon=True)
        other.start()
        other.join(60)
        assert not other.is_alive()
        assert list(unread)[-1]["choices"][0]["finish_reason"]


def test_attaching_again_applies_the_new_options(llm):
    before, first = set(vars(llm)), cl.attach(llm)
    llm("Answer: ", max_tokens=1, logit_bias={262: 100})
    assert "healed" in kinds(first.last.rewrites)
    with cl.attach(llm, boundary="joint") as second:
        first.detach()
        llm("Answer: ", max_tokens=1)
        assert "healed" not in kinds(second.last.rewrites)
    assert set(vars(llm)) == before
