"""Repairs the grammars that llama-cpp-python makes from JSON schemas."""

import json
import re

_COMMENT_CLASS_OR_LITERAL = re.compile(r'#[^\r\n]*|\[(?:\\.|[^\]\\])*\]|"(?:\\.|[^"\\])*"', re.DOTALL)
_PAIR_OR_ESCAPE = re.compile(r"(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})|\\.", re.DOTALL)


def join_surrogates(grammar: str) -> str:
    """An emoji in a key or enum arrives as two UTF-16 escapes, which no UTF-8 text can match."""

    def joined(escape: re.Match[str]) -> str:
        return str(json.loads(f'"{escape[1]}"')) if escape[1] else escape[0]

    return _COMMENT_CLASS_OR_LITERAL.sub(
        lambda part: _PAIR_OR_ESCAPE.sub(joined, part[0]) if part[0].startswith('"') else part[0], grammar
    )
