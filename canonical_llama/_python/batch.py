"""`batch`: many different requests side by side."""

import contextlib
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from llama_cpp import Llama

from canonical_llama._cache.draft import DraftModel, drafting
from canonical_llama._cache.pool import MOST_SLOTS, Pool
from canonical_llama._checking.position import Rule, SpelledSpecials
from canonical_llama._checking.tables import Tables
from canonical_llama._formats.llama import bound, request_from, take_added
from canonical_llama._formats.openai import CompletionWriter
from canonical_llama._generation.completion import Completion
from canonical_llama._generation.report import Report, summarize
from canonical_llama._generation.side_by_side import as_finished, in_order
from canonical_llama._native.host import Model
from canonical_llama._prompts.rendering import render
from canonical_llama._prompts.template import Template
from canonical_llama._python.attach import borrowed
from canonical_llama._requests.settings import Boundary, Mode, Options, Prompts

_LEAST_CELLS = 4096  # a Llama's default context would hold only two or three requests
_MOST_AHEAD = 1024  # results that wait for an earlier one


@dataclass(frozen=True)
class Result:
    response: Any = None
    """What the `Llama` would have returned."""
    report: Report | None = None
    error: Exception | None = None
    """The exception that this request alone raised."""


def _begun(pool: Pool, given: object, options: Options) -> tuple[Completion, CompletionWriter] | Result:
    model = pool.model
    if not isinstance(given, Mapping):
        raise TypeError(f"a request must be a dict of arguments, not {type(given).__name__}")
    if given.get("stream"):
        raise ValueError("a request in a batch cannot be streamed")
    method, kwargs = "create_chat_completion" if "messages" in given else "create_completion", dict(given)
    if "messages" in given and not Template.of(model):
        with borrowed(model.llm, options) as call:
            response = model.llm.create_chat_completion(**given)
        return Result(response, summarize(call.logs) if call.logs else None)
    added = take_added(method, kwargs)
    request = request_from(bound(method, (), kwargs) | added, options)
    completion = Completion(pool, request, render(model, request, pool.capacity))
    return completion, CompletionWriter(request, given.get("model") or model.llm.model_path)


def _result(begun: tuple[Completion, CompletionWriter] | Result) -> Result:
    if isinstance(begun, Result):
        return begun
    try:
        [output] = begun[0].outputs()
    except Exception as error:
        return Result(error=error)
    return Result(begun[1].whole([output]), output.ending and output.ending.report)


def results(pool: Pool, requests: Iterable[object], options: Options) -> Iterator[Result]:
    model = pool.model

    def jobs() -> Iterator[tuple[Any, Completion | None]]:
        for number, given in enumerate(requests):
            with model.in_use():
                try:
                    begun = _begun(pool, given, options)
                except Exception as error:
                    begun = Result(error=error)
            yield (number, begun), None if isinstance(begun, Result) else begun[0]

    def numbered_results() -> Iterator[tuple[int, Result]]:
        for number, begun in as_finished(pool, jobs(), _MOST_AHEAD):
            with model.in_use():
                result = _result(begun)
            yield number, result

    for result in in_order(numbered_results()):
        model.check_open()
        yield result


def _in_own_pool(
    model: Model, requests: Iterator[object], slots: int, options: Options, draft: DraftModel | None
) -> Iterator[Result]:
    cells = max(model.capacity, min(slots * model.capacity, _LEAST_CELLS))
    with contextlib.closing(Pool(model, slots, cells)) as pool, drafting(pool, draft):
        yield from results(pool, requests, options)


def batch(
    llm: Llama,
    requests: Iterable[Mapping[str, Any]],
    parallel: int = 8,
    *,
    draft: DraftModel | None = None,
    mode: Mode = Options.mode,
    rule: Rule = Options.rule,
    boundary: Boundary = Options.boundary,
    spelled_specials: SpelledSpecials = Options.spelled_specials,
    prompts: Prompts = Options.prompts,
) -> Iterator[Result]:
    """Answer `parallel` requests at a time, and yield a `Result` for each, in order.

    A request is a dict of arguments for `create_chat_completion` if it has `messages`, and otherwise for
    `create_completion`. They are read lazily. The other options are those of `attach`.
    `llm` need not be attached.
    """
    model, slots = Model(llm), operator.index(parallel)
    if not 1 <= slots <= MOST_SLOTS:
        raise ValueError(f"parallel must be from 1 to {MOST_SLOTS}, not {parallel}")
    Tables.of(model)
    if isinstance(requests, Mapping | str):
        raise TypeError("requests must be an iterable of dicts; put a single one in a list")
    return _in_own_pool(
        model, iter(requests), slots, Options(mode, rule, boundary, spelled_specials, prompts), draft
    )
