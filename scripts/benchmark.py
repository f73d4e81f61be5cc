"""Times canonical-llama beside llama.cpp's own samplers, and prints the tables of docs/performance.md."""

import argparse
import contextlib
import ctypes
import inspect
import json
import platform
import subprocess
import sys
import textwrap
import time
from itertools import islice, zip_longest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import llama_cpp
import numpy as np
from support import assets
from support.loading import open_llama
from support.prompts import OPENINGS
from support.sampling import UNTRUNCATED, as_array, candidates, stock_chain
from support.tokenizer import Tokenizer

import canonical_llama as cl
from canonical_llama._checking.tables import Tables
from canonical_llama._native import compat, host, loading
from canonical_llama._native.library import ffi, lib

DEFAULTS = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
REPEATS = 7


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def timed(function, *arguments):
    start = time.perf_counter_ns()
    function(*arguments)
    return (time.perf_counter_ns() - start) / 1000


def record_logits(llm, oracle):
    """Texts that the model wrote, and its logits after every fourth token of them."""
    texts, rows = [], []
    with cl.attach(llm):
        for seed, opening in enumerate(each for pair in OPENINGS.values() for each in pair):
            ids = oracle.encode(opening)
            llm.set_seed(seed)
            for count, token in enumerate(islice(llm.generate(ids, temp=0.8), 24)):
                if count % 4 == 0 and oracle.is_canonical(ids):
                    rows.append((oracle.decode(ids), host.Engine(llm).logits().copy()))
                ids = [*ids, token]
            texts.append(oracle.decode(ids).decode(errors="ignore"))
    return texts, rows


def carry_over(rows, source, target):
    """Tokens with the same piece keep their logit; the rest are drawn from the row's lower nine tenths."""
    if source is target:
        return rows
    by_piece = {piece: token for token, piece in enumerate(source.pieces)}
    match, rng = np.array([by_piece.get(piece, -1) for piece in target.pieces]), np.random.default_rng(0)
    return [
        (text, np.where(match >= 0, row[match], rng.choice(row[row < np.quantile(row, 0.9)], len(match))))
        for text, row in rows
    ]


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


def heap_bytes():
    class Statistics(ctypes.Structure):
        _fields_ = [("fields", ctypes.c_size_t * 10)]

    if platform.libc_ver()[0] != "glibc":
        return np.nan
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Statistics
    fields = mallinfo().fields
    return fields[4] + fields[7]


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


def sampler_table(path, source, texts, rows):
    vocab, oracle = (
        cl.Vocabulary.from_gguf(path),
        source if source.llm.model_path == str(path) else Tokenizer.load(path),
    )
    masks = mask_times(vocab, oracle, texts)
    steps = [(oracle.encode(text), logits) for text, logits in carry_over(rows, source, oracle)]
    split_character = oracle.encode("a\U00030edd")[:-1]

    def ours(steps, **settings):
        return step_time(
            lambda seed: cl.sampler_chain(vocab, seed=seed, **{**UNTRUNCATED, **settings}), steps
        )

    def stock(**settings):
        return step_time(lambda seed: stock_chain(seed=seed, **settings), steps)

    data, maxima, rng = candidates(steps[0][1]), np.empty(len(vocab), np.float32), np.random.default_rng(0)
    survey = (lib.clpy_survey, ffi.from_buffer(data), len(data) // 64, ffi.from_buffer("float[]", maxima))
    paper = np.mean(
        [timed(papers_algorithm, vocab.cursor(context), logits, rng) for context, logits in steps]
    )
    dist, greedy = stock(), step_time(lambda _seed: llama_cpp.llama_sampler_init_greedy(), steps)
    build, load, megabytes = build_times(path)
    lines = [
        ("untruncated step", "`dist`", ours(steps), dist, 0.1),
        ("default step", "default chain", ours(steps, **DEFAULTS), stock(**DEFAULTS), 0.75),
        ("top-p 0.95 alone", "its chain", ours(steps, top_p=0.95), stock(top_p=0.95), 0.25),
        ("whole mask, median", "greedy pass", np.median(masks), greedy, 0.5),
        ("whole mask, 99th percentile", "1 ms", np.percentile(masks, 99), 1000, 1),
        ("one check", "`llama_tokenize`, three words", *check_times(vocab, oracle, steps), 0.02),
        ("step with Z = 1e-6", "`dist`", ours([with_z(vocab, *step, 1e-6) for step in steps]), dist, 1),
        ("step inside a character", "`dist`", ours([(split_character, row) for _, row in steps]), dist, 1),
        (f"building the tables ({megabytes:.0f} MB)", "loading the vocabulary", build, load, 1),
        ("baseline: the paper's algorithm in NumPy", "`dist`", paper, dist, None),
        ("floor: a bare pass", "`dist`", np.median([timed(*survey) for _ in range(200)]), dist, None),
    ]
    print(f"\n{path.stem}, {len(vocab):,} tokens")
    print_header("Work", "µs", "Beside", "µs", "Ratio", "Target")
    for work, beside, own, theirs, target in lines:
        own_text, their_text = (f"{value:,.0f}" if value >= 10 else f"{value:.3g}" for value in (own, theirs))
        verdict = "" if target is None else f"{target}" + " (missed)" * bool(own / theirs > target)
        print_row(work, own_text, beside, their_text, f"{own / theirs:.3f}", verdict)


class Racer:
    """One `Llama`, with the time that its streams take and the part of that inside the model."""

    def __init__(self, llm, **options):
        self.llm, self.handle = llm, cl.attach(llm, **options) if options else None
        evaluate = llm.eval
        llm.eval = lambda ids: self.passes.append(timed(evaluate, ids))
        self.passes, self.time, self.tokens = [], 0, 0

    def stream(self, prompt, seed):
        chunks, ended = self.llm(prompt, max_tokens=192, seed=seed, stream=True), False
        while not ended:
            start = time.perf_counter_ns()
            ended = next(chunks, None) is None
            self.time += (time.perf_counter_ns() - start) / 1000
            yield
        stock_count = self.llm.n_tokens + 1 - len(self.llm.tokenize(prompt.encode()))
        self.tokens += len(self.handle.last.ids) if self.handle else stock_count


def throughput(path, rounds):
    print_header("Context", "`Llama`", "Tokens/s", "Ratio", "µs a token outside the model", "Passes a token")
    ways = {"detached": {}, "`sample`": {"mode": "sample"}, "`rewrite`": {"mode": "rewrite"}}
    ways["`device=True`"] = {"device": True}
    for size in (400, 4000):
        with contextlib.ExitStack() as stack:
            llms = [stack.enter_context(open_llama(path, n_ctx=4200, n_gpu_layers=-1)) for _ in ways]
            source = llms[0].tokenize(inspect.getsource(textwrap).encode() * 2)
            prompt = llms[0].detokenize(source[:size]).decode()
            for llm in llms:
                llm(prompt, max_tokens=1)
            racers = [Racer(llm, **options) for llm, options in zip(llms, ways.values(), strict=True)]
            for seed in range(rounds):
                # A chunk from each in turn, so that a change in the machine's speed hits all alike.
                list(zip_longest(*(racer.stream(prompt, seed) for racer in np.roll(racers, seed))))
            rates = [1e6 * racer.tokens / racer.time for racer in racers]
            for name, racer, rate in zip(ways, racers, rates, strict=True):
                outside, passes = np.array([racer.time - sum(racer.passes), len(racer.passes)]) / racer.tokens
                cells = f"{rate:.1f}", f"{rate / rates[0]:.3f}", f"{outside:.0f}", f"{passes:.3f}"
                print_row(f"{size:,}", name, *cells)


def audit_speed():
    print_header("Records of 1,000 tokens", "Million tokens/s")
    path = assets.vocabulary("llama-bpe")
    oracle = Tokenizer.load(path)
    text = inspect.getsource(textwrap)[:6000]
    canonical = oracle.encode(text)[:1000]
    split = canonical[:498] + oracle.encode(" west") + oracle.encode("ern") + canonical[500:]

    def seconds(records):
        command = [sys.executable, "-m", "canonical_llama", "audit", "--json", "-m", path, "-"]
        lines = "".join(json.dumps(ids) + "\n" for ids in records).encode()
        start = time.perf_counter()
        done = subprocess.run(command, input=lines, capture_output=True, check=False)
        assert done.stdout.count(b"\n") == len(records), done.stderr
        return time.perf_counter() - start

    start_up = seconds([canonical])
    for name, ids in [("canonical", canonical), ("each with a split", split)]:
        print_row(name, f"{10 / (seconds([ids] * 10_000) - start_up):.2f}")


def long_runs():
    print_header("100,000 tokens of", "Path", "First tenth, µs a token", "Last tenth", "Heap growth, bytes")
    path = assets.vocabulary("llama-bpe")
    oracle = Tokenizer.load(path)
    runs = {
        name: oracle.encode(unit * 600)[:1] * 100_000
        for name, unit in [("ab", "ab"), ("spaces", " "), ("digits", "7")]
    }
    runs["Chinese"] = oracle.encode("这座城市的历史始于一条河流与鱻" * 12_000)[:100_000]
    for fallback in (False, True):
        vocab = cl.Vocabulary(Tables.from_file(path, fallback=fallback))
        for name, ids in runs.items():
            cursor, times = vocab.cursor(), np.zeros(len(ids))
            before = heap_bytes()
            for at, token in enumerate(ids):
                times[at] = timed(cursor.push, token)
            row = [
                name,
                "fallback" if fallback else "native",
                *(f"{t.mean():.1f}" for t in (times[:10_000], times[-10_000:])),
            ]
            print_row(*row, heap_bytes() - before)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", type=Path, help="use this model's own logits and vocabulary")
    parser.add_argument("--only", choices=["sampler", "throughput", "long-runs", "audit"])
    parser.add_argument("--rounds", type=int, default=8, help="of the throughput test")
    arguments = parser.parse_args()
    model = arguments.model or assets.smollm()
    loading.silence()
    if arguments.only in (None, "sampler"):
        with open_llama(model, n_gpu_layers=-1) as llm:
            kernels = Tables.from_engine(host.Engine(llm)).kernels
            print(f"llama-cpp-python {llama_cpp.__version__}, {kernels} kernels")
            source = Tokenizer(llm)
            texts, rows = record_logits(llm, source)
            large = [] if arguments.model else map(assets.vocabulary, ["llama-bpe", "qwen2", "gemma-4"])
            for path in [model, *large]:
                sampler_table(path, source, texts, rows)
    if arguments.only in (None, "throughput"):
        throughput(model, arguments.rounds)
    if arguments.only == "long-runs":
        long_runs()
    if arguments.only == "audit":
        audit_speed()


if __name__ == "__main__":
    main()
