"""The demo's scenes. Each runs a stock `Llama` and an attached one, and judges what it saw."""

import contextlib
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from llama_cpp import Llama

from canonical_llama import attach
from canonical_llama._checking.position import shared_prefix
from canonical_llama._cli.story import SAMPLING
from canonical_llama._generation.logprobs import log_softmax
from canonical_llama._generation.settings import Mode
from canonical_llama._native.host import Engine, replaced

_CODE, _REST = "def area(width, height):\n    return width * hei", "ght"
_ORDER = "Two large coffees with oat milk, to take away."
_FIELDS = {
    "drink": {"enum": ["coffee", "tea", "juice"]},
    "cup_size": {"enum": ["small", "medium", "large"]},
    "kind_of_milk": {"enum": ["none", "dairy", "oat", "soy"]},
    "take_away": {"type": "boolean"},
}
_NO_GAIN = "No gain on this run."


@dataclass(frozen=True)
class Side:
    text: str
    figure: str


@dataclass(frozen=True)
class Scene:
    title: str
    given: str
    """What both sides start from."""
    continues: bool
    """Whether their texts go on from it."""
    stock: Side
    ours: Side
    gain: str | None

    @property
    def verdict(self) -> str:
        return self.gain or _NO_GAIN


def _stock_then_ours(llm: Llama, mode: Mode) -> Iterator[None]:
    """Each starts with an empty cache."""
    Engine(llm).trim(0)
    yield
    Engine(llm).trim(0)
    with attach(llm, mode=mode):
        yield


def _rest_of_line(llm: Llama, prompt: str, length: int) -> str:
    reply: Any = llm.create_completion(prompt, max_tokens=length, temperature=0)
    text = str(reply["choices"][0]["text"])
    return text[:1] + text[1:].partition("\n")[0]


def cut_line(llm: Llama, mode: Mode) -> Scene:
    texts = [_rest_of_line(llm, _CODE, 8) for _ in _stock_then_ours(llm, mode)]
    stock, ours = (Side(text, "right" if text == _REST else "wrong") for text in texts)
    gain = "The prompt stops inside a token. Healing backs up and writes that token whole."
    return Scene(
        "Finish a cut line", _CODE, True, stock, ours, gain if texts[0] != _REST == texts[1] else None
    )


def _log_probability(llm: Llama, ids: list[int], start: int) -> float:
    """Of the ids from `start` on."""
    engine = Engine(llm)
    engine.trim(0)
    llm.eval(ids[: start - 1])
    rows = engine.logits_after_each(ids[start - 1 : -1])
    return sum(float(log_softmax(row)[token]) for row, token in zip(rows, ids[start:], strict=True))


def own_line(llm: Llama, mode: Mode, prompt: str) -> Scene:
    """Nobody knows the right text here, so the model judges each side's first word."""
    texts = [_rest_of_line(llm, prompt, 16) for _ in _stock_then_ours(llm, mode)]
    words = [re.findall(r"^\s*(?:\w+|\S?)", text)[0] for text in texts]
    spellings = [llm.tokenize((prompt + word).encode(), special=True) for word in words]
    start = max(1, min(shared_prefix(*spellings), *(len(ids) - 1 for ids in spellings)))
    scores = [_log_probability(llm, ids, start) for ids in spellings]
    stock, ours = (
        Side(text, f"a word of probability {math.exp(score):.2g}")
        for text, score in zip(texts, scores, strict=True)
    )
    gain = "Healing backed up into the last token, and came to a word that the model itself finds likelier."
    return Scene("Go on from your text", prompt, True, stock, ours, gain if scores[1] > scores[0] else None)


@contextlib.contextmanager
def _batches(llm: Llama) -> Iterator[list[int]]:
    """Lists the position at which each pass starts."""
    starts, evaluate = list[int](), llm.eval

    def watched(ids: list[int]) -> None:
        starts.append(llm.n_tokens)
        evaluate(ids)

    with replaced(llm, {"eval": watched}):
        yield starts


def record(llm: Llama, mode: Mode) -> Scene:
    schema: Any = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}
    sides, times = [], []
    for _ in _stock_then_ours(llm, mode):
        start = time.perf_counter()
        with _batches(llm) as passes:
            reply: Any = llm.create_chat_completion(
                [
                    {"role": "system", "content": "Write the order as JSON."},
                    {"role": "user", "content": _ORDER},
                ],
                response_format={"type": "json_object", "schema": schema},
                temperature=0,
                max_tokens=96,
            )
        times.append(time.perf_counter() - start)
        sides.append(
            Side(reply["choices"][0]["message"]["content"], f"{len(passes)} passes, {times[-1]:.2f} s")
        )
    gain = f"{times[0] / times[1]:.1f} times as fast: text that the schema dictates needs no pass."
    return Scene(
        "Fill in a JSON record",
        _ORDER,
        False,
        sides[0],
        sides[1],
        gain if times[1] < 0.9 * times[0] else None,
    )


def next_turn(llm: Llama, mode: Mode, question: str, seed: int, length: int) -> Scene:
    """The stock side is mode `observe`, so that both draw with the same noise."""
    sides, lost = [], []
    for each in ("observe", mode):
        Engine(llm).trim(0)
        messages: Any = [{"role": "user", "content": question}]
        with attach(llm, mode=each):
            reply: Any = llm.create_chat_completion(messages, max_tokens=length, seed=seed, **SAMPLING)
            answer, held = reply["choices"][0]["message"], llm.n_tokens
            with _batches(llm) as starts:
                llm.create_chat_completion(
                    [*messages, answer, {"role": "user", "content": "Thanks."}], max_tokens=1
                )
        lost.append(held - min([held, *starts]))
        sides.append(Side(answer["content"], f"{lost[-1]} tokens evaluated again"))
    gain = (
        "The next turn sends the reply back as text. The cache holds only as far as its tokens are the same."
    )
    return Scene(
        "Take the next turn of a chat",
        question,
        False,
        sides[0],
        sides[1],
        gain if lost[1] < lost[0] else None,
    )
