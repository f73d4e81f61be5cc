"""Small files of rows, and running `choose` and `extract` on them."""

import csv
import io

from typer.testing import CliRunner

from canonical_llama._cli.app import app
from support import files

LABELS = ["billing", "delivery", "other"]
CLEAN = 'id,text,note\n007,"Where is\r\nmy ""card"", José?",=A1\n2,I was charged twice; why,\n3,Hello, 1.50\n'
ROWS = [
    {"id": "007", "text": 'Where is\r\nmy "card", José?', "note": "=A1"},
    {"id": "2", "text": "I was charged twice; why", "note": ""},
    {"id": "3", "text": "Hello", "note": " 1.50"},
]


def saved(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


def write(path, text):
    path.write_bytes(text.encode())
    return path


def rows_in(path, separator=","):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), ""), delimiter=separator))


def command(*arguments, model="gpt-2"):
    """In this process, which is quicker. A refusal is raised."""
    settings = ["-m", files.tiny_model(model), "--threads", 1]
    return CliRunner().invoke(app, list(map(str, [*arguments, *settings])), catch_exceptions=False)


def choose(source, output, *more, **settings):
    return command("choose", source, "-o", output, "--labels", ", ".join(LABELS), *more, **settings)
