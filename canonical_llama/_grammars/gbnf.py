"""llama.cpp's own grammars, with repairs to those that llama-cpp-python makes from JSON schemas."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

from llama_cpp.llama_grammar import SPACE_RULE, LlamaGrammar

from canonical_llama._native.compat import api
from canonical_llama._native.host import Candidates, Chain

_COMMENT_CLASS_OR_LITERAL = re.compile(r'#[^\r\n]*|\[(?:\\.|[^\]\\])*\]|"(?:\\.|[^"\\])*"', re.DOTALL)
_PAIR_OR_ESCAPE = re.compile(r"(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})|\\.", re.DOTALL)

# The converter escapes a literal's quotes, but not its backslashes.
_CLASS_OR_CONVERTED_LITERAL = re.compile(r'\[(?:\\.|[^\]\\])*\]|"(?:[^"\n]|(?<=\\)")*"')
_DEEP_REPEAT = re.compile(r"\(([^()]+?)(?P<more>(?: \(\1){100,})(?P<closers>(?:\)\?)+)")
_ANY_CHARACTER = r'[^"\\] | "\\" (["\\/bfnrt] |'
_NEEDS_ESCAPE = r'\x00-\x1F"\\'


def repaired(rules: str) -> str:
    """Makes the converter's rules give valid JSON. Its rule for a character is mended wherever it stands."""
    lines = rules.split("\n")
    names = [line.partition(" ::= ")[0] for line in lines]
    if f"space ::= {SPACE_RULE}" in lines and names == sorted(names):
        rules = _DEEP_REPEAT.sub(_flattened, _CLASS_OR_CONVERTED_LITERAL.sub(_escaped, rules))
    return join_surrogates(
        rules.replace(f"char ::= {_ANY_CHARACTER}", rf"char ::= [^\x00-\x1F{_ANY_CHARACTER[2:]}")
    )


def _escaped(found: re.Match[str]) -> str:
    part = found[0]
    if part.startswith("[^"):
        return "[^" + _NEEDS_ESCAPE + re.sub("^-", r"\\x2D", part[2:])
    if part.startswith('"') and "\\" in (text := part[1:-1].replace(r"\"", '"')):
        with contextlib.suppress(ValueError):  # a part of a pattern, and no constant or key
            return json.dumps(json.dumps(json.loads(text), ensure_ascii=False), ensure_ascii=False)
    return part


def _flattened(found: re.Match[str]) -> str:
    """The converter nests one group for each repeat, and llama.cpp's parser allows 256."""
    count = 1 + found["more"].count("(")
    return f"({found[1]}){{0,{count}}}{found['closers'][2 * count :]}"


def join_surrogates(grammar: str) -> str:
    """An emoji in a key or enum arrives as two UTF-16 escapes, which no UTF-8 text can match."""

    def joined(escape: re.Match[str]) -> str:
        return str(json.loads(f'"{escape[1]}"')) if escape[1] else escape[0]

    return _COMMENT_CLASS_OR_LITERAL.sub(
        lambda part: _PAIR_OR_ESCAPE.sub(joined, part[0]) if part[0].startswith('"') else part[0], grammar
    )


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
