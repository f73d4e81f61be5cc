"""What passes of each size cost with a model on this machine, which decides how far guessing pays.

llama.cpp rounds differently in passes of different sizes. If the sizes hung on the clock, a seed would give
other tokens from run to run. So a model is timed once, and the times are kept in the user's cache folder.
"""

import contextlib
import ctypes
import hashlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary

import pydantic

from canonical_llama._cache.cache import Part
from canonical_llama._cache.context import FailedPass
from canonical_llama._cache.pool import Pool
from canonical_llama._models import store
from canonical_llama._native.compat import api
from canonical_llama._native.devices import devices_of, is_offloaded
from canonical_llama._native.host import Model
from canonical_llama._native.library import Pointer, ffi, lib

SHORT = 32  # This many tokens fit in a `short_pool`, and make the longest pass that is timed.
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, SHORT)  # These passes are timed.
_TILE = 4  # Kernels take about this many tokens at a time, so the sizes between follow the same steps.
_MOST_ROUNDS = 4
_PATIENCE = 3.0  # After so many seconds, no further round is begun.
_SLOW_PASS = 0.1  # If one token takes more seconds than this, a person will notice the wait.
_LEAST_BYTES = 32 << 20  # A smaller model is a toy, whose passes are too short to time.
_ATTENTION_SLOWNESS = 4  # Attention multiplied 2 to 5.5 times as slowly as quantized weights did.
_LEAST_BUSY = 0.85  # Threads that ran for a smaller share of the time had to wait for other programs.
# This leaves out the time of other programs. On Windows, that clock ticks too seldom.
_OWN_TIME = time.perf_counter if os.name == "nt" else time.thread_time

_Seconds = pydantic.TypeAdapter(dict[int, pydantic.PositiveFloat])
_KNOWN: "WeakKeyDictionary[object, dict[int, float] | None]" = WeakKeyDictionary()


def short_pool(model: Model) -> contextlib.closing[Pool]:
    return contextlib.closing(Pool(model, 1, SHORT, SHORT, batch_sizes=(SHORT, SHORT)))


def _time_passes(pool: Pool, clock: Callable[[], float]) -> dict[int, float]:
    """Return the least time that each size took."""
    ids = [at * pool.model.vocabulary_size // SHORT for at in range(SHORT)]
    times, deadline = dict[int, float](), time.perf_counter() + _PATIENCE
    for _ in range(_MOST_ROUNDS):
        for size in (1, 1, *_SIZES):  # Every cost is divided by that of one token, so it gets more tries.
            pool.rewind(0, 0)
            start = clock()
            pool.evaluate([Part(0, ids[:size], range(size), is_prompt=False)])
            took = clock() - start
            times[size] = min(times.get(size, took), took)
        if time.perf_counter() > deadline:
            break
    return times


def _threads_were_kept_waiting(pool: Pool) -> bool:
    """Waiting adds the same time to every pass, which would make guesses look free for ever after."""
    start, processor_start = time.perf_counter(), time.process_time()
    while time.perf_counter() < start + _PATIENCE / 30:
        pool.rewind(0, 0)
        pool.evaluate([Part(0, [0], [0], is_prompt=False)])
    running = (time.process_time() - processor_start) / (time.perf_counter() - start)
    return bool(running < _LEAST_BUSY * api.llama_n_threads(pool.context.pointer))


def _measure(model: Model) -> dict[int, float]:
    with model.in_use(), short_pool(model) as pool:
        start = time.perf_counter()
        pool.evaluate([Part(0, [0], [0], is_prompt=False)])  # This reads the weights from the disk.
        if time.perf_counter() > start + _SLOW_PASS and sys.stderr and sys.stderr.isatty():
            print("Timing the model's passes on this machine. This happens once.", file=sys.stderr)
        if is_offloaded(model.llm) or not _threads_were_kept_waiting(pool):
            return _time_passes(pool, time.perf_counter)
        api.llama_set_n_threads(pool.context.pointer, 1, 1)  # With one, a guess never looks too cheap.
        times = _time_passes(pool, _OWN_TIME)
        if min(times.values()) <= 0:  # In some containers, that clock also ticks too seldom.
            return _time_passes(pool, time.perf_counter)
        return times


def _file_for(model: Model) -> Path:
    """Its name depends on the kind of model and of machine, and not on where either is."""
    llm, description = model.llm, ctypes.create_string_buffer(256)
    api.llama_model_desc(llm.model, description, len(description))
    layers = llm.model_params.n_gpu_layers if is_offloaded(llm) else 0
    setup = [
        *(description.value, api.llama_model_size(llm.model), layers),
        *(api.__version__, api.llama_print_system_info(), devices_of(llm)),
        *(api.llama_n_threads(llm.ctx), os.environ.get("OMP_THREAD_LIMIT")),
    ]
    return store.cache_folder() / "costs" / f"{hashlib.sha256(repr(setup).encode()).hexdigest()[:16]}.json"


def _is_worth_timing(model: Model) -> bool:
    llm = model.llm
    generates = not (llm.model_params.vocab_only or llm.context_params.embeddings)
    return generates and not model.is_recurrent and api.llama_model_size(llm.model) >= _LEAST_BYTES


def seconds_by_size(model: Model) -> dict[int, float] | None:
    """Return the times of passes, or None if they cannot be both measured and kept."""
    if model.key not in _KNOWN:
        times = None
        if _is_worth_timing(model):
            path = _file_for(model)
            with contextlib.suppress(OSError, MemoryError, FailedPass):
                store.create_once(path, lambda file: file.write_text(json.dumps(_measure(model))))
                times = _read(path)
        _KNOWN[model.key] = times
    return _KNOWN[model.key]


def _read(path: Path) -> dict[int, float]:
    with contextlib.suppress(pydantic.ValidationError):
        if (times := _Seconds.validate_json(path.read_bytes())).keys() == set(_SIZES):
            return times
    raise ValueError(f"{path} is damaged; delete it, and the model will be timed again")


def _attention_beside_weights(model: Model) -> float:
    """Return what attending to one token costs, as a share of multiplying by all the weights.

    Timing that would take a long context, so it is worked out from the count of multiplications.
    """
    loaded = model.llm.model
    multiplications = 2 * api.llama_model_n_layer(loaded) * api.llama_model_n_embd(loaded)
    return float(_ATTENTION_SLOWNESS * multiplications / api.llama_model_n_params(loaded))


def costs_of(model: Model) -> Pointer:
    """Return a new `cl_costs`. A model that has no times gets the engine's defaults."""
    costs = ffi.new("cl_costs *", lib.cl_sequence_defaults().costs)
    with model.in_use():
        if times := seconds_by_size(model):
            for size in range(1, lib.CL_COSTED_TOKENS + 1):
                over = size % _TILE
                seconds = times.get(size) or times[size - over] + max(times[_TILE + over] - times[_TILE], 0)
                costs.passes[size - 1] = seconds / times[1]
            costs.per_token = max(times[SHORT] - times[16], 0) / (SHORT - 16) / times[1]
            costs.attention = costs.per_token * _attention_beside_weights(model)
    return costs
