"""A grammar's own time a token, on vocabularies that come without weights."""

import ctypes
import json

import llama_cpp
import numpy as np
from common import assets
from common.chains import as_array, candidates, last_logits
from common.markdown import print_header, print_row
from common.messages import ORDER, extraction, messages
from common.tokenizer import Tokenizer

import canonical_llama as cl
from benchmarks.logits import Carrier
from benchmarks.timing import timed
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.sequence import Sequence, listed
from canonical_llama._grammars import gbnf
from canonical_llama._grammars.grammar import for_schema, started
from canonical_llama._native.host import Model
from canonical_llama._native.library import ffi
from canonical_llama._prompts.chat import chat_ids

RULES = llama_cpp.LlamaGrammar.from_json_schema(json.dumps(ORDER), verbose=False)
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "seed": 0}


def our_time(tables, oracle, row_after):
    """All of the engine's time, with its draws and checks, and the ids that it wrote."""
    made, grammar = [], started(for_schema(ORDER, "ORDER"), tables, oracle.llm.model, [])
    arguments = tables, oracle.encode("JSON:\n"), "rewrite", SAMPLING
    total = timed(lambda: made.append(Sequence.new(*arguments, grammar=grammar, max_tokens=64)))
    sequence, step = made[0], made[0].step
    while not step.end:
        row = row_after(oracle.join(listed(step.context, step.start, step.row + 1)))
        total += timed(sequence.read, ffi.from_buffer("float[]", row))
    return total, sequence.ids(step.start)


def stock_time(oracle, ids):
    """llama.cpp's grammar alone, over the same text on one line, since it permits no other layout."""
    ids = oracle.encode(b" ".join(oracle.join(ids).split()).replace(b" ,", b","))
    (chain, _), total = gbnf.started(RULES, oracle.llm.model, []), 0
    for token in ids:
        data = candidates(np.zeros(len(oracle.pieces)))
        total += timed(llama_cpp.llama_sampler_apply, chain.pointer, ctypes.byref(as_array(data)))
        total += timed(chain.accept, token)
    return total


def grammar_time(open_model, rounds):
    print_header("Vocabulary", "Stock's grammar, µs a token", "The whole engine", "Ratio")
    with open_model() as llm, cl.attach(llm):
        source = Tokenizer(llm)
        for name in ("llama-bpe", "gemma-4"):
            oracle, tables = (kind(assets.vocabulary(name)) for kind in (Tokenizer.load, Tables.from_file))
            carry, ours, stock, count = Carrier(source, oracle), 0, 0, 0
            for message in messages(rounds):
                prompt = chat_ids(Model(llm), extraction(message)["messages"])

                def row_after(text, prompt=prompt, carry=carry):
                    next(llm.generate(prompt + source.encode(text)))
                    return carry(last_logits(llm))

                own, ids = our_time(tables, oracle, row_after)
                ours, stock, count = ours + own, stock + stock_time(oracle, ids), count + len(ids)
            cells = f"{stock / count:,.0f}", f"{ours / count:,.0f}", f"**{ours / stock:.3f}**"
            print_row(f"{name}, {len(oracle.pieces) // 1000}k", *cells)
