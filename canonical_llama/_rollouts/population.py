"""Draws a group of particles side by side, with sequential Monte Carlo if asked."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from canonical_llama._generation.logprobs import log_sum
from canonical_llama._native.library import Pointer
from canonical_llama._native.parallel import Parallel
from canonical_llama._rollouts.particle import Particle

Fork = Callable[[Particle], Particle]  # a copy with noise of its own


def replacements(log_weights: npt.NDArray[np.float64], rng: np.random.Generator) -> dict[int, int]:
    """Systematic resampling, as the slots to overwrite and their sources. Equal weights change nothing."""
    size = len(log_weights)
    edges = np.cumsum(np.exp(log_weights - log_weights.max()))
    counts = np.diff(np.floor(edges / edges[-1] * size + rng.random()), prepend=0).astype(int)
    sources = np.repeat(np.arange(size), np.maximum(counts - 1, 0))
    return dict(zip(np.flatnonzero(counts == 0).tolist(), sources.tolist(), strict=True))


def _draw_and_resample(
    particles: list[Particle], rows: dict[int, Pointer], model: Parallel, fork: Fork, rng: np.random.Generator
) -> None:
    before = [particle.clone() if particle.is_live else particle for particle in particles]
    log_z = np.zeros(len(particles))
    log_z[list(rows)] = [particles[slot].draw(row) for slot, row in rows.items()]
    # Z does not depend on the token, so a copy can go back and draw one of its own.
    for slot, source in replacements(log_z, rng).items():
        particles[slot] = fork(before[source])
        if source in rows:
            particles[slot].draw(rows[source])
            model.copy(source, slot)
    for particle in particles:
        particle.log_weight += log_sum(log_z) - float(np.log(len(particles)))


def draw_group(
    model: Parallel, prompt: list[int], particles: list[Particle], fork: Fork, rng: np.random.Generator | None
) -> list[Particle]:
    """Without `rng` there is no resampling."""
    rows = dict.fromkeys(range(len(particles)), model.start(prompt, len(particles)))
    position = len(prompt)
    while True:
        if rng:
            _draw_and_resample(particles, rows, model, fork, rng)
        else:
            for slot, row in rows.items():
                particles[slot].log_weight += particles[slot].draw(row)
        tokens = {slot: particle.last_token for slot, particle in enumerate(particles) if particle.is_live}
        if not tokens:
            return particles
        rows = model.extend(position, tokens)
        position += 1
