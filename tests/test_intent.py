"""Where a constraint permits what the model wants, the model gets it, and otherwise the nearest thing."""

import json

import numpy as np
import pytest
from common.messages import record

import canonical_llama as cl
from canonical_llama._generation.sequence import Sequence
from canonical_llama._grammars.grammar import for_choices, for_regex, for_schema
from canonical_llama._native.library import ffi

INTEGER, NUMBER, STRING = ({"type": name} for name in ("integer", "number", "string"))
ROW = record(name=STRING, sizes={"items": INTEGER}, owner=record(id=INTEGER, is_member={"type": "boolean"}))
VALUE = {"name": "Ada", "sizes": [1, 2], "owner": {"id": 3, "is_member": True}}


def written(llm, constraint, wanted, *, otherwise=(), first=None, spaced=False, prompt="Say:\n", **settings):
    """The text and passes of a model that wants one text, and as its second choice one of some tokens."""
    tables, tokens = cl.Vocabulary.from_llama(llm)._tables, llm.tokenize(prompt.encode())
    grammar = constraint and constraint.matcher
    sequence = Sequence.new(
        tables,
        tokens,
        "rewrite",
        {"temperature": 0},
        grammar=grammar,
        heals=False,
        max_tokens=300,
        **settings,
    )
    step, passes, pieces = sequence.step, 0, llm.oracle.pieces
    favourites = llm.oracle.encode(wanted)
    ends = np.cumsum([len(pieces[token]) for token in favourites])
    while not step.end:
        passes += step.row_count > 0
        text = b"".join(pieces[token] for token in step.context[len(tokens) : step.row + 1])
        logits = np.zeros(tables.size, np.float32)
        logits[llm.oracle.ids(*otherwise)] = 5
        if wanted.encode().startswith(text):
            at = np.searchsorted(ends, len(text), "right")
            rest = wanted.encode()[len(text) : ends[at]] if at < len(ends) else None
            logits[pieces.index(rest) if rest in pieces else llm.token_eos()] = 10
        logits[pieces.index(b" ")] += 15 * (spaced and text.endswith(b":"))  # as before a digit
        if first and not text:
            logits[llm.oracle.encode(first)[0]] = 15
        sequence.read(ffi.from_buffer("float[]", logits))
    return b"".join(pieces[token] for token in sequence.ids(len(tokens))).decode(), passes


@pytest.mark.parametrize("indent", [None, 2, "\t"], ids=repr)
def test_a_layout_is_the_models_own_and_is_learnt_once(tiny, indent):
    constraint, wanted = for_schema(ROW, "schema"), json.dumps(VALUE, indent=indent)
    written(tiny, constraint, json.dumps(VALUE, separators=(",", ":")))
    first, second = (written(tiny, constraint, wanted) for _ in range(2))
    crowded, unguessed = (
        written(tiny, constraint, wanted, **each) for each in ({"crowded": True}, {"guesses": False})
    )
    assert first[0] == second[0] == crowded[0] == unguessed[0] == wanted
    assert second[1] < min(first[1], unguessed[1] * 0.6)
    assert second[1] <= crowded[1] < unguessed[1] * 0.7


@pytest.mark.parametrize(("first", "lines"), [("Here", 1), ("```", 3), ("{", 3)])
def test_json_stays_on_one_line_if_the_model_meant_to_write_prose(tiny, first, lines):
    constraint = for_schema(record(a={"const": 1}), "schema")
    text, _ = written(tiny, constraint, '{\n"a": 1\n}', first=first)
    assert '"a": 1' in text
    assert (json.loads(text), len(text.split("\n"))) == ({"a": 1}, lines)


def test_optional_keys_come_in_the_models_order(tiny):
    constraint = for_schema({"properties": {"last": INTEGER, "first": INTEGER}}, "schema")
    assert written(tiny, constraint, '{"first": 2, "last": 9}')[0] == '{"first": 2, "last": 9}'


@pytest.mark.parametrize(
    ("schema", "wanted", "value"),
    [
        (record(a=INTEGER), '{"a": 2, "b": 9}', 2),
        (record(a=NUMBER), '{"a": 2, "b": 9}', 2),
        (record(a=INTEGER), '{"a": 2.5}', 2),
        (record(a=INTEGER), '{"a": 2kg}', 2),
        (record(a=INTEGER, b={"const": 1}), '{"a": 2}', 2),
        (record(a={"items": INTEGER, "maxItems": 1}), '{"a": [2, 3]}', [2]),
        (record(a=STRING), '{"a": "Oslo", "b": 9}', "Oslo"),
        (record(a=STRING, b={"const": 1}), '{"a": "Oslo"}', "Oslo"),
    ],
)
def test_a_value_never_grows_because_its_closing_mark_is_refused(tiny, schema, wanted, value):
    text, _ = written(tiny, for_schema(schema, "schema"), wanted, otherwise=["0", ".", "e"])
    assert json.loads(text)["a"] == value


def test_bare_text_ends_where_the_model_left_it(tiny):
    assert written(tiny, for_regex(r"\d+", "regex"), "42 apples", otherwise=["0"])[0] == "42"
    assert written(tiny, for_choices(["west", "western"], "choices"), "west.", otherwise=["ern"])[0] == "west"


def test_a_choice_is_not_lost_for_the_space_before_it(tiny):
    constraint = for_choices(["billing", "other"], "choices")
    assert written(tiny, constraint, " billing", otherwise=["other"])[0] == "billing"


def test_a_space_alone_is_drawn_only_before_a_number(tiny):
    def value(kind):
        constraint = for_schema(record(a={"type": kind}), "schema")
        text, _ = written(
            tiny, constraint, '{"a": 7}', first="Here", otherwise=[" false", "true"], spaced=True
        )
        return json.loads(text)["a"]

    assert (value("boolean"), value("integer")) == (False, 7)


def test_a_model_that_wants_whitespace_for_ever_finishes(tiny):
    text, _ = written(tiny, for_schema(record(a={"const": 1}), "schema"), "", otherwise=["\n", " "])
    assert json.loads(text) == {"a": 1}


@pytest.mark.parametrize("constraint", [None, for_regex("(?s).*", "regex")], ids=["free", "constrained"])
def test_text_that_is_copied_from_the_prompt_shares_passes(tiny, constraint):
    passage = " ".join(f"Line {at} has the word w{at * 37}." for at in range(12))
    wanted = passage.replace("w222", "changed")
    (text, passes), plain = (
        written(tiny, constraint, wanted, prompt=f"{passage}\n", guesses=each) for each in (True, False)
    )
    assert text == plain[0] == wanted
    assert passes < plain[1] / 3


def test_a_strings_first_word_is_guessed_from_the_prompt(tiny):
    constraint, wanted = for_schema(record(a=STRING), "schema"), '{"a": "Okquankezidor"}'
    passes = [
        written(tiny, constraint, wanted, prompt=f"To {name}:\n")[1] for name in ("Bo", "Bo", "Okquankezidor")
    ]
    assert passes[2] < passes[1] - 2


def test_a_listed_value_that_spells_the_end_token_is_written_as_text(tiny):
    constraint = for_schema({"enum": ["a<|endoftext|>b"]}, "schema")
    assert written(tiny, constraint, '"a')[0] == '"a<|endoftext|>b"'
