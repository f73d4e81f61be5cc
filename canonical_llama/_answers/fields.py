"""A JSON schema as the fields that are to be filled."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Annotated, Any, Literal

from canonical_llama._grammars.grammar import SchemaError, for_schema, matcher_for
from canonical_llama._grammars.logic import Logic
from canonical_llama._grammars.matcher import JsonMatcher
from canonical_llama._grammars.patterns import DATE, FORMATS, TIME, ZONE
from canonical_llama._grammars.reading import SchemaReader
from canonical_llama._grammars.rules import NUMBERS, Rule, Schema, Unenforceable, keys_of, of_kind, types_of
from canonical_llama._grammars.scalars import listed_values

Path = tuple[str | int, ...]
Kind = Literal["object", "list", "closed", "number", "date", "quoted", "free"]

MOST_FIELDS = 500
DATE_FORMATS = frozenset({"date", "time", "date-time"})
_MOST_DEPTH = 32
# JSON Schema demands a time zone, but one that the text does not give must not be invented.
_FORMATS = {**FORMATS, "time": f"{TIME}{ZONE}?", "date-time": f"{DATE}[tT]{TIME}{ZONE}?"}


class _Unquoted:
    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        return {**handler(core), "x-free": True}


Free = Annotated[str, _Unquoted()]
"""A string that the model writes in its own words, on one line."""


@dataclass(frozen=True)
class FieldSpec:
    """What a schema asks of one value. A "closed" value is one of the `options`."""

    kind: Kind
    schema: Schema = field(default_factory=lambda: Schema([]))
    description: str = ""
    is_nullable: bool = False
    is_required: bool = True
    parts: Mapping[str | int, "FieldSpec"] = field(default_factory=dict)  # properties, or at 0 a list's item
    options: Sequence[Any] = ()
    forms: frozenset[str] = frozenset()  # of other values: "string", "number", "decimal" and `DATE_FORMATS`
    least_items: int = 0
    most_items: float = math.inf

    @property
    def may_lack(self) -> bool:
        return self.is_nullable or not self.is_required

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, "FieldSpec"]]:
        """The fields that have no parts, with a list's first item standing for all."""
        if not self.parts:
            yield path, self
        for key, part in self.parts.items():
            yield from part.leaves((*path, key))

    @cached_property
    def matcher(self) -> JsonMatcher:
        return matcher_for(self.schema)

    def permits(self, value: Any) -> bool:
        """Whether a plain JSON value meets the schema."""
        return self.matcher.matches(json.dumps(value, ensure_ascii=False).encode())


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def value_at(record: Any, path: Path) -> Any:
    """What a record has under these keys, or None."""
    return reduce(lambda outer, key: outer.get(key) if isinstance(outer, dict) else None, path, record)


def read_fields(schema: Mapping[str, Any], name: str = "extract") -> FieldSpec:
    """It raises `SchemaError`, in which the schema has this `name`."""
    for_schema(schema, name)  # refuses one that is malformed or that no value can meet
    return _FieldReader(name).read([SchemaReader(schema, _FORMATS).read()], "#", 0)


def _keywords(schemas: Sequence[Schema]) -> Iterator[Mapping[str, Any]]:
    """Of these schemas and of all that they refer to or combine for the same value, the outermost first."""
    pending = list(schemas)
    for schema in pending:
        yield schema.keywords
        inner = (branch for branches in of_kind(schema.rules, "anyOf") for branch in branches)
        pending += [branch for branch in inner if branch not in pending]


def _types(case: list[Rule]) -> frozenset[str]:
    """A schema that names no type is taken for an object, a list or else a string."""
    if of_kind(case, "type"):
        return types_of(case)
    return frozenset({"object" if keys_of(case) else "array" if of_kind(case, "items") else "string"})


class _FieldReader:
    def __init__(self, name: str) -> None:
        self._name, self._logic, self._leaves = name, Logic(given_up=()), 0

    def _refusal(self, what: str, place: str) -> SchemaError:
        return SchemaError(self._name, f"has {what} at {place}, which cannot be filled field by field")

    def read(self, schemas: Sequence[Schema], place: str, depth: int) -> FieldSpec:
        """The field whose value must meet all of the `schemas`."""
        if depth > _MOST_DEPTH:
            raise SchemaError(self._name, f"contains itself, or is nested more than {_MOST_DEPTH} deep")
        schema, keywords = Schema([rule for each in schemas for rule in each.rules]), list(_keywords(schemas))
        try:
            cases = self._logic.spread(schema.rules)
        except Unenforceable:
            raise self._refusal("too many alternatives", place) from None
        options: list[Any] = []
        types, open_cases = set[str](), []
        for case in cases:
            if (values := listed_values(case)) is not None:
                options += values
                continue
            options += [True, False] if "boolean" in _types(case) else []
            options += [None] if "null" in _types(case) else []
            if others := _types(case) - {"boolean", "null"}:
                types |= others
                open_cases.append(case)
        distinct = {(type(option), option): option for option in options if option is not None}
        description = next((str(each["description"]) for each in keywords if each.get("description")), "")
        spec = FieldSpec("closed", schema, description, None in options, options=list(distinct.values()))
        if not types & {"object", "array"}:
            return self._leaf(spec, types, keywords)
        # Rules that hold in only some cases, as after an `if`, are left to the check of the whole record.
        common = [rule for rule in open_cases[0] if all(rule in case for case in open_cases)]
        if len(types) > 1 or spec.options or (len(open_cases) > 1 and not keys_of(common)):
            raise self._refusal("a choice among objects or lists", place)
        return (self._object if "object" in types else self._list)(spec, common, place, depth)

    def _leaf(self, spec: FieldSpec, types: set[str], keywords: list[Mapping[str, Any]]) -> FieldSpec:
        self._leaves += 1
        if self._leaves > MOST_FIELDS:
            raise SchemaError(self._name, f"has more than {MOST_FIELDS} fields")
        forms, kind = set[str](), spec.kind
        if types & NUMBERS:
            kind = "number"
            forms.add("decimal" if any(each.get("x-decimal") for each in keywords) else "number")
        if "string" in types:
            dates = {each["format"] for each in keywords if each.get("format") in DATE_FORMATS}
            is_free = any(each.get("x-free") for each in keywords)
            kind = "date" if dates else "free" if is_free else "quoted"
            forms |= dates or {"string"}
        return replace(spec, kind=kind, forms=frozenset(forms))

    def _object(self, spec: FieldSpec, rules: list[Rule], place: str, depth: int) -> FieldSpec:
        members, required = of_kind(rules, "members"), of_kind(rules, "required")
        parts: dict[str | int, FieldSpec] = {}
        for key in keys_of(rules):
            schemas = [schema for each in members for schema in each.under(key)]
            parts[key] = replace(self.read(schemas, f"{place}/{key}", depth + 1), is_required=key in required)
        if not parts:
            raise self._refusal("an object without properties", place)
        return replace(spec, kind="object", parts=parts)

    def _list(self, spec: FieldSpec, rules: list[Rule], place: str, depth: int) -> FieldSpec:
        items = of_kind(rules, "items")
        if any(each.first for each in items):
            raise self._refusal("a tuple", place)
        return replace(
            spec,
            kind="list",
            parts={0: self.read([each.rest for each in items], f"{place}/items", depth + 1)},
            least_items=max(of_kind(rules, "minItems"), default=0),
            most_items=min(of_kind(rules, "maxItems"), default=math.inf),
        )
