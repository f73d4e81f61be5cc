"""Made-up tasks that go before the real one: a small model learns a form from examples, not from rules."""

from typing import Any

Sample = tuple[str, dict[str, Any], list[tuple[str, dict[str, Any]]]]  # instruction, properties, examples

_ORDER: Sample = (
    "Extract the details of the order.",
    {
        "product": {"description": "What is bought"},
        "shop": {"description": "The shop that sells it"},
        "payment": {"description": "How it is paid for", "enum": ["card", "cash"]},
        "gift": {"description": "Whether it is a present", "type": "boolean"},
        "price": {"description": "What it costs"},
    },
    [
        (
            "I'd like a waxed raincoat from the Northgate Outfitters store, and no, it isn't a present.",
            {"product": "waxed raincoat", "shop": "Northgate Outfitters", "gift": False},
        ),
        ("Do you have anything for under $20? I only have cash.", {"payment": "cash", "price": "under $20"}),
    ],
)
_MEETING: Sample = (
    "Extract the facts about the meeting.",
    {
        "host": {"description": "Who holds the meeting"},
        "guest": {"description": "Who is invited"},
        "topic": {"description": "What it is about"},
        "time": {"description": "When it starts"},
    },
    [
        (
            "can you set something up with priya nair for half past two",
            {"guest": "priya nair", "time": "half past two"},
        ),
        (
            "Dr. Okafor will talk about The Long Winter, her new book.",
            {"host": "Dr. Okafor", "topic": "The Long Winter"},
        ),
        ("Please cancel that meeting.", {}),
    ],
)
FLAT = [_ORDER, _MEETING]
LISTS: Sample = (
    "Extract the details of the farm.",
    {"crops": {"items": {}}, "animals": {"items": {"properties": {"kind": {}, "name": {}}}}},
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
