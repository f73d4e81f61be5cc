"""The checker alone: auditing, and very long runs of one kind of text."""

import ctypes
import inspect
import json
import platform
import subprocess
import sys
import textwrap
import time

import numpy as np
from common import assets
from common.markdown import print_header, print_row
from common.tokenizer import Tokenizer

import canonical_llama as cl
from benchmarks.timing import timed
from canonical_llama._checking.tables import Tables


def heap_bytes():
    class Statistics(ctypes.Structure):
        _fields_ = [("fields", ctypes.c_size_t * 10)]

    if platform.libc_ver()[0] != "glibc":
        return np.nan
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Statistics
    fields = mallinfo().fields
    return fields[4] + fields[7]


def audit_speed(_open_model, _rounds):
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


def long_runs(_open_model, _rounds):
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
