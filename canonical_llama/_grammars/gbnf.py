"""llama.cpp's own grammars, with repairs to those that llama-cpp-python makes from JSON schemas."""

import json
import re
from collections.abc import Sequence
from typing import Any

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._native.compat import api
from canonical_llama._native.host import Candidates, Chain

_COMMENT_CLASS_OR_LITERAL = re.compile(r'#[^\r\n]*|\[(?:\\.|[^\]\\])*\]|"(?:\\.|[^"\\])*"', re.DOTALL)
_PAIR_OR_ESCAPE = re.compile(r"(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})|\\.", re.DOTALL)


def join_surrogates(grammar: str) -> str:
    """An emoji in a key or enum arrives as two UTF-16 escapes, which no UTF-8 text can match."""

    def joined(escape: re.Match[str]) -> str:
        return str(json.loads(f'"{escape[1]}"')) if escape[1] else escape[0]

    return _COMMENT_CLASS_OR_LITERAL.sub(
        lambda part: _PAIR_OR_ESCAPE.sub(joined, part[0]) if part[0].startswith('"') else part[0], grammar
    )


def started(grammar: LlamaGrammar, model: Any, output: Sequence[int]) -> tuple[Chain, bytes]:
    """A chain of the grammar alone, which has accepted `output`, and its rules."""
    rules = join_surrogates(grammar._grammar).encode()
    sampler = api.llama_sampler_init_grammar(api.llama_model_get_vocab(model), rules, grammar._root.encode())
    if not sampler:
        raise ValueError("llama.cpp cannot parse the grammar")
    chain = Chain().add(sampler)
    for token in output:
        chain.apply(candidate := Candidates([token], 0))
        if candidate.logits[0] < 0:  # accepting it would abort the process
            raise ValueError("the grammar cannot resume after these tokens")
        chain.accept(token)
    return chain, rules
