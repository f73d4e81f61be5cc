"""Shares out a time between the trials, so that a slower model runs fewer cases."""

from collections.abc import Callable, Iterator

from canonical_llama._measuring import trials
from canonical_llama._measuring.trials import Bench, Outcomes, Trial

# Each one's name, and its part of the time. Those that may run out of cases leave their time to the later.
_PLAN: dict[Callable[[Bench], Trial], tuple[str, int]] = {
    trials.device: ("Sampling on the device", 8),
    trials.cut_lines: ("Cut lines", 18),
    trials.names: ("Names", 8),
    trials.replies: ("Replies", 16),
    trials.records: ("JSON records", 12),
    trials.free_text: ("Batches", 18),
}


def run_for(bench: Bench, seconds: float, *, is_offloaded: bool) -> Iterator[tuple[str, Outcomes]]:
    """Each case's outcomes, with its trial's name. Every trial gets one case, however long that takes."""
    end = bench.clock() + seconds
    plan = [(trial, *rest) for trial, rest in _PLAN.items() if is_offloaded or trial is not trials.device]
    trials.warm_up(bench)
    for at, (trial, name, part) in enumerate(plan):
        start = bench.clock()
        allowed = (end - start) * part / sum(later for *_, later in plan[at:])
        for count, outcomes in enumerate(trial(bench), 1):
            yield name, outcomes
            if (bench.clock() - start) * (count + 0.5) / count > allowed:  # most of another would not fit
                break
