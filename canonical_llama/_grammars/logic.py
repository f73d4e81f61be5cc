"""Multiplies out `anyOf` and `not`. What is left are cases: lists of rules that have neither."""

import itertools
from collections.abc import Container, Iterator
from typing import Any

from canonical_llama._grammars.patterns import other_than
from canonical_llama._grammars.rules import (
    NUMBERS,
    SUBJECTS,
    TYPES,
    Items,
    Members,
    Rule,
    Schema,
    Source,
    Unenforceable,
    Unsatisfiable,
    Values,
    keys_of,
    nothing,
    of_kind,
    type_of,
    types_of,
    under,
)
from canonical_llama._grammars.scalars import listed_values, write_scalar

_MOST_CASES = 256  # that combining may make for one value; a single `anyOf` can be wider
_BUDGETS = {"anyOf": 1_000_000, "not": 50_000}  # cases that a whole schema may have looked at
_TOO_MANY = "it makes too many combinations"
_OPPOSITES = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}


class Logic:
    def __init__(self, given_up: Container[Source]) -> None:
        self._given_up = given_up
        self._budgets = dict(_BUDGETS)

    def cases(self, rules: list[Rule]) -> list[list[Rule]]:
        """A value that meets any of these meets the rules. Objects are closed."""
        cases = []
        for case in self.spread(rules):
            negations = [rule for rule in case if rule.kind == "not"]
            found = list(itertools.islice(self._negate(_narrowed(case)), _MOST_CASES + 1))
            if len(found) > _MOST_CASES:
                raise Unenforceable(negations[-1].source, _TOO_MANY)
            if not found and any(
                each.patterned for rule in negations for each in of_kind(rule.value.rules, "members")
            ):
                raise Unenforceable(negations[-1].source, "it needs a key that the schema does not name")
            cases += found or [nothing(negations[-1].source).rules]
        return cases

    def spread(self, rules: list[Rule], within: tuple[Schema, ...] = ()) -> list[list[Rule]]:
        """Only `anyOf` is multiplied out. The rules keep their order, which is that of the keys."""
        cases: list[list[Rule]] = [[]]
        for rule in rules:
            if rule.source in self._given_up:
                continue
            if rule.kind != "anyOf":
                for case in cases:
                    case.append(rule)
                continue
            branches = [branch for branch in rule.value if branch not in within]
            options = [case for branch in branches for case in self.spread(branch.rules, (*within, branch))]
            self._spend("anyOf", rule.source, len(options))
            if len(cases) > 1 and len(options) > 1 and len(cases) * len(options) > _MOST_CASES:
                raise Unenforceable(rule.source, _TOO_MANY)
            cases = [case + option for case in cases for option in options or [nothing(rule.source).rules]]
        return cases

    def _spend(self, kind: str, source: Source, cases: int) -> None:
        self._budgets[kind] -= cases
        if self._budgets[kind] < 0:
            raise Unenforceable(source, _TOO_MANY)

    def _negate(self, case: list[Rule]) -> Iterator[list[Rule]]:
        """To fail a schema, a value must fail one of its rules."""
        pending = [rule for rule in case if rule.kind == "not"]
        case = [rule for rule in case if rule.kind != "not"]
        while pending:
            schema, source = pending[0].value, pending.pop(0).source
            self._spend("not", source, 1)
            if not all(self._is_void(case + other) for other in self.spread(schema.rules)):
                break
        else:
            yield case
            return
        for rule in schema.rules:
            for opposite in _opposites(rule, case, source):
                for option in self.spread([Rule(*each, source) for each in opposite]):
                    self._spend("not", source, 1)
                    if not self._is_void(case + option):
                        yield from self._negate(case + option + pending)

    def _is_void(self, case: list[Rule], depth: int = 3) -> bool:
        """Whether plainly no value meets the rules."""
        values = listed_values(case)
        if values is not None:
            return not values
        for name in types_of(case):
            if name == "object" and depth:
                members, required = of_kind(case, "members"), dict.fromkeys(of_kind(case, "required"))
                spread = (self.spread(under(members, key)) for key in required)
                if not any(all(self._is_void(each, depth - 1) for each in cases) for cases in spread):
                    return False
            elif name not in ("string", *NUMBERS) or _can_write(name, case):
                return False
        return True


def _can_write(name: str, case: list[Rule]) -> bool:
    try:
        write_scalar(name, case)
    except (Unsatisfiable, Unenforceable) as error:
        return isinstance(error, Unenforceable)
    return True


def _is_idle(rule: Rule) -> bool:
    members = rule.value
    return rule.kind == "members" and not (
        members.named or members.patterned or (members.others and members.others.rules)
    )


def _narrowed(case: list[Rule]) -> list[Rule]:
    """Adds what authors mean and rarely say: `properties` are for an object, and it has no other keys."""
    source, members = Source("properties", "#"), of_kind(case, "members")
    subjects = frozenset().union(*(SUBJECTS.get(rule.kind, ()) for rule in case if not _is_idle(rule)))
    if subjects and not any(rule.kind in ("type", "enum") for rule in case):
        case = [*case, Rule("type", subjects, source)]
    keys = keys_of(case)
    least = max(of_kind(case, "minProperties"), default=0)
    if (
        any(each.closes for each in members)
        and not any(each.others for each in members)
        and least <= len(keys)
    ):
        patterns = {pattern: Schema([]) for each in members for pattern in each.patterned}
        closed = Members(dict.fromkeys(keys, Schema([])), patterns, nothing(source))
        return [*case, Rule("members", closed, source)]
    return case


def _opposites(rule: Rule, case: list[Rule], source: Source) -> Iterator[list[tuple[str, Any]]]:
    """Ways for a value of this case to fail the rule, each as the kinds and values of rules."""
    kind, value, types = rule.kind, rule.value, types_of(case)
    subjects = value[0] if kind == "unenforced" else SUBJECTS.get(kind, TYPES)
    typed = ("type", subjects)

    def failing(schema: Schema) -> Schema:
        return Schema([Rule("not", schema, source)])

    if not subjects & types:
        return
    if kind == "anyOf":
        yield [("not", branch) for branch in value]
    elif kind == "not":
        yield [("anyOf", (value,))]
    elif kind == "type" and not ("number" in types - value and "integer" in value):
        yield [("type", TYPES - value)]
    elif kind == "enum":
        yield from _other_values(value)
    elif kind in _OPPOSITES:
        yield [typed, (_OPPOSITES[kind], value)]
    elif kind.startswith("min"):
        yield from [[typed, (kind.replace("min", "max"), value - 1)]] if value else []
    elif kind.startswith("max"):
        yield [typed, (kind.replace("max", "min"), value + 1)]
    elif kind == "pattern" and not value.lack:
        yield [typed, ("pattern", value.negated())]
    elif kind == "required":
        yield [typed, ("members", Members({value: nothing(source)}))]
    elif kind == "members":
        for key in dict.fromkeys([*keys_of(case), *value.named]):
            for schema in value.under(key):
                yield [typed, ("required", key), ("members", Members({key: failing(schema)}))]
    elif kind == "items":
        for at, schema in enumerate([*value.first, value.rest]):
            items = Items([*[Schema([])] * at, failing(schema)], Schema([]))
            yield [typed, ("minItems", at + 1), ("items", items)]
    else:
        raise Unenforceable(source, f"a grammar cannot rule out the values that meet {rule.source.keyword}")


def _other_values(values: Values) -> Iterator[list[tuple[str, Any]]]:
    listed = values.by_type
    yield [("type", SUBJECTS["items"] | SUBJECTS["members"])]
    yield [("enum", Values.of(each for each in (None, True, False) if (type_of(each), each) not in listed))]
    strings = [value for name, value in listed if name == "string"]
    yield [("type", SUBJECTS["pattern"]), *([("pattern", other_than(strings))] if strings else [])]
    numbers = sorted(value for name, value in listed if name in NUMBERS)
    for low, high in zip([None, *numbers], [*numbers, None], strict=True):
        bounds = [("exclusiveMinimum", low), ("exclusiveMaximum", high)]
        yield [("type", NUMBERS), *(bound for bound in bounds if bound[1] is not None)]
