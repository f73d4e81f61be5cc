"""llama.cpp's own programs, unmodified, through `canonical-llama run`.

.ci/run repeats the tests with `any_version` in their names on an older llama.cpp.
"""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files as package_files
from itertools import islice

import pytest
from common import assets
from common.prompts import CAPITALS, CONVERSATIONS
from support import files
from support.programs import has_option, llama_program, llama_server, start_server

MASKING, YIELDING = llama_server.through_run("--yield-above", 1), llama_server.through_run()
UNTRUNCATED = llama_server.UNTRUNCATED
PROMPT = "The history of this town begins"
SLOTS = 3


def _server_fixture(locate, launcher, *arguments):
    @pytest.fixture(scope="module")
    def fixture():
        with start_server(locate(), *arguments, launcher=launcher) as server:
            yield server

    return fixture


stock = _server_fixture(assets.smollm, [], "-np", 1)
masking = _server_fixture(assets.smollm, MASKING, "-np", 1)
yielding = _server_fixture(assets.smollm, YIELDING, "-np", 1)
# Random weights split a token in nearly every output, so they are the harder test.
noisy = _server_fixture(lambda: files.tiny_model("gpt-2"), MASKING, "-np", SLOTS)
noisy_stock = _server_fixture(lambda: files.tiny_model("gpt-2"), [], "-np", 1)


def writes_canonically(server, seed=0, length=100, **settings):
    settings = {**UNTRUNCATED, "n_predict": length, "ignore_eos": True, "seed": seed, **settings}
    ids = server.continuation(PROMPT, **settings)
    assert len(ids) > length
    return server.is_canonical(ids)


def lapses(server):
    """But for outputs cut short, which are told only when the slot is used again."""
    return [line for line in server.said() if line.startswith("not canonical") and "cut short" not in line]


def keeps_its_cache(server):
    """A length limit may cut a character, which is at most three tokens."""
    # Which seeds split a token depends on the processor's rounding.
    chats = [(questions, seed) for seed, questions in enumerate(3 * [*CONVERSATIONS.values()])]
    return all(again <= 3 * cut for chat in chats for again, _, cut in server.evaluated_again(*chat))


def test_any_version_evaluates_no_token_of_a_chat_again(masking, stock):
    assert keeps_its_cache(masking)
    assert not keeps_its_cache(stock)


def test_the_default_keeps_names(yielding, stock):
    copied = stock.names_copied(20)
    assert yielding.names_copied(20) >= 0.9 * copied > 3


def test_a_yield_is_logged_with_its_place_and_without_text(yielding, masking):
    settings = {"temperature": 0, "n_predict": 3}
    before = len(lapses(yielding))
    ids = yielding.continuation(CAPITALS, **settings)
    assert yielding.post("/detokenize", tokens=ids[-3:])["content"] == " hanzi"
    assert lapses(yielding)[before:] == [
        f"not canonical at position {len(ids) - 1} (output token 2): yielded, "
        "since masking would have changed a word"
    ]
    assert masking.is_canonical(masking.continuation(CAPITALS, **settings))


def test_a_grammar_is_not_pushed_off_its_value(masking, stock):
    for rule in ('" hanzi" | " hanze"', '" " [a-z]+ "\\n"'):
        request = {"prompt": CAPITALS, "grammar": f"root ::= {rule}", "temperature": 0, "n_predict": 8}
        assert masking.post("/completion", **request)["content"].strip() == "hanzi"
        assert stock.post("/completion", **request)["content"].strip() == "hanzi"
        assert lapses(masking)[-1].endswith("grammar, which always wins")


def test_any_version_is_canonical_and_says_once_that_it_is_active(noisy, noisy_stock):
    assert all(writes_canonically(noisy, seed) for seed in range(2))
    assert not all(writes_canonically(noisy_stock, seed, length=30) for seed in range(4))
    assert sum(line.startswith("active for") for line in noisy.said()) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"dry_multiplier": 0.8, "repeat_penalty": 1.2, "top_k": 40},
        {"xtc_probability": 0.5, "xtc_threshold": 0.001, "top_k": 100},
        {"top_n_sigma": 1.0},
        {"dynatemp_range": 0.5, "top_k": 40},
        {"typical_p": 0.5},
        {"mirostat": 1},
        {"mirostat": 2},
        {"temperature": 0},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_stock_samplers_see_allowed_tokens_only(noisy, settings):
    assert writes_canonically(noisy, **settings)


def test_typical_sampling_keeps_about_what_stock_keeps(noisy, noisy_stock):
    def kept(server):
        request = {"n_predict": 1, "n_probs": 60000, "post_sampling_probs": True, "typical_p": 0.05}
        reply = server.post("/completion", prompt=f"{PROMPT}\n", **request, **UNTRUNCATED)
        return {each["id"] for each in reply["completion_probabilities"][0]["top_probs"]}

    ours, stocks = kept(noisy), kept(noisy_stock)
    assert len(ours & stocks) > 0.7 * len(ours | stocks)


def test_a_reasoning_budget_is_not_taken_for_a_grammar(noisy):
    budget = {"tokens": 0, "start_tag": " west", "message": "ern", "end_tag": "."}
    request = {f"reasoning_budget_{key}": value for key, value in budget.items()}
    reply = noisy.post("/completion", prompt="The", n_predict=3, logit_bias=[[" west", 100]], **request)
    assert reply["content"] == " western."
    assert lapses(noisy)[-1].startswith("not canonical at position 2 (output token 1): forced")


def test_any_version_has_parallel_slots_streams_and_clients_that_hang_up(noisy):
    prompt, before = noisy.encode(PROMPT), len(lapses(noisy))

    def streamed(seed):
        request = {"prompt": prompt, "n_predict": 100, "ignore_eos": True, "seed": seed, **UNTRUNCATED}
        assert len(list(islice(noisy.stream("/completion", **request), 3))) == 3
        text = "".join(chunk["content"] for chunk in noisy.stream("/completion", **request))
        return len(text) > 100 and writes_canonically(noisy, seed)

    with ThreadPoolExecutor(SLOTS + 1) as pool:
        assert all(pool.map(streamed, range(SLOTS + 1)))
    assert lapses(noisy)[before:] == []


def test_several_choices(noisy):
    prompt = noisy.encode(PROMPT)
    replies = noisy.post(
        "/completion", prompt=prompt, n=SLOTS, n_predict=60, return_tokens=True, **UNTRUNCATED
    )
    assert len(replies) == SLOTS
    assert all(noisy.is_canonical(prompt + reply["tokens"]) for reply in replies)


def test_any_version_spells_a_schema_as_stock_does(noisy, noisy_stock):
    keys = {key: {"enum": ["hanzi", "hanze", "western", "westerly"]} for key in ("tarvokian", "tarvokish")}
    schema = {"type": "object", "properties": keys, "required": list(keys), "additionalProperties": False}
    request = {"prompt": f"{PROMPT}\n", "json_schema": schema, "n_predict": 200, "temperature": 0}
    written = noisy.post("/completion", **request)["content"]
    assert written == noisy_stock.post("/completion", **request)["content"]
    for text in (written, noisy.post("/completion", **request | UNTRUNCATED, seed=1)["content"]):
        assert json.loads(text).keys() == keys.keys()


def test_a_grammar_that_waits_for_its_trigger_changes_nothing(noisy):
    lazy = {"grammar": 'root ::= "<call>"', "grammar_lazy": True}
    lazy["grammar_triggers"] = [{"type": 1, "value": "<call>"}]
    assert writes_canonically(noisy, ignore_eos=False, **lazy)


def test_a_bias_is_the_models_wish(yielding):
    west, ern = yielding.encode(" west") + yielding.encode("ern")
    reply = yielding.post("/completion", prompt=[west], n_predict=1, logit_bias=[[ern, 100]])
    assert reply["content"] == "ern"


def test_probabilities_after_sampling_are_those_of_allowed_tokens(masking):
    request = {"n_predict": 1, "n_probs": 5, "post_sampling_probs": True, **UNTRUNCATED, "top_k": 5}
    prompt = masking.encode(CAPITALS + " han")[:-1] + masking.encode("an")
    listed = masking.post("/completion", prompt=prompt, **request)["completion_probabilities"][0]["top_probs"]
    assert sum(each["prob"] for each in listed) == pytest.approx(1, abs=1e-3)
    assert all(masking.is_canonical([*prompt, each["id"]]) for each in listed)


def test_a_split_prompt_and_a_cut_character_are_logged(noisy):
    split = noisy.encode(" west") + noisy.encode("ern") + noisy.encode(" wind")
    lead = noisy.encode("鱻")[0]
    noisy.post("/completion", prompt=split, n_predict=1, id_slot=0, logit_bias=[[lead, 100]])
    noisy.post("/completion", prompt=PROMPT, n_predict=1, id_slot=0)
    assert "not canonical at position 1: prompt, which was given that way" in noisy.said()
    assert any(line.startswith("not canonical at position 3 (output token 0): cut") for line in noisy.said())


def test_any_version_takes_a_draft_model():
    model = files.tiny_model("gpt-2")
    kind = ["--spec-type", "draft-simple"] if has_option("llama-server", "draft-simple") else []
    with start_server(model, "-md", model, "-td", 1, "--draft-p-min", 0, *kind, launcher=MASKING) as server:
        prompt = server.encode(PROMPT)
        reply = server.post("/completion", prompt=prompt, n_predict=60, temperature=0, return_tokens=True)
        assert reply["timings"]["draft_n_accepted"] > 10
        assert server.is_canonical(prompt + reply["tokens"])
        assert writes_canonically(server, length=12)
        assert not lapses(server)


@pytest.mark.parametrize(("vocabulary", "architecture"), [("gpt-2", "mamba"), ("llama-spm", "llama")])
def test_other_models(vocabulary, architecture):
    with start_server(files.tiny_model(vocabulary, architecture), launcher=MASKING) as server:
        ids = server.continuation(PROMPT, n_predict=100, seed=0, ignore_eos=True, **UNTRUNCATED)
        text = server.post("/detokenize", tokens=ids)["content"].removeprefix(" ")
        assert server.encode(text) == ids


def test_sampling_on_the_backend_moves_to_the_cpu():
    if not has_option("llama-server", "--backend-sampling"):
        pytest.skip("this llama.cpp cannot sample on the backend")
    with start_server(files.tiny_model("gpt-2"), "--backend-sampling", launcher=MASKING) as server:
        assert writes_canonically(server) and writes_canonically(server, ignore_eos=False)
        assert sum("cannot sample on the backend" in line for line in server.said()) == 1


def test_the_library_alone_serves_a_split_model_on_the_fallback(tmp_path):
    split = [llama_program("llama-gguf-split"), "--split-max-tensors", "6"]
    unigram = files.write_model(tmp_path / "whole.gguf", files.tokenizer_of("llama-spm") | {"model": "t5"})
    subprocess.run([*split, unigram, tmp_path / "part"], check=True, capture_output=True)
    library = package_files("_canonical_llama") / "libcanonical_llama_preload.so"
    environment = {**os.environ, "LD_PRELOAD": str(library), "CANONICAL_LLAMA_YIELD_ABOVE": "1"}
    with start_server(min(tmp_path.iterdir()), environment=environment) as server:
        assert writes_canonically(server, length=10)
        assert "on the slow fallback" in server.said()[0]


def test_any_version_warns_of_a_mislabelled_tokenizer_and_takes_the_override(tmp_path):
    model = files.write_model(tmp_path / "wrong.gguf", files.tokenizer_of("gpt-2") | {"pre": "smollm"})
    with start_server(model, launcher=MASKING) as server:
        server.post("/completion", prompt=PROMPT, n_predict=1)
        assert server.said()[1].startswith(f"warning for {model}: the pre-tokenizer 'smollm' can never write")
    with start_server(model, "--override-kv", "tokenizer.ggml.pre=str:gpt-2", launcher=MASKING) as server:
        assert writes_canonically(server)
        assert server.said() == [f"active for {model}, yielding above 1"]


def test_a_vocabulary_that_cannot_be_served_leaves_the_server_working(tmp_path):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"▁{number}" for number in range(200))]
    ids = {"bos_token_id": 2, "unknown_token_id": 1, "seperator_token_id": 3, "mask_token_id": 0}
    model = files.write_model(tmp_path / "wordpiece.gguf", {"model": "bert", "tokens": tokens, **ids})
    with start_server(model, launcher=YIELDING) as server:
        assert (
            server.post("/completion", prompt=[5, 6], n_predict=4, ignore_eos=True)["tokens_predicted"] == 4
        )
        (line,) = server.said()
        assert re.match("NOT active for .*wordpiece.gguf: .*WordPiece", line)


def test_any_version_of_llama_cli():
    def said(share):
        command = [*llama_server.through_run("--yield-above", share), llama_program("llama-cli")]
        command += ["-m", files.tiny_model("gpt-2"), "-t", "1"]
        command += ["-n", "40", "--temp", "0", "-st", "-p", PROMPT]
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=600, check=True
        )
        assert len(result.stdout) > 100
        assert result.stderr.count(b"canonical-llama: active for") == 1
        return result.stderr

    assert b"yielded" in said(0)  # which never masks, so the model does split tokens here
    lapses = [line for line in said(1).splitlines() if b"not canonical" in line]
    assert all(b"cut short" in line for line in lapses)  # the length limit may fall inside a character
