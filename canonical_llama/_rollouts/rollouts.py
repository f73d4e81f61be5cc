"""`rollouts`: checks the request, and draws it in groups."""

import math
import operator
import warnings
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np
from llama_cpp import Llama

from canonical_llama._checking.tables import Tables
from canonical_llama._generation.report import engine_entry
from canonical_llama._generation.run import resolved_seed
from canonical_llama._generation.sequence import Sequence
from canonical_llama._native import parallel
from canonical_llama._native.host import Engine
from canonical_llama._rollouts.particle import Particle, Rollout
from canonical_llama._rollouts.population import draw_group

MOST_ROLLOUTS = 2**20

Prompt = str | Iterable[int] | Iterable[Mapping[str, Any]]
Stop = str | Iterable[str] | None


def _listed(stop: Stop) -> list[str]:
    return [stop] if isinstance(stop, str) else list(stop or ())


def _prompt_and_stops(engine: Engine, tables: Tables, prompt: Prompt) -> tuple[list[int], list[str]]:
    """A chat format has stop strings of its own."""
    given: Any = prompt if isinstance(prompt, str) else list(prompt)
    stop = None
    if given and isinstance(given[0], Mapping):
        given, stop = engine.chat_request(given)
    ids = engine.llm.tokenize(given.encode(), special=True) if isinstance(given, str) else tables.ids(given)
    if not ids and engine.llm.token_bos() < 0:
        raise ValueError("the prompt is empty, and this model has no BOS token to start from")
    if len(ids) >= engine.capacity:
        raise ValueError(f"{len(ids)} tokens leave no room in the context window of {engine.capacity}")
    return ids or [engine.llm.token_bos()], _listed(stop)


def _warn_of_break(particle: Particle, number: int) -> None:
    if event := next((event for event in particle.sequence.events() if event.breaks), None):
        place = f"rollout {number} may not be canonical at index {event.index - particle.sequence.step.start}"
        warnings.warn(f"{place}: {engine_entry(event)[0].detail}", RuntimeWarning, stacklevel=3)


def rollouts(
    llm: Llama,
    prompt: Prompt,
    n: int = 8,
    max_tokens: int | None = 64,
    stop: Stop = None,
    seed: int | None = None,
    resample: bool = False,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
) -> list[Rollout]:
    """Draw `n` canonical continuations of a text, ids or chat messages in one batch, by masking.

    With `resample`, a sequence that masking has stranded gives way to a copy of one that it has not.
    The prompt is never healed. `llm` need not be attached, and its cache is left as it was.
    """
    engine = Engine(llm)
    tables = Tables.from_engine(engine)
    if not 1 <= operator.index(n) <= MOST_ROLLOUTS:
        raise ValueError(f"n must be from 1 to {MOST_ROLLOUTS:,}, not {n}")
    if max_tokens is not None and operator.index(max_tokens) < 1:
        raise ValueError(f"max_tokens must be at least 1, or None to fill the context, not {max_tokens}")
    ids, own_stops = _prompt_and_stops(engine, tables, prompt)
    stops = [text.encode() for text in _listed(stop) + own_stops if text]
    length = min(max_tokens or engine.capacity, engine.capacity - len(ids))
    sampling = {"temperature": temperature, "top_k": max(min(top_k, tables.size), 0), "top_p": top_p}
    sequence = Sequence.new(
        tables, ids, "mask", {**sampling, "min_p": min_p}, max_tokens=length, measures=True
    )
    first, streams = Particle(sequence, tables, stops), count()
    seed = resolved_seed(None if seed is None else operator.index(seed))

    def fork(particle: Particle) -> Particle:
        clone = particle.clone()
        clone.sequence.reseed(seed, next(streams))
        return clone

    groups = math.ceil(n / parallel.MOST_SEQUENCES)
    sizes = [(n + group) // groups for group in range(groups)]
    rng, prompt_ids = np.random.default_rng(seed) if resample else None, tuple(ids)
    batch: list[Rollout] = []
    with parallel.opened(engine, sizes[-1], len(ids) + sizes[-1] * length) as model:
        for size in sizes:
            for particle in draw_group(model, ids, [fork(first) for _ in range(size)], fork, rng):
                _warn_of_break(particle, len(batch))
                batch.append(particle.rollout(prompt_ids))
    return batch
