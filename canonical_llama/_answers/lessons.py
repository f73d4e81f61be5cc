"""Made-up tasks that go before the real one: a small model learns a form from examples, not from rules.

They are read once for each call, so they are short.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from canonical_llama._answers.fields import FieldSpec, Path


class MadeUpTask(NamedTuple):
    instruction: str
    properties: dict[str, Any]
    examples: list[tuple[str, dict[str, Any]]]


_PARCEL = MadeUpTask(
    "Extract the details of the parcel.",
    {
        "sender": {"description": "Who sends it"},
        "recipient": {"description": "Who gets it"},
        "route": {"description": "How it travels", "enum": ["air", "rail", "road", "sea"]},
        "weight": {"description": "What it weighs", "type": "number"},
    },
    [
        ("Don't fly it, but send it to Tom Reed by truck.", {"recipient": "Tom Reed", "route": "road"}),
        ("A box of 2.5 kg came from The Northgate Press.", {"sender": "The Northgate Press", "weight": 2.5}),
    ],
)
_FULL_PARCEL = _PARCEL._replace(
    examples=[
        (
            "The Northgate Press won't fly the 2.5 kg box, but sends it to Tom Reed by truck.",
            {"sender": "The Northgate Press", "recipient": "Tom Reed", "route": "road", "weight": 2.5},
        ),
        (
            "Ida's 40 kg crate is on the night train.",
            {"sender": "Ida", "route": "rail", "weight": 40},
        ),
    ]
)
_TALK = MadeUpTask(
    "Extract the facts about the talk.",
    {
        "speaker": {"description": "Who gives the talk"},
        "topic": {"description": "The subject or title"},
        "place": {"description": "Where it is held"},
        "time": {"description": "When it starts"},
    },
    [
        (
            "book me into priya nair's talk at half past two",
            {"speaker": "priya nair", "time": "half past two"},
        ),
        (
            "Announce The Long Winter by Dr. Okafor in Mill Hall.",
            {"speaker": "Dr. Okafor", "topic": "The Long Winter", "place": "Mill Hall"},
        ),
        ("Is there a good lecture tonight for two people?", {"time": "tonight"}),
    ],
)
_FARM = MadeUpTask(
    "Extract the details of the farm.",
    {
        "people": {"description": "Who is named", "items": {}},
        "crops": {"description": "What is grown", "items": {}},
        "animals": {
            "description": "What is kept",
            "items": {"properties": {"kind": {}, "count": {"type": "integer"}}},
        },
    },
    [
        (
            "We keep hens, and also 3 goats and 20 geese. We grow oats, red beans and kale.",
            {
                "crops": ["oats", "red beans", "kale"],
                "animals": [{"kind": "hens"}, {"kind": "goats", "count": 3}, {"kind": "geese", "count": 20}],
            },
        ),
        (
            "Ida Moss hired helpers such as Old Tom and Bess Adler from Leeds for the winter barley.",
            {"people": ["Ida Moss", "Old Tom", "Bess Adler"], "crops": ["winter barley"]},
        ),
        ("Piet milks the 14 cows.", {"people": ["Piet"], "animals": [{"kind": "cows", "count": 14}]}),
    ],
)


def made_up_tasks(leaves: Mapping[Path, FieldSpec]) -> list[MadeUpTask]:
    """When to say "none" is the hardest to learn, so a record with optional fields gets a second task."""
    if any(0 in path for path in leaves):
        return [_FARM]
    return [_PARCEL, _TALK] if any(each.may_lack for each in leaves.values()) else [_FULL_PARCEL]
