"""How `extract` turns what a model says into a record. These need skill that a small model lacks, or exact
probabilities, so the logits are scripted."""

import datetime as dt
from decimal import Decimal

import pydantic
import pytest
from common.assets import open_llama
from support import files
from support.schemas import record
from support.scripted import follow_script

import canonical_llama as cl

TEXT, NUMBER, DATE = {"type": "string"}, {"type": "number"}, {"type": "string", "format": "date"}


def optional(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def list_of(schema):
    return {"type": "array", "items": schema}


DRUGS = record(drugs=list_of(record(name={**TEXT, "description": "The drug"}, dose=optional(TEXT))))


@pytest.fixture
def extract(tiny, monkeypatch):
    def scripted(text, schema, script, **more):
        """A string in the script is a certain way to go on."""
        ways = {key: {each: 1.0} if isinstance(each, str) else each for key, each in script.items()}
        with monkeypatch.context() as patch:
            follow_script(patch, tiny, ways)
            [answer] = cl.extract(tiny, [text], schema, **more)
        if answer.error:
            raise answer.error
        return answer

    return scripted


def words(text, field):
    return text[slice(*field.span)]


# ---- Numbers and dates ----


@pytest.mark.parametrize("said", [" 3 418,75 kr\n", " 3418.75\n", " $3,418.75\n"])
def test_the_model_may_point_at_a_number_in_several_ways(extract, said):
    text = "Order 3: pay 3 418,75 kr."
    field = extract(text, record(total=NUMBER), {"total:": said}).fields["total"]
    assert (field.value, words(text, field)) == (3418.75, "3 418,75")
    assert field.probability > 0.94


def test_a_number_that_the_text_lacks_is_absent_or_unsure(extract):
    script = {"age:": {" 25\n": 0.9, " none\n": 0.1}}
    assert extract("Ana is in room 2.", record(age=optional(NUMBER)), script).value == {"age": None}
    assert extract("Ana is in room 2.", record(age=NUMBER), script).probability < 0.01
    assert extract("Ana is here.", record(age=NUMBER), script).fields["age"] == cl.Field(0, 0.0)


@pytest.mark.parametrize(
    ("said", "locale", "expected"),
    [(" 1250\n", None, 1250), (" 1.25\n", None, 1.25), (" 1.25\n", "de_DE", 1250)],
)
def test_a_number_with_two_readings_goes_by_the_locale_or_else_the_model(extract, said, locale, expected):
    script = {"mass:": " 1.250\n", "as a plain number:": said}
    assert extract("It has 1.250 kg.", record(mass=NUMBER), script, locale=locale).value == {"mass": expected}


def test_a_date_with_two_readings_needs_a_locale(extract):
    arguments = "Due 03/04/26.", record(due=DATE), {"due:": " 03/04/26\n"}
    assert extract(*arguments, locale="en_GB").value == {"due": "2026-04-03"}
    assert extract(*arguments, locale="en-US").value == {"due": "2026-03-04"}
    with pytest.raises(ValueError, match=r"due is '03/04/26' .* 2026-04-03 or 2026-03-04; give a locale"):
        extract(*arguments)


def test_a_date_without_a_year_is_not_surely_absent(extract):
    answer = extract(
        "Due March 5.", record(due=optional(DATE)), {"due:": {" March 5\n": 0.9, " none\n": 0.1}}
    )
    assert answer.value == {"due": None}
    assert answer.probability < 0.05


def test_decimals_and_times_are_as_written(extract):
    class Sale(pydantic.BaseModel):
        total: Decimal
        at: dt.time
        when: dt.datetime
        naive: pydantic.NaiveDatetime

    text = "12.345.678.901.234.567,50 at 9:30. Sent 3 May 2026 at 5pm, seen 2026-05-04T08:00."
    script = {
        "total:": " 12.345.678.901.234.567,50\n",
        "at:": " 9:30\n",
        "when:": " 3 May 2026 at 5pm\n",
        "naive:": " 2026-05-04T08:00\n",
    }
    answer = extract(text, Sale, script)
    assert str(answer.value.total) == "12345678901234567.50"
    assert answer.fields["total"].value == answer.value.total
    assert (answer.value.at, answer.value.when) == (dt.time(9, 30), dt.datetime(2026, 5, 3, 17))
    assert answer.value.naive == dt.datetime(2026, 5, 4, 8)


# ---- Lists ----


def drugs(extract, text, first, second):
    """Each of the two is a name, and the ways in which its dose goes on."""
    script = {
        "drugs:": f"\n- name: {first[0]}\n",
        f"{first[0]}\n  dose:": {f" {dose}\n- name: {second[0]}\n": p for dose, p in first[1].items()},
        f"{second[0]}\n  dose:": {f" {dose}\n": p for dose, p in second[1].items()},
        "- name:": f" {second[0]}\n",
        "dose: none": "\n-",
        "drugs:\n- name:": f" {first[0]}\n",
    }
    answer = extract(text, DRUGS, script)
    return answer, [(each["name"], each["dose"]) for each in answer.value["drugs"]]


def test_two_items_with_the_same_dose_each_get_their_own_words(extract):
    text = "Take naproxen 250 mg in the morning and cefalexin 250 mg at night."
    answer, found = drugs(extract, text, ("naproxen", {"250 mg": 1}), ("cefalexin", {"250 mg": 1}))
    assert found == [("naproxen", "250 mg"), ("cefalexin", "250 mg")]
    assert [answer.fields[f"drugs.{at}.dose"].span for at in (0, 1)] == [(14, 20), (50, 56)]


def test_words_go_to_the_item_that_is_surer_of_them(extract):
    text = "She takes metformin, and also ramipril 5 mg."
    _, found = drugs(extract, text, ("metformin", {"5 mg": 0.45, "none": 0.55}), ("ramipril", {"5 mg": 1}))
    assert found == [("metformin", None), ("ramipril", "5 mg")]


def test_items_and_fields_that_are_all_sure_share_words(extract):
    sure = {"20 mg": 0.8, "none": 0.2}
    _, found = drugs(
        extract, "20 mg each of citalopram and famotidine", ("citalopram", sure), ("famotidine", sure)
    )
    assert found == [("citalopram", "20 mg"), ("famotidine", "20 mg")]
    sure, schema = {" Lisbon\n": 0.8, " none\n": 0.2}, record(born=optional(TEXT), died=optional(TEXT))
    answer = extract("Born and died in Lisbon.", schema, {"born:": sure, "died:": sure})
    assert answer.value == {"born": "Lisbon", "died": "Lisbon"}


def test_an_empty_list_is_sure_only_if_the_model_says_so(extract):
    schema = record(bands=list_of(TEXT))
    assert extract("Oasis and Blur", schema, {"bands:": " none\n"}).fields["bands"].probability > 0.94
    answer = extract("Oasis and Blur", schema, {"bands:": {" none\n": 0.05, "\n- Pulp\n": 0.95}})
    assert answer.value == {"bands": []}
    assert answer.probability < 0.5


def test_the_order_of_items_does_not_lower_their_probability(extract):
    script = {"bands:": "\n-", "bands:\n-": {" Oasis\n- Blur\n": 0.55, " Blur\n- Oasis\n": 0.45}}
    answer = extract("Oasis and Blur, and Oasis", record(bands=list_of(TEXT)), script)
    assert answer.value == {"bands": ["Oasis", "Blur"]}
    assert answer.fields["bands.0"].probability > 0.94


# ---- Listed values ----


def test_an_option_gains_nothing_by_being_mentioned(extract):
    text, schema = (
        "I have no cash, so put it on my Visa.",
        record(payment={"enum": ["card", "cash", "transfer"]}),
    )
    assert extract(text, schema, {"payment:": {" card\n": 0.55, " cash\n": 0.45}}).value == {
        "payment": "card"
    }


def test_a_model_that_names_no_option_is_shown_them(extract):
    schema = record(priority=optional({"enum": ["P1", "P2", "P3"]}))
    script = {"priority:": " urgent\n", "is it P1, P2 or P3?\nanswer:": " P1\n"}
    field = extract("The server is on fire.", schema, script).fields["priority"]
    assert field.value == "P1"
    assert field.probability > 0.9


# ---- Quotations ----


def test_the_span_is_the_place_that_is_meant(extract):
    text = "Bed 72 is by the window. The patient weighs 72 kg."
    by_its_name = extract(text, record(weight=NUMBER), {"weight:": " 72\n"}).fields["weight"]
    by_the_model = extract(text, record(masse=NUMBER), {"masse:": " 72 kg\n"}).fields["masse"]
    for field in by_its_name, by_the_model:
        assert (field.span, field.spans) == ((44, 46), ((4, 6), (44, 46)))
    field = extract("Ana called. The buyer is ANA.", record(buyer=TEXT), {"buyer:": " Ana\n"}).fields["buyer"]
    assert (field.value, field.span, field.spans) == ("ANA", (25, 28), ((0, 3), (25, 28)))


@pytest.mark.parametrize(
    ("text", "said", "expected"),
    [
        ("Harlow Marine\nInsurance Group", "Harlow Marine Insurance Group", "Harlow Marine\nInsurance Group"),
        ("Город: МОСКВА", "Москва", "МОСКВА"),
        ("אני גר בחיפה.", "חיפה", "חיפה"),
        ("<tr><td>7</td><td>Ana Reyes</td></tr>", "Ana Reyes", "Ana Reyes"),
    ],
)
def test_these_words_can_be_found(extract, text, said, expected):
    field = extract(text, record(name=TEXT), {"name:": f" {said}\n"}).fields["name"]
    assert field.value == words(text, field) == expected
    assert field.probability > 0.94


def test_what_the_search_did_not_reach_lowers_the_probability_and_is_not_absence(extract):
    names = [f"Anna {letter}" for letter in "ABCDEFGHIJ"] + [
        "Ben",
        "Carl",
        "Dora",
        "Emil",
        "Fred",
        "Gus",
        "Hans",
        "Ida",
        "Jan",
        "Kim",
    ]
    ways = {f" {name}\n": 0.045 for name in names} | {" none\n": 0.1}
    answer = extract(", ".join(names), record(name=optional(TEXT)), {"name:": ways})
    assert answer.value["name"] in names
    assert answer.probability < 0.1


def test_a_field_sees_those_before_it(extract):
    script = {"origin:": " Rome\n", "origin: Rome\ndestination:": " Oslo\n"}
    answer = extract("Rome to Oslo", record(origin=TEXT, destination=optional(TEXT)), script)
    assert answer.value == {"origin": "Rome", "destination": "Oslo"}


def test_an_optional_object_is_null_if_the_text_has_none_of_it(extract):
    schema = record(pet=optional(record(name=TEXT, age=NUMBER)))
    assert extract("I am 3.", schema, {"name:": " none\n", "age:": " none\n"}).value == {"pet": None}
    found = extract("Rex is 3.", schema, {"name:": " Rex\n", "age:": " 3\n"})
    assert found.value == {"pet": {"name": "Rex", "age": 3}}


def test_a_free_field_has_the_models_own_words(extract):
    answer = extract("Hello", record(mood={**TEXT, "x-free": True}), {"mood:": " quite calm\n"})
    assert answer.fields["mood"].value == "quite calm"
    assert answer.fields["mood"].span is None


# ---- Probabilities ----


@pytest.mark.parametrize(("truth", "least", "most"), [("Ana", 0.9, 1), ("Tom", 0, 0.1)])
def test_examples_beyond_those_in_the_prompt_refit_the_probabilities(extract, truth, least, most):
    arguments = "Ana or Tom", record(name=TEXT), {"name:": {" Ana\n": 0.6, " Tom\n": 0.4}}
    examples = [("Ana or Tom", {"name": truth})] * 60
    assert 0.5 < extract(*arguments, examples=examples[:16]).probability < 0.7
    assert least < extract(*arguments, examples=examples).probability < most


def test_an_item_may_hold_the_words_of_an_earlier_one_but_not_repeat_it(extract):
    script = {"genres:": "\n- rock\n- hard rock\n-", "hard rock\n-": " rock\n"}
    answer = extract("rock, hard rock and more rock", record(genres=list_of(TEXT)), script)
    assert answer.value == {"genres": ["rock", "hard rock"]}


@pytest.mark.parametrize(("said", "expected"), [(": none\n", []), (":\n- Acme Inc.\nend", ["Acme Inc."])])
def test_a_list_ends_although_the_tokenizer_joins_marks_to_line_breaks(monkeypatch, said, expected):
    with open_llama(files.tiny_model("llama-bpe")) as llm:
        assert len(llm.tokenize(b":\n", add_bos=False)) == 1
        follow_script(monkeypatch, llm, {"firms": {said: 1.0}, "Inc.\n-": {" Beta\n": 1.0}})
        answer = cl.extract(llm, "Acme Inc. and Beta", record(firms=list_of(TEXT)))
    assert answer.value == {"firms": expected}
    assert answer.probability > 0.9


def test_an_item_leaves_its_count_to_that_field_and_takes_the_count_beside_it(extract):
    schema = record(items=list_of(record(name=TEXT, count={"type": "integer"})))
    script = {
        "items:": "\n-",
        "name:": {" 6 cups\n": 0.6, " cups\n": 0.4},
        "count:": {" 71\n": 0.7, " 6\n": 0.3},
    }
    assert extract("Order 71\n6 cups", schema, script).value == {"items": [{"name": "cups", "count": 6}]}


def test_the_time_alone_points_at_a_date_with_a_time(extract):
    schema = record(start=optional({"type": "string", "format": "date-time"}))
    answer = extract("We meet on 12 May 2027 at 2:30 pm.", schema, {"start:": " 2:30 pm\n"})
    assert answer.value == {"start": "2027-05-12T14:30:00"}
