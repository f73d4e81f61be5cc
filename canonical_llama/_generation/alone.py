"""A request that has the `Llama`'s own context to itself, and leaves it as the host would."""

import sys
from collections.abc import Iterator

from llama_cpp import Llama

from canonical_llama._cache.own import OwnCache
from canonical_llama._generation.completion import Completion
from canonical_llama._generation.drawing import Drawing
from canonical_llama._generation.driver import Driver
from canonical_llama._generation.output import Output
from canonical_llama._native.compat import api
from canonical_llama._requests.request import Refusal


def _tell(cache: OwnCache, message: str) -> None:
    if cache.model.llm.verbose:
        print(message, file=sys.stderr)


def advance(cache: OwnCache, drawing: Drawing) -> None:
    driver, is_first = Driver(cache), not drawing.has_read_prompt
    driver.add(drawing)
    driver.advance()
    if drawing.error:
        raise drawing.error
    reused = min(drawing.log.reused, size := drawing.prompt_size)
    if is_first and drawing.has_read_prompt and reused:
        hit = f"{reused} prefix-match hit, remaining {size - reused} prompt tokens to eval"
        news = hit if reused < size else "full prompt already cached, skipping reset"
        _tell(cache, f"Llama.generate: {news}")


def leave_cache_at(cache: OwnCache, drawing: Drawing, least: int, most: int) -> None:
    """Like the host, leave the cache holding the final tokens, perhaps without the last one."""
    least = min(max(least, drawing.step.start), most)
    kept = cache.settle(drawing.step.ids, least, most)
    if kept is None:
        drawing.log.note(most, "untrimmable_cache", "this model's cache still holds tokens past the output")
    elif kept < least:
        drawing.evaluates_from(kept)


def _load_best_state(cache: OwnCache, prompt: list[int]) -> None:
    llm, shared = cache.model.llm, Llama.longest_token_prefix
    try:
        state = llm.cache[prompt]
    except KeyError:
        _tell(cache, "Llama._create_completion: cache miss")
        return
    if shared(state.input_ids[: state.n_tokens].tolist(), prompt) > shared(cache.held().tolist(), prompt):
        seed = cache.model.seed
        llm.load_state(state)
        llm.set_seed(seed)
        _tell(cache, "Llama._create_completion: cache hit")


def outputs(cache: OwnCache, completion: Completion) -> Iterator[Output]:
    llm, step = cache.model.llm, completion.step
    if llm.verbose:
        api.llama_perf_context_reset(llm.ctx)
    if llm.cache and not completion.fixed:
        _load_best_state(cache, completion.sequence.ids())
    while not completion.is_done:
        if completion.request.is_withdrawn():
            raise Refusal("the client has gone")
        advance(cache, completion)
        if not completion.is_done:
            yield from completion.outputs()
    leave_cache_at(cache, completion, step.count - (step.end_token < 0), step.count)
    if llm.verbose:
        api.llama_perf_context_print(llm.ctx)
    if llm.cache:
        _tell(cache, "Llama._create_completion: cache save")
        llm.cache[completion.sequence.ids()] = llm.save_state()
    for output in completion.outputs():
        cache.model.check_open()
        yield output
