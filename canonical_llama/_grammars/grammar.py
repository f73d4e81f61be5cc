"""What the rest of the package asks of grammars."""

import functools
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_origin

from llama_cpp.llama_grammar import JSON_GBNF, LlamaGrammar

from canonical_llama._checking.tables import Tables
from canonical_llama._grammars import gbnf, patterns
from canonical_llama._grammars.matcher import Matcher
from canonical_llama._grammars.reading import Reader
from canonical_llama._grammars.rules import Source, Unsatisfiable
from canonical_llama._grammars.writing import ENDLESS, Writer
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
    if isinstance(schema, type) or get_origin(schema):
        return _for_type(schema, field)
    schema = {"type": "object"} if schema is None or schema == {} else schema
    if not isinstance(schema, Mapping | bool):
        raise SchemaError(field, "must be an object")
    try:
        text = json.dumps(schema, default=dict)
        if len(text) > MOST_BYTES:
            raise SchemaError(field, f"is larger than {MOST_BYTES:,} bytes")
        return _compiled(text, field)
    except SchemaError:
        raise
    except RecursionError:
        raise SchemaError(field, "is nested too deeply") from None
    except OverflowError:
        raise SchemaError(field, "is too large to compile") from None
    except (TypeError, ValueError) as error:
        raise SchemaError(field, f"cannot be compiled: {error}") from error


def _for_type(kind: Any, field: str) -> Constraint:
    import pydantic

    adapter = pydantic.TypeAdapter(kind)

    def objection(text: str) -> str | None:
        try:
            adapter.validate_json(text)
        except pydantic.ValidationError as error:
            return str(error)
        return None

    plain = for_schema(adapter.json_schema(), field)
    return Constraint(plain.matcher, plain.relaxed, objection)


def for_regex(pattern: str, field: str) -> Constraint:
    """The whole text must match."""
    try:
        return Constraint(Matcher.of_text(patterns.translate(pattern)[0].text.replace("/", r"\/")))
    except ValueError as error:
        raise SchemaError(field, f"cannot be compiled: {error}", subject="regular expression") from None


def for_choices(choices: Sequence[str], field: str) -> Constraint:
    """The text is one of these."""
    if isinstance(choices, str) or not choices or not all(isinstance(each, str) for each in choices):
        raise SchemaError(field, "must be a list of one or more strings", subject="value")
    return Constraint(Matcher.of_text("|".join(map(patterns.literal, choices))))


@functools.lru_cache(maxsize=_CACHED_SCHEMAS)
def _compiled(text: str, field: str) -> Constraint:
    reader = Reader(json.loads(text))
    schema = reader.read()
    if reader.malformed:
        raise SchemaError(field, f"has a malformed {_named(reader.malformed[0])}")
    writer = Writer({})
    try:
        matcher = Matcher.compiled(writer.write(schema))
    except Unsatisfiable as error:
        if error.args[0] == ENDLESS:
            raise SchemaError(
                field, "is unsatisfiable: through $ref, each value must contain another"
            ) from None
        raise SchemaError(field, f"is unsatisfiable: no value can meet {_named(error.args[0])}") from None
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
