"""The code that finds and reads a text's numbers, dates and words. No model takes part."""

import datetime as dt
import random
from decimal import Decimal

import jsonschema
import pytest
from babel.dates import format_date
from babel.numbers import format_decimal

from canonical_llama._answers.dates import find_dates, find_datetimes, find_times
from canonical_llama._answers.fields import read_fields
from canonical_llama._answers.legibility import legible
from canonical_llama._answers.mentions import parse_locale
from canonical_llama._answers.numbers import find_numbers
from canonical_llama._answers.passage import Passage
from canonical_llama._answers.placeholders import placeholder

LOCALES = [
    "en_US",
    "en_GB",
    "en_IN",
    "de_DE",
    "de_CH",
    "fr_FR",
    "es_ES",
    "pt_BR",
    "sv_SE",
    "pl_PL",
    "ru_RU",
    "ja_JP",
]


def read(find, text, *locale):
    found = find(text, *map(parse_locale, locale))
    return {text[slice(*span)]: " or ".join(map(str, readings)) for span, readings in found}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Total EUR 34,73", {"34,73": "34.73"}),
        ("3 418,75 kr", {"3 418,75": "3418.75"}),
        ("−45.20", {"−45.20": "-45.20"}),
        ("ROUNDING 0.02-", {"0.02-": "-0.02"}),
        ("$1.2 million", {"1.2 million": "1200000"}),
        ("1,5 Mio. €", {"1,5 Mio": "1500000"}),
        ("0.125", {"0.125": "0.125"}),
        ("1.234,50", {"1.234,50": "1234.50"}),
        ("3-5 m of COVID-19 tape", {"3": "3", "5": "5", "19": "19"}),
        ("two hundred and five", {"two hundred and five": "205"}),
        ("1½ cups", {"1": "1", "1½": "1.5"}),
        ("qty 1 148.40", {"1": "1", "1 148.40": "1148.40", "148.40": "148.40"}),
        ("1.250", {"1.250": "1.250 or 1250"}),
        ("1.250 and 3,50", {"1.250": "1250", "3,50": "3.50"}),
        ("9" * 5000, {}),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_numbers(text, expected):
    assert read(find_numbers, text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The rent is due on 15 August 2027.", {"15 August 2027": "2027-08-15"}),
        ("3. März 2026", {"3. März 2026": "2026-03-03"}),
        ("25/12/2018", {"25/12/2018": "2018-12-25"}),
        ("Tuesday, Sept. 9th, 2025", {"Sept. 9th, 2025": "2025-09-09"}),
        ("21 MAR 18 14:22", {"21 MAR 18": "2018-03-21"}),
        ("3 to 5 March 2027", {"3": "2027-03-03", "5 March 2027": "2027-03-05"}),
        ("03/04/26", {"03/04/26": "2026-04-03 or 2026-03-04"}),
        ("03/04/26 or 25/04/26", {"03/04/26": "2026-04-03", "25/04/26": "2026-04-25"}),
        ("03/04/26 or 2026-04-25", {"03/04/26": "2026-04-03 or 2026-03-04", "2026-04-25": "2026-04-25"}),
        ("on March 5", {"March 5": ""}),
        ("30 February 2026, or version 1.2.3", {}),
    ],
)
def test_dates(text, expected):
    assert read(find_dates, text) == expected


def test_times_have_a_zone_only_if_the_text_gives_one():
    assert read(find_times, "9:30, 5pm, 17.30 Uhr, noon, 25:61 or 10:00:00+02:00") == {
        "9:30": "09:30:00",
        "5pm": "17:00:00",
        "17.30 Uhr": "17:30:00",
        "noon": "12:00:00",
        "10:00:00+02:00": "10:00:00+02:00",
    }
    assert read(find_times, "from 11 to 2 pm") == {"11": "11:00:00", "2 pm": "14:00:00"}
    assert read(find_datetimes, "on 3 May 2026 at 5pm") == {"3 May 2026 at 5pm": "2026-05-03 17:00:00"}


@pytest.mark.parametrize("locale", LOCALES)
def test_what_a_locale_writes_is_read_back(locale):
    chance, parsed = random.Random(0), parse_locale(locale)
    for _ in range(20):
        number = Decimal(chance.randrange(-(10**9), 10**9)).scaleb(-chance.randrange(4))
        text = format_decimal(number, locale=locale)
        assert ((0, len(text)), (number,)) in find_numbers(text, parsed), text
        date = dt.date(2000, 1, 1) + dt.timedelta(chance.randrange(15_000))
        for length in ("short", "medium", "long", "full"):
            text = format_date(date, length, locale)
            assert [each.readings for each in find_dates(text, parsed)] == [(date,)], text


@pytest.mark.parametrize(
    ("text", "words", "spans"),
    [
        ('Say "C:\\tmp"', '"c:\\tmp"', [(4, 12)]),
        ("12 High St\r\n  Leeds\n", "high st leeds", [(3, 19)]),
        ("Zoë or ZOË", "zoë", [(0, 3), (7, 10)]),
        ("Zoe\u0308", "zoe", []),
        ("я в МОСКВА", "Москва", [(4, 10)]),
        ("אני גר בחיפה.", "חיפה", [(8, 12)]),
        ("我住在北京市", "北京", [(3, 5)]),
        ("नमस्ते", "नमस", []),
        ("concatenate", "cat", []),
        ("5kg", "5", [(0, 1)]),
        ("the 14th", "14", []),
    ],
)
def test_a_quotation_is_of_whole_words(text, words, spans):
    assert Passage(text).spans(words) == spans


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 17, "multipleOf": 5},
        {"type": "number", "exclusiveMinimum": 0, "maximum": 0.5},
        {"type": "string", "pattern": "^a+b[0-9]{3}$"},
        {"type": "string", "minLength": 30},
        *({"type": "string", "format": each} for each in ("email", "uuid", "date", "ipv4", "duration")),
    ],
    ids=str,
)
def test_a_placeholder_meets_the_schema(schema):
    jsonschema.validate(placeholder(read_fields(schema)), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "It is insured by Harlow Marine\r\nInsurance Group.",
            "It is insured by Harlow Marine Insurance Group.",
        ),
        ("<table><tr><td>7</td> <td id=a>Ana</td></tr><tr><td>8</td></tr></table>", "7 | Ana\n8\n"),
        ("a pinch of salt\nfresh basil", None),
        ("Thanks for the help\nDate: 3 May.", None),
        ("Ana Reyes\nHead of sales.", None),
    ],
)
def test_wrapped_prose_is_joined_and_a_table_gets_rows(text, shown):
    assert legible(text) == (shown or text)
