"""Writes rules as a plain schema that llguidance enforces whole, and records those that it must give up."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from canonical_llama._grammars.logic import Logic
from canonical_llama._grammars.patterns import Pattern, other_than
from canonical_llama._grammars.rules import (
    Rule,
    Schema,
    Source,
    Unenforceable,
    Unsatisfiable,
    Values,
    keys_of,
    of_kind,
    types_of,
    under,
)
from canonical_llama._grammars.scalars import complaint, listed_values, write_scalar, write_values

ENDLESS = Source("$ref", "#", "endless")
_MOST_DEFINITIONS = 20_000
_UNBOUNDED = 2**20  # more items or keys than any context holds
_Key = tuple[Rule, ...]


class Writer:
    def __init__(self, given_up: dict[Source, str]) -> None:
        self.given_up = given_up  # rules that are skipped, each with the reason
        self.relaxed: dict[Source, str] = {}  # rules that hold in part or not at all, likewise
        self._logic = Logic(given_up)
        self._unsatisfiable: dict[_Key, Source] = {}
        self._names: dict[_Key, str] = {}
        self._definitions: dict[str, list[Any]] = {}  # each a list of alternatives

    def write(self, schema: Schema) -> Any:
        """A schema that contains itself is taken to be satisfiable. If it was not, the work starts again."""
        while True:
            root = self._reference(schema.rules)
            finite = _finite(self._definitions)
            endless = [key for key, name in self._names.items() if name not in finite]
            if not endless:
                definitions = {name: {"anyOf": options} for name, options in self._definitions.items()}
                return {} if root is True else {**root, "$defs": definitions}
            self._unsatisfiable = dict.fromkeys(endless, ENDLESS) | self._unsatisfiable
            self._names, self._definitions = {}, {}

    def _reference(self, rules: list[Rule]) -> Any:
        key = tuple(dict.fromkeys(rules))
        if not key:
            return True
        if key in self._unsatisfiable:
            raise Unsatisfiable(self._unsatisfiable[key])
        if key not in self._names:
            if len(self._names) > _MOST_DEFINITIONS:
                raise OverflowError
            name = self._names[key] = str(len(self._names))
            try:
                self._definitions[name] = self._alternatives(list(key))
            except Unsatisfiable as error:
                self._unsatisfiable[key] = error.args[0]
                raise
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def _optional(self, rules: list[Rule]) -> Any:
        try:
            return self._reference(rules)
        except Unsatisfiable:
            return False

    def _alternatives(self, rules: list[Rule]) -> list[Any]:
        while True:
            options: list[Any] = []
            obstacles = []
            try:
                for case in self._logic.cases(rules):
                    try:
                        options += self._case(case)
                    except Unsatisfiable as error:
                        obstacles.append(error)
            except Unenforceable as error:
                self.given_up[error.args[0]] = error.args[1]
                continue
            if not options:
                raise obstacles[0]
            return options

    def _case(self, case: list[Rule]) -> list[Any]:
        """One alternative for each type."""
        types, values = types_of(case), listed_values(case)
        options: list[Any] = []
        obstacles = []
        for rule in case:
            if rule.kind == "unenforced" and rule.value[0] & types:
                self.relaxed[rule.source] = rule.value[1]
            elif rule.kind == "pattern" and rule.value.lack and "string" in types:
                self.relaxed[rule.source] = rule.value.lack
        if values:
            return [write_values(values, _source(case, "enum"))]
        for name in sorted(types - ({"integer"} if "number" in types else set())) if values is None else ():
            try:
                write = {"object": self._object, "array": self._array}.get(name)
                options += write(case) if write else [write_scalar(name, case)]
            except Unsatisfiable as error:
                obstacles.append(error)
        if options:
            return options
        raise obstacles[0] if obstacles else Unsatisfiable(_least_telling(case))

    def _array(self, case: list[Rule]) -> list[Any]:
        least, most = _range(case, "Items")
        items = of_kind(case, "items")
        size = max((len(each.first) for each in items), default=0)
        *first, rest = [
            (self._reference if at < least else self._optional)(
                [rule for each in items for rule in each.at(at)]
            )
            for at in range(size + 1)
        ]
        for rule in case:
            if rule.kind == "uniqueItems" and most > 1:
                self.relaxed[rule.source] = "a grammar does not remember the earlier items"
        limit = {"maxItems": most} if most < _UNBOUNDED else {}
        return [{"type": "array", "prefixItems": first, "items": rest, "minItems": least, **limit}]

    def _object(self, case: list[Rule]) -> list[Any]:
        required, names = list(dict.fromkeys(of_kind(case, "required"))), self._key_cases(case)
        keys = keys_of(case)
        listed = [listed_values(each) for each in names]
        are_listed = None not in listed
        if are_listed:
            keys = list(dict.fromkeys(keys + [key for each in listed for key in each or ()]))
        properties = {}
        for key in keys:
            is_allowed = any(
                listed_values([*each, Rule("enum", Values.of([key]), ENDLESS)]) for each in names
            )
            if key in required and not is_allowed:
                raise Unsatisfiable(_source(case, "propertyNames"))
            write = self._reference if key in required else self._optional
            properties[key] = is_allowed and write(under(case, key))
        patterned, others = ({}, False) if are_listed else self._unnamed(case, keys, names)
        schema = {"type": "object", "properties": properties, "required": required}
        return list(
            self._counted({**schema, "patternProperties": patterned, "additionalProperties": others}, case)
        )

    def _key_cases(self, case: list[Rule]) -> list[list[Rule]]:
        rules = [rule for schema in of_kind(case, "propertyNames") for rule in schema.rules]
        cases = self._logic.cases([Rule("type", frozenset({"string"}), ENDLESS), *rules])
        cases = [each for each in cases if types_of(each)]
        for rule in (rule for each in cases for rule in each):
            if rule.kind == "unenforced" or (rule.kind == "pattern" and rule.value.lack):
                self.relaxed[rule.source] = rule.value[-1]
        return cases

    def _unnamed(self, case: list[Rule], keys: list[str], names: list[list[Rule]]) -> tuple[Any, Any]:
        """The schemas for keys that match a pattern, and the one for all other keys."""
        members = [rule for rule in case if rule.kind == "members"]

        def rules_for(pattern: Pattern | None) -> list[Rule]:
            schemas = [rule.value.patterned.get(pattern, rule.value.others) for rule in members]
            return [rule for schema in schemas if schema for rule in schema.rules]

        sources = {pattern: rule.source for rule in reversed(members) for pattern in rule.value.patterned}
        others = self._optional(rules_for(None))
        patterned = {pattern.text: self._optional(rules_for(pattern)) for pattern in sources}
        lack = next((pattern.lack for pattern in sources if pattern.lack), "")
        if len(sources) > 1 and complaint(json.dumps({"patternProperties": dict.fromkeys(patterned, True)})):
            lack = "a key can match two of its patterns"
        for (
            pattern
        ) in sources:  # llguidance would merge the two schemas, and each is closed to the other's keys
            if any(map(pattern.matches, keys)) and not self._is_simple(patterned[pattern.text]):
                lack = "it applies to named keys too"
        if lack:
            self.relaxed |= {Source("patternProperties", source.place): lack for source in sources.values()}
            patterned = {"|".join(f"(?:{text})" for text in patterned): True}
        if (others or patterned) and any(len(each) > 1 or len(names) > 1 for each in names):
            pattern = None if patterned or keys else _as_pattern(names)
            if pattern:
                return {pattern: others}, False
            self.relaxed[_source(case, "propertyNames")] = "it holds only for the keys that the schema names"
        if others and keys and not patterned:  # otherwise a named key could come again, spelled with escapes
            return {other_than(keys).text: others}, False
        return patterned, others

    def _is_simple(self, reference: Any) -> bool:
        if isinstance(reference, bool):
            return reference
        options = self._definitions.get(_name(reference), [{"type": "object"}])
        return all(option.get("type") not in ("object", "array") for option in options)

    def _counted(self, schema: dict[str, Any], case: list[Rule]) -> Iterator[Any]:
        """llguidance counts optional keys only if they have no names, or up to one."""
        least, most = _range(case, "Properties")
        required = schema["required"]
        optional = [key for key, value in schema["properties"].items() if value and key not in required]
        is_open = bool(schema["additionalProperties"]) or any(schema["patternProperties"].values())
        named = len(required) + len(optional)
        if most < len(required) or (least > named and not is_open):
            raise Unsatisfiable(_source(case, "maxProperties" if most < len(required) else "minProperties"))
        limits = {"minProperties": least} if least > len(required) else {}
        limits |= {"maxProperties": most} if most < (_UNBOUNDED if is_open else named) else {}
        if is_open and least > len(required) + 1:
            self.relaxed[_source(case, "minProperties")] = "a grammar cannot keep a key from coming twice"
        only_unnamed = {
            **schema,
            "properties": schema["properties"] | dict.fromkeys(optional, False),
            **limits,
        }
        if not (optional and limits):
            yield schema | limits
        elif least <= len(required) + 1 and limits.get("maxProperties", 0) <= len(required) + 1:
            yield from [only_unnamed] if is_open or least <= len(required) else []
            for key in optional if most > len(required) else ():
                properties = only_unnamed["properties"] | {key: schema["properties"][key]}
                alone = {"properties": properties, "maxProperties": most} if "maxProperties" in limits else {}
                yield {**schema, **alone, "required": [*required, key]}
        else:
            self.relaxed |= {_source(case, kind): "llguidance cannot count optional keys" for kind in limits}
            yield schema


def _as_pattern(names: list[list[Rule]]) -> str | None:
    """For keys that have only lengths, or only one pattern."""
    with contextlib.suppress(Unsatisfiable):
        schema = write_scalar("string", names[0])
        patterns, least, most = schema.get("allOf", []), schema["minLength"], schema.get("maxLength", "")
        if len(names) == 1 and not patterns:
            return rf"^[\s\S]{{{least},{most}}}$"
        if len(names) == len(patterns) == 1 and (least, most) == (0, ""):
            return str(patterns[0].get("pattern", ""))
    return None


def _source(case: list[Rule], kind: str) -> Source:
    """Of the tightest rule of a kind."""
    rules = [rule for rule in case if rule.kind == kind]
    if kind[:3] in ("min", "max"):
        rules.sort(key=lambda rule: rule.value, reverse=kind.startswith("min"))
    return rules[0].source


def _range(case: list[Rule], counted: str) -> tuple[int, int]:
    least, most = (
        max([0, *of_kind(case, f"min{counted}")]),
        min([_UNBOUNDED, *of_kind(case, f"max{counted}")]),
    )
    if least >= _UNBOUNDED:
        raise OverflowError
    if least > most:
        raise Unsatisfiable(_source(case, f"max{counted}"))
    return least, most


def _least_telling(case: list[Rule]) -> Source:
    """Whom to blame when types and listed values leave nothing: the rule without which some are left."""
    backwards = case[::-1]
    for rule in sorted(backwards, key=lambda rule: rule.kind == "enum"):
        rest = [other for other in case if other is not rule]
        if types_of(rest) and listed_values(rest) != []:
            return rule.source
    return next(rule.source for rule in backwards if rule.kind in ("type", "enum"))


def _name(reference: Any) -> str:
    return str(reference["$ref"].rpartition("/")[2])


def _finite(definitions: dict[str, list[Any]]) -> set[str]:
    """The definitions that a value of finite depth can meet."""

    def needs(option: dict[str, Any]) -> set[str]:
        members = [option["properties"][key] for key in option.get("required", ())]
        members += [*option.get("prefixItems", ()), option.get("items")][: option.get("minItems", 0)]
        return {_name(member) for member in members if isinstance(member, dict)}

    waiting = {name: [needs(option) for option in options] for name, options in definitions.items()}
    finite: set[str] = set()
    while ready := [name for name, options in waiting.items() if any(each <= finite for each in options)]:
        finite.update(ready)
        waiting = {name: options for name, options in waiting.items() if name not in finite}
    return finite
