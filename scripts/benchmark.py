"""Times canonical-llama beside llama.cpp, and writes the tables of docs/performance.md.

With a model or threads of your own, and for the parts that the page has no table for, it only prints.
"""

import argparse
import contextlib
import functools

from benchmarks import batches, calls, checker, device, drafts, grammar, memory, sampler, streams
from common.assets import open_llama
from common.markdown import into_the_manual

import canonical_llama as cl
from canonical_llama._native import log

PARTS = {
    "drafts": drafts.drafts,
    "poor-drafts": drafts.poor_drafts,
    "modelled-drafts": drafts.modelled_drafts,
    "one-thread": calls.one_thread,
    "edits": drafts.edits,
    "calls": calls.whole_calls,
    "grammar": grammar.grammar_time,
    "throughput": streams.throughput,
    "device": device.on_the_device,
    "batches": batches.batches,
    "long-prompts": batches.long_prompts,
    "larger-model": batches.larger_model,
    "many-requests": batches.many_requests,
    "memory": memory.memory,
    "clients": batches.clients,
    "rollouts": calls.rollouts,
    "sampler": sampler.sampler,
    "long-runs": checker.long_runs,
    "audit": checker.audit_speed,
}
UNLISTED = (
    "sampler",
    "device",
    "long-runs",
    "grammar",
    "larger-model",
    "long-prompts",
    "many-requests",
    "clients",
    "rollouts",
    "audit",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", help="as for canonical-llama; default: SmolLM2-135M-Instruct")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=8, help="requests of each kind")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    threads = {"n_threads": arguments.threads, "n_threads_batch": arguments.threads}
    open_model = functools.partial(open_llama, cl.model_path(arguments.model), n_gpu_layers=-1, **threads)
    log.silence()
    for name in [arguments.only] if arguments.only else PARTS:
        is_documented = not arguments.model and arguments.threads == 2 and name not in UNLISTED
        with into_the_manual("performance.md", name) if is_documented else contextlib.nullcontext():
            PARTS[name](open_model, arguments.rounds)


if __name__ == "__main__":
    main()
