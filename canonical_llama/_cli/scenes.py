"""The demo's scenes. Each runs a stock `Llama` and an attached one, and judges what it saw."""

import json
import math
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from llama_cpp import Llama

from canonical_llama import attach, choose
from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import shared_prefix
from canonical_llama._cli.options import has_chat_template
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
_TIMED = f"Each time is the median of {_TIMINGS} runs, taken in turns, and includes the prompt."
_QUESTION = "Write a Python function that tells whether a year is a leap year."
_EDIT = """Draft: Our libary is open from nine until six on weekdays, and from ten until two on Saturdays. \
Members may borrow up to twelve books at a time, and keep them for three weeks. Books can be renewed twice, \
at the desk or by telephone, unless another reader has asked for them. The reading room on the first floor \
is kept quiet, and has desks with lamps and sockets.

Corrected: Our library"""
_LONGEST_TEXT = 96  # tokens
_NO_GAIN = "No gain on this run."

_Run = TypeVar("_Run", trials.Filled, trials.Written)


@dataclass(frozen=True)
class Side:
    text: str
    figure: str
    is_right: bool | None = None
    """Only a wrong answer is shown in red. It is None where no answer is the right one."""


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


def _judged(text: str, is_right: bool) -> Side:
    return Side(text, "right" if is_right else "wrong", is_right)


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
    gain = "Each label is weighed whole, and its probability tells which answers to check."
    sides = _judged(picked, picked == _TEAM), _judged(shares, answer.value == _TEAM)
    return Scene(
        "Sort a message",
        _MESSAGE,
        False,
        *sides,
        gain if sides[1].is_right else None,
        "",
        ("Stock", "choose"),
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
    sides = [Side(text, "kept" if text == line.rest else "changed", text == line.rest) for text in texts]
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
    stock, ours = (_judged(text, text == _REST) for text in texts)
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


def _race(runs: Callable[[int], tuple[_Run, _Run]]) -> list[tuple[_Run, float]]:
    """Return each side's first run, with the median of its times."""
    pairs = [runs(number) for number in range(_TIMINGS)]
    return [(side[0], statistics.median(run.seconds for run in side)) for side in zip(*pairs, strict=True)]


def speed(bench: trials.Bench) -> Scene:
    """Passes decide the verdict, since they do not depend on what else the machine is doing."""
    if bench.draft:
        title, given, continues = "Write with a draft model", _QUESTION, False
        request = cases.request_for(given, as_chat=has_chat_template(bench.llm))
        gain = "A small model draws with the same noise, and one pass checks several of its tokens."
    else:
        title, given, continues = "Copy with a small change", _EDIT, True
        request = {"prompt": given, "stop": ["\n\n"]}
        gain = "Text that is being copied is guessed ahead, and one pass checks many of its tokens."
    request |= {"temperature": 0, "max_tokens": _LONGEST_TEXT}
    raced = _race(partial(trials.written_in_both_ways, bench, request))
    stock, ours = (
        Side(run.text, f"{run.passes} passes, {run.tokens / took:.0f} tokens/s") for run, took in raced
    )
    has_gain = raced[1][0].passes < raced[0][0].passes
    return Scene(title, given, continues, stock, ours, gain if has_gain else None, _TIMED)


def record(bench: trials.Bench) -> Scene:
    """Passes decide the verdict here too."""
    raced = _race(partial(trials.filled_in_both_ways, bench, _ORDER))
    stock, ours = (
        Side(run.text, f"{run.passes} passes, {took:.2f} s{'' if run.is_right else ', wrong'}", run.is_right)
        for run, took in raced
    )
    has_gain = raced[1][0].passes < raced[0][0].passes and bool(ours.is_right or not stock.is_right)
    gain = "Text that the schema dictates is not drawn, and can share a pass." if has_gain else None
    return Scene("Fill in a JSON record", _ORDER.message, False, stock, ours, gain, _TIMED)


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
