"""What the rest of the package asks of grammars."""

import functools
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from llama_cpp.llama_grammar import JSON_GBNF, LlamaGrammar, json_schema_to_gbnf

from canonical_llama._checking.tables import Tables
from canonical_llama._grammars import gbnf
from canonical_llama._grammars.matcher import Matcher
from canonical_llama._grammars.reading import Reader
from canonical_llama._grammars.rules import Source, Unsatisfiable
from canonical_llama._grammars.writing import ENDLESS, Writer
from canonical_llama._native.host import Chain

MOST_BYTES = 4_000_000
_MOST_CONTRADICTIONS = 32
_CACHED_SCHEMAS = 64

Started = Matcher | tuple[Chain, bytes]


class SchemaError(ValueError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"the schema in {field} {problem}")
        self.field = field


class _SchemaGrammar(LlamaGrammar):
    """To llama-cpp-python, whose chat handlers pass it on, this is the grammar of any JSON object."""

    def __init__(self, matcher: Matcher, relaxed: tuple[str, ...]) -> None:
        super().__init__(_grammar=JSON_GBNF)
        self.matcher, self.relaxed = matcher, relaxed


def for_schema(schema: object, field: str, *, forgiving: bool = False) -> LlamaGrammar:
    """None, like the empty schema, means any JSON object. `field` is the schema's name in errors.

    With `forgiving`, a keyword that is malformed or contradicts others is relaxed, and not refused.
    """
    schema = {"type": "object"} if schema is None or schema == {} else schema
    if not isinstance(schema, Mapping | bool):
        raise SchemaError(field, "must be an object")
    try:
        text = json.dumps(schema, default=dict)
        if len(text) > MOST_BYTES:
            raise SchemaError(field, f"is larger than {MOST_BYTES:,} bytes")
        return _compiled(text, field, forgiving)
    except SchemaError:
        raise
    except RecursionError:
        raise SchemaError(field, "is nested too deeply") from None
    except OverflowError:
        raise SchemaError(field, "is too large to compile") from None
    except (TypeError, ValueError) as error:
        raise SchemaError(field, f"cannot be compiled: {error}") from error


@functools.lru_cache(maxsize=_CACHED_SCHEMAS)
def _compiled(text: str, field: str, forgiving: bool) -> _SchemaGrammar:
    reader = Reader(json.loads(text))
    schema = reader.read()
    if reader.malformed and not (forgiving or _host_converts(text)):
        raise SchemaError(field, f"has a malformed {_named(reader.malformed[0])}")
    given_up: dict[Source, str] = {}
    for _ in range(_MOST_CONTRADICTIONS):
        writer = Writer(given_up)
        try:
            matcher = Matcher.compiled(writer.write(schema))
            break
        except Unsatisfiable as error:
            [source] = error.args
        if source == ENDLESS:
            raise SchemaError(field, "is unsatisfiable: through $ref, each value must contain another")
        if source == Source("false", "#") or source in given_up or not (forgiving or _host_converts(text)):
            raise SchemaError(field, f"is unsatisfiable: no value can meet {_named(source)}")
        given_up[source] = "no value can meet it"
    else:
        raise SchemaError(field, "is unsatisfiable: it contradicts itself in many places")
    reasons = {source[:2]: (source, reason) for source, reason in (writer.relaxed | given_up).items()}
    relaxed = tuple(f"{_named(source)} is not enforced: {reason}" for source, reason in reasons.values())
    if relaxed:
        warnings.warn(f"in the schema in {field}, {'; '.join(relaxed)}", RuntimeWarning, stacklevel=3)
    return _SchemaGrammar(matcher, relaxed)


def _named(source: Source) -> str:
    """A place holds the user's keys, which may hold anything."""
    return f"{source.keyword} at {json.dumps(source.place, ensure_ascii=False)[1:-1]}"


def _host_converts(text: str) -> bool:
    """What llama-cpp-python answers is answered here too. It writes out every repeat, so counts are cut."""
    try:
        rules = json_schema_to_gbnf(re.sub(r"(?<![\w.])\d{4,}", "1", text))
    except Exception:  # it asserts, or just fails, on what it does not know
        return False
    return not any(line.endswith("::= ") for line in rules.split("\n"))  # an empty enum gives no JSON


def relaxations(grammar: LlamaGrammar) -> tuple[str, ...]:
    """One sentence for each keyword that is not enforced."""
    return grammar.relaxed if isinstance(grammar, _SchemaGrammar) else ()


def started(grammar: LlamaGrammar, tables: Tables, model: Any, output: Sequence[int]) -> Started:
    """What `Sequence.new` takes, after these tokens. `model` is `Llama.model`."""
    if not isinstance(grammar, _SchemaGrammar):
        return gbnf.started(grammar, model, output)
    matcher = grammar.matcher.clone()
    if text := b"".join(map(tables.piece, output)).removeprefix(b" "):  # which SentencePiece may have added
        if not matcher.check([text])[0]:
            raise ValueError("the grammar cannot resume after these tokens")
        matcher.accept(text)
    return matcher
