"""Forced text, guesses and the lazy grammar change the time that a call takes, and nothing else."""

import ctypes
import json

import jsonschema
import llama_cpp
import numpy as np
import pytest
from common.assets import open_llama
from common.chains import UNTRUNCATED, as_array, candidates
from common.messages import ORDER, extraction, json_request, messages, record
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding
from support import files
from support.loading import batches_of, kinds, streamed, text_of
from support.sampling import expected_distribution, fit

import canonical_llama as cl
from canonical_llama._generation.sequence import Sequence
from canonical_llama._grammars import gbnf
from canonical_llama._grammars.grammar import for_schema
from canonical_llama._native.library import ffi

FLAG, DIGIT = {"type": "boolean"}, {"enum": [1, 22, 333]}
WORD = {"type": "string", "maxLength": 5}
SCHEMAS = {
    "flat": record(first_name=WORD, is_member=FLAG),
    "nested": record(outer=record(inner=record(leaf=DIGIT), done=FLAG)),
    "array": {"type": "array", "items": DIGIT, "minItems": 1, "maxItems": 4},
    "records": record(rows={"type": "array", "items": record(on=FLAG), "minItems": 2, "maxItems": 3}),
    "optional": {
        "type": "object",
        "properties": {"id": DIGIT, "idea": FLAG, "note": WORD},
        "required": ["id"],
    },
    "anyOf": {"anyOf": [record(kind={"const": "cat"}, lives=DIGIT), record(kind={"const": "car"}), FLAG]},
    "pattern": record(code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"}),
    "non-ASCII": record(şehir={"enum": ["İzmir", "İstanbul", "北京", "北海道", "🐑", "🐐"]}),
    "tuple": {"type": "array", "prefixItems": [FLAG, {"type": "null"}, {"const": "a  b"}]},
    "prefixes": {"enum": ["west", "western", "westernmost", "wet"]},
}


def grammar_for(schema):
    return for_schema(schema, "schema")


def converted(schema):
    return llama_cpp.LlamaGrammar.from_json_schema(json.dumps(schema), verbose=False)


@pytest.mark.parametrize("model", ["tiny", "tiny_spm"])
@pytest.mark.parametrize("name", SCHEMAS)
def test_outputs_are_valid_and_canonical(request, name, model):
    llm = request.getfixturevalue(model)
    for seed in range(12):
        prompt = ["JSON:\n", "As JSON: ", "data="][seed % 3]
        grammar = (grammar_for if seed < 6 else converted)(SCHEMAS[name])
        with cl.attach(llm, mode=["sample", "rewrite"][seed % 2]) as handle:
            response = llm(prompt, max_tokens=200, seed=seed, grammar=grammar, **UNTRUNCATED)
        text, report = text_of(response), handle.last
        jsonschema.validate(json.loads(text), SCHEMAS[name])
        assert [*report.prompt_ids, *report.ids] == llm.tokenize((prompt + text).encode()), report
        assert response["usage"]["completion_tokens"] == len(report.ids)


def test_a_chat_spends_passes_on_decisions_only(smollm):
    request = {**extraction(messages(1)[0]), "temperature": 0, "max_tokens": 96}
    with cl.attach(smollm) as handle, batches_of(smollm) as batches:
        jsonschema.validate(json.loads(text_of(smollm.create_chat_completion(**request))), ORDER)
    assert "forced" in kinds(handle.last.rewrites)
    assert len(batches) < len(handle.last.ids) / 2


@pytest.mark.parametrize("name", ["nested", "records", "optional", "non-ASCII"])
def test_guessing_changes_no_output(tiny, monkeypatch, name):
    def outputs():
        with cl.attach(tiny), batches_of(tiny) as batches:
            settings = {"max_tokens": 200, "grammar": grammar_for(SCHEMAS[name]), **UNTRUNCATED}
            return [text_of(tiny("JSON:\n", seed=seed, **settings)) for seed in range(6)], batches

    guessed, new = outputs(), Sequence.new
    monkeypatch.setattr(Sequence, "new", lambda *given, **more: new(*given, **{**more, "guesses": False}))
    plain = outputs()
    assert guessed[0] == plain[0]
    assert guessed[1] != plain[1]


def test_a_value_copied_from_the_prompt_shares_passes(smollm):
    name = "Zinkembe Xelzi Quawentarvok"
    request = json_request("Extract the name as JSON.", f"{name} called.", record(name={"type": "string"}))
    with cl.attach(smollm), batches_of(smollm) as batches:
        reply = smollm.create_chat_completion(**request, temperature=0, max_tokens=32)
    assert json.loads(text_of(reply)) == {"name": name}
    assert len(batches) < len(smollm.oracle.encode(name))


def test_a_draft_model_changes_no_output(tiny):
    bias = dict.fromkeys(tiny.oracle.ids(" a", " b"), 30)
    drafter = LlamaPromptLookupDecoding(num_pred_tokens=4)
    with open_llama(files.tiny_model("gpt-2"), draft_model=drafter, logits_all=True) as drafting:
        runs = []
        for llm in (tiny, drafting):
            with cl.attach(llm), batches_of(llm) as batches:
                runs.append(
                    (text_of(llm("x a b a b.", max_tokens=40, seed=1, logit_bias=bias)), len(batches))
                )
    assert runs[0][0] == runs[1][0]
    assert runs[1][1] < runs[0][1]


def test_limits_stops_and_streams_hold_inside_forced_text(tiny):
    text = "The quick brown fox jumps over the lazy dog."
    grammar = llama_cpp.LlamaGrammar.from_string(f'root ::= "{text}"', verbose=False)
    with cl.attach(tiny) as handle:
        assert streamed(tiny("Say:\n", grammar=grammar, max_tokens=99, stream=True)) == text
        assert text_of(tiny("Say:\n", grammar=grammar, max_tokens=99, stop=" jumps")) == "The quick brown fox"
        cut = tiny("Say:\n", grammar=grammar, max_tokens=3)
    assert (text_of(cut), cut["choices"][0]["finish_reason"]) == ("The quick brown", "length")
    assert list(handle.last.ids) == tiny.oracle.encode("The quick brown")


def test_forced_text_has_the_models_logprobs():
    grammar = llama_cpp.LlamaGrammar.from_string('root ::= " one two three four"', verbose=False)
    with open_llama(files.tiny_model("gpt-2"), logits_all=True) as llm:
        with cl.attach(llm) as handle:
            found = llm("Say:", grammar=grammar, logprobs=0)["choices"][0]["logprobs"]["token_logprobs"]
        assert "forced" in kinds(handle.last.rewrites)
        llm.reset()
        llm.eval([*handle.last.prompt_ids, *handle.last.ids])
        rows = llm.logits_to_logprobs(llm.scores[1:5])
    assert found == pytest.approx(rows[range(4), handle.last.ids], abs=0.02)


@pytest.fixture(scope="module")
def abridged(tmp_path_factory):
    """GPT-2's first 3,000 tokens. For a nucleus, each draw asks about every token that might be permitted."""
    tokenizer, path = files.tokenizer_of("gpt-2"), tmp_path_factory.mktemp("abridged") / "model.gguf"
    tokenizer |= {name: tokenizer[name][:3000] + tokenizer[name][-1:] for name in ("tokens", "token_type")}
    tokenizer |= {"merges": tokenizer["merges"][: 3000 - 256], "bos_token_id": 3000, "eos_token_id": 3000}
    files.write_model(path, tokenizer)
    with open_llama(path) as llm:
        yield llm


@pytest.mark.parametrize(
    "settings",
    [{}, {"top_k": 5, "temperature": 0.7}, {"top_p": 0.8}, {"min_p": 0.1}, {"typical_p": 0.6}],
    ids=str,
)
@pytest.mark.parametrize(
    ("model", "rules"),
    [
        ("abridged", 'root ::= [a-z ]+ "."'),
        ("tiny", 'root ::= [a-c] [a-z ]* "."'),
        ("tiny", 'root ::= "western" | "wet" | [0-3] [0-9]? | "éa"'),
    ],
)
def test_the_lazy_grammar_draws_from_the_masked_distribution(request, model, rules, settings):
    llm = request.getfixturevalue(model)
    grammar = gbnf.started(llama_cpp.LlamaGrammar.from_string(rules, verbose=False), llm.model, [])
    logits = np.random.default_rng(0).normal(0, 2, llm.n_vocab()).astype(np.float32)
    masked = candidates(logits)
    llama_cpp.llama_sampler_apply(grammar[0].pointer, ctypes.byref(as_array(masked)))
    settings, tables = {**UNTRUNCATED, **settings}, cl.Vocabulary.from_llama(llm)._tables
    first = Sequence.new(tables, [llm.token_eos()], "rewrite", settings, grammar=grammar, forces=False)
    draws = []
    for stream in range(1000):
        sequence = first.clone()
        sequence.reseed(1, stream)
        sequence.read(ffi.from_buffer("float[]", logits))
        draws.append(sequence.step.drawn[1])
    assert fit(draws, expected_distribution(logits, np.isfinite(masked["logit"]), **settings)) > 1e-4
