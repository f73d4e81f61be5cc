"""Writes rules as a Lark grammar, and records those that it must give up."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from canonical_llama._grammars.containers import BITS, PUNCTUATION, UNBOUNDED, Array, Definition, Object, Set
from canonical_llama._grammars.logic import Logic
from canonical_llama._grammars.patterns import one_of, other_than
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
from canonical_llama._grammars.scalars import listed_values, range_of, spellings, statement, write_scalar

ENDLESS = Source("$ref", "#", "endless")
MOST_DEPTH = 200
_LONGEST_CHAIN = 400  # of rules that refer to each other, which llguidance follows on its stack
_MOST_DEFINITIONS = 40_000
_FEW_PATTERNS = 8  # of more than these, a key may match only one
_IS_STRING = Rule("type", frozenset({"string"}), Source("propertyNames", "#", "string"))


class GrammarWriter:
    def __init__(self) -> None:
        self.given_up: dict[Source, str] = {}  # rules that are skipped, each with the reason
        self.relaxed: dict[Source, str] = {}  # rules that hold in part or not at all, likewise
        self.numbers: set[str] = set()  # that the schema lists
        self._logic = Logic(self.given_up)
        self._definitions: dict[tuple[Rule, ...], Definition] = {}
        self._waiting: list[Definition] = []
        self._names: dict[Definition | str, str] = {}
        self._lines = [PUNCTUATION]
        self._depth = 0

    def write(self, schema: Schema) -> str:
        root = self._definition(schema.rules)
        for definition in self._waiting:
            self._depth = definition.depth + 1
            self._fill(definition)
        while _mark_met(self._waiting):
            self._waiting = [each for each in reversed(self._waiting) if not each.is_met]
        if not root.is_met:
            raise Unsatisfiable(_blamed(root))
        self._depth = 0
        self._lines.append(f"start: {self._name(root)}")
        return "\n".join(self._lines)

    def _name(self, value: Definition | str) -> str:
        """Of the rule for a definition or a lexeme, which is written when it is first asked for."""
        if isinstance(value, Definition) and len(value.options) == 1 and isinstance(value.options[0], str):
            value = value.options[0]
        if value not in self._names:
            name = self._names[value] = f"r{len(self._names)}"
            self._depth += 1
            if self._depth > _LONGEST_CHAIN:
                raise RecursionError
            if isinstance(value, str):
                self._lines.append(statement(name, value))
            else:
                ways = []
                for at, option in enumerate(value.options):
                    if isinstance(option, str):
                        ways.append(self._name(option))
                    elif not option.lacks():
                        ways.append(f"{name}-{at}")
                        self._lines.append(option.written(ways[-1], self._name))
                self._lines.append(f"{name}: {' | '.join(ways)}")
            self._depth -= 1
        return self._names[value]

    def _definition(self, rules: list[Rule]) -> Definition:
        """Its options are filled in later, since it may contain itself."""
        key = tuple(dict.fromkeys(rules))
        if key not in self._definitions:
            if self._depth > MOST_DEPTH and key and _IS_STRING not in key:
                raise RecursionError
            if len(self._definitions) == _MOST_DEFINITIONS:
                raise OverflowError(f"combines into more than {_MOST_DEFINITIONS:,} kinds of value")
            self._waiting.append(self._definitions.setdefault(key, Definition(list(key), self._depth)))
        return self._definitions[key]

    def _fill(self, definition: Definition) -> None:
        while True:
            definition.options = []
            try:
                for case in self._logic.cases(definition.rules):
                    self._add_case(definition, case)
                return
            except Unenforceable as error:
                self.given_up[error.args[0]] = error.args[1]

    def _add_case(self, definition: Definition, case: list[Rule]) -> None:
        """One option for each type."""
        types, values = types_of(case), listed_values(case)
        self._note_relaxed(case)
        if values:
            definition.options.append(self._listed(values))
        elif values is not None or not types:
            definition.obstacle = definition.obstacle or _least_telling(case)
        for name in sorted(types - ({"integer"} if "number" in types else set())) if values is None else ():
            try:
                write = {"object": self._object, "array": self._array}.get(name)
                definition.options += [write(case)] if write else write_scalar(name, case)
            except Unsatisfiable as error:
                definition.obstacle = definition.obstacle or error.args[0]

    def _note_relaxed(self, case: list[Rule]) -> None:
        types = types_of(case)
        for rule in case:
            if rule.kind == "unenforced" and rule.value[0] & types:
                self.relaxed[rule.source] = rule.value[1]
            elif rule.kind == "pattern" and rule.value.lack and "string" in types:
                self.relaxed[rule.source] = rule.value.lack

    def _listed(self, values: list[Any]) -> str:
        texts = [text for value in values for text in spellings(value)]
        self.numbers.update(text for text in texts if text[-1].isdigit())
        return one_of(texts)

    def _closed_values(self, rules: list[Rule]) -> list[Any] | None:
        """All the values that meet the rules, if they are listed, or are few and simple."""
        found: list[Any] = []
        for case in self._logic.cases(rules):
            self._note_relaxed(case)
            values, types = listed_values(case), types_of(case)
            low, high = range_of(case)
            integers = range(math.floor(low), math.floor(high) + 1) if high - low <= BITS + 1 else ()
            if values is None and types - {"null", "boolean", "integer" if integers else ""}:
                return None
            simple = Rule("enum", Values.of([None, True, False, *integers]), ENDLESS)
            found += listed_values([*case, simple]) or [] if values is None else values
        return list(Values.of(found).by_type.values())

    def _array(self, case: list[Rule]) -> Array | Set:
        least, most = _range(case, "Items")
        items = of_kind(case, "items")
        size = max((len(each.first) for each in items), default=0)
        places = [[rule for each in items for rule in each.at(at)] for at in range(size + 1)]
        if of_kind(case, "uniqueItems") and most > 1:
            values = None if size else self._closed_values(places[0])
            if values is not None and least > len(values):
                raise Unsatisfiable(_source(case, "uniqueItems"))
            if values is not None and len(values) <= BITS:
                return Set([self._listed([value]) for value in values], least, most)
            self.relaxed[_source(case, "uniqueItems")] = (
                f"its items are not among {BITS} simple values or fewer"
            )
        return Array([self._definition(rules) for rules in places], least, most)

    def _object(self, case: list[Rule]) -> Object:
        required, members = set(of_kind(case, "required")), of_kind(case, "members")
        names = [_IS_STRING, *(rule for schema in of_kind(case, "propertyNames") for rule in schema.rules)]
        listed = self._closed_values(names)
        keys = list(dict.fromkeys(keys_of(case) + (listed or [])))
        allowed = keys
        if len(names) > 1:
            allowed = self._closed_values([*names, Rule("enum", Values.of(keys), ENDLESS)]) or []
        if not required.issubset(allowed):
            raise Unsatisfiable(_source(case, "propertyNames"))
        values = {key: self._definition(under(members, key)) for key in allowed}
        unnamed = list(self._unnamed(case, keys, names)) if listed is None else []
        least, most = _range(case, "Properties")
        if most < len(required) or (least > len(values) and not unnamed):
            raise Unsatisfiable(_source(case, "maxProperties" if most < len(required) else "minProperties"))
        if least - len(required) > (1 if unnamed else BITS // 2):
            self.relaxed[_source(case, "minProperties")] = "a grammar cannot remember so many keys"
            least = least if unnamed else 0
        return Object(
            {key: values[key] for key in keys if key in required},
            {key: value for key, value in values.items() if key not in required},
            unnamed,
            max(least - len(required), 0),
            most - len(required) * (most < UNBOUNDED),
        )

    def _unnamed(
        self, case: list[Rule], keys: list[str], names: list[Rule]
    ) -> Iterator[tuple[Definition, Definition]]:
        """The other keys and their values, by the patterns that they match."""
        members = of_kind(case, "members")
        patterns = list(dict.fromkeys(pattern for each in members for pattern in each.patterned))
        sizes = range(3 if len(patterns) <= _FEW_PATTERNS else 2)
        for matched in (chosen for size in sizes for chosen in itertools.combinations(patterns, size)):
            found = [
                [each.patterned[one] for one in matched if one in each.patterned] or [each.others]
                for each in members
            ]
            rules = [rule for schemas in found for schema in schemas if schema for rule in schema.rules]
            if types_of(rules):
                tests = [pattern if pattern in matched else pattern.negated() for pattern in patterns]
                tests += [other_than(keys)] if keys else []
                place = _source(case, "members" if members else "required").place if tests else "#"
                source = Source("additionalProperties", place, "keys")
                key = [*names, *(Rule("pattern", test._replace(lack=""), source) for test in tests)]
                yield self._definition(key), self._definition(rules)


def _mark_met(definitions: list[Definition]) -> bool:
    """Whether any is found to have a finite value."""
    for each in reversed(definitions):
        each.is_met = any(isinstance(option, str) or not option.lacks() for option in each.options)
    return any(each.is_met for each in definitions)


def _blamed(definition: Definition) -> Source:
    seen = set()
    while definition not in seen:
        seen.add(definition)
        if definition.obstacle and not definition.options:
            return definition.obstacle
        definition = next(option for option in definition.options if not isinstance(option, str)).lacks()[0]
    return ENDLESS


def _source(case: list[Rule], kind: str) -> Source:
    """Of the tightest rule of a kind."""
    rules = [rule for rule in case if rule.kind == kind]
    if kind[:3] in ("min", "max"):
        rules.sort(key=lambda rule: rule.value, reverse=kind.startswith("min"))
    return rules[0].source


def _range(case: list[Rule], counted: str) -> tuple[int, int]:
    least, most = (
        max([0, *of_kind(case, f"min{counted}")]),
        min([UNBOUNDED, *of_kind(case, f"max{counted}")]),
    )
    if least >= UNBOUNDED:
        raise OverflowError(f"needs {UNBOUNDED:,} {counted.lower()} or more, which is too large")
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
