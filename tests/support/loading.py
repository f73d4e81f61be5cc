"""Opening models and vocabularies, and steering a model."""

import contextlib
import functools

import llama_cpp
import numpy as np
import pytest
from common import assets
from common.tokenizer import Tokenizer

import canonical_llama as cl
from canonical_llama._native.host import replaced


def needs_host_to_load(path):
    """Older hosts do not know every tokenizer."""
    try:
        return cl.Vocabulary.from_gguf(path)
    except ValueError as error:
        if "unknown" in str(error) and llama_cpp.__version__ != assets.SOURCE_VERSION:
            pytest.skip(str(error))
        raise


@functools.lru_cache(maxsize=3)
def real_vocabulary(name):
    path = assets.vocabulary(name)
    return needs_host_to_load(path), Tokenizer.load(path)


def script(*tokens):
    """A logits processor that all but dictates these tokens, one a call, and then nothing."""
    remaining = list(tokens)

    def process(_ids, logits):
        return logits + 60 * (np.arange(len(logits)) == remaining.pop(0)) if remaining else logits

    return llama_cpp.LogitsProcessorList([process])


@contextlib.contextmanager
def batches_of(llm):
    """Lists the position and the ids of each batch that the model evaluates."""
    batches, evaluate = [], llm.eval

    def watched(ids):
        batches.append((llm.n_tokens, list(ids)))
        evaluate(ids)

    with replaced(llm, {"eval": watched}):
        yield batches


def only(*tokens):
    """A logits processor that permits these tokens alone, one a call, as a format enforcer would."""
    remaining = list(tokens)
    return [lambda _ids, logits: np.where(np.arange(len(logits)) == remaining.pop(0), logits, -np.inf)]


def text_of(response):
    choice = response["choices"][0]
    return choice["text"] if "text" in choice else choice["message"]["content"]


def streamed(chunks):
    choices = [chunk["choices"][0] for chunk in chunks]
    return "".join(
        choice["text"] if "text" in choice else choice["delta"].get("content", "") for choice in choices
    )


def kinds(events):
    return [event.kind for event in events]


def cached(llm):
    return llm.input_ids[: llm.n_tokens].tolist()
