"""Writes the rules for a null, boolean, number or string as a schema that llguidance takes."""

import functools
import json
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from canonical_llama._grammars.matcher import Matcher
from canonical_llama._grammars.patterns import other_than
from canonical_llama._grammars.rules import SUBJECTS, Rule, Unenforceable, Unsatisfiable, of_kind, types_of

_LARGEST = 2.0**63 - 1024  # llguidance holds a bound in a double, and then in a 64-bit integer
_LARGEST_MULTIPLE = 1e15
_DECIMALS = 18  # of a bound, so that a number can always end before the matcher's limit on digits
_LONGEST = 2**31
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


def write_values(values: list[Any], rule: Rule) -> Any:
    for value in values:
        if isinstance(value, int | float) and value and (_inward(value, 1) != value or abs(value) > _LARGEST):
            raise Unenforceable(rule.source, f"llguidance cannot write the number {value}")
    return {"enum": values}


def _inward(bound: float, sign: int, *, exclusive: bool = False) -> float:
    """The nearest double that is within a lower (1) or upper (-1) bound. Parsers round to doubles too."""
    nearest = float(max(-2 * _LARGEST, min(2 * _LARGEST, bound)))
    if sign * nearest < sign * bound or (exclusive and nearest == bound):
        nearest = math.nextafter(nearest, sign * math.inf)
    scaled = sign * Fraction(str(nearest)) * 10**_DECIMALS
    return float(Fraction(sign * math.ceil(scaled), 10**_DECIMALS))


def _number(name: str, rules: list[Rule]) -> dict[str, Any]:
    steps = of_kind(rules, "multipleOf")
    schema: dict[str, Any] = {"type": name, "allOf": [{"multipleOf": step} for step in steps]}
    for keyword, sign, tightest in (("minimum", 1, max), ("maximum", -1, min)):
        bounds = [_inward(bound, sign) for bound in of_kind(rules, keyword)]
        bounds += [
            _inward(bound, sign, exclusive=True) for bound in of_kind(rules, f"exclusive{keyword.title()}")
        ]
        if bounds or steps:
            schema[keyword] = tightest([*bounds, -sign * (_LARGEST_MULTIPLE if steps else _LARGEST)])
    return schema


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
    if rules and complaint(json.dumps(schema(rules))):
        for count, rule in enumerate(rules, 1):
            if (reason := complaint(json.dumps(schema(rules[:count])))).startswith("Unsatisfiable"):
                raise Unsatisfiable(rule.source)
            if reason:
                raise Unenforceable(rule.source, "llguidance cannot compile it with the keywords beside it")
    return schema(rules)
