"""Writes the rules for a null, boolean, number or string as lexemes: Lark terminals, or `%json` schemas."""

import decimal
import functools
import json
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from canonical_llama._grammars.matcher import MOST_DECIMALS, Matcher
from canonical_llama._grammars.patterns import CHARACTER, HEX, UNESCAPED, one_of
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
_POWERS = {power: (float(f"1e{power}"), float(f"10e{power}")) for power in range(-99, 100)}
_CODE_POINT = rf"(?:[0-9a-cefA-CEF]{HEX}|[dD][0-7]|[dD][89abAB]{HEX}{{2}}\\u[dD][c-fC-F]){HEX}{{2}}"
_FREE_CHARACTER = rf'(?:{UNESCAPED}|\\["\\\/bfnrt]|\\u{_CODE_POINT})'  # with surrogates only in pairs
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
    "format": lambda value, name: _has_format(value, name),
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


def range_of(rules: list[Rule]) -> tuple[float, float]:
    """The bounds on a number, which may or may not be within it."""
    low = max([-math.inf, *of_kind(rules, "minimum"), *of_kind(rules, "exclusiveMinimum")])
    return low, min([math.inf, *of_kind(rules, "maximum"), *of_kind(rules, "exclusiveMaximum")])


def spellings(value: Any) -> list[str]:
    """Of a listed value, such as `1e-05` and `0.00001`."""
    texts = [json.dumps(value, ensure_ascii=False)]
    if isinstance(value, float):
        texts += [f"{decimal.Decimal(texts[0]):f}".removesuffix(".0")]
    return texts


def statement(name: str, lexeme: str) -> str:
    """Defines the rule `name`."""
    return f"{name}: {lexeme}" if lexeme[0] == "%" else f"{name}: {name.upper()}\n{name.upper()}: {lexeme}"


def _native(**schema: Any) -> str:
    parts = {keyword: value for keyword, value in schema.items() if value != []}
    return "%json " + json.dumps(parts | {"x-guidance": {"whitespace_flexible": False}})


@functools.lru_cache(maxsize=1024)
def _matcher(lexeme: str) -> Matcher:
    return Matcher(statement("start", lexeme))


def _has_format(value: str, name: str) -> bool:
    return _matcher(_native(type="string", format=name)).matches(json.dumps(value).encode())


def _inward(bound: float, sign: int, *, exclusive: bool = False) -> float:
    """The nearest number that llguidance holds exactly, within a lower (1) or upper (-1) bound."""
    digits = decimal.Context(_DIGITS, decimal.ROUND_CEILING)
    lower = digits.create_decimal(str(max(-_LARGEST, min(_LARGEST, sign * bound))))
    lower = digits.next_plus(lower) if abs(lower) >= 10**_DIGITS else lower
    lower = digits.add(lower, decimal.Decimal(exclusive) / _SCALE)
    return float(sign * math.ceil(Fraction(lower) * _SCALE) / _SCALE)


def _number(name: str, rules: list[Rule]) -> str:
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
    return _native(type=name, allOf=parts)


def _missed_numbers(rules: list[Rule]) -> list[str]:
    """Within bounds, llguidance takes no exponent, and under the maximum 0.95 it takes 0.90 but not 0.9."""
    low, high = bounds = range_of(rules)
    exact = [Fraction(str(_inward(bound, sign))) for bound, sign in zip(bounds, (1, -1), strict=True)]
    shortened = {int(bound * 10**size) / 10**size for bound in exact for size in range(1, MOST_DECIMALS)}
    missed = Rule("enum", Values.of(sorted(each for each in shortened if each % 1)), Source("enum", "#"))
    lexemes = [one_of(spellings(value)) for value in listed_values([*rules, missed]) or ()]
    for sign, least, most in [] if of_kind(rules, "multipleOf") else [("", low, high), ("-", -high, -low)]:
        powers = [power for power, (first, last) in _POWERS.items() if least < first and last <= most]
        exponents = "|".join(f"-0?{-power}" if power < 0 else rf"\+?0?{power}" for power in powers)
        if powers:
            lexemes.append(rf"/{sign}[1-9](\.[0-9]+)?[eE]({exponents})/")
    return lexemes


def _string(rules: list[Rule]) -> str:
    patterns, least = of_kind(rules, "pattern"), max(of_kind(rules, "minLength"), default=0)
    most = min([*of_kind(rules, "maxLength"), _LONGEST])
    if least > most:
        return r"/[^\s\S]/"
    if formats := [{"format": name} for name in of_kind(rules, "format")]:
        # It cannot negate a pattern, and is given one that it refuses.
        formats += [{"pattern": pattern.text or "(?!)"} for pattern in patterns]
        lengths = {"minLength": least} | ({"maxLength": most} if most < _LONGEST else {})
        return _native(type="string", allOf=formats, **lengths)
    length = f"/{CHARACTER if patterns else _FREE_CHARACTER}{{{least},{most if most < _LONGEST else ''}}}/"
    return rf'"\"" ({" & ".join([length, *(pattern.terminal for pattern in patterns)])}) "\""'


def _complaint(lexeme: str) -> str:
    """What llguidance has against it, if anything."""
    try:
        return "Unsatisfiable" if _matcher(lexeme).is_void else ""
    except ValueError as error:
        return str(error)


def write_scalar(name: str, rules: list[Rule]) -> list[str]:
    """For the type `name`. If llguidance refuses the rules, the first one that it stumbles on is blamed."""
    if name in ("null", "boolean"):
        return ['"null"' if name == "null" else '"true" | "false"']
    write = _string if name == "string" else functools.partial(_number, name)
    rules = [rule for rule in rules if name in SUBJECTS.get(rule.kind, ())]
    rules.sort(key=lambda rule: (rule.kind == "multipleOf", rule.kind != "format"))
    if rules and _complaint(write(rules)):
        for count, rule in enumerate(rules, 1):
            if (reason := _complaint(write(rules[:count]))).startswith("Unsatisfiable"):
                raise Unsatisfiable(rule.source)
            if reason:
                raise Unenforceable(rule.source, "llguidance cannot compile it with the keywords beside it")
    return [write(rules), *(_missed_numbers(rules) if name == "number" and rules else ())]
