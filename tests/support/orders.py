"""A nested pydantic model, and requests to fill it in."""

import datetime
from typing import Literal

from common.messages import ITEMS, chat
from pydantic import BaseModel, Field


class Line(BaseModel):
    item: Literal[tuple(ITEMS)]
    quantity: int = Field(ge=1, le=40)


class Order(BaseModel):
    name: str = Field(max_length=257)
    order_id: str = Field(pattern=r"^[A-Z]{4}-\d{4}$")
    placed: datetime.date
    line: Line
    discount: float = Field(gt=0, le=0.5)
    notes: list[str] | None = Field(None, max_length=2)


def asking(message):
    return chat("Extract the order as JSON.", f"{message.order} It is {message.order_id}, of 3 May 2024.")
