"""`extract`: what holds for any model, on tiny ones, and what a real one answers."""

import datetime
import math
from decimal import Decimal

import jsonschema
import pydantic
import pytest
from support.architectures import opened
from support.schemas import record
from support.tasks import finished

import canonical_llama as cl
from canonical_llama._answers import walk
from canonical_llama._answers.passage import Passage
from canonical_llama._answers.prefix import FewShotPrompt
from canonical_llama._generation.driver import Plan
from canonical_llama._native.host import Model

TEXT = {"type": "string"}


def walked(llm, text):
    prefix = FewShotPrompt(Model(llm), [("Quote.", [])]).context(text).writing("It:")
    return prefix, finished(llm, Plan(walk.walk(prefix, Passage(text).starts().values())))


def test_a_quotation_weighs_what_score_gives_with_its_end(tiny):
    """Pruning is on. Digits have no case, so each quotation has one spelling."""
    prefix, (found, _) = walked(tiny, "17 2048 9")

    def probability(text, end=False):
        return math.exp(cl.score(tiny, text, context=prefix.ids, end=end).logprob)

    assert found
    for line in found:
        words = line.folded.decode()
        expected = probability(words, end=True) + sum(
            probability(words + end) for end in ("\n", "\n\n", "\n\u00a0")
        )
        assert line.logprob == pytest.approx(math.log(expected), abs=0.1)


def test_pruning_changes_no_probability_and_reports_all_that_it_leaves_out(smollm, monkeypatch):
    _, pruned = walked(smollm, "The sky is blue")
    monkeypatch.setattr(walk, "REACH", math.inf)
    monkeypatch.setattr(walk, "FLOOR", -math.inf)
    _, whole = walked(smollm, "The sky is blue")
    exact = {line.folded: math.exp(line.logprob) for line in whole.found}
    assert len(pruned.found) < len(exact) == 10
    for line in pruned.found:
        assert math.exp(line.logprob) == pytest.approx(exact.pop(line.folded), rel=0.3, abs=1e-4)
    assert 0 < sum(exact.values()) <= sum(math.exp(line.logprob) for line in pruned.unfinished)


@pytest.mark.parametrize(
    ("schema", "more", "message"),
    [
        ("{}", {}, "must be a dict or a pydantic model"),
        (record(a={"type": "object"}), {}, "without properties at #/a"),
        (record(a={"type": "array", "items": {"$ref": "#"}}), {}, "contains itself"),
        (record(a={"type": "text"}), {}, "malformed type"),
        (record(a={}), {"examples": [("a", {"b": 1})]}, "no other keys than"),
        (record(a={}), {"locale": "British"}, "the locale 'British' is unknown"),
    ],
)
def test_a_mistake_in_the_arguments_is_raised_at_the_call(tiny, schema, more, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cl.extract(tiny, [], schema, **more)


@pytest.mark.parametrize("model", ["tiny", "tiny_spm", "recurrent"])
def test_even_a_random_model_quotes_the_text(model, request):
    texts = ['"\\" \\n', "é\nü", "我住在北京市", "😀 x"]
    answers = cl.extract(request.getfixturevalue(model), texts, record(a={}))
    for text, answer in zip(texts, answers, strict=True):
        field = answer.fields["a"]
        assert text[slice(*field.span)] == field.value == answer.value["a"] != ""
        assert 0 <= field.probability < 0.01


def test_a_random_model_is_not_sure_that_a_value_is_absent(tiny):
    schema = record(name={"type": ["string", "null"]}, names={"type": "array", "items": TEXT})
    assert all(field.probability < 0.1 for field in cl.extract(tiny, "Ana", schema).fields.values())


def test_even_a_random_model_meets_the_schema(tiny):
    schema = record(
        size={"type": "integer", "minimum": 1, "maximum": 9},
        code={"type": "string", "pattern": "^[A-Z]{2}$"},
        inner=record(flag={"type": "boolean"}, kind={"enum": ["none", 3, None]}),
        tags={"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 1},
        maybe={"anyOf": [record(word=TEXT), {"type": "null"}]},
        rows={"type": "array", "items": {"type": "array", "items": {"type": "number"}}, "minItems": 1},
    )
    answer = cl.extract(tiny, "some words", schema)
    jsonschema.validate(answer.value, schema)
    assert list(answer.fields)[:5] == ["size", "code", "inner.flag", "inner.kind", "tags.0"]
    assert answer.probability <= min(field.probability for field in answer.fields.values())


def test_a_required_address_is_found_or_unsure_at_once(tiny, passes):
    texts = ["Please write to ana@example.org soon. " + "Thank you. " * 20, "Call me. " * 20]
    found, lacking = cl.extract(tiny, texts, record(email={"type": "string", "format": "email"}))
    assert "ana@example.org".startswith(found.value["email"])
    assert lacking.probability == 0
    assert len(passes) < 20


def test_examples_may_have_aliases_and_show_the_texts_own_words(tiny, passes):
    class Line(pydantic.BaseModel):
        price: Decimal = pydantic.Field(validation_alias="cost", serialization_alias="amount")

    class Bill(pydantic.BaseModel):
        lines: list[Line] = pydantic.Field(validation_alias="rows", max_length=1)
        due: datetime.date | None

    example = "Pay 1.234,50 by 3 May 2026", Bill(rows=[Line(cost="1234.50")], due="2026-05-03")
    assert isinstance(cl.extract(tiny, "Pay 5", Bill, examples=[example]).value, Bill)
    assert b"rows:\n- cost: 1.234,50\ndue: 3 May 2026" in tiny.detokenize(
        [each for one in passes for each in one]
    )


def test_a_free_field_that_never_ends_is_an_error(tiny):
    class Summary(pydantic.BaseModel):
        summary: cl.Free

    [answer] = cl.extract(tiny, ["word " * 400], Summary)
    assert answer.value is None
    assert "the context has 512" in str(answer.error)


def test_the_work_grows_with_the_text(passes):
    with opened("llama", n_ctx=4096, n_batch=512) as llm:
        text = " ".join(["the", "cat", "sat", "on", "a", "mat"] * 250)
        field = cl.extract(llm, text, record(a={"type": "string", "maxLength": 12})).fields["a"]
    assert text[slice(*field.span)] == field.value
    assert sum(map(len, passes)) < 1700


def test_the_work_grows_with_the_fields_and_the_context_does_not(passes):
    """Either record is longer than this model's context."""
    tokens = []
    with opened("llama", n_batch=512) as llm:
        for count in (50, 200):
            fields = {
                f"f{100 + at}": {"type": "boolean", "description": "Whether it is so"} for at in range(count)
            }
            assert len(cl.extract(llm, "Text", record(**fields)).fields) == count
            tokens.append(sum(map(len, passes)))
            passes.clear()
    assert tokens[1] < 4.2 * tokens[0]


# ---- A real model ----


class Guest(pydantic.BaseModel):
    name: str
    age: int | None


class Booking(pydantic.BaseModel):
    city: str
    arrival: datetime.date | None
    airline: str = pydantic.Field(description="The airline that they fly with")
    guests: list[Guest]


def test_a_list_of_enums_has_only_the_tags_that_apply(smollm):
    topics = {"type": "array", "items": {"enum": ["parking", "pets", "pool", "wifi"]}}
    answer = cl.extract(smollm, "Is there parking at the hotel?", record(topics=topics))
    assert answer.value == {"topics": ["parking"]}
    assert answer.fields["topics.0"].span == (9, 16)


def test_a_required_field_with_no_basis_is_unsure(smollm):
    schema = record(name={"type": "string", "description": "The name of the person"})
    absent, present = cl.extract(smollm, ["The weather is fine.", "My name is Ana."], schema)
    assert absent.probability < 0.4 < present.probability


def test_a_real_model_reads_a_number_with_a_comma(smollm):
    field = cl.extract(smollm, "We expect 1,200 guests.", record(guests={"type": "number"})).fields["guests"]
    assert (field.value, field.span) == (1200, (10, 15))


def test_a_real_model_fills_a_record(smollm):
    text = "Book a room in São Paulo from 2027-03-05 for Ana Reyes (34) and Tom Berg (7)."
    answer = cl.extract(smollm, text, Booking)
    assert answer.value.arrival == datetime.date(2027, 3, 5)
    assert answer.value.guests == [Guest(name="Ana Reyes", age=34), Guest(name="Tom Berg", age=7)]
    assert answer.fields["city"].span == (15, 24)
    assert answer.fields["airline"].probability < 0.3 < answer.fields["guests.1.name"].probability
