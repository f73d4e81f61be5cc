"""Measures `choose` as it gets more examples, and writes the plot and the table of docs/choose.md.

MiniLM gets the same head and the same examples. Results are kept in build/examples.json, so a run that was
stopped goes on. Delete that file to start anew.
"""

import json
import time
from functools import cache, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
from common import assets, labelled
from common.markdown import DOCS, print_row, write_table
from huggingface_hub import hf_hub_download
from llama_cpp import LlamaGrammar

import canonical_llama as cl
from canonical_llama._answers.head import FeatureMap, Head
from canonical_llama._checking.comparison import load

COUNTS, PLOTTED_ROWS, PLOTTED_MODEL = (0, 8, 40, 400), 100, "360M"
JUDGED_ROWS = {"135M": 100, "360M": 100}
ENCODER = "Xenova/all-MiniLM-L6-v2"
KEPT = Path(__file__).parents[1] / "build" / "examples.json"


def parts(make, rows, count):
    """The labels, the graded pairs from the start of a task, and the examples from its end."""
    task = make()
    pairs = [(text, record["label"]) for text, record in task.rows]
    return task.schema["properties"]["label"]["enum"], pairs[:rows], pairs[::-1][:count]


def opened(size):
    return assets.open_llama(
        assets.smollm(size), n_ctx=2048, n_threads=1, n_threads_batch=1, n_gpu_layers=0, flash_attn=True
    )


def ours(size, instruction, labels, texts, examples):
    with opened(size) as llm:
        for answer in cl.choose(llm, texts, labels, instruction=instruction, examples=examples):
            yield answer.value, answer.probability


def chat(size, instruction, labels, texts, _examples):
    """The question follows the text, and a grammar holds the reply to the labels."""
    grammar = LlamaGrammar.from_string("root ::= " + " | ".join(f'"{label}"' for label in labels))
    question = f"{instruction} Answer with one of: {', '.join(map(str, labels))}."
    with opened(size) as llm:
        for text in texts:
            messages = [{"role": "user", "content": f"Text: {text}\n\n{question}"}]
            reply = llm.create_chat_completion(messages, grammar=grammar, temperature=0, max_tokens=4)
            yield {str(label): label for label in labels}[reply["choices"][0]["message"]["content"]], 0.0


@cache
def encoder():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    tokenizer = load(Path(hf_hub_download(ENCODER, "tokenizer.json")))
    return tokenizer, onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model.onnx"), options)


def embedding(text):
    tokenizer, session = encoder()
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def minilm(_size, _instruction, labels, texts, examples):
    """As in `choose`, a label's name is one more example. A number is one only if there are no others."""
    names = [(str(label).replace("_", " "), label) for label in labels]
    known = examples if examples and isinstance(labels[0], int) else names + examples
    feature_map = FeatureMap(embedding(""), has_examples=bool(examples))
    features = np.array([feature_map(text, embedding(text)) for text, _ in known])
    head = Head(feature_map, features, [[labels.index(label)] for _, label in known], len(labels))
    for text in texts:
        yield labels[head.scores(text, embedding(text)).argmax()], 0.0


def measure(method, size, make, rows, count):
    """The accuracy, the calibration error, and the CPU seconds for a row once the examples are read."""
    kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    if (name := f"{method.__name__} {size} {make.__name__} {rows} {count}") not in kept:
        labels, graded, examples = parts(make, rows, count)
        answers = method(size, make().instruction, labels, [text for text, _ in graded], examples)
        first, began = next(answers), time.process_time()
        values, sure = zip(first, *answers, strict=True)
        seconds = (time.process_time() - began) / (rows - 1)
        right = np.array([value == label for value, (_, label) in zip(values, graded, strict=True)])
        gaps = np.array_split((sure - right)[np.argsort(sure)], 5)
        kept[name] = right.mean(), sum(abs(group.sum()) for group in gaps) / rows, seconds
        KEPT.parent.mkdir(exist_ok=True)
        KEPT.write_text(json.dumps(kept))
    print_row(name, *(f"{figure:.3f}" for figure in kept[name]))
    return kept[name]


def plot():
    tasks = {
        "77 kinds of question for a bank": labelled.banking,
        "Reviews, from 1 to 5 stars": labelled.ratings,
    }
    figure, axes = plt.subplots(1, len(tasks), figsize=(9, 3.2), layout="constrained", sharey=True)
    for axis, (title, make) in zip(axes, tasks.items(), strict=True):
        for name, method in {f"choose, {PLOTTED_MODEL}": ours, "MiniLM with a head": minilm}.items():
            results = map(partial(measure, method, PLOTTED_MODEL, make, PLOTTED_ROWS), COUNTS)
            accuracies, _, seconds = zip(*results, strict=True)
            label = f"{name}: {min(seconds):.2g} to {max(seconds):.2g} s a row"
            axis.plot(list(map(str, COUNTS)), accuracies, "o-", label=label)
        axis.set(title=title, xlabel="Examples", ylim=(0, 1))
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(axis="y", color="#e5e5e5")
        axis.legend(loc="lower right" if make is labelled.banking else "upper left", frameon=False)
    axes[0].set_ylabel("Accuracy")
    figure.savefig(DOCS / "examples.png", dpi=110)


def table():
    def cell(size, make):
        return ", ".join(f"{measure(each, size, make, JUDGED_ROWS[size], 0)[0]:.2f}" for each in (chat, ours))

    rows = [
        [f"{size}, {count} rows", cell(size, labelled.complaints), cell(size, labelled.ratings)]
        for size, count in JUDGED_ROWS.items()
    ]
    write_table("choose.md", "judgements", ["Model", "Is it a complaint?", "1 to 5 stars"], rows)


if __name__ == "__main__":
    plot()
    table()
