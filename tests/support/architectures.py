"""Tiny models of each kind, and what a fresh evaluation says of the logits that they were drawn from."""

import contextlib

import llama_cpp
import numpy as np
import pytest
from common.assets import open_llama
from common.chains import last_logits
from common.tokenizer import Tokenizer

from canonical_llama._generation.drawing import Drawing
from canonical_llama._native.host import listed
from support import files

SETTINGS = {
    "n_ctx": files.ORIGINAL_CONTEXT,
    "n_batch": 32,
    "swa_full": False,
    "n_threads": 1,
    "n_threads_batch": 1,
}
TOLERANCE = 0.1  # keys and values are kept in 16 bits; a wrong state is off by several


@contextlib.contextmanager
def opened(architecture, **settings):
    with open_llama(files.tiny_model("gpt-2", architecture), **SETTINGS | settings) as llm:
        llm.oracle = Tokenizer(llm)
        yield llm


def each_architecture():
    @pytest.fixture(scope="module", params=files.ARCHITECTURES)
    def fixture(request):
        with opened(request.param) as llm:
            llm.architecture = request.param
            yield llm

    return fixture


def clear(llm):
    llm.reset()
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(llm.ctx), True)


def fresh_logits(llm, ids):
    clear(llm)
    llm.eval(list(ids))
    return last_logits(llm)


@contextlib.contextmanager
def checked_draws(llm):
    """Afterwards, each row that was drawn from is compared with a fresh evaluation of its tokens."""
    rows, draw = [], Drawing.draw

    def watched(request, row):
        step = request.step
        rows.append((listed(step.context, 0, step.row + 1), request.model.as_array(row)[:512].copy()))
        draw(request, row)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Drawing, "draw", watched)
        yield
    assert rows
    for ids, row in rows[:: len(rows) // 40 + 1]:
        assert np.abs(fresh_logits(llm, ids)[:512] - row).max() < TOLERANCE
    clear(llm)
