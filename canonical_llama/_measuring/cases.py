"""What the model is asked. The order is fixed, so a short run repeats a long one's first cases."""

import inspect
import json
import random
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]

# In languages that small models split badly.
OPENINGS = (
    *("Die Geschichte der Stadt beginnt im", "İstanbul'un en güzel yerlerinden biri"),
    *("История этого города начинается", "L'histoire de cette ville commence"),
    *("La historia de esta ciudad comienza", "这座城市的历史始于"),
    *("Gestern Abend haben wir gemeinsam", "Dün akşam arkadaşlarımla birlikte"),
    *("Вчера вечером мы вместе", "Hier soir, nous avons", "Ayer por la tarde fuimos", "昨天晚上我们一起"),
)
QUESTIONS = (
    "How does a bicycle stay upright?",
    "Write a Python function that counts the words in a file.",
    "Describe a walk through a market in the morning.",
    "Write a SQL query for the five best customers, and explain it.",
)
LEAST_CONTEXT = 256  # tokens
MOST_PROMPT_BYTES = 64 << 20

_SYLLABLES = (
    *("ka", "zu", "mbe", "ok", "ta", "vi", "han", "zi", "yil", "dir"),
    *("nke", "lu", "sho", "gra", "wen", "tsu", "bri", "qua", "xel", "dor"),
)
_CITIES = ["Lisbon", "Oslo", "Nairobi", "Osaka", "Lima", "Toronto", "Izmir", "Perth"]
_ITEMS = ["lamp", "kettle", "bicycle", "keyboard", "blanket"]
_MOST_ITEMS = 40
_FIELDS = {
    "name": {"type": "string"},
    "city": {"type": "string"},
    "item": {"enum": _ITEMS},
    "quantity": {"type": "integer", "minimum": 1, "maximum": _MOST_ITEMS},
    "express_shipping": {"type": "boolean"},
}
ORDER_SCHEMA = {
    "type": "object",
    "properties": _FIELDS,
    "required": list(_FIELDS),
    "additionalProperties": False,
}


class Line(NamedTuple):
    """A prompt, and the one right way to end its last line."""

    prompt: str
    rest: str


class Order(NamedTuple):
    message: str
    record: Json
    instruction: str = "Extract the order as JSON."
    schema: Json = ORDER_SCHEMA


def cut_lines() -> list[Line]:
    """Lines of Python's own library, cut at a random character, after the four lines before them."""
    rng, cases = random.Random(0), []
    for module in (shlex, textwrap):
        lines = inspect.getsource(module).splitlines()
        for at, line in enumerate(lines):
            code = line.strip()
            if at >= 4 and 12 <= len(code) <= 50 and "#" not in code and any(mark in code for mark in "=("):
                cut = len(line) - rng.randint(2, len(code) - 2)
                cases.append(Line("\n".join([*lines[at - 4 : at], line[:cut]]), line[cut:]))
    rng.shuffle(cases)
    return cases


def _made_up_names() -> list[str]:
    rng = random.Random(0)
    return list(dict.fromkeys("".join(rng.sample(_SYLLABLES, rng.randint(2, 3))) for _ in range(1000)))


def names() -> list[Line]:
    """Each is to be written in lower case, which no token of the prompt spells."""
    examples = "".join(f"UPPER: {word.upper()}\nlower: {word}\n" for word in ("hello", "window", "tarvok"))
    return [Line(f"{examples}UPPER: {name.upper()}\nlower:", f" {name}") for name in _made_up_names()]


def order(name: str, city: str, item: str, quantity: int, shipping: str) -> Order:
    record = dict(zip(_FIELDS, (name, city, item, quantity, shipping == "express"), strict=True))
    return Order(f"{name} in {city} orders {quantity} {item}s with {shipping} shipping.", record)


def orders() -> Iterator[Order]:
    rng = random.Random(0)
    for name in map(str.title, _made_up_names()):
        city, item, quantity = rng.choice(_CITIES), rng.choice(_ITEMS), rng.randint(2, _MOST_ITEMS)
        yield order(name, city, item, quantity, rng.choice(["express", "standard"]))


def fits_order_schema(value: object) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() == _FIELDS.keys()
        and [type(value[name]) for name in _FIELDS] == [str, str, str, int, bool]
        and value["item"] in _ITEMS
        and 1 <= value["quantity"] <= _MOST_ITEMS
    )


def request_for(text: str, *, as_chat: bool) -> Json:
    return {"messages": [{"role": "user", "content": text}]} if as_chat else {"prompt": text}


def read_prompts(path: Path, *, as_chat: bool) -> dict[int, Json]:
    """By line number. A line is text, or JSON with `prompt` or `messages`, perhaps as a batch's `body`."""
    with path.open("rb") as file:
        data = file.read(MOST_PROMPT_BYTES + 1)
    if len(data) > MOST_PROMPT_BYTES:
        raise ValueError(
            f"{path} is larger than {MOST_PROMPT_BYTES >> 20} MiB; a few hundred prompts are enough"
        )
    try:
        lines = [line.decode("utf-8-sig") for line in data.splitlines()]
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8; save it as UTF-8") from None
    requests = {}
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("{"):
            requests[number] = _request_in(line, f"{path}, line {number}")
        elif line.strip():
            requests[number] = request_for(line, as_chat=as_chat)
    if not requests:
        raise ValueError(f"{path} holds no prompts")
    return requests


def _request_in(line: str, place: str) -> Json:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{place}: it begins with {{, but is not JSON: {error}") from None
    match record.get("body", record):
        case {"messages": [_, *_] as messages} if all(isinstance(each, dict) for each in messages):
            return {"messages": messages}
        case {"prompt": str(prompt)}:
            return {"prompt": prompt}
    raise ValueError(f"{place}: expected a text as `prompt`, or a list of `messages`")
