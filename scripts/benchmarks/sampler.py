"""One step of the sampler, beside llama.cpp's own.

The logits are the model's, at every fourth token of its own text in seven languages. Gemma's vocabulary comes
without weights, so `Carrier` makes its rows from those. A step is one `llama_sampler_apply`. Masks are taken
from Python, after every token of those texts and of 12,000 characters of source code.
"""

import ctypes
import inspect
import textwrap
import time
from pathlib import Path

import llama_cpp
import numpy as np
from common import assets
from common.chains import DEFAULTS, UNTRUNCATED, as_array, candidates, stock_chain
from common.markdown import print_header, print_row
from common.tokenizer import Tokenizer

import canonical_llama as cl
from benchmarks.checker import heap_bytes
from benchmarks.logits import Carrier, record_logits
from benchmarks.timing import timed
from canonical_llama._checking.tables import Tables
from canonical_llama._native import compat, loading
from canonical_llama._native.host import Model
from canonical_llama._native.library import ffi, lib

REPEATS = 7


def step_time(make_chain, steps):
    """The mean over all draws. Filling the candidates is not timed."""
    times, work = [], candidates(steps[0][1])
    for seed, (context, logits) in enumerate(steps):
        chain, data = make_chain(seed), candidates(logits)
        for token in context:
            llama_cpp.llama_sampler_accept(chain, token)
        for _ in range(REPEATS + 1):
            work.view(np.uint8)[:] = data.view(np.uint8)
            array = as_array(work)
            times.append(timed(llama_cpp.llama_sampler_apply, chain, ctypes.byref(array)))
        del times[-REPEATS - 1]  # the first allocates
        llama_cpp.llama_sampler_free(chain)
    return np.mean(times)


def bare_pass_time(steps):
    """Finding the highest logit of each block, on candidates that have just been filled in the same way."""
    times, work = [], candidates(steps[0][1])
    maxima = ffi.from_buffer("float[]", np.empty(len(work), np.float32))
    for _, logits in steps:
        data = candidates(logits)
        for _ in range(REPEATS):
            work.view(np.uint8)[:] = data.view(np.uint8)
            times.append(timed(lib.clpy_survey, ffi.from_buffer(work), len(work) // 64, maxima))
    return np.mean(times)


def papers_algorithm(cursor, logits, rng):
    for token in np.argsort(-(logits + rng.gumbel(size=len(logits)))):
        if cursor.allows(token):
            return np.where(np.arange(len(logits)) == token, 0, -np.inf)
    return logits


def with_z(vocab, context, logits, z):
    allowed = vocab.cursor(context).mask()
    weights = np.exp(logits.astype(float) - logits.max())
    shift = np.log(weights[allowed].sum() / weights[~allowed].sum() / z)
    return context, np.where(allowed, logits, logits + shift)


def build_times(path):
    loads, builds = [], []
    for _ in range(3):
        start = time.perf_counter()
        model = loading.load_without_weights(path)
        loaded, before = time.perf_counter(), heap_bytes()
        tables = Tables(model, path)
        loads.append(loaded - start)
        builds.append(time.perf_counter() - loaded)
        size = heap_bytes() - before
        del tables
        compat.api.llama_model_free(model)
    return np.median(builds) * 1e6, np.median(loads) * 1e6, size / 1e6


def mask_times(vocab, oracle, texts):
    times = []
    for text in [*texts, inspect.getsource(textwrap)[:12000]]:
        cursor = vocab.cursor()
        for token in oracle.encode(text):
            times.append(timed(cursor.mask))
            cursor.push(token)
    return times


def check_times(vocab, oracle, steps):
    checks = []
    for context, logits in steps:
        leading, position = np.argsort(-logits)[:256].astype(np.int32), vocab.cursor(context)._position
        tokens = ffi.from_buffer("int32_t[]", leading)
        checks += [
            timed(lib.clpy_cursor_count_allowed, position.pointer, tokens, 256) / 256 for _ in range(REPEATS)
        ]
    pointer, out = llama_cpp.llama_model_get_vocab(oracle.llm.model), (llama_cpp.llama_token * 16)()
    text = b" the western mountains"
    three_words, call_alone = (
        np.median(
            [timed(llama_cpp.llama_tokenize, pointer, text, size, out, 16, False, True) for _ in range(2000)]
        )
        for size in (len(text), 0)
    )
    return np.mean(checks), three_words - call_alone


def sampler_figures(path, source, texts, rows):
    vocab, oracle = (
        cl.Vocabulary.from_gguf(path),
        source if source.llm.model_path == str(path) else Tokenizer.load(path),
    )
    masks = mask_times(vocab, oracle, texts)
    carry = Carrier(source, oracle) if oracle is not source else np.asarray
    steps = [(oracle.encode(text), carry(row)) for text, row in rows]
    split_character = oracle.encode("a\U00030edd")[:-1]

    def ours(steps, **settings):
        return step_time(
            lambda seed: cl.sampler_chain(vocab, seed=seed, **{**UNTRUNCATED, **settings}), steps
        )

    def stock(**settings):
        return step_time(lambda seed: stock_chain(seed=seed, **settings), steps)

    rng = np.random.default_rng(0)
    paper = np.mean([timed(papers_algorithm, vocab.cursor(context), row, rng) for context, row in steps])
    dist, greedy = stock(), step_time(lambda _seed: llama_cpp.llama_sampler_init_greedy(), steps)
    untruncated, (build, load, megabytes) = ours(steps), build_times(path)
    figures = {
        ("untruncated step", "`dist`"): (untruncated, dist),
        ("untruncated step", "a bare pass"): (untruncated, bare_pass_time(steps)),
        ("default step", "default chain"): (ours(steps, **DEFAULTS), stock(**DEFAULTS)),
        ("top-p 0.95 alone", "its chain"): (ours(steps, top_p=0.95), stock(top_p=0.95)),
        ("whole mask, median", "greedy pass"): (np.median(masks), greedy),
        ("whole mask, 99th percentile", "1 ms"): (np.percentile(masks, 99), 1000),
        ("one check", "`llama_tokenize`, three words"): check_times(vocab, oracle, steps),
        ("step with Z = 1e-6", "`dist`"): (ours([with_z(vocab, *step, 1e-6) for step in steps]), dist),
        ("step inside a character", "`dist`"): (ours([(split_character, row) for _, row in steps]), dist),
        ("building the tables, in ms", "loading the vocabulary"): (build / 1000, load / 1000),
        ("the paper's algorithm in NumPy", "`dist`"): (paper, dist),
    }
    return f"{path.stem.removeprefix('ggml-vocab-')}, {len(vocab) // 1000}k ({megabytes:.0f} MB)", figures


def cell(own, theirs):
    return (f"{own:,.0f}" if own >= 10 else f"{own:.2g}") + f" (**{own / theirs:.2g}**)"


def sampler(open_model, _rounds):
    with open_model() as llm:
        source = Tokenizer(llm)
        texts, rows = record_logits(llm, source)
        paths = [Path(llm.model_path), *map(assets.vocabulary, ["gemma-4"])]
        columns = dict(sampler_figures(path, source, texts, rows) for path in paths)
        print(f"{Tables.of(Model(llm)).kernels} kernels")
    print_header("Work", "Beside", *columns)
    for key in next(iter(columns.values())):
        print_row(*key, *(cell(*figures[key]) for figures in columns.values()))
