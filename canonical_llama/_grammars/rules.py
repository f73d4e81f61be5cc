"""A schema as a list of rules, each of which remembers the keyword that it came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from canonical_llama._grammars.patterns import Pattern

# A set of types that has "number" also has "integer".
TYPES = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
NUMBERS = frozenset({"integer", "number"})
_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
# The one type that each kind of rule has a say about.
SUBJECTS = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), NUMBERS),
    **dict.fromkeys(("minLength", "maxLength", "pattern", "format"), frozenset({"string"})),
    **dict.fromkeys(("minItems", "maxItems", "items", "uniqueItems"), frozenset({"array"})),
    **dict.fromkeys(
        ("minProperties", "maxProperties", "members", "required", "propertyNames"), frozenset({"object"})
    ),
}


class Source(NamedTuple):
    keyword: str
    place: str  # of the schema that has the keyword, as a JSON pointer after "#"
    part: str = ""  # tells apart the rules of one keyword, so that each can be given up alone


class Rule(NamedTuple):
    """`kind` is a keyword that has the same value in JSON Schema, or one of these:

    type: a set of types.                 enum: a `Values`.           format: a name that llguidance knows.
    pattern: a `Pattern`.                 items: an `Items`.          members: a `Members`.
    required: one key.                    anyOf: schemas.             not, propertyNames: a schema.
    unenforced: the types that a keyword has a say about, and why it is not enforced.
    """

    kind: str
    value: Any
    source: Source


@dataclass(eq=False)
class Schema:
    """A value must meet all the rules. Through `$ref`, a schema may contain itself."""

    rules: list[Rule]
    keywords: Mapping[str, Any] = field(default_factory=dict)  # as written, for those like `description`


@dataclass(eq=False)
class Values:
    """Nulls, booleans, numbers and strings, each under its type, because `True == 1`."""

    by_type: dict[tuple[str, Any], Any]

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Values":
        return cls({(type_of(value), value): value for value in values})


@dataclass(eq=False)
class Items:
    first: list[Schema]
    rest: Schema

    def at(self, index: int) -> list[Rule]:
        return (self.first[index] if index < len(self.first) else self.rest).rules


@dataclass(eq=False)
class Members:
    named: Mapping[str, Schema]
    patterned: Mapping[Pattern, Schema] = field(default_factory=dict)
    others: Schema | None = None  # None if the schema does not say
    closes: bool = False  # whether the schema has `properties`

    def under(self, key: str) -> list[Schema]:
        found = [self.named[key]] if key in self.named else []
        found += [schema for pattern, schema in self.patterned.items() if pattern.matches(key)]
        return found or ([self.others] if self.others else [])


class Malformed(Exception):
    """The argument is the source of a keyword whose value makes no sense."""


class Unenforceable(Exception):
    """A rule must be given up. The arguments are its source and the reason."""


class Unsatisfiable(Exception):
    """No value meets some rules. The argument is the source of one of them."""


def type_of(value: Any) -> str:
    return "integer" if isinstance(value, float) and value.is_integer() else _NAMES.get(type(value), "null")


def nothing(source: Source) -> Schema:
    return Schema([Rule("type", frozenset(), source)])


def of_kind(rules: Iterable[Rule], kind: str) -> list[Any]:
    return [rule.value for rule in rules if rule.kind == kind]


def types_of(rules: Iterable[Rule]) -> frozenset[str]:
    return TYPES.intersection(*of_kind(rules, "type"))


def keys_of(rules: list[Rule]) -> list[str]:
    """Those that the rules name, in the order that they are written in."""
    named = [key for members in of_kind(rules, "members") for key in members.named]
    return list(dict.fromkeys(named + of_kind(rules, "required")))


def under(members: Iterable[Members], key: str) -> list[Rule]:
    return [rule for each in members for schema in each.under(key) for rule in schema.rules]
