"""Clocks, and a count of passes through the model."""

import contextlib
import time
from dataclasses import dataclass
from functools import partial
from unittest import mock

import llama_cpp


def timed(function, *arguments):
    """In microseconds."""
    start = time.perf_counter_ns()
    function(*arguments)
    return (time.perf_counter_ns() - start) / 1000


@dataclass
class Meter:
    """Adds up whole calls, in microseconds."""

    time: float = 0
    in_model: float = 0
    passes: int = 0

    @contextlib.contextmanager
    def running(self):
        def watched(function, *arguments):
            start = time.perf_counter_ns()
            status = function(*arguments)
            self.in_model += (time.perf_counter_ns() - start) / 1000
            self.passes += 1
            return status

        with contextlib.ExitStack() as stack:
            for module in (llama_cpp, llama_cpp.llama_cpp):
                for name in {"llama_decode", "llama_process"} & set(vars(module)):
                    stack.enter_context(
                        mock.patch.object(module, name, partial(watched, getattr(module, name)))
                    )
            start = time.perf_counter_ns()
            yield
            self.time += (time.perf_counter_ns() - start) / 1000


def in_turns(ways, jobs):
    """Meters for each way of doing the jobs. Taking turns cancels any drift in the machine's speed."""
    meters = {name: Meter() for name in ways}
    for way in ways.values():
        way(jobs[0])  # warms up, and is not counted
    for number, job in enumerate(jobs[1:]):
        for name in list(ways)[:: -1 if number % 2 else 1]:
            with meters[name].running():
                ways[name](job)
    return meters
