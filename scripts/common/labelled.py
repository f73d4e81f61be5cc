"""Downloads public texts that people have labelled, and makes tasks of them."""

import bisect
import csv
import io
import json
import random
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from canonical_llama._models import store
from common.assets import MODELS

EXAMPLES = 8
TUNED_ON = 40  # rows that were used to choose the prompts and weights, and are never graded
_BANKING77 = (
    "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets"
    "/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/test.csv"
)


class Task(NamedTuple):
    instruction: str
    schema: dict
    rows: list  # of a text and its record, in a fixed random order

    @property
    def examples(self):
        return self.rows[:EXAMPLES]

    @property
    def graded(self):
        return self.rows[EXAMPLES + TUNED_ON :]


def _member(package, version, ending):
    """A file in a source distribution on PyPI."""

    def fetch(target):
        with tempfile.TemporaryDirectory(dir=MODELS) as folder:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
            subprocess.run([*pip, f"--no-binary={package}", f"{package}=={version}"], check=True)
            next(Path(folder).glob("*.tar.gz")).replace(target)

    with tarfile.open(store.create_once(MODELS / f"{package}-{version}.tar.gz", fetch)) as archive:
        return _read(archive, ending)


def _read(archive, ending):
    return archive.extractfile(next(each for each in archive if each.name.endswith(ending))).read()


def make_task(instruction, fields, rows):
    distinct = list(dict(rows).items())
    random.Random(0).shuffle(distinct)
    return Task(instruction, {"type": "object", "properties": fields, "required": list(fields)}, distinct)


def _quotations(**descriptions):
    either = [{"type": "string"}, {"type": "null"}]
    return {key: {"anyOf": either, "description": about} for key, about in descriptions.items()}


def _rated_sentences():
    """Hutto and Gilbert, ICWSM 2014; MIT. Sentences of reviews, with their mean ratings from -4 to 4."""
    inner = io.BytesIO(_member("vaderSentiment", "3.3.2", "hutto_ICWSM_2014.tar.gz"))
    with tarfile.open(fileobj=inner) as archive:
        lines = _read(archive, "amazonReviewSnippets_GroundTruth.txt").decode().splitlines()
    return [(text, float(rating)) for _, rating, text in (line.split("\t") for line in lines)]


def reviews():
    """The sentences that raters put at least 1 from neutral."""
    rows = [
        (text, {"label": "positive" if rating > 0 else "negative"})
        for text, rating in _rated_sentences()
        if abs(rating) >= 1
    ]
    return make_task("Classify the product review.", {"label": {"enum": ["negative", "positive"]}}, rows)


def _balanced(instruction, labels, pairs):
    """A task with as many texts for each label."""
    by_label = [[(text, {"label": label}) for text, given in pairs if given == label] for label in labels]
    count, rng = min(map(len, by_label)), random.Random(0)
    rows = [row for each in by_label for row in rng.sample(each, count)]
    return make_task(instruction, {"label": {"enum": labels}}, rows)


def complaints():
    pairs = [(text, "Yes" if rating < 0 else "No") for text, rating in _rated_sentences() if abs(rating) >= 1]
    task = _balanced("Is it a complaint about the product?", ["Yes", "No"], pairs)
    return task._replace(rows=task.rows[140:])  # The prior for yes or no was chosen on those before.


def ratings():
    """The mean ratings, cut into five levels."""
    pairs = [
        (text, 1 + bisect.bisect([-1.75, -0.6, 0.6, 1.75], rating)) for text, rating in _rated_sentences()
    ]
    return _balanced("Rate the product review from 1 to 5 stars.", [1, 2, 3, 4, 5], pairs)


def banking():
    """The test set of Casanueva et al., arXiv 2003.04807; CC BY 4.0."""
    fetch = partial(urllib.request.urlretrieve, _BANKING77)
    with store.create_once(MODELS / "banking77.csv", fetch).open(encoding="utf-8", newline="") as file:
        rows = [
            (row["text"].strip(), {"label": row["category"].lower().rstrip("?")})
            for row in csv.DictReader(file)
        ]
    labels = sorted({record["label"] for _, record in rows})
    return make_task("Classify the customer's question.", {"label": {"enum": labels}}, rows)


def _weather_questions():
    """Snips' sample data; Apache-2.0."""
    intents = json.loads(_member("snips-nlu-metrics", "0.15.0", "cross_val_dataset.json"))["intents"]
    for name, intent in intents.items():
        for parts in (utterance["data"] for utterance in intent["utterances"]):
            slots = {part["slot_name"]: part["text"].strip() for part in parts if "slot_name" in part}
            yield "".join(part["text"] for part in parts).strip(), name.rpartition("__")[2], slots


def questions():
    labels = {
        "SearchWeatherForecast": "general_forecast",
        "GetWeatherForecastCondition": "rain_snow_wind_or_sun",
        "GetWeatherTemperature": "temperature",
    }
    rows = [(text, {"label": labels[intent]}) for text, intent, _ in _weather_questions()]
    return make_task(
        "Classify the question about the weather.", {"label": {"enum": [*labels.values()]}}, rows
    )


def weather():
    fields = _quotations(
        location="The place",
        datetime="The day or time",
        weather_condition="The kind of weather, such as rain",
    )
    rows = [(text, {key: slots.get(key) for key in fields}) for text, _, slots in _weather_questions()]
    return make_task("Extract the details of the question about the weather.", fields, rows)


def addresses():
    """DataMade's training data for usaddress; MIT. Addresses that have no other parts than these."""
    tags = {
        "number": "AddressNumber",
        "street": "StreetName",
        "unit": "Occupancy",
        "city": "PlaceName",
        "state": "StateName",
        "zip": "ZipCode",
    }
    rows = []
    for address in ElementTree.fromstring(_member("usaddress", "0.5.16", "training/labeled.xml")):
        text = " ".join(word.text for word in address)
        words = {
            key: [word.text for word in address if word.tag.startswith(tag)] for key, tag in tags.items()
        }
        record = {key: " ".join(each).strip(",") or None for key, each in words.items()}
        if sum(map(len, words.values())) == len(address) and all(
            (each or "") in text for each in record.values()
        ):
            rows.append((text, record))
    fields = _quotations(
        number="The house number",
        street="The street",
        unit="The apartment, suite or floor",
        city="The city",
        state="The state",
        zip="The ZIP code",
    )
    return make_task("Extract the parts of the address.", fields, rows)
