"""llama.cpp's own grammars, with repairs to three things that `LlamaGrammar.from_json_schema` writes."""

import json
import re
from collections.abc import Sequence
from typing import Any

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._native.compat import api
from canonical_llama._native.host import Candidates, Chain

_COMMENT_CLASS_OR_LITERAL = re.compile(r'#[^\r\n]*|\[(?:\\.|[^\]\\])*\]|"(?:\\.|[^"\\])*"', re.DOTALL)
_PAIR_OR_ESCAPE = re.compile(r"(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})|\\.", re.DOTALL)
_DEEP_REPEAT = re.compile(r"\(([^()|]+?)(?P<more>(?: \(\1){100,})(?P<closers>(?:\)\?)+)")
_JSON_CHARACTER = r'"\\] | "\\" (["\\/bfnrt] |'


def repaired(rules: str) -> str:
    """The converter also lets a raw line break into a string, which JSON forbids."""
    rules = rules.replace(f"char ::= [^{_JSON_CHARACTER}", rf"char ::= [^\x00-\x1F{_JSON_CHARACTER}")
    return _COMMENT_CLASS_OR_LITERAL.sub(_with_whole_characters, _DEEP_REPEAT.sub(_flattened, rules))


def _flattened(found: re.Match[str]) -> str:
    """The converter nests one group for each repeat, and llama.cpp's parser allows 256."""
    count = 1 + found["more"].count("(")
    return f"({found[1]}){{0,{count}}}{found['closers'][2 * count :]}"


def _with_whole_characters(part: re.Match[str]) -> str:
    """An emoji in a literal arrives as two UTF-16 escapes, which no UTF-8 text can match."""
    if not part[0].startswith('"'):
        return part[0]
    return _PAIR_OR_ESCAPE.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], part[0])


def started(grammar: LlamaGrammar, model: Any, output: Sequence[int]) -> tuple[Chain, bytes]:
    """A chain of the grammar alone, which has accepted `output`, and its rules."""
    rules = repaired(grammar._grammar).encode()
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
