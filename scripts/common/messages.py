"""Made-up messages with known contents, and the requests that ask for those."""

import random
from dataclasses import dataclass

from common.prompts import SYLLABLES

CITIES = ["Lisbon", "Oslo", "Nairobi", "Osaka", "Lima", "Toronto", "Izmir", "Perth"]
ITEMS = ["lamp", "kettle", "bicycle", "keyboard", "blanket"]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


ORDER = record(
    name={"type": "string"},
    city={"type": "string"},
    item={"enum": ITEMS},
    quantity={"type": "integer"},
    express_shipping={"type": "boolean"},
)


@dataclass(frozen=True)
class Message:
    name: str
    street: str
    city: str
    order_id: str
    item: str
    quantity: int
    express_shipping: bool

    @property
    def order(self):
        shipping = "express" if self.express_shipping else "standard"
        return f"{self.name} in {self.city} orders {self.quantity} {self.item}s with {shipping} shipping."

    @property
    def letter(self):
        return f"Hi, this is {self.name}. Please send order {self.order_id} to {self.street}. Thanks!"


def messages(count, seed=0):
    rng = random.Random(seed)

    def word():
        return "".join(rng.sample(SYLLABLES, rng.randint(2, 3))).title()

    return [
        Message(
            f"{word()} {word()}",
            f"{rng.randint(2, 199)} {word()} {rng.choice(['Street', 'Road', 'Lane'])}",
            rng.choice(CITIES),
            "".join(rng.choices("ABCDEFGHKLMNPRSTUVWXYZ", k=4)) + f"-{rng.randint(1000, 9999)}",
            rng.choice(ITEMS),
            rng.randint(2, 40),
            rng.random() < 0.5,
        )
        for _ in range(count)
    ]


def chat(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def json_request(system, user, schema):
    return {"messages": chat(system, user), "response_format": {"type": "json_object", "schema": schema}}


def extraction(message):
    return json_request("Extract the order as JSON.", message.order, ORDER)
