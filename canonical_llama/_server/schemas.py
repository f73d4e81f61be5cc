"""JSON schemas, checked before the host turns them into grammars."""

import json
from typing import Any

from llama_cpp.llama_grammar import JSON_GBNF, LlamaGrammar

from canonical_llama._server.bodies import ResponseFormat
from canonical_llama._server.errors import Refusal

MOST_REPEATS = 10_000
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")


def check_bounds(schema: Any, param: str) -> None:
    """The host nests one group for each repeat, and llama.cpp's parser can run out of stack on them."""
    if isinstance(schema, dict):
        for name in _BOUNDS:
            if isinstance(schema.get(name), int) and schema[name] > MOST_REPEATS:
                raise Refusal(f"a schema's {name} may be at most {MOST_REPEATS}", param)
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            check_bounds(part, param)


def grammar_for(wanted: ResponseFormat | None) -> LlamaGrammar | None:
    if wanted is None or wanted.type == "text":
        return None
    check_bounds(wanted.definition, "response_format")
    try:
        if wanted.definition is not None:
            return LlamaGrammar.from_json_schema(json.dumps(wanted.definition), verbose=False)
    except Exception as error:  # the converter asserts, or just fails, on what it does not know
        if wanted.type == "json_schema":  # json_object promises no more than JSON
            raise Refusal(f"the schema cannot be made into a grammar: {error}", "response_format") from None
    return LlamaGrammar.from_string(JSON_GBNF, verbose=False)
