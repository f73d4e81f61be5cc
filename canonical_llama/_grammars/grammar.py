"""What the rest of the package asks of grammars."""

import functools
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_origin

from llama_cpp.llama_grammar import JSON_GBNF, LlamaGrammar

from canonical_llama._checking.tables import Tables
from canonical_llama._grammars import gbnf
from canonical_llama._grammars.matcher import JsonMatcher, of_terminal
from canonical_llama._grammars.patterns import Translation, one_of
from canonical_llama._grammars.reading import SchemaReader
from canonical_llama._grammars.rules import Malformed, Schema, Source, Unsatisfiable
from canonical_llama._grammars.writing import ENDLESS, MOST_DEPTH, GrammarWriter
from canonical_llama._native.callbacks import Grammar
from canonical_llama._native.host import Chain

MOST_BYTES = 4_000_000
_CACHED_SCHEMAS = 64

Started = Grammar | tuple[Chain, bytes]


class SchemaError(ValueError):
    def __init__(self, field: str, problem: str, *, subject: str = "schema") -> None:
        super().__init__(f"the {subject} in {field} {problem}")
        self.field = field


class Constraint(LlamaGrammar):
    """To llama-cpp-python, whose chat handlers pass it on, this is the grammar of any JSON object."""

    def __init__(
        self,
        matcher: Grammar,
        relaxed: tuple[str, ...] = (),
        objection: Callable[[str], str | None] = lambda _text: None,
    ) -> None:
        super().__init__(_grammar=JSON_GBNF)
        self.matcher = matcher
        self.relaxed = relaxed  # a sentence for each keyword that is not enforced
        self.objection = objection  # why a finished text is not acceptable after all, or None


def for_schema(schema: object, field: str) -> Constraint:
    """From a JSON schema, or a type that pydantic knows. None, like the empty schema, means any JSON object.

    `field` is the schema's name in errors.
    """
    objection = None
    try:
        if isinstance(schema, type) or get_origin(schema):
            from canonical_llama._grammars.classes import described  # pydantic is slow to import

            schema, objection = described(schema)
        schema = {"type": "object"} if schema is None or schema == {} else schema
        if not isinstance(schema, Mapping | bool):
            raise TypeError("it must be an object")
        text = json.dumps(schema, default=dict, ensure_ascii=False, separators=(",", ":"))
        if len(text.encode(errors="replace")) > MOST_BYTES:
            raise OverflowError(f"is larger than {MOST_BYTES:,} bytes")
        plain = _compiled(text, field)
        return Constraint(plain.matcher, plain.relaxed, objection) if objection else plain
    except Malformed as error:
        problem = f"has a malformed {_named(error.args[0])}"
    except Unsatisfiable as error:
        is_endless = error.args[0] == ENDLESS
        cause = (
            "each value must contain another" if is_endless else f"no value can meet {_named(error.args[0])}"
        )
        problem = f"is unsatisfiable: {cause}"
    except RecursionError:
        problem = f"is nested more than {MOST_DEPTH} deep"
    except OverflowError as error:
        problem = str(error)
    except (TypeError, ValueError) as error:
        problem = f"cannot be compiled: {error}"
    raise SchemaError(field, problem)


def for_regex(pattern: str, field: str) -> Constraint:
    """The whole text must match. What cannot be enforced is refused."""
    try:
        translation = Translation(pattern, bare=True)
        if translation.lack or of_terminal(translation.terminal).is_void:
            raise ValueError(translation.lack or "no text matches it")
        return Constraint(of_terminal(translation.terminal))
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError(field, f"cannot be enforced: {error}", subject="regular expression") from None


def for_choices(choices: Sequence[str], field: str) -> Constraint:
    """The text is one of these."""
    try:
        if isinstance(choices, str) or not choices or not all(isinstance(each, str) for each in choices):
            raise ValueError("it must be one or more strings")
        return Constraint(of_terminal(one_of(choices)))
    except (TypeError, ValueError) as error:
        raise SchemaError(field, f"cannot be enforced: {error}", subject="list") from None


def matcher_for(schema: Schema) -> JsonMatcher:
    """For a schema that has been read, or a part of one. It raises `Unsatisfiable` if no value meets it."""
    writer = GrammarWriter()
    return JsonMatcher(writer.write(schema), writer.numbers)


@functools.lru_cache(maxsize=_CACHED_SCHEMAS)
def _compiled(text: str, field: str) -> Constraint:
    writer = GrammarWriter()
    matcher = JsonMatcher(writer.write(SchemaReader(json.loads(text)).read()), writer.numbers)
    reasons = {source[:2]: (source, reason) for source, reason in (writer.relaxed | writer.given_up).items()}
    relaxed = tuple(f"{_named(source)} is not enforced: {reason}" for source, reason in reasons.values())
    if relaxed:
        warnings.warn(f"in the schema in {field}, {'; '.join(relaxed)}", RuntimeWarning, stacklevel=3)
    return Constraint(matcher, relaxed)


def _named(source: Source) -> str:
    """A place holds the user's keys, which may hold anything."""
    return f"{source.keyword} at {json.dumps(source.place, ensure_ascii=False)[1:-1]}"


def relaxations(grammar: LlamaGrammar) -> tuple[str, ...]:
    """One sentence for each keyword that is not enforced."""
    return grammar.relaxed if isinstance(grammar, Constraint) else ()


def started(grammar: LlamaGrammar, tables: Tables, model: Any, output: Sequence[int]) -> Started:
    """What `Sequence.new` takes, after these tokens. `model` is `Llama.model`."""
    if not isinstance(grammar, Constraint):
        return gbnf.started(grammar, model, output)
    matcher = grammar.matcher.clone()
    if text := b"".join(map(tables.piece, output)).removeprefix(b" "):  # which SentencePiece may have added
        if not matcher.check([text])[0]:
            raise ValueError("the grammar cannot resume after these tokens")
        matcher.accept(text)
    return matcher
