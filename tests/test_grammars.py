"""Grammars, JSON schemas and tool calls."""

import json

import jsonschema
import pytest
from common.chains import UNTRUNCATED
from llama_cpp import LlamaGrammar
from support.loading import cached, kinds, script, text_of

import canonical_llama as cl
from canonical_llama._grammars.gbnf import repaired

DIRECTIONS = ["nördlich", "südwestlich", "western", "Übergrößenträger"]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMAS = [
    record(Himmelsrichtung={"enum": DIRECTIONS}),
    record(şehir={"enum": ["İstanbul", "Çanakkale", "Şanlıurfa"]}, açık={"type": "boolean"}),
    record(颜色={"enum": ["鲜红色", "天蓝色", "🐑"]}),
    record(Größe={"enum": [7, 1234, 98765]}, Wort={"type": "string", "maxLength": 6}),
]


def assert_valid(value, schema):
    assert list(value) == schema["required"]
    assert all(value[key] in rule["enum"] for key, rule in schema["properties"].items() if "enum" in rule)


def grammar(text):
    return LlamaGrammar.from_string(text, verbose=False)


def grammar_for(schema):
    return LlamaGrammar.from_json_schema(json.dumps(schema, ensure_ascii=False), verbose=False)


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize(("model", "count"), [("smollm", 2), ("tiny", 3), ("tiny_spm", 3)])
@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema["required"][0])
def test_output_is_valid_and_canonical(request, schema, model, count, mode):
    llm = request.getfixturevalue(model)
    with cl.attach(llm, mode=mode) as handle:
        for seed in range(count):
            prompt = ["Antwort als JSON: ", "JSON:\n", "Ergebnis"][seed % 3]
            response = llm(
                prompt,
                max_tokens=250,
                seed=seed + 10 * (mode == "sample"),
                temperature=1,
                grammar=grammar_for(schema),
            )
            assert_valid(json.loads(text_of(response)), schema)
            assert cached(llm) == llm.tokenize((prompt + text_of(response)).encode()), handle.last


@pytest.mark.parametrize("model", ["tiny", "tiny_spm"])
def test_emoji_in_keys_and_enums(request, model):
    llm, schema = request.getfixturevalue(model), record(**{"a😀": {"enum": ["🐑", "x🐐"]}})
    with cl.attach(llm) as handle:
        text = text_of(llm("JSON:", max_tokens=99, seed=1, grammar=grammar_for(schema)))
    assert_valid(json.loads(text), schema)
    assert not handle.last.exceptions


def test_a_converted_grammar_has_no_raw_control_characters(tiny):
    bias, schema = dict.fromkeys(tiny.oracle.ids("\n", "\t"), 40), {"type": "string", "maxLength": 4}
    with cl.attach(tiny):
        text = text_of(tiny("JSON:", max_tokens=99, seed=1, grammar=grammar_for(schema), logit_bias=bias))
    jsonschema.validate(json.loads(text), schema)


def test_a_converted_grammar_may_repeat_more_often_than_llama_cpp_nests(tiny):
    schema = record(text={"type": "string", "maxLength": 257}, list={"items": {"const": 1}, "maxItems": 300})
    bias = dict.fromkeys(tiny.oracle.ids("aaaa", "a"), 60) | dict.fromkeys(tiny.oracle.ids("]"), 30)
    with cl.attach(tiny):
        text = text_of(tiny("JSON:", max_tokens=300, seed=1, grammar=grammar_for(schema), logit_bias=bias))
    assert json.loads(text) == {"text": "a" * 257, "list": []}


def test_a_grammar_of_ones_own_is_left_as_written():
    rules = 'root ::= [^a] "\\"\\n\\"" space\nspace ::= " "?\n'
    assert repaired(rules) == rules


def test_only_surrogate_pairs_in_literals_are_joined():
    kept = r"""a ::= [^"\ud800-\udbff\udc00-\udfff] "\\ud83d\udc11" # \"""" + "\n"
    assert repaired(kept + r'b ::= "\"\ud83d\udc11"') == kept + r'b ::= "\"🐑"'


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize("model", ["tiny", "tiny_spm"])
def test_a_grammar_that_lets_bytes_through_still_gives_text(request, model, mode):
    """llama.cpp's grammars accept surrogates and overlong forms."""
    llm = request.getfixturevalue(model)
    leads = {b"\xc3", b"\xe0", b"\xe2", b"\xed", b"\xf0", b"\xf4", b"\xf5"}
    bias = {token: 15.0 for token, piece in enumerate(llm.oracle.pieces) if piece in leads}
    with cl.attach(llm, mode=mode) as handle:
        for seed in range(15):
            rules = grammar("root ::= [^a] [^a] [^a]")
            text = text_of(llm("Say:", seed=seed, grammar=rules, logit_bias=bias, **UNTRUNCATED))
            assert len(text) == 3, handle.last
            assert cached(llm) == llm.tokenize(f"Say:{text}".encode()), handle.last


def test_an_overlong_character_gives_way_to_one_that_needs_a_rewrite(tiny):
    lead, overlong = (tiny.oracle.pieces.index(piece) for piece in (b"\xf0", b"\x80"))
    rules = grammar('root ::= "𝒜" | "ก"')
    with cl.attach(tiny) as handle:
        response = tiny("Say:", temperature=0, grammar=rules, logit_bias={lead: 50, overlong: 50})
    assert text_of(response) == "𝒜"
    assert cached(tiny) == tiny.tokenize("Say:𝒜".encode())
    assert not handle.last.exceptions


def test_the_value_that_the_model_was_spelling_is_kept(gpt2):
    pieces = gpt2.oracle.ids("w", "es", "ter", "n")
    with cl.attach(gpt2) as handle:
        response = gpt2(
            "Genre: ", grammar=grammar('root ::= "western" | "weslo"'), logits_processor=script(*pieces)
        )
    assert text_of(response) == "western"
    assert list(handle.last.ids) == gpt2.oracle.ids(" western")


def test_a_fixed_prompt_yields_to_the_grammar_and_says_so(gpt2):
    with cl.attach(gpt2, boundary="joint") as handle:
        pieces = gpt2.oracle.ids("w", "es", "ter", "n")
        response = gpt2("Genre: ", grammar=grammar('root ::= "western"'), logits_processor=script(*pieces))
    assert text_of(response) == "western"
    assert list(handle.last.ids) == gpt2.oracle.ids("western")
    assert kinds(handle.last.exceptions) == ["seam"]


@pytest.mark.parametrize("text", ["yes", " yes"])
def test_a_grammar_after_a_special_token_in_sentencepiece(tiny_spm, text):
    with cl.attach(tiny_spm):
        for seed in range(5):
            assert text_of(tiny_spm([1], seed=seed, grammar=grammar(f'root ::= "{text}"'))) == text
            assert cached(tiny_spm) == tiny_spm.tokenize(text.encode())


def test_a_grammar_that_demands_a_control_tokens_text_wins(smollm):
    with cl.attach(smollm) as handle:
        response = smollm("Say:", max_tokens=20, temperature=0, grammar=grammar('root ::= "<|im_start|>"'))
    assert text_of(response) == "<|im_start|>"
    assert not smollm.oracle.specials & set(handle.last.ids)
    assert "spelled_special" in kinds(handle.last.exceptions)


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
def test_tool_calls(smollm, mode):
    tools = [{"type": "function", "function": {"name": "gehe", "parameters": SCHEMAS[0]}}]
    choice = {"type": "function", "function": {"name": "gehe"}}
    with cl.attach(smollm, mode=mode):
        reply = smollm.create_chat_completion(
            [{"role": "user", "content": "Wohin?"}], tools=tools, tool_choice=choice
        )
    assert_valid(
        json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]), SCHEMAS[0]
    )
    assert smollm.oracle.is_canonical(cached(smollm))


def test_a_recurrent_model_is_rewritten_under_a_grammar(recurrent):
    pieces = recurrent.oracle.ids(" west", "ern")
    with cl.attach(recurrent) as handle:
        response = recurrent(
            "Go to the", grammar=grammar('root ::= " western"'), logits_processor=script(*pieces)
        )
        assert text_of(response) == " western"
        assert cached(recurrent) == recurrent.oracle.encode("Go to the western")
        assert not handle.last.exceptions
        assert_valid(
            json.loads(text_of(recurrent("JSON:", max_tokens=200, grammar=grammar_for(SCHEMAS[0])))),
            SCHEMAS[0],
        )


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
def test_without_a_grammar_a_recurrent_model_stays_canonical(recurrent, mode):
    pieces = recurrent.oracle.ids(" west", "ern")
    with cl.attach(recurrent, mode=mode) as handle:
        for _ in range(2):
            recurrent([262], max_tokens=8, logits_processor=script(*pieces))
            assert recurrent.oracle.is_canonical([262, *handle.last.ids])
            assert "untrimmable_cache" not in kinds(handle.last.exceptions)
        text = text_of(recurrent("Monday, ", max_tokens=4))
        assert cached(recurrent) == recurrent.oracle.encode("Monday, " + text)[:-1]


def test_a_grammar_that_does_not_parse(tiny):
    with cl.attach(tiny), pytest.raises(ValueError, match="cannot parse the grammar"):
        tiny("x", grammar=grammar("root ::= ("))
