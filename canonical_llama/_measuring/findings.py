"""Turns paired outcomes into figures with 95% intervals, and each of those into a verdict."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Pairs = list[tuple[float, float]]

TOO_FEW = "too few to tell"

_Z = 1.96
_SMALL_CHANGE = 0.15  # of a share or a ratio: an interval that rules out more than this finds no gain
_LEAST_SAVING = 0.05  # of a ratio, since clocks drift


class Measure(NamedTuple):
    title: str
    kind: Literal["successes", "faults", "cost", "check"]
    unit: str = ""


MEASURES = {
    "splits": Measure("Outputs that split", "faults"),
    "names_rewrite": Measure("Names kept", "successes"),
    "names_sample": Measure("Names kept", "successes"),
    "names_observe": Measure("Names kept", "successes"),
    "cut_lines": Measure("Cut lines finished", "successes"),
    "reply_seconds": Measure("Time a token", "cost", "ms"),
    "batch_seconds": Measure("Time a token, batched", "cost", "ms"),
    "records_valid": Measure("JSON records valid", "successes"),
    "records_right": Measure("JSON records right", "successes"),
    "record_passes": Measure("Passes for a record", "cost"),
    "record_seconds": Measure("Time for a record", "cost", "ms"),
    "device_used": Measure("Sampled on the device", "check"),
    "device_tokens": Measure("Same tokens on device", "check"),
    "device_seconds": Measure("Time a token on device", "cost", "ms"),
}


@dataclass(frozen=True)
class Finding:
    name: str
    cases: int
    stock: float
    """A count of cases, or a mean cost."""
    attached: float
    change: float
    """The difference of the shares, or the ratio of the costs."""
    interval: tuple[float, float] | None
    verdict: str

    @property
    def measure(self) -> Measure:
        return MEASURES[self.name]

    def cells(self) -> tuple[str, str, str]:
        """Both sides and the change, for people."""
        _, kind, unit = self.measure
        if kind == "cost":
            values = (value * (1000 if unit == "ms" else 1) for value in (self.stock, self.attached))
            stock, ours = (f"{value:,.{int(value < 100)}f} {unit}".rstrip() for value in values)
            change, span = f"×{self.change:.2f}", " ({:.2f} to {:.2f})"
        else:
            stock, ours = (f"{count:.0f} of {self.cases}" for count in (self.stock, self.attached))
            change, span = "" if kind == "check" else f"{self.change:+.0%}", " ({:+.0%} to {:+.0%})"
        change += span.format(*self.interval) if self.interval else ""
        return stock, ours, change.replace("-0%", "0%").replace("+0%", "0%")


def difference_interval(pairs: Pairs) -> tuple[float, float]:
    """Bonett and Price's, for the change in a share between paired yes-or-no outcomes."""
    rose, fell, size = sum(b > a for a, b in pairs), sum(b < a for a, b in pairs), len(pairs) + 2
    middle = (rose - fell) / size
    margin = _Z * math.sqrt(((rose + fell + 2) / size - middle**2) / size)
    return max(middle - margin, -1), min(middle + margin, 1)


def _student(degrees: int) -> float:
    """The 97.5th percentile of Student's t, to within 1%."""
    return {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78}.get(degrees, _Z + 2.4 / degrees + 3 / degrees**2)


def ratio_interval(pairs: Pairs) -> tuple[float, tuple[float, float] | None]:
    """The geometric mean of the pairs' ratios, and Student's interval for it. One pair gives none."""
    logs = [math.log(b / a) for a, b in pairs]
    middle = statistics.fmean(logs)
    if len(logs) < 2:
        return math.exp(middle), None
    margin = _student(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    return math.exp(middle), (math.exp(middle - margin), math.exp(middle + margin))


def _verdict(least_gain: float, most_gain: float, threshold: float = 0) -> str:
    if least_gain > threshold:
        return "gain"
    if most_gain < -threshold:
        return "loss"
    return "no gain" if most_gain < _SMALL_CHANGE else TOO_FEW


def _finding(name: str, pairs: Pairs) -> Finding:
    kind, count = MEASURES[name].kind, len(pairs)
    stock, ours = map(sum, zip(*pairs, strict=True))
    if kind == "cost":
        ratio, span = ratio_interval(pairs)
        verdict = _verdict(1 - span[1], 1 - span[0], _LEAST_SAVING) if span else TOO_FEW
        return Finding(name, count, stock / count, ours / count, ratio, span, verdict)
    change = (ours - stock) / count
    if kind == "check":
        return Finding(name, count, stock, ours, change, None, "failed" if change else "passed")
    low, high = difference_interval(pairs)
    verdict = _verdict(low, high) if kind == "successes" else _verdict(-high, -low)
    return Finding(name, count, stock, ours, change, (low, high), verdict)


def findings(outcomes: Iterable[tuple[str, float, float]]) -> list[Finding]:
    pairs: defaultdict[str, Pairs] = defaultdict(list)
    for name, stock, ours in outcomes:
        pairs[name].append((stock, ours))
    return [_finding(name, pairs[name]) for name in MEASURES if name in pairs]
