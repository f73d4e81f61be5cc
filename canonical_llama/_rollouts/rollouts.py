"""`rollouts` and `rollout_groups`: they check the request, and draw it in waves that fit one context."""

import contextlib
import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from llama_cpp import Llama

from canonical_llama._cache.pool import MOST_SLOTS, Pool
from canonical_llama._cache.second import cells_like_the_llamas
from canonical_llama._checking.tables import Tables
from canonical_llama._formats.messages import chat_of
from canonical_llama._generation.drawing import resolved_seed
from canonical_llama._generation.scheduler import LEAST_SHARED, Scheduler
from canonical_llama._generation.sequence import Sequence
from canonical_llama._native.host import Model
from canonical_llama._prompts.rendering import render
from canonical_llama._requests.request import Request, Stop, stop_strings
from canonical_llama._rollouts.particle import Particle, Rollout
from canonical_llama._rollouts.population import draw_all

MOST_ROLLOUTS = 2**20
_WAVE_CELLS = 8192  # A wave is kept small, since each token's attention goes over all its cells.

PromptLike = str | Iterable[int] | Iterable[Mapping[str, Any]]


class _Population(NamedTuple):
    group: int
    prompt: list[int]
    stops: list[bytes]
    size: int
    length: int  # of each output, at most

    @property
    def cells(self) -> int:
        return len(self.prompt) + self.size * (self.length + min(len(self.prompt), LEAST_SHARED))


def _prompt_and_stops(model: Model, prompt: PromptLike) -> tuple[list[int], list[bytes]]:
    """Returns the prompt's ids, and the stop strings of its chat format if it is a chat."""
    given: Any = prompt if isinstance(prompt, str) else list(prompt)
    source = chat_of(given) if given and isinstance(given[0], Mapping) else given
    with model.in_use():
        rendered = render(model, Request(source), model.capacity)
    return rendered.ids, rendered.stops


def _waves(populations: list[_Population]) -> Iterator[list[_Population]]:
    wave: list[_Population] = []
    for each in populations:
        more = [*wave, each]
        if wave and (sum(p.size for p in more) > MOST_SLOTS or sum(p.cells for p in more) > _WAVE_CELLS):
            yield wave
            more = [each]
        wave = more
    yield wave


def _pool_for(model: Model, waves: list[list[_Population]], resample: bool) -> Pool:
    slots = max(sum(each.size for each in wave) for wave in waves)
    wanted = max(sum(each.cells for each in wave) for wave in waves)
    longest = max(len(each.prompt) + each.length for wave in waves for each in wave)
    cells = cells_like_the_llamas(model, wanted)
    # Resampling needs every particle at once, so none can wait for cells.
    if resample and cells < wanted:
        return Pool(model, slots, longest, longest, apart=True)
    return Pool(model, slots, cells, longest)


def rollout_groups(
    llm: Llama,
    prompts: Iterable[PromptLike],
    n: int = 8,
    max_tokens: int | None = 64,
    stop: Stop = None,
    seed: int | None = None,
    resample: bool = False,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
) -> list[list[Rollout]]:
    """`rollouts` for each of several prompts, side by side. A prefix that they share is evaluated once."""
    model = Model(llm)
    tables, stops = Tables.of(model), stop_strings(stop)
    if isinstance(prompts, str):
        raise TypeError("prompts must be an iterable of prompts; put a single one in a list")
    if not 1 <= operator.index(n) <= MOST_ROLLOUTS:
        raise ValueError(f"n must be from 1 to {MOST_ROLLOUTS:,}, not {n}")
    if max_tokens is not None and operator.index(max_tokens) < 1:
        raise ValueError(f"max_tokens must be at least 1, or None to fill the context, not {max_tokens}")
    sampling = {
        "temperature": temperature,
        "top_k": max(min(top_k, tables.size), 0),
        "top_p": top_p,
        "min_p": min_p,
    }
    parts, populations = math.ceil(n / MOST_SLOTS), []
    for group, prompt in enumerate(prompts):
        ids, own_stops = _prompt_and_stops(model, prompt)
        length = min(max_tokens or model.capacity, model.capacity - len(ids))
        populations += [
            _Population(group, ids, stops + own_stops, (n + part) // parts, length) for part in range(parts)
        ]
    if not populations:
        return []
    seed, streams = resolved_seed(None if seed is None else operator.index(seed)), count()
    rng = np.random.default_rng(seed) if resample else None

    def fork(particle: Particle) -> Particle:
        clone = particle.clone()
        clone.sequence.reseed(seed, next(streams))
        return clone

    def particles_of(each: _Population) -> list[Particle]:
        sequence = Sequence.new(tables, each.prompt, "mask", sampling, max_tokens=each.length, measures=True)
        first = Particle(model, sequence, each.stops, len(each.prompt) + each.length, waits=resample)
        return [fork(first) for _ in range(each.size)]

    groups: list[list[Rollout]] = [[] for _ in range(len(populations) // parts)]
    waves, faults = list(_waves(populations)), []
    with model.in_use(), contextlib.closing(_pool_for(model, waves, resample)) as pool:
        scheduler = Scheduler(pool)
        for wave in waves:
            draw_all(scheduler, drawn := list(map(particles_of, wave)), fork, rng)
            for each, particles in zip(wave, drawn, strict=True):
                prompt_ids = tuple(each.prompt)
                for rollout, fault in (particle.rollout(prompt_ids) for particle in particles):
                    faults += [(each.group, len(groups[each.group]), fault)] if fault else []
                    groups[each.group].append(rollout)
    if faults:
        group, number, fault = faults[0]
        place = f"rollout {number} of prompt {group}" if len(groups) > 1 else f"rollout {number}"
        more = f"; see the exceptions of this and {len(faults) - 1} more" if len(faults) > 1 else ""
        warnings.warn(
            f"{place} may not be canonical at index {fault.index}: {fault.detail}{more}",
            RuntimeWarning,
            stacklevel=2,
        )
    return groups


def rollouts(
    llm: Llama,
    prompt: PromptLike,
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
    return rollout_groups(
        llm, [prompt], n, max_tokens, stop, seed, resample, temperature, top_k, top_p, min_p
    )[0]
