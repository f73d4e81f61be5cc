"""Writes the rules for a null, boolean, number or string as a schema that llguidance takes."""

import decimal
import functools
import json
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from canonical_llama._grammars.matcher import MOST_DECIMALS, Matcher
from canonical_llama._grammars.patterns import other_than
from canonical_llama._grammars.rules import (
    SUBJECTS,
    Rule,
    Source,
    Unenforceable,
    Unsatisfiable,
    Values,
    of_kind,
    types_of,
)

_DIGITS = 15  # llguidance holds a bound in a double, and then in a 64-bit integer
_LARGEST = 9 * 10**18
_LARGEST_MULTIPLE = 1e15
_LARGEST_STEP = 10_000  # without its point. llguidance has a state for each remainder.
_SCALE: int = 10**MOST_DECIMALS
_LONGEST = 2**31
_SIGNS = {"minimum": 1, "exclusiveMinimum": 1, "maximum": -1, "exclusiveMaximum": -1}
_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "multipleOf": lambda value, step: Fraction(str(value)) % Fraction(str(step)) == 0,
    "minLength": lambda value, least: len(value) >= least,
    "maxLength": lambda value, most: len(value) <= most,
    "pattern": lambda value, pattern: pattern.matches(value),
    "except": lambda value, excluded: value not in excluded,
}


def listed_values(rules: list[Rule]) -> list[Any] | None:
    """The values that meet the rules, if one of them is an `enum`."""
    enums, types = sorted(of_kind(rules, "enum"), key=lambda enum: len(enum.by_type)), types_of(rules)
    if not enums:
        return None
    tests = [rule for rule in rules if rule.kind in _TESTS]
    return [
        value
        for (name, _), value in enums[0].by_type.items()
        if name in types
        and all((name, value) in enum.by_type for enum in enums)
        and all(_TESTS[rule.kind](value, rule.value) for rule in tests if name in SUBJECTS[rule.kind])
    ]


def write_values(values: list[Any], source: Source) -> Any:
    for value in values:
        if isinstance(value, int | float) and value != _inward(value, 1):
            raise Unenforceable(source, f"llguidance cannot write the number {value}")
    return {"enum": values}


def _inward(bound: float, sign: int, *, exclusive: bool = False) -> float:
    """The nearest number that llguidance holds exactly, within a lower (1) or upper (-1) bound."""
    digits = decimal.Context(_DIGITS, decimal.ROUND_CEILING)
    lower = digits.create_decimal(str(max(-_LARGEST, min(_LARGEST, sign * bound))))
    lower = digits.next_plus(lower) if abs(lower) >= 10**_DIGITS else lower
    lower = digits.add(lower, decimal.Decimal(exclusive) / _SCALE)
    return float(sign * math.ceil(Fraction(lower) * _SCALE) / _SCALE)


def _number(name: str, rules: list[Rule]) -> dict[str, Any]:
    steps = of_kind(rules, "multipleOf")
    parts = [{"multipleOf": step} for step in steps]
    parts += [{"minimum": -_LARGEST_MULTIPLE, "maximum": _LARGEST_MULTIPLE}] if steps else []
    for kind, bound, source in rules:
        if kind == "multipleOf":
            if math.lcm(*(Fraction(str(step)).numerator for step in steps)) > _LARGEST_STEP:
                raise Unenforceable(source, "it has too many digits")
        elif _SIGNS[kind] * bound >= _LARGEST:
            raise Unenforceable(source, "llguidance cannot write numbers so large")
        elif kind.startswith("exclusive") and _SIGNS[kind] * bound >= 0:  # llguidance lets 0 into (0, 0.5]
            inclusive = kind.removeprefix("exclusive").lower()
            parts.append({inclusive: _inward(bound, _SIGNS[kind], exclusive=True)})
        else:
            parts.append({kind: _inward(bound, _SIGNS[kind])})
    return {"type": name, "allOf": parts}


def _shortened_bounds(rules: list[Rule]) -> list[Any]:
    """Under the maximum 0.95, llguidance takes 0.90 but not 0.9. These are the numbers that it misses."""
    bounds = [Fraction(str(_inward(bound, _SIGNS[kind]))) for kind, bound, _ in rules if kind in _SIGNS]
    shortened = {int(bound * 10**size) / 10**size for bound in bounds for size in range(1, MOST_DECIMALS)}
    candidates = Values.of(
        sorted(value for value in shortened if value % 1 and value not in map(float, bounds))
    )
    return listed_values([*rules, Rule("enum", candidates, Source("enum", "#"))]) or []


def _string(rules: list[Rule]) -> dict[str, Any]:
    patterns = of_kind(rules, "pattern") + [other_than(strings) for strings in of_kind(rules, "except")]
    schema = {
        "type": "string",
        "allOf": [{pattern.keyword: pattern.text} for pattern in patterns if pattern.text],
    }
    lengths = [("minLength", max(of_kind(rules, "minLength"), default=0))]
    lengths += [("maxLength", min([*of_kind(rules, "maxLength"), _LONGEST]))]
    return schema | {keyword: length for keyword, length in lengths if length != _LONGEST}


@functools.lru_cache(maxsize=1024)
def complaint(schema: str) -> str:
    """What llguidance has against a schema, if anything."""
    try:
        matcher = Matcher.compiled(json.loads(schema))
        forced, following, _ = matcher.look(b"")
    except ValueError as error:
        return str(error)
    return "" if forced or following else "Unsatisfiable"


def write_scalar(name: str, rules: list[Rule]) -> dict[str, Any]:
    """For the type `name`. If llguidance refuses the rules, the first one that it stumbles on is blamed."""

    def schema(rules: list[Rule]) -> dict[str, Any]:
        written = _string(rules) if name == "string" else _number(name, rules)
        return {keyword: value for keyword, value in written.items() if value != []}

    rules = [rule for rule in rules if name in SUBJECTS.get(rule.kind, ())]
    rules.sort(key=lambda rule: rule.kind == "multipleOf")
    if rules and complaint(json.dumps(schema(rules))):
        for count, rule in enumerate(rules, 1):
            if (reason := complaint(json.dumps(schema(rules[:count])))).startswith("Unsatisfiable"):
                raise Unsatisfiable(rule.source)
            if reason:
                raise Unenforceable(rule.source, "llguidance cannot compile it with the keywords beside it")
    if name == "number" and (missed := _shortened_bounds(rules)):
        return {"anyOf": [schema(rules), {"enum": missed}]}
    return schema(rules)
