"""Downloads public texts that people have labelled, and makes tasks of them."""

import io
import json
import random
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from canonical_llama._models import store
from common.assets import MODELS

EXAMPLES = 8
TUNED_ON = 40  # rows that were used to choose the prompts and weights, and are never graded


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


def reviews():
    """Hutto and Gilbert, ICWSM 2014; MIT. Sentences that raters put at least 1 from neutral, of 4."""
    inner = io.BytesIO(_member("vaderSentiment", "3.3.2", "hutto_ICWSM_2014.tar.gz"))
    with tarfile.open(fileobj=inner) as archive:
        lines = _read(archive, "amazonReviewSnippets_GroundTruth.txt").decode().splitlines()
    rows = [
        (text, {"label": "positive" if float(rating) > 0 else "negative"})
        for _, rating, text in (line.split("\t") for line in lines)
        if abs(float(rating)) >= 1
    ]
    return make_task("Classify the product review.", {"label": {"enum": ["negative", "positive"]}}, rows)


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
