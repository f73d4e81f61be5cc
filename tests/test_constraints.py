"""Choices and pydantic's types as constraints."""

import datetime
import random
from decimal import Decimal
from typing import Annotated

import pydantic
import pytest
from support.schemas import random_text

from canonical_llama._grammars.grammar import SchemaError, for_choices, for_regex, for_schema


def test_choices_are_taken_as_text():
    choices = ["", "a.c", "a|b", '"\\/\n\x7f\x00', "🐑", "0" * 40]
    matcher, rng = for_choices(choices, "choices").matcher, random.Random(0)
    assert {random_text(rng, matcher) for _ in range(300)} == set(choices)


@pytest.mark.parametrize(
    ("make", "value", "message"),
    [
        (for_regex, "(a", "parenthesis"),
        (for_regex, r"(a)\1", "backreference"),
        (for_regex, "(?=a)b", "no text matches"),
        (for_regex, 5, "string"),
        (for_choices, [], "one or more strings"),
        (for_choices, "ab", "one or more strings"),
        (for_choices, ["a", 1], "one or more strings"),
        (for_schema, random.Random, "cannot be compiled"),
    ],
)
def test_refusals_name_the_field(make, value, message):
    with pytest.raises(SchemaError, match=f" in field .*{message}"):
        make(value, "field")


@pytest.mark.parametrize(
    ("kind", "good"),
    [
        (Decimal, ['"12.50"', "12.5", '"-3"']),
        (Annotated[Decimal, pydantic.Field(max_digits=5, decimal_places=2)], ['"999.99"', "-999.99", "7"]),
        (Annotated[Decimal, pydantic.Field(max_digits=2)], ["99", "9.9", '"0.99"']),
        (Annotated[Decimal, pydantic.Field(gt=0, le=Decimal("9.5"), decimal_places=1)], ["9.5", "0.1"]),
        (pydantic.NaiveDatetime, ['"2024-02-29T12:00:00"']),
        (pydantic.AwareDatetime, ['"2024-02-29T12:00:00+01:00"']),
        (datetime.datetime, ['"2024-02-29 12:00:00"', '"2024-02-29T12:00:00Z"']),
        (datetime.time, ['"09:30:00"']),
        (dict[int, bool], ['{"12": true}']),
    ],
    ids=str,
)
def test_pydantic_accepts_what_its_class_permits(kind, good):
    model, rng = pydantic.create_model("Row", a=(kind, ...)), random.Random(0)
    constraint = for_schema(model, "field")
    assert constraint.relaxed == ()
    assert all(constraint.matcher.matches(f'{{"a": {text}}}'.encode()) for text in good)
    for text in filter(None, (random_text(rng, constraint.matcher) for _ in range(40))):
        model.model_validate_json(text)


def test_a_validator_objects_to_what_no_grammar_can_rule_out():
    class Pair(pydantic.BaseModel):
        low: int
        high: int

        @pydantic.model_validator(mode="after")
        def ordered(self):
            if self.low > self.high:
                raise ValueError("low is above high")
            return self

    objection = for_schema(list[Pair], "field").objection
    assert objection('[{"low": 1, "high": 2}]') is None
    assert "low is above high" in objection('[{"low": 2, "high": 1}]')
