"""Reads a JSON schema of any draft into rules. Nothing is ever fetched."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from canonical_llama._grammars.patterns import FORMATS, NATIVE_FORMATS, Pattern, translate
from canonical_llama._grammars.rules import (
    NUMBERS,
    SUBJECTS,
    TYPES,
    Items,
    Malformed,
    Members,
    Rule,
    Schema,
    Source,
    Values,
    nothing,
    type_of,
)

MOST_SCHEMAS = 20_000

_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_APPLICATORS = {"$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "if", *_DEPENDENCIES}
_CONDITIONS = ("if", *_DEPENDENCIES)  # their keys come after the schema's own
_MEMBERS = ("properties", "patternProperties", "additionalProperties", "unevaluatedProperties")
_ITEMS = ("prefixItems", "items", "additionalItems", "unevaluatedItems")
_UNSUPPORTED = {
    **dict.fromkeys(("$dynamicRef", "$recursiveRef", "disallow"), TYPES),
    **dict.fromkeys(("contains", "minContains", "maxContains"), SUBJECTS["items"]),
}
_NO_GRAMMAR = "it has no grammar"
# With a limit on its digits, this pattern lacks an anchor, so it matches "12 euros", which pydantic refuses.
_PYDANTICS_DECIMAL = re.compile("^(" + re.escape("^(?!^[-+.]*$)[+-]?0*") + ".*)")
# The Python types that each keyword's value may have.
_SHAPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("$ref", "pattern", "format"), (str,)),
    **dict.fromkeys(("enum", "allOf", "anyOf", "oneOf", "prefixItems"), (list,)),
    **dict.fromkeys(("properties", "patternProperties", *_DEPENDENCIES), (dict,)),
    **dict.fromkeys(("minimum", "maximum", "multipleOf", "divisibleBy", *_COUNTS), (int, float)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (int, float, bool)),
    "type": (str, list),
    "required": (list, bool),
    "uniqueItems": (bool,),
}


def _below(place: str, *steps: object) -> str:
    return "/".join([place, *(str(step).replace("~", "~0").replace("/", "~1") for step in steps)])


def _is_malformed(keyword: str, value: Any) -> bool:
    if type(value) not in _SHAPES.get(keyword, (type(value),)):
        return True
    if keyword == "type":
        names = value if isinstance(value, list) else [value]
        return not all(name in (*TYPES, "any") for name in names)
    if keyword == "required" and isinstance(value, list):
        return not all(isinstance(key, str) for key in value)
    if keyword in _COUNTS:
        return value < 0 or type_of(value) != "integer"
    if keyword in ("multipleOf", "divisibleBy"):
        return not 0 < value < math.inf
    return keyword in _SHAPES and value != value  # NaN


class SchemaReader:
    def __init__(self, document: Any, formats: Mapping[str, str] = FORMATS) -> None:
        """`formats` has a regular expression for each format that llguidance does not know."""
        self._formats = formats
        draft = str(document.get("$schema")) if isinstance(document, dict) else ""
        self._id = "id" if re.search("draft-0[0-4]", draft) else "$id"
        self._ref_stands_alone = "draft-0" in draft
        self._nodes: dict[str, tuple[Any, str]] = {}  # by place, each with its base URI
        self._places = {"": "#"}  # by URI
        self._schemas: dict[str, Schema] = {}
        self._unread: list[str] = []
        self._index(document, "#", "")

    def _index(self, node: Any, place: str, base: str) -> None:
        if isinstance(node, dict):
            for keyword in ("$id", "id"):  # another draft's can be referred to, but does not move the base
                if isinstance(node.get(keyword), str):
                    address, anchor = _resolved(base, node[keyword])
                    self._places.setdefault(f"{address}#{anchor}", place)
                    self._places.setdefault(address, place)
                    if keyword == self._id and not (self._ref_stands_alone and "$ref" in node and base):
                        base = address
            for keyword in ("$anchor", "$dynamicAnchor"):
                if isinstance(node.get(keyword), str):
                    self._places.setdefault(f"{base}#{node[keyword]}", place)
        self._nodes[place] = node, base
        if isinstance(node, dict | list):
            for step, child in node.items() if isinstance(node, dict) else enumerate(node):
                self._index(child, _below(place, step), base)

    def read(self) -> Schema:
        root = self._schema("#")
        for place in self._unread:
            schema, (node, _) = self._schemas[place], self._nodes[place]
            schema.rules += self._rules(node, place)
            schema.keywords = node if isinstance(node, dict) else {}
        return root

    def _schema(self, place: str, *steps: object) -> Schema:
        """Its rules are read later, since it may contain itself."""
        place = _below(place, *steps)
        if place not in self._schemas:
            if len(self._schemas) == MOST_SCHEMAS:
                raise OverflowError(f"has more than {MOST_SCHEMAS:,} subschemas")
            self._schemas[place] = Schema([])
            self._unread.append(place)
        return self._schemas[place]

    def _rules(self, node: Any, place: str) -> Iterator[Rule]:
        if isinstance(node, bool):
            yield from () if node else nothing(Source("false", place)).rules
            return
        if not isinstance(node, dict):
            raise Malformed(Source("schema", place))
        for keyword, value in node.items():
            if _is_malformed(keyword, value):
                raise Malformed(Source(keyword, place))
        # Keywords that depend on each other make one rule, which stands where the first of them does.
        members, items = (next((k for k in node if k in group), None) for group in (_MEMBERS, _ITEMS))
        for keyword in sorted(node, key=lambda keyword: keyword in _CONDITIONS):
            source = Source(keyword, place)
            if keyword == members:
                yield from self._members(node, source)
            elif keyword == items:
                yield from self._items(node, source)
            elif keyword in _UNSUPPORTED:
                yield Rule("unenforced", (_UNSUPPORTED[keyword], _NO_GRAMMAR), source)
            else:
                yield from self._combinations(node, source)
                yield from _assertions(node, source, self._formats)

    def _reference(self, text: str, source: Source) -> Rule:
        base, fragment = _resolved(self._nodes[source.place][1], text)
        if base not in self._places:
            return Rule("unenforced", (TYPES, "it names another document, which is never fetched"), source)
        is_pointer = fragment[:1] in ("", "/")
        place = self._places[base] + fragment if is_pointer else self._places.get(f"{base}#{fragment}", "")
        if place.rstrip("/") == self._places[base] and place not in self._nodes:  # "#/" for "#"
            place = self._places[base]
        if place not in self._nodes:
            raise Malformed(source)
        return Rule("anyOf", (self._schema(place),), source)

    def _combinations(self, node: dict[str, Any], source: Source) -> Iterator[Rule]:
        """The keywords that hold schemas for this same value, all in terms of `anyOf` and `not`."""
        keyword, place, value = source.keyword, source.place, node[source.keyword]

        def either(*branches: list[Rule], part: str = "") -> Rule:
            return Rule("anyOf", tuple(Schema(rules) for rules in branches), source._replace(part=part))

        def holding(*steps: object) -> list[Rule]:
            return [Rule("anyOf", (self._schema(place, *steps),), source)] if steps[0] in node else []

        if keyword == "$ref":
            yield self._reference(value, source)
        elif keyword in ("allOf", "extends"):
            for steps in [[at] for at in range(len(value))] if isinstance(value, list) else [[]]:
                if keyword == "allOf" or isinstance(value, list | dict):
                    yield from holding(keyword, *steps)
        elif keyword in ("anyOf", "oneOf"):
            branches = tuple(self._schema(place, keyword, at) for at in range(len(value)))
            may_overlap = keyword == "oneOf" and not _are_distinct_constants(value)
            yield Rule("anyOf", _apart(branches, source) if may_overlap else branches, source)
            # OpenAPI's way to name the key that tells the branches apart, which pydantic then demands.
            tag = node.get("discriminator")
            if isinstance(tag, dict) and isinstance(tag.get("propertyName"), str):
                yield Rule("required", tag["propertyName"], Source("discriminator", place))
        elif keyword in ("not", "propertyNames"):
            yield Rule(keyword, self._schema(place, keyword), source)
        elif keyword == "if" and node.keys() & {"then", "else"}:
            otherwise = Rule("not", self._schema(place, "if"), source._replace(part="else"))
            yield either(holding("if") + holding("then"), [otherwise, *holding("else")])
        elif keyword in _DEPENDENCIES:
            for key, needs in value.items():
                keys = [needs] if isinstance(needs, str) else needs if isinstance(needs, list) else []
                present = [Rule("required", str(each), source) for each in [key, *keys]]
                present += [] if isinstance(needs, str | list) else holding(keyword, key)
                yield either([Rule("members", Members({key: nothing(source)}), source)], present, part=key)

    def _leftovers(
        self, node: dict[str, Any], place: str, *keywords: str
    ) -> tuple[Schema | None, list[Rule]]:
        """The first keyword that is there. The last one sees into subschemas, so it holds without any."""
        keyword = next((keyword for keyword in keywords if keyword in node), None)
        has_subschemas = node.keys() & {*_APPLICATORS, "contains"}
        if keyword == keywords[-1] and has_subschemas and node[keyword] is not True:
            subjects = SUBJECTS["items" if keyword in _ITEMS else "members"]
            return None, [Rule("unenforced", (subjects, _NO_GRAMMAR), Source(keyword, place))]
        return self._schema(place, keyword) if keyword else None, []

    def _members(self, node: dict[str, Any], source: Source) -> Iterator[Rule]:
        place, properties = source.place, node.get("properties", {})
        others, unenforced = self._leftovers(node, place, "additionalProperties", "unevaluatedProperties")
        named = {key: self._schema(place, "properties", key) for key in properties}
        patterned, patterns = {}, Source("patternProperties", place)
        for text in node.get("patternProperties", ()):
            pattern = _pattern(text, patterns)
            patterned[pattern] = (
                Schema([]) if pattern.lack else self._schema(place, "patternProperties", text)
            )
            if pattern.lack:
                unenforced.append(Rule("unenforced", (SUBJECTS["members"], pattern.lack), patterns))
        yield Rule("members", Members(named, patterned, others, "properties" in node), source)
        yield from unenforced
        for key, schema in properties.items():
            if isinstance(schema, dict) and schema.get("required") is True:  # as draft 3 has it
                yield Rule("required", key, Source("required", _below(place, "properties", key)))

    def _items(self, node: dict[str, Any], source: Source) -> Iterator[Rule]:
        first, after = "prefixItems", "items"
        if isinstance(node.get("items"), list):  # as drafts before 2020 have it
            first, after = "items", "additionalItems"
        rest, unenforced = self._leftovers(node, source.place, after, "unevaluatedItems")
        leading = [self._schema(source.place, first, at) for at in range(len(node.get(first, ())))]
        yield Rule("items", Items(leading, rest or Schema([])), source)
        yield from unenforced


def _resolved(base: str, reference: str) -> tuple[str, str]:
    try:
        address, fragment = urldefrag(reference)
        return urljoin(base, address), unquote(fragment)
    except ValueError:
        return reference, ""


def _pattern(text: str, source: Source) -> Pattern:
    try:
        return translate(text)
    except re.error:
        raise Malformed(source) from None


def _are_distinct_constants(nodes: list[Any]) -> bool:
    """As in a long list of titled values, which need not be set apart pair by pair."""
    lists: list[Any] = [
        each.get("enum", [each.get("const", {})]) if isinstance(each, dict) else {} for each in nodes
    ]
    values = [value for each in lists for value in (each if isinstance(each, list) else [{}])]
    return len(Values.of(each for each in values if not isinstance(each, list | dict)).by_type) == len(values)


def _apart(branches: tuple[Schema, ...], source: Source) -> tuple[Schema, ...]:
    others = [Rule("not", branch, source._replace(part="only one")) for branch in branches]
    return tuple(
        Schema([Rule("anyOf", (each,), source), *others[:at], *others[at + 1 :]])
        for at, each in enumerate(branches)
    )


def _assertions(node: dict[str, Any], source: Source, formats: Mapping[str, str]) -> Iterator[Rule]:
    """The keywords that hold no schema."""
    keyword, value = source.keyword, node[source.keyword]
    if keyword == "type":
        names = frozenset([value] if isinstance(value, str) else value)
        yield Rule(
            "type", TYPES if "any" in names else names | NUMBERS if "number" in names else names, source
        )
    elif keyword in ("enum", "const"):
        yield _among(value if keyword == "enum" else [value], source)
    elif keyword == "required" and isinstance(value, list):
        yield from (Rule("required", key, source._replace(part=key)) for key in value)
    elif keyword == "pattern":
        yield Rule("pattern", _pattern(_PYDANTICS_DECIMAL.sub(r"\1$", value), source), source)
    elif keyword == "format" and value in formats:
        yield Rule("pattern", translate(f"^{formats[value]}$"), source)
    elif keyword == "format":
        unknown = Rule("unenforced", (SUBJECTS["pattern"], f"the format {value[:40]!r} is unknown"), source)
        yield Rule("format", value, source) if value in NATIVE_FORMATS else unknown
    elif keyword in ("minimum", "maximum"):
        exclusive = f"exclusive{keyword.title()}"  # a flag, in drafts 3 and 4
        yield Rule(exclusive if node.get(exclusive) is True else keyword, value, source)
    elif keyword in ("exclusiveMinimum", "exclusiveMaximum") and not isinstance(value, bool):
        yield Rule(keyword, value, source)
    elif keyword in ("multipleOf", "divisibleBy"):
        yield Rule("multipleOf", value, source)
    elif keyword in _COUNTS or (keyword == "uniqueItems" and value):
        yield Rule(keyword, int(value), source)


def _among(values: list[Any], source: Source) -> Rule:
    """An array or object becomes a schema that only it meets."""
    if any(isinstance(value, float) and not math.isfinite(value) for value in values):
        raise Malformed(source)
    simple = Rule("enum", Values.of(value for value in values if not isinstance(value, list | dict)), source)
    branches = []
    for value in values:
        rules: list[tuple[str, Any]] = []
        if isinstance(value, list):
            items = Items([Schema([_among([item], source)]) for item in value], nothing(source))
            rules = [("items", items), ("minItems", len(value))]
        elif isinstance(value, dict):
            named = {key: Schema([_among([member], source)]) for key, member in value.items()}
            rules = [("members", Members(named, {}, nothing(source))), *(("required", key) for key in value)]
        if rules:
            rules.append(("type", frozenset({type_of(value)})))
            branches.append(Schema([Rule(*rule, source) for rule in rules]))
    return Rule("anyOf", (*branches, Schema([simple])), source) if branches else simple
