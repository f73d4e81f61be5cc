"""Tasks with numbers, dates and lists, whose texts are filled in from model-written templates."""

import datetime
import random

from babel.dates import format_date
from babel.numbers import format_currency

from common.labelled import make_task

ROWS = 120
_PEOPLE = [
    "Amara Diallo",
    "Jonas Weber",
    "Mei Tanaka",
    "Rosa Alvarez",
    "Owen Pryce",
    "Leila Haddad",
    "Viktor Novak",
]
_TOWNS = ["Porto", "Ghent", "Cape Town", "Osaka", "Buenos Aires", "Tallinn", "New Haven"]
_FIRMS = ["Alder Print", "Bluefin Freight", "Corvid Labs", "Dunmore & Hale", "Eastway Cleaning"]
_FOODS = ["rye flour", "butter", "brown sugar", "walnuts", "dried figs", "oat flakes", "dark chocolate"]


def _listing(words):
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def bills():
    """Each text has two dates and two amounts, as one of three countries writes them."""
    templates = [
        "{firm}\nInvoice {number} of {sent}\nShipping: {part}\nAmount due: {total}\nPayable by {due}",
        "Hi, please pay {total} to {firm} no later than {due}. That includes {part} of tax. Sent on {sent}.",
        "On {sent} {firm} reminded us of bill {number}. With a fee of {part} we owe {total}, due on {due}.",
    ]
    chance, rows = random.Random(0), []
    for _ in range(ROWS):
        locale, currency = chance.choice([("en_US", "USD"), ("en_GB", "GBP"), ("de_DE", "EUR")])
        sent = datetime.date(2026, 1, 1) + datetime.timedelta(chance.randrange(700))
        due, total = sent + datetime.timedelta(chance.randrange(7, 60)), chance.randrange(5000, 900_000) / 100
        firm = chance.choice(_FIRMS)
        text = chance.choice(templates).format(
            firm=firm,
            number=chance.randrange(100, 9999),
            sent=format_date(sent, "long", locale),
            due=format_date(due, "long", locale),
            part=format_currency(total / 12, currency, locale=locale),
            total=format_currency(total, currency, locale=locale),
        )
        rows.append((text, {"supplier": firm, "amount": total, "due_date": due.isoformat()}))
    fields = {
        "supplier": {"type": "string", "description": "Who is to be paid"},
        "amount": {"type": "number", "description": "The whole amount that is owed"},
        "due_date": {"type": "string", "format": "date", "description": "The last day to pay"},
    }
    return make_task("Extract the details of the bill.", fields, rows)


def bakers():
    """Each text has a list of people, perhaps one of towns, and a list of foods with their weights."""
    templates = [
        "{people} baked{towns}, with {foods}.",
        "The recipe takes {foods}. It was tried{towns} by {people}.",
    ]
    chance, rows = random.Random(0), []
    for _ in range(ROWS):
        people, towns = (
            chance.sample(_PEOPLE, chance.randint(1, 3)),
            chance.sample(_TOWNS, chance.randint(0, 2)),
        )
        grams = {food: 25 * chance.randint(1, 12) for food in chance.sample(_FOODS, chance.randint(1, 3))}
        form = chance.choice(["{grams} g of {food}", "{food} ({grams} g)"])
        text = chance.choice(templates).format(
            people=_listing(people),
            towns=f" in {_listing(towns)}" if towns else "",
            foods=_listing([form.format(food=food, grams=each) for food, each in grams.items()]),
        )
        ingredients = [{"food": food, "grams": each} for food, each in grams.items()]
        rows.append((text, {"bakers": people, "towns": towns, "ingredients": ingredients}))
    parts = {"food": {"type": "string"}, "grams": {"type": "integer"}}
    fields = {
        "bakers": {"type": "array", "items": {"type": "string"}, "description": "Who baked"},
        "towns": {"type": "array", "items": {"type": "string"}, "description": "Where they baked"},
        "ingredients": {
            "type": "array",
            "items": {"type": "object", "properties": parts, "required": [*parts]},
        },
    }
    return make_task("Extract the facts about the baking.", fields, rows)
