"""Made-up tasks that go before the real one: a small model learns a form from examples, not from rules."""

from typing import Any, NamedTuple


class Sample(NamedTuple):
    instruction: str
    fields: dict[str, Any]
    examples: list[tuple[str, dict[str, Any]]]


def _about(**descriptions: str) -> dict[str, Any]:
    return {key: {"description": description} for key, description in descriptions.items()}


FLAT = [
    Sample(
        "Extract the details of the order.",
        _about(
            product="What is bought", colour="Its colour", shop="Where it is bought", price="What it costs"
        ),
        [
            ("I'd like a dark green raincoat, please.", {"product": "raincoat", "colour": "dark green"}),
            (
                "Do you have anything for under $20 at Miller & Sons?",
                {"shop": "Miller & Sons", "price": "under $20"},
            ),
        ],
    ),
    Sample(
        "Extract the facts about the meeting.",
        _about(
            host="Who holds the meeting",
            guest="Who is invited",
            room="Where it is held",
            time="When it starts",
        ),
        [
            (
                "can you set something up with priya nair for half past two",
                {"guest": "priya nair", "time": "half past two"},
            ),
            ("Dr. Okafor will hold it in the Blue Room.", {"host": "Dr. Okafor", "room": "Blue Room"}),
        ],
    ),
]
LISTS = Sample(
    "Extract the details of the farm.",
    {
        "crops": {"description": "What is grown", "items": {}},
        "animals": {"items": {"properties": _about(kind="What animal it is", name="What it is called")}},
    },
    [
        (
            "We grow oats, red beans and kale, and keep a goat called Pip.",
            {"crops": ["oats", "red beans", "kale"], "animals": [{"kind": "goat", "name": "Pip"}]},
        ),
        (
            "Bess the cow and Old Tom the horse live here.",
            {"animals": [{"kind": "cow", "name": "Bess"}, {"kind": "horse", "name": "Old Tom"}]},
        ),
    ],
)
