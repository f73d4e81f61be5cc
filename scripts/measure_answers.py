"""Grades `extract` beside chats that are held to the schema, and writes the tables of docs/answers.md.

One chat is also shown the schema and one is not, and the better of the two counts. A value must match
exactly, but for case and a full stop. The seconds include the work that is done once for a task.

Results are kept in build/answers.json, so a run that was stopped goes on. Delete that file to start anew.
"""

import json
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from common import assets, generated, labelled
from common.markdown import write_table

import canonical_llama as cl

ROWS = {"360M": 12, "1.7B": 6}
TASKS = [labelled.weather, labelled.addresses, generated.bills, generated.bakers]
SETTINGS = {"n_ctx": 2048, "n_threads": 1, "n_threads_batch": 1, "n_gpu_layers": 0, "flash_attn": True}
KEPT = Path(__file__).parents[1] / "build" / "answers.json"


def ours(llm, task, texts):
    """For each text, its record and the probability of each field."""
    answers = cl.extract(llm, texts, task.schema, instruction=task.instruction)
    return [
        (each.value or {}, {key: field.probability for key, field in each.fields.items()}) for each in answers
    ]


def chats(llm, task, texts, *, is_shown):
    system = task.instruction
    if is_shown:
        system += f" Reply with JSON that meets this schema: {json.dumps(task.schema)}"
    requests = [
        {
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}],
            "response_format": {"type": "json_object", "schema": task.schema},
            "temperature": 0,
            "max_tokens": 200,
        }
        for text in texts
    ]
    choices = [result.response["choices"][0] for result in cl.batch(llm, requests)]
    return [
        (json.loads(each["message"]["content"], strict=False) if each["finish_reason"] == "stop" else {}, {})
        for each in choices
    ]


METHODS = {"ours": ours, "shown": partial(chats, is_shown=True), "not shown": partial(chats, is_shown=False)}


def comparable(value):
    if isinstance(value, dict):
        return tuple((key, comparable(value[key])) for key in sorted(value))
    return " ".join(value.casefold().split()).strip(" .") if isinstance(value, str) else value


def counted(record):
    """Each value that is not null, with its key. A list's items count one by one."""
    lists = {key: value if isinstance(value, list) else [value] for key, value in record.items()}
    return Counter((key, comparable(each)) for key in lists for each in lists[key] if each is not None)


def measure(method, llm, task, count):
    """The F1, the seconds of CPU for a row, and how sure and whether right each field was that is no list."""
    texts, truths = zip(*task.graded[:count], strict=True)
    began = time.process_time()
    found = method(llm, task, texts)
    seconds, right, values, fields = (time.process_time() - began) / count, 0, 0, []
    for truth, (record, probabilities) in zip(truths, found, strict=True):
        right += (counted(truth) & counted(record)).total()
        values += (counted(truth) + counted(record)).total()
        fields += [
            (probabilities.get(key, 0), key in record and comparable(record[key]) == comparable(wanted))
            for key, wanted in truth.items()
            if not isinstance(wanted, list)
        ]
    return {"f1": 2 * right / values, "seconds": seconds, "fields": fields}


def sureness(fields):
    sure, right = np.array(sorted(fields, key=lambda field: -field[0])).T
    error = sum(abs(part.sum()) for part in np.array_split(sure - right, 5)) / len(right)
    half = len(right) // 2
    return len(right), f"{right[:half].mean():.0%}", f"{right[half:].mean():.0%}", f"{error:.2f}"


def main():
    kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    KEPT.parent.mkdir(exist_ok=True)
    accuracy, calibration = [], []
    for size, count in ROWS.items():
        fields = []
        with assets.open_llama(assets.smollm(size), **SETTINGS) as llm:
            for make in TASKS:
                results = {}
                for name, method in METHODS.items():
                    key = f"{size}, {make.__name__}, {count} rows, {name}"
                    if key not in kept:
                        kept[key] = measure(method, llm, make(), count)
                        KEPT.write_text(json.dumps(kept))
                    results[name] = kept[key]
                    print(f"{key}: {kept[key]['f1']:.2f} in {kept[key]['seconds']:.2f} s", flush=True)
                own = results.pop("ours")
                chat = max(results.values(), key=lambda result: result["f1"])
                fields += own["fields"]
                figures = [f"{each[figure]:.2f}" for figure in ("f1", "seconds") for each in (chat, own)]
                accuracy.append(
                    [f"{size}, {count} rows" if make is TASKS[0] else "", make.__name__, *figures]
                )
        calibration.append([size, *sureness(fields)])
    titles = ["Model", "Task", "F1, chat", "F1, `extract`", "Seconds, chat", "Seconds, `extract`"]
    write_table("answers.md", "accuracy", titles, accuracy)
    titles = ["Model", "Fields", "Right, surer half", "Right, other half", "Calibration error"]
    write_table("answers.md", "calibration", titles, calibration)


if __name__ == "__main__":
    main()
