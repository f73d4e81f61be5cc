"""A request that has the `Llama`'s own context to itself, and leaves it as the host would."""

import sys
from collections.abc import Iterator

from llama_cpp import Llama

from canonical_llama._cache.own import OwnCache
from canonical_llama._generation.completion import Completion, Json
from canonical_llama._generation.driver import Driver
from canonical_llama._generation.request import Request
from canonical_llama._native.compat import api


def _tell(cache: OwnCache, message: str) -> None:
    if cache.model.llm.verbose:
        print(message, file=sys.stderr)


def advance(cache: OwnCache, request: Request) -> None:
    driver, is_first = Driver(cache), not request.has_read_prompt
    driver.add(request)
    driver.advance()
    if request.error:
        raise request.error
    if (
        is_first
        and request.has_read_prompt
        and (reused := min(request.log.reused, size := request.prompt_size))
    ):
        hit = f"{reused} prefix-match hit, remaining {size - reused} prompt tokens to eval"
        _tell(
            cache, f"Llama.generate: {hit if reused < size else 'full prompt already cached, skipping reset'}"
        )


def leave_cache_at(cache: OwnCache, request: Request, least: int, most: int) -> None:
    """Like the host, leave the cache holding the final tokens, perhaps without the last one."""
    least = min(max(least, request.step.start), most)
    kept = cache.settle(request.step.ids, least, most)
    if kept is None:
        request.log.note(most, "untrimmable_cache", "this model's cache still holds tokens past the output")
    elif kept < least:
        request.evaluates_from(kept)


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


def responses(cache: OwnCache, completion: Completion) -> Iterator[Json]:
    llm, step = cache.model.llm, completion.step
    if llm.verbose:
        api.llama_perf_context_reset(llm.ctx)
    if llm.cache and not completion.fixed:
        _load_best_state(cache, completion.sequence.ids())
    while not completion.is_done:
        advance(cache, completion)
        if not completion.is_done:
            yield from completion.responses()
    leave_cache_at(cache, completion, step.count - (step.end_token < 0), step.count)
    if llm.verbose:
        api.llama_perf_context_print(llm.ctx)
    if llm.cache:
        _tell(cache, "Llama._create_completion: cache save")
        llm.cache[completion.sequence.ids()] = llm.save_state()
    for response in completion.responses():
        cache.model.check_open()
        yield response
