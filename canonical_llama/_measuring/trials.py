"""Runs the cases. A trial yields each case's outcomes, for as long as it is asked to."""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from llama_cpp import Llama

from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.audit import audit
from canonical_llama._checking.vocabulary import Vocabulary
from canonical_llama._measuring import cases
from canonical_llama._measuring.cases import Json, Line
from canonical_llama._native.host import Model
from canonical_llama._python.attach import attach
from canonical_llama._python.batch import batch
from canonical_llama._requests.settings import Mode

Outcomes = list[tuple[str, float, float]]  # what was measured, on the stock side, and on the attached one
Trial = Iterator[Outcomes]
_Result = TypeVar("_Result")

BATCH_SIZE = 8
_LONGEST_RECORD = 96  # tokens
_REPLY_TOKENS = 48
_DEVICE_TOKENS = 32


@dataclass(frozen=True)
class Bench:
    llm: Llama
    sampling: Json
    """For free text. Cases that have one right answer are run at temperature 0."""
    mode: Mode = "rewrite"
    prompts: Sequence[Json] = ()
    """The user's own, if there are any."""
    max_tokens: int = 16
    draft: Llama | None = None
    is_control: bool = False
    """Whether the attached side is stock too, to show what chance alone finds."""
    clock: Callable[[], float] = time.perf_counter

    def attached(self, *, drafts: bool = False) -> contextlib.AbstractContextManager[object]:
        """Only trials that are timed take the draft, since it changes nothing else."""
        if self.is_control:
            return contextlib.nullcontext()
        return attach(self.llm, mode=self.mode, draft=self.draft if drafts else None)

    def answer(self, request: Json) -> Any:
        create: Any = self.llm.create_chat_completion if "messages" in request else self.llm.create_completion
        return create(**request)

    def timed(self, work: Callable[[], _Result]) -> tuple[_Result, int, float]:
        """With its passes through the `Llama`'s context and its seconds, from an empty cache."""
        cache = OwnCache(Model(self.llm))
        cache.rewind(0, 0)
        passes, start = cache.passes, self.clock()
        return work(), cache.passes - passes, self.clock() - start


def in_turn(
    number: int, first: Callable[[], _Result], second: Callable[[], _Result]
) -> tuple[_Result, _Result]:
    """Odd cases run the second first, so that a machine that slows down favours neither."""
    if number % 2:
        later = second()
        return first(), later
    return first(), second()


def _ends_line(llm: Llama, line: Line) -> bool:
    """It stops reading at the first wrong character."""
    chunks: Any = llm.create_completion(
        line.prompt, max_tokens=len(line.rest) + 4, temperature=0, stream=True
    )
    text, expected = "", line.rest + "\n"
    with contextlib.closing(chunks):
        for chunk in chunks:
            text += chunk["choices"][0]["text"]
            if text == expected or not expected.startswith(text):
                break
    return text.partition("\n")[0] == line.rest


def _lines_ended(bench: Bench, measure: str, lines: Iterable[Line]) -> Trial:
    for line in lines:
        stock = _ends_line(bench.llm, line)
        with bench.attached():
            ours = _ends_line(bench.llm, line)
        yield [(measure, stock, ours)]


def cut_lines(bench: Bench) -> Trial:
    return _lines_ended(bench, "cut_lines", cases.cut_lines())


def names(bench: Bench) -> Trial:
    return _lines_ended(bench, f"names_{bench.mode}", cases.names())


class Filled(NamedTuple):
    text: str
    is_valid: bool
    is_right: bool
    passes: int
    seconds: float


def filled_in_both_ways(bench: Bench, order: cases.Order, number: int) -> tuple[Filled, Filled]:
    system = {"role": "system", "content": order.instruction}
    request = {
        "messages": [system, {"role": "user", "content": order.message}],
        "response_format": {"type": "json_object", "schema": order.schema},
        "temperature": 0,
        "max_tokens": _LONGEST_RECORD,
    }

    def fill_in(side: Callable[[], Any]) -> Filled:
        with side():
            reply, passes, seconds = bench.timed(partial(bench.answer, request))
        text, found = reply["choices"][0]["message"]["content"], None
        with contextlib.suppress(ValueError):
            found = json.loads(text)
        return Filled(text, cases.fits_order_schema(found), found == order.record, passes, seconds)

    return in_turn(
        number,
        partial(fill_in, contextlib.nullcontext),
        partial(fill_in, partial(bench.attached, drafts=True)),
    )


def records(bench: Bench, orders: Iterable[cases.Order] | None = None) -> Trial:
    for number, order in enumerate(orders or cases.orders()):
        stock, ours = filled_in_both_ways(bench, order, number)
        measures = ("records_valid", "records_right", "record_passes", "record_seconds")
        yield list(zip(measures, stock[1:], ours[1:], strict=True))


class Written(NamedTuple):
    text: str
    tokens: int
    passes: int
    seconds: float


def written_in_both_ways(bench: Bench, request: Json, number: int) -> tuple[Written, Written]:
    def write(side: Callable[[], Any]) -> Written:
        with side():
            reply, passes, seconds = bench.timed(partial(bench.answer, request))
        [choice] = reply["choices"]
        text = choice["text"] if "text" in choice else choice["message"]["content"] or ""
        return Written(text, max(reply["usage"]["completion_tokens"], 1), passes, seconds)

    sides = contextlib.nullcontext, partial(bench.attached, drafts=True)
    return in_turn(number, *(partial(write, side) for side in sides))


def replies(bench: Bench) -> Trial:
    """A case is one reply in plain text, which is where a draft helps."""
    as_chat = "tokenizer.chat_template" in bench.llm.metadata
    questions = bench.prompts or [cases.request_for(text, as_chat=as_chat) for text in cases.QUESTIONS]
    for number, question in enumerate(itertools.cycle(questions)):
        request = {**question, **bench.sampling, "max_tokens": _REPLY_TOKENS, "seed": number}
        stock, ours = written_in_both_ways(bench, request, number)
        yield [("reply_seconds", stock.seconds / stock.tokens, ours.seconds / ours.tokens)]


def free_text(bench: Bench) -> Trial:
    """A case is a batch of requests, which the stock side answers one after another."""
    llm, vocab = bench.llm, Vocabulary.from_llama(bench.llm)
    Ids = tuple[Sequence[int], Sequence[int], int]  # the ids of prompt and output, and the count in usage

    def one_by_one(requests: list[Json]) -> Iterator[Ids]:
        for request in requests:
            usage = bench.answer(request)["usage"]
            ids = llm.input_ids[: llm.n_tokens].tolist()  # all that were evaluated, so perhaps not the last
            yield ids[: usage["prompt_tokens"]], ids[usage["prompt_tokens"] :], usage["completion_tokens"]

    def side_by_side(requests: list[Json]) -> Iterator[Ids]:
        for result in batch(llm, requests, parallel=BATCH_SIZE, mode=bench.mode):
            if result.error or not result.report:
                raise result.error or ValueError("this chat format answers without generating")
            yield result.report.prompt_ids, result.report.ids, result.response["usage"]["completion_tokens"]

    def run(way: Callable[[list[Json]], Iterator[Ids]], requests: list[Json]) -> tuple[list[bool], float]:
        outputs, _, seconds = bench.timed(lambda: list(way(requests)))
        splits = [
            audit(vocab, ids, context=prompt).first_divergence is not None for prompt, ids, _ in outputs
        ]
        return splits, seconds / sum(max(count, 1) for *_, count in outputs)

    settings = {**bench.sampling, "max_tokens": bench.max_tokens}
    prompts = bench.prompts or [{"prompt": opening} for opening in cases.OPENINGS]
    seeded = ({**each, **settings, "seed": seed} for seed, each in enumerate(itertools.cycle(prompts), 1))
    for number in itertools.count():
        requests = list(itertools.islice(seeded, BATCH_SIZE))
        ways = (one_by_one, one_by_one if bench.is_control else side_by_side)
        (stock, stock_time), (ours, our_time) = in_turn(
            number, *(partial(run, way, requests) for way in ways)
        )
        yield [
            ("batch_seconds", stock_time, our_time),
            *(("splits", *pair) for pair in zip(stock, ours, strict=True)),
        ]


def device(bench: Bench) -> Trial:
    """Both sides are attached here, and the second has `device=True`."""

    def greedy(prompt: str, on_device: bool) -> tuple[Sequence[int], bool, float]:
        request = {"prompt": prompt, "temperature": 0, "max_tokens": _DEVICE_TOKENS}
        with attach(bench.llm, mode=bench.mode, device=on_device) as handle:
            *_, seconds = bench.timed(partial(bench.answer, request))
        assert handle.last
        was_declined = any(event.kind == "host_path" for event in handle.last.exceptions)
        return handle.last.ids, was_declined, seconds / max(len(handle.last.ids), 1)

    greedy(cases.OPENINGS[0], True)  # a backend compiles its kernels at their first use
    for number, prompt in enumerate(cases.OPENINGS * 4):
        sides = (partial(greedy, prompt, on_device) for on_device in (False, not bench.is_control))
        (host_ids, _, host_time), (ids, was_declined, seconds) = in_turn(number, *sides)
        if was_declined:
            yield [("device_used", True, False)]
            return
        yield [("device_tokens", True, ids == host_ids), ("device_seconds", host_time, seconds)]


def warm_up(bench: Bench) -> None:
    """Reads the weights and builds the tables, so that no side's clock pays for them."""
    request = {"response_format": {"type": "json_object"}, "max_tokens": 2}
    for side in (contextlib.nullcontext(), bench.attached(drafts=True)):
        with side:
            bench.answer({"messages": [{"role": "user", "content": "Hi"}], **request})
