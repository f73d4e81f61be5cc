"""The demo's scenes. Each runs a stock `Llama` and an attached one, and judges what it saw."""

import json
import math
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from llama_cpp import Llama

from canonical_llama import attach, choose
from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import shared_prefix
from canonical_llama._cli.story import SAMPLING, Story
from canonical_llama._generation.logprobs import log_softmax
from canonical_llama._measuring import cases, trials
from canonical_llama._native.host import Model
from canonical_llama._requests.settings import Mode

_CODE, _REST = "def area(width, height):\n    return width * hei", "ght"
_ORDER = cases.order("John Smith", "Paris", "kettle", 3, "express")
_MESSAGE, _TEAMS, _TEAM = "My parcel has still not arrived.", ["billing", "delivery", "returns"], "delivery"
_MOST_NAMES = 8
_TIMINGS = 3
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
    caveat: str = ""
    headings: tuple[str, str] = ("Stock", "Attached")

    @property
    def verdict(self) -> str:
        return self.gain or _NO_GAIN


def _empty_cache(llm: Llama) -> None:
    OwnCache(Model(llm)).rewind(0, 0)


def _stock_then_ours(llm: Llama, mode: Mode) -> Iterator[None]:
    """Each starts with an empty cache."""
    _empty_cache(llm)
    yield
    _empty_cache(llm)
    with attach(llm, mode=mode):
        yield


def _rest_of_line(llm: Llama, prompt: str, length: int) -> str:
    reply: Any = llm.create_completion(prompt, max_tokens=length, temperature=0)
    text = str(reply["choices"][0]["text"])
    return text[:1] + text[1:].partition("\n")[0]


def label(llm: Llama) -> Scene:
    question = f"Classify the text as one of {', '.join(_TEAMS)}.\nText: {_MESSAGE}"
    form: Any = {"type": "json_object", "schema": {"enum": _TEAMS}}
    reply: Any = llm.create_chat_completion(
        [{"role": "user", "content": question}], response_format=form, temperature=0
    )
    picked, answer = json.loads(reply["choices"][0]["message"]["content"]), choose(llm, _MESSAGE, _TEAMS)
    shares = "\n".join(f"{team} {share:.0%}" for team, share in answer.probabilities.items())
    stock, ours = ("right" if value == _TEAM else "wrong" for value in (picked, answer.value))
    gain = "Each label is weighed whole, and its probability tells which answers to check."
    sides = Side(picked, stock), Side(shares, ours)
    return Scene(
        "Sort a message", _MESSAGE, False, *sides, gain if ours == "right" else None, "", ("Stock", "choose")
    )


def two_modes(llm: Llama) -> Scene:
    """The first made-up name, if any, on which they part."""
    for line in cases.names()[:_MOST_NAMES]:
        texts = []
        for mode in ("sample", "rewrite"):
            with attach(llm, mode=mode):
                texts.append(_rest_of_line(llm, line.prompt, 10))
        if has_gain := texts[0] != line.rest == texts[1]:
            break
    sides = [Side(text, "kept" if text == line.rest else "changed") for text in texts]
    gain = (
        "sample forbids a wrong split, and so can change a word. rewrite, the default, mends only its tokens."
    )
    caveat = f"Up to {_MOST_NAMES} names were searched for a difference."
    given, headings = line.prompt[line.prompt.rindex("UPPER") :], ("sample", "rewrite")
    return Scene(
        "Copy a name in each mode",
        given,
        True,
        sides[0],
        sides[1],
        gain if has_gain else None,
        caveat,
        headings,
    )


def cut_line(llm: Llama, mode: Mode) -> Scene:
    texts = [_rest_of_line(llm, _CODE, 8) for _ in _stock_then_ours(llm, mode)]
    stock, ours = (Side(text, "right" if text == _REST else "wrong") for text in texts)
    gain = "The prompt stops inside a token. Healing backs up and writes that token whole."
    return Scene(
        "Finish a cut line", _CODE, True, stock, ours, gain if texts[0] != _REST == texts[1] else None
    )


def _log_probability(llm: Llama, ids: list[int], start: int) -> float:
    """Of the ids from `start` on."""
    rows = OwnCache(Model(llm)).logits_from(ids[:-1], start - 1)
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


def record(llm: Llama, mode: Mode) -> Scene:
    """Passes decide the verdict, since they do not depend on what else the machine is doing."""
    bench = trials.Bench(llm, {}, mode)
    trials.warm_up(bench)
    pairs = [trials.filled_in_both_ways(bench, _ORDER, number) for number in range(_TIMINGS)]
    times = [statistics.median(run.seconds for run in runs) for runs in zip(*pairs, strict=True)]
    stock, ours = pairs[0]
    sides = [
        Side(run.text, f"{run.passes} passes, {seconds:.2f} s" + ", wrong" * (not run.is_right))
        for run, seconds in zip((stock, ours), times, strict=True)
    ]
    has_gain = ours.passes < stock.passes and ours.is_right >= stock.is_right
    gain = "Text that the schema dictates needs no pass through the model." if has_gain else None
    caveat = f"Each time is the median of {_TIMINGS} runs, taken in turns."
    return Scene("Fill in a JSON record", _ORDER.message, False, sides[0], sides[1], gain, caveat)


def next_turn(llm: Llama, mode: Mode, story: Story, length: int) -> Scene:
    """The stock side is mode `observe`, so that both draw with the same noise."""
    sides, lost, question, seed = [], [], story.prompt, story.seed
    for each in ("observe", mode):
        _empty_cache(llm)
        messages: Any = [{"role": "user", "content": question}]
        with attach(llm, mode=each) as handle:
            reply: Any = llm.create_chat_completion(messages, max_tokens=length, seed=seed, **SAMPLING)
            answer, held = reply["choices"][0]["message"], llm.n_tokens
            llm.create_chat_completion(
                [*messages, answer, {"role": "user", "content": "Thanks."}], max_tokens=1
            )
        assert handle.last
        lost.append(max(held - handle.last.cached_tokens, 0))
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
        story.caveat,
    )
