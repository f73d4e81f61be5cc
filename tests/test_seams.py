"""Where the prompt meets the output."""

from itertools import islice

import numpy as np
import pytest
from support.loading import cached, kinds, script, text_of

import canonical_llama as cl

DAYS = "Monday, Tuesday, Wednesday, "
BERLIN = "The capital of France is Paris. The capital of Germany is Berl"


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize(
    ("model", "prompt", "expected"),
    [
        ("smollm", DAYS, "Thursday"),
        ("gpt2", DAYS, "Thursday"),
        ("smollm", BERLIN, "in"),
        ("smollm", "def add(a, b):\n    ", ""),
        ("gpt2", "It was late.\n\n", ""),
        ("gpt2", "My favourite word is zebra", ""),
    ],
)
def test_a_prompt_that_stops_inside_a_token_is_healed(request, model, prompt, expected, mode):
    llm = request.getfixturevalue(model)
    with cl.attach(llm, mode=mode) as handle:
        response = llm(prompt, max_tokens=6, temperature=0)
    text, usage = text_of(response), response["usage"]
    assert text.startswith(expected)
    assert text.strip()
    whole = llm.oracle.encode(prompt + text)
    assert cached(llm) in (whole, whole[:-1])
    assert list(handle.last.ids) == whole[usage["prompt_tokens"] :]
    cut = sum(len(event.tokens) for event in handle.last.exceptions if event.kind == "cut_back")
    assert usage["completion_tokens"] + cut == 6


def test_healing_does_not_lengthen_a_finished_rare_word(gpt2):
    with cl.attach(gpt2):
        texts = [
            text_of(gpt2("The invoice was sent to a zebra", max_tokens=1, seed=seed)) for seed in range(20)
        ]
    assert sum(text[:1].isalpha() for text in texts) <= 2


def test_a_chat_template_that_ends_in_a_space_is_healed(smollm, monkeypatch):
    from llama_cpp.llama_chat_format import Jinja2ChatFormatter

    formatter = Jinja2ChatFormatter("{{ messages[0].content }}, ", eos_token="<|im_end|>", bos_token="")
    monkeypatch.setattr(smollm, "chat_handler", formatter.to_chat_handler())
    with cl.attach(smollm):
        reply = smollm.create_chat_completion(
            [{"role": "user", "content": DAYS[:-2]}], max_tokens=2, temperature=0
        )
    assert text_of(reply).startswith("Thursday")


def test_ids_are_held_fixed_unless_healing_is_asked_for(smollm):
    ids = smollm.oracle.encode(DAYS)
    for boundary, prompt, heals in [("auto", ids, False), ("joint", DAYS, False), ("heal", ids, True)]:
        with cl.attach(smollm, boundary=boundary):
            assert text_of(smollm(prompt, max_tokens=3, temperature=0)).startswith("Thursday") == heals
            assert (cached(smollm)[: len(ids)] != ids) == heals
    with cl.attach(smollm, boundary="heal"):
        list(islice(smollm.generate(ids, temp=0), 2))
        assert cached(smollm)[: len(ids)] == ids


def test_a_free_boundary_judges_the_output_alone(gpt2):
    west, ern = gpt2.oracle.ids(" west", "ern")
    for boundary in ("free", "joint"):
        with cl.attach(gpt2, boundary=boundary) as handle:
            gpt2([262, west], max_tokens=1, logits_processor=script(ern))
            assert (handle.last.ids == (ern,)) == (boundary == "free")


def test_regenerated_bytes_are_invisible(smollm):
    (paris,) = smollm.oracle.ids(" Paris")
    with cl.attach(smollm):
        assert text_of(smollm(DAYS, max_tokens=1, temperature=0, stop=" ")) == "Thursday"
        assert text_of(
            smollm("I flew to Paris", max_tokens=1, temperature=0, logit_bias={paris: -100})
        ) == text_of(smollm("I flew to Paris", max_tokens=1, temperature=0))
        thursday, friday = smollm.oracle.ids(" Thursday", " Friday")
        assert text_of(smollm(DAYS, max_tokens=1, temperature=0, logit_bias={friday: 50})) == "Friday"
        assert text_of(smollm(DAYS, max_tokens=1, temperature=0, logit_bias={thursday: -100})) != "Thursday"


def test_a_first_token_cannot_be_healed_and_that_is_reported(gpt2):
    with cl.attach(gpt2) as handle:
        gpt2("Hel", max_tokens=1)
    assert "reach" in kinds(handle.last.exceptions)


def test_a_noncanonical_prompt_is_reported(gpt2):
    with cl.attach(gpt2) as handle:
        gpt2(gpt2.oracle.ids("the", " west", "ern", " side"), max_tokens=2, temperature=0)
    assert [(event.index, event.kind) for event in handle.last.exceptions] == [(-2, "noncanonical_prompt")]


def test_prompt_policies(gpt2):
    split, whole = gpt2.oracle.ids("the", " west", "ern"), gpt2.oracle.ids("the", " western")
    spelled = gpt2.oracle.encode("a <|endoftext|> b", special=False)
    with cl.attach(gpt2, prompts="canonicalize"):
        gpt2(split, max_tokens=1)
        assert cached(gpt2) == whole
        next(gpt2.generate(spelled))
        assert cached(gpt2) == spelled
    with cl.attach(gpt2, prompts="reject"):
        gpt2(whole, max_tokens=1)
        for call in (lambda: gpt2(split), lambda: next(gpt2.generate(split))):
            with pytest.raises(ValueError, match="not canonical, at index 2"):
                call()


@pytest.mark.parametrize(("model", "control"), [("smollm", "<|im_end|>"), ("tiny_spm", "</s>")])
def test_text_never_becomes_a_control_token(request, model, control):
    llm = request.getfixturevalue(model)
    host, prompt = llm.oracle, llm.oracle.encode("Say it")
    letters = host.ids(*control)
    with cl.attach(llm, mode="rewrite") as handle:
        response = llm(prompt, max_tokens=14, logits_processor=script(*letters, *host.ids(" ok")), stop=" ok")
        assert text_of(response) == control
        assert not host.specials & set(cached(llm))
        assert "spelled_special" in kinds(handle.last.exceptions)
    with cl.attach(llm, boundary="heal"):
        for text in (control, control[:-1], control[:1]):
            ids = host.encode("Say it" + text, special=False)
            response = llm(ids, max_tokens=4, logit_bias={llm.token_eos(): 100})
            assert host.join(cached(llm)) == host.join(ids) + text_of(response).encode()
            assert not host.specials & set(cached(llm))


def test_spelling_a_special_token_is_refused_unless_allowed(smollm):
    spelling = smollm.oracle.encode("<|im_end|>", special=False)
    for choice in ("refuse", "allow"):
        with cl.attach(smollm, mode="sample", spelled_specials=choice) as handle:
            response = smollm([99], max_tokens=len(spelling), logits_processor=script(*spelling))
        assert (text_of(response) == "<|im_end|>") == (choice == "allow")
        assert ("spelled_special" in kinds(handle.last.exceptions)) == (choice == "allow")


def test_the_added_space_after_a_special_token_is_not_text(tiny_spm):
    with cl.attach(tiny_spm) as handle:
        response = tiny_spm(
            [1], max_tokens=2, logits_processor=script(*tiny_spm.oracle.encode("Hello world"))
        )
    assert text_of(response) == "Hello world"
    assert not handle.last.exceptions


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize(
    ("prompt", "answer"), [("Is the sky green?\nAnswer: ", "No"), ("I really do", " No")]
)
def test_a_forced_choice_survives_healing(smollm, prompt, answer, mode):
    (token,) = smollm.oracle.ids(answer)
    only = [lambda _ids, logits: np.where(np.arange(len(logits)) == token, logits, -np.inf)]
    with cl.attach(smollm, mode=mode):
        for steering in ({"logit_bias": {token: 100}}, {"logits_processor": only}):
            response = smollm(prompt, max_tokens=1, temperature=0, **steering)
            assert text_of(response) == answer
            assert response["usage"]["total_tokens"] == len(smollm.oracle.encode(prompt + answer))


def test_stopping_criteria_are_asked_before_a_healed_token(smollm):
    with cl.attach(smollm):
        assert text_of(smollm(DAYS, temperature=0, stopping_criteria=lambda _ids, _logits: True)) == ""


def test_no_look_ahead_is_left_in_the_cache(tiny):
    with cl.attach(tiny):
        for seed in range(60):
            whole = tiny.oracle.encode(
                "Hello wor" + text_of(tiny("Hello wor", max_tokens=1, temperature=1, seed=seed))
            )
            assert cached(tiny) == whole[: tiny.n_tokens]


def test_the_prompt_policy_covers_ids_that_continue_a_context(tiny):
    west, ern = tiny.oracle.ids(" west", "ern")
    with cl.attach(tiny, prompts="reject"):
        tokens = tiny.generate([262])
        next(tokens)
        with pytest.raises(ValueError, match="not canonical"):
            tokens.send([west, ern])
        tiny.reset()
        tiny.eval([west])
        with pytest.raises(ValueError, match="not canonical"):
            next(tiny.generate([ern], reset=False))


def test_a_spelled_special_token_is_reported_wherever_it_comes_from(smollm):
    host = smollm.oracle
    spelled = host.encode("<|im_end|>", special=False)
    with cl.attach(smollm, mode="rewrite") as handle:
        smollm([*spelled, *host.encode(" and so")], max_tokens=1, temperature=0)
        assert kinds(handle.last.exceptions) == ["noncanonical_prompt"]
        smollm(
            [99],
            max_tokens=12,
            logits_processor=script(*spelled[:-1], *host.ids(">", ",", " ok")),
            stop=" ok",
        )
        assert kinds(handle.last.exceptions) == ["spelled_special"]
