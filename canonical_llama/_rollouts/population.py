"""Draws populations of particles side by side, with sequential Monte Carlo in each if asked."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from canonical_llama._generation.logprobs import log_sum
from canonical_llama._generation.scheduler import Scheduler
from canonical_llama._rollouts.particle import Particle

Fork = Callable[[Particle], Particle]  # makes a copy that has random numbers of its own


def replacements(log_weights: npt.NDArray[np.float64], rng: np.random.Generator) -> dict[int, int]:
    """Resamples systematically. Maps each place to overwrite to its source; equal weights change nothing."""
    size = len(log_weights)
    edges = np.cumsum(np.exp(log_weights - log_weights.max()))
    counts = np.diff(np.floor(edges / edges[-1] * size + rng.random()), prepend=0).astype(int)
    sources = np.repeat(np.arange(size), np.maximum(counts - 1, 0))
    return dict(zip(np.flatnonzero(counts == 0).tolist(), sources.tolist(), strict=True))


def _draw_and_resample(
    particles: list[Particle], scheduler: Scheduler, fork: Fork, rng: np.random.Generator
) -> None:
    before = [particle if particle.is_done else particle.clone() for particle in particles]
    log_z = np.array([0.0 if particle.is_done else particle.draw(particle.row) for particle in particles])
    # Z does not depend on the token, so a copy can go back and draw one of its own.
    for place, source in replacements(log_z, rng).items():
        scheduler.remove(particles[place])
        particles[place] = particle = fork(before[source])
        if not particle.is_done:
            particle.draw(particle.row)
            scheduler.add(particle)
    for particle in particles:
        particle.log_weight += log_sum(log_z) - float(np.log(len(particles)))
        if particle.is_done:
            scheduler.remove(particle)


def draw_all(
    scheduler: Scheduler, populations: list[list[Particle]], fork: Fork, rng: np.random.Generator | None
) -> None:
    """Draws until every particle is done. Without `rng` there is no resampling."""
    for particles in populations:
        for particle in particles:
            scheduler.add(particle)
    while scheduler:
        scheduler.advance()
        for particles in populations:
            if error := next((particle.error for particle in particles if particle.error), None):
                raise error
            live = [particle for particle in particles if not particle.is_done] if rng else []
            if rng and live and all(particle.row is not None for particle in live):
                _draw_and_resample(particles, scheduler, fork, rng)
