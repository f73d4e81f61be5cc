"""The memory that a second context takes beside the `Llama`'s own. It reads /proc, so it needs Linux."""

import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from common import assets
from common.markdown import print_header, print_row
from common.messages import messages
from common.random_model import write_random_model

import canonical_llama as cl
from canonical_llama._models import store

LABELS = ["order", "complaint", "question"]
ORDERS = [each.order for each in messages(200)]
WORK = {
    "`choose`, one short text": lambda llm: cl.choose(llm, ORDERS[0], LABELS),
    "`choose`, 200 short texts": lambda llm: list(cl.choose(llm, ORDERS, LABELS)),
    "`batch`, 16 replies of 64 tokens": lambda llm: list(
        cl.batch(llm, [{"prompt": order, "max_tokens": 64} for order in ORDERS[:16]])
    ),
}


def megabytes(process, field):
    """`field` is VmRSS for the memory that is resident now, or VmHWM for its peak."""
    status = Path(f"/proc/{process}/status").read_text(encoding="utf-8")
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def _measured(path, name):
    with assets.open_llama(path, n_ctx=32768) as llm:
        llm.eval([1000])
        before = megabytes("self", "VmRSS")
        WORK[name](llm)
        return before, megabytes("self", "VmHWM") - before, megabytes("self", "VmRSS") - before


def memory(_open_model, _rounds):
    """The model has the cache and the vocabulary of Llama 3 8B, but hardly any weights."""
    write = partial(write_random_model, width=64, hidden=64, layers=32, head_size=128, heads=8)
    path = store.create_once(assets.MODELS / "cache-of-8b.gguf", write)
    print_header("Work", "The `Llama`", "More at the peak", "More afterwards")
    for name in WORK:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print_row(name, *(f"{each:,.0f} MB" for each in process.submit(_measured, path, name).result()))
