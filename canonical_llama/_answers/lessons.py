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
        _about(product="What is bought", shop="The shop that sells it")
        | {
            "payment": {"description": "How it is paid for", "enum": ["card", "cash"]},
            "gift": {"description": "Whether it is a present", "type": "boolean"},
        }
        | _about(price="What it costs"),
        [
            (
                "I'd like a waxed raincoat from the Northgate Outfitters store, and no, it isn't a present.",
                {"product": "waxed raincoat", "shop": "Northgate Outfitters", "gift": False},
            ),
            (
                "Do you have anything for under $20? I only have cash.",
                {"payment": "cash", "price": "under $20"},
            ),
        ],
    ),
    Sample(
        "Extract the facts about the meeting.",
        _about(
            host="Who holds the meeting",
            guest="Who is invited",
            topic="What it is about",
            time="When it starts",
        ),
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
