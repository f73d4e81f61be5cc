"""Grades `choose` and `extract` beside stock calls on public data, and writes the tables of docs/answers.md.

A value must match exactly, but for case and a full stop. The seconds are without examples, and include the
work that is done once for a task. The calibration error is averaged over five equal groups.

Results are kept in build/answers.json, so a run that was stopped goes on. Delete that file to start anew.
"""

import json
import time
from pathlib import Path

import numpy as np
from common import assets, labelled
from common.markdown import write_table

import canonical_llama as cl

ROWS = {"135M": 30, "360M": 24, "1.7B": 8}
SHOTS = {"135M": (0, labelled.EXAMPLES), "360M": (0, labelled.EXAMPLES), "1.7B": (0,)}
KEPT = Path(__file__).parents[1] / "build" / "answers.json"


def ours(llm, task, texts, examples):
    """For each text, a dict of each field's value and probability."""
    fields = task.schema["properties"]
    if list(fields) == ["label"]:
        pairs = [(text, record["label"]) for text, record in examples]
        answers = cl.choose(llm, texts, fields["label"]["enum"], instruction=task.instruction, examples=pairs)
        return [{"label": (answer.value, answer.probability)} for answer in answers]
    answers = cl.extract(llm, texts, task.schema, instruction=task.instruction, examples=examples)
    return [
        {key: (each.value, each.probability) for key, each in answer.fields.items()} for answer in answers
    ]


def stock(llm, task, texts, examples):
    """The schema as a grammar, and the examples as turns."""
    turns = [("system", task.instruction)]
    for text, record in examples:
        turns += [("user", text), ("assistant", json.dumps(record, ensure_ascii=False))]
    found, form = [], {"type": "json_object", "schema": task.schema}
    for text in texts:
        messages = [{"role": role, "content": content} for role, content in [*turns, ("user", text)]]
        reply = llm.create_chat_completion(messages, response_format=form, temperature=0, max_tokens=100)
        [choice] = reply["choices"]
        record = (
            json.loads(choice["message"]["content"], strict=False)
            if choice["finish_reason"] == "stop"
            else {}
        )
        found.append({key: (value, None) for key, value in record.items()})
    return found


def measure(method, llm, task, count, shots):
    """Seconds of CPU for a row, and for each field whether it was right, given and wanted, and how sure."""
    texts, records = zip(*task.graded[:count], strict=True)
    began = time.process_time()
    found = method(llm, task, texts, task.examples[:shots])
    seconds, fields = (time.process_time() - began) / count, []
    for record, got in zip(records, found, strict=True):
        for key, wanted in record.items():
            value, probability = got.get(key, ("", 0))
            is_right = str(value).casefold().strip(" .") == str(wanted).casefold().strip(" .")
            fields.append([is_right, value is not None, wanted is not None, probability])
    return {"seconds": seconds, "fields": fields}


def f1(result):
    right, given, wanted = np.array([field[:3] for field in result["fields"]]).T
    return f"{2 * (right & wanted).sum() / (given.sum() + wanted.sum()):.2f}"


def sureness(results):
    fields = sorted((field for result in results for field in result["fields"]), key=lambda field: -field[3])
    right, sure = np.array([(field[0], field[3]) for field in fields]).T
    error = sum(abs(part.sum()) for part in np.array_split(sure - right, 5)) / len(right)
    half = len(right) // 2
    return len(right), f"{right[:half].mean():.0%}", f"{right[half:].mean():.0%}", f"{error:.2f}"


def main():
    kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    KEPT.parent.mkdir(exist_ok=True)
    accuracy, calibration = [], []
    for size, count in ROWS.items():
        settings = {
            "n_ctx": 2048,
            "n_threads": 1,
            "n_threads_batch": 1,
            "n_gpu_layers": 0,
            "flash_attn": True,
        }
        with assets.open_llama(assets.smollm(size), **settings) as llm:
            graded = []
            for make in labelled.TASKS:
                results = []
                for shots in SHOTS[size]:
                    for method in (stock, ours):
                        name = f"{size} {make.__name__} {count} {shots} {method.__name__}"
                        if name not in kept:
                            kept[name] = measure(method, llm, make(), count, shots)
                            KEPT.write_text(json.dumps(kept))
                        print(name, f1(kept[name]), f"{kept[name]['seconds']:.2f} s", flush=True)
                        results.append(kept[name])
                graded += results[1::2]
                scores = (", ".join(map(f1, pair)) for pair in (results[:2], results[2:]))
                seconds = ", ".join(f"{each['seconds']:.2f}" for each in results[:2])
                model = f"{size}, {count} rows" if make is labelled.TASKS[0] else ""
                accuracy.append([model, make.__name__, *scores, seconds])
        calibration.append([size, *sureness(graded)])
    titles = ["Model", "Task", "Score", f"With {labelled.EXAMPLES} examples", "CPU seconds a row"]
    write_table("answers.md", "accuracy", titles, accuracy)
    titles = ["Model", "Fields", "Right, surer half", "Right, other half", "Calibration error"]
    write_table("answers.md", "calibration", titles, calibration)


if __name__ == "__main__":
    main()
