"""What a JSON schema permits, what is reported as relaxed, and what is refused."""

import functools
import itertools
import json
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from common.messages import record
from support.schemas import random_schema, random_text

from canonical_llama._grammars.grammar import SchemaError, for_schema, relaxations

pytestmark = pytest.mark.filterwarnings("ignore:in the schema in")

STRING, INTEGER, NUMBER = ({"type": name} for name in ("string", "integer", "number"))
CAT, DOG = record(kind={"const": "cat"}, lives=INTEGER), record(kind={"const": "dog"})
TREE = {"properties": {"children": {"type": "array", "items": {"$ref": "#", "maxProperties": 1}}}}

# Each has a schema, texts that it permits, and texts that it does not.
ENFORCED = {
    "any object": (None, ['{"a": [1, {"b": null}]}'], ["[]", " {}", "{} "]),
    "key order": (
        {"properties": {"b": INTEGER, "a": INTEGER}, "required": ["a"]},
        ['{"b": 1, "a": 2}', '{"a": 2}', '{"a": 2, "b": 1}'],
        ['{"b": 1, "a": 2, "b": 1}', '{"a": 2, "c": 3}', "1"],
    ),
    "layout": (
        record(a={"items": INTEGER}, b={"properties": {}}),
        [
            *(json.dumps({"a": [1, 2], "b": {}}, indent=indent) for indent in (None, 0, 2, 8, "\t")),
            '{"a":[],"b":{}}',
            '{ "a" : [ 1 , 2 ] ,\r\n\r\n"b": { } }',
        ],
        ['{"a": [1 2], "b": {}}', '{\n\n\n"a": [], "b": {}}', "{\n" + " " * 41 + '"a": [], "b": {}}'],
    ),
    "required keys keep their order": (
        record(why=STRING, answer=INTEGER),
        ['{"why": "", "answer": 1}'],
        ['{"answer": 1, "why": ""}', '{"why": "",}'],
    ),
    "more optional keys than bits": (
        {"properties": {f"k{at}": INTEGER for at in range(100)}, "maxProperties": 4},
        ['{"k70": 1, "k9": 1, "k99": 1, "k2": 1}'],
        ['{"k70": 1, "k70": 1}', '{"k99": 1, "k70": 1}', json.dumps({f"k{at}": 1 for at in range(95, 100)})],
    ),
    "counted keys": (
        {"properties": dict.fromkeys("abcd", INTEGER), "minProperties": 2, "maxProperties": 3},
        ['{"d": 1, "a": 1}', '{"b": 1, "c": 1, "a": 1}'],
        ['{"a": 1}', '{"a": 1, "b": 1, "c": 1, "d": 1}'],
    ),
    "a key that matches two patterns": (
        {"patternProperties": {"^a": {"minimum": 1}, "b$": {"maximum": 2}}, "additionalProperties": STRING},
        ['{"ab": 2, "a": 3, "b": 0, "c": ""}'],
        ['{"ab": 3}', '{"ab": 0}', '{"a": ""}', '{"c": 1}'],
    ),
    "unique labels": (
        {"items": {"enum": ["bug", "billing", "speed"]}, "uniqueItems": True},
        ["[]", '["speed", "bug", "billing"]'],
        ['["speed", "speed"]', '["bug", "speed", "bug"]', '["bug", "speed", "billing",]'],
    ),
    "unique integers": (
        {
            "items": {**INTEGER, "minimum": 1, "maximum": 64},
            "uniqueItems": True,
            "minItems": 2,
            "maxItems": 3,
        },
        ["[64, 6]", "[1, 10, 11]"],
        ["[1]", "[64, 64]", "[1, 2, 3, 4]", "[0, 1]"],
    ),
    "listed numbers": (
        {"enum": ["a", 0.3333333333333333, 10**15, 10**30, 1e-15, 2.0]},
        ['"a"', "0.3333333333333333", str(10**15), str(10**30), "1e-15", "0.000000000000001", "2", "2.0"],
        ['"b"', "0.333", str(10**15 + 1), str(10**29)],
    ),
    "exponents": ({"minimum": 0, "maximum": 2000}, ["1.5e-3", "9E+02"], ["3e3", "-1e-3"]),
    "id outside draft 4": (
        record(u={"id": "U", "type": "array", "items": {"$ref": "#"}}),
        ['{"u": [{"u": []}]}'],
        ['{"u": [[]]}'],
    ),
    "id in draft 4": (
        {
            "$schema": "http://json-schema.org/draft-04/schema#",
            **record(u={"id": "U", "type": "array", "items": {"$ref": "#"}}),
        },
        ['{"u": [[]]}'],
        ['{"u": [{"u": []}]}'],
    ),
    "negative lookahead": ({"pattern": r"^(?!x|\s*$).+$"}, ['"ax"', r'"\""'], ['"xa"', '" "']),
    "anchors in groups": ({"pattern": "(^|/)a(?:$|,)"}, ['"a"', '"b/a,c"'], ['"ba"', '"ab"']),
    "flags": ({"pattern": "^a(?i:b)c$"}, ['"aBc"'], ['"Abc"', '"abC"']),
    "negated pattern": ({**STRING, "oneOf": [{"pattern": "a"}, {"pattern": "b"}]}, ['"a"'], ['"ab"', '"c"']),
    "pydantic 2.12's Decimal": (
        {"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
        ['"12.50"', '"-.5"'],
        ['""', '"-."', '"12 euros"'],
    ),
    "pydantic 2.12's Decimal of few digits": (
        {"pattern": r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"},
        ['"12"', '"123.45"'],
        ['""', '"12 euros"', '"1234"', '"1.234"'],
    ),
    "opened": (
        {"properties": {"a": STRING}, "additionalProperties": INTEGER},
        ['{"a": "x", "ab": 1, "": 2}'],
        ['{"b": "x"}', '{"a": 1}', r'{"a": "x", "\u0061": 1}'],
    ),
    "undeclared required key": (
        {"properties": {"a": STRING}, "required": ["b"]},
        ['{"a": "", "b": [1]}'],
        ['{"a": ""}', '{"b": 1, "c": 1}'],
    ),
    "allOf": (
        {"allOf": [{"$ref": "#/$defs/a"}, record(x=record(b=INTEGER))], "$defs": {"a": record(x=DOG)}},
        ['{"x": {"kind": "dog", "b": 1}}'],
        ['{"x": {"kind": "dog", "b": 1, "c": 2}}', '{"x": {"b": 1}}'],
    ),
    "anyOf": (
        {"properties": {"id": INTEGER}, "anyOf": [CAT, DOG]},
        ['{"id": 1, "kind": "cat", "lives": 9}', '{"kind": "dog"}'],
        ['{"kind": "dog", "lives": 9}'],
    ),
    "oneOf": (
        {"properties": {"a": INTEGER, "b": INTEGER}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        ['{"a": 1}', '{"b": 1}'],
        ["{}", '{"a": 1, "b": 1}'],
    ),
    "not": ({**STRING, "not": {"enum": ["ab", ""]}}, ['"a"', '"abc"', '"b"'], ['"ab"', '""']),
    "if": (
        {**record(n=INTEGER, unit=STRING), "if": record(n={"const": 1}), "then": record(unit={"const": "m"})},
        ['{"n": 1, "unit": "m"}', '{"n": 2, "unit": "ft"}'],
        ['{"n": 1, "unit": "ft"}'],
    ),
    "dependencies": (
        {"dependencies": {"b": ["a"]}, "properties": {"a": INTEGER, "b": INTEGER}},
        ["{}", '{"a": 1, "b": 2}'],
        ['{"b": 2}'],
    ),
    "recursion": (TREE, ['{"children": [{"children": [{}]}]}'], ['{"children": [1]}']),
    "anchors and ids": (
        {
            "$id": "urn:pair",
            "items": [{"$ref": "#word"}, {"$ref": "#/definitions/a~1b%20c"}],
            "additionalItems": False,
            "definitions": {"w": {"$anchor": "word", **STRING}, "a/b c": INTEGER},
        },
        ['["", 1]'],
        ["[1]", '["", ""]', '["", 1, 1]'],
    ),
    "drafts 3 and 4": (
        {"properties": {"n": {"required": True, "minimum": 0, "exclusiveMinimum": True, "divisibleBy": 2}}},
        ['{"n": 2}'],
        ["{}", '{"n": 0}', '{"n": 3}'],
    ),
    "keys": ({"propertyNames": {"enum": ["a", "b"]}, "minProperties": 1}, ['{"b": 1}'], ["{}", '{"c": 1}']),
    "patterned keys": (
        {"properties": {"id": STRING}, "patternProperties": {"^x-": INTEGER}},
        ['{"id": "", "x-a": 1}'],
        ['{"x-a": ""}', '{"y": 1}'],
    ),
    "range": ({**INTEGER, "minimum": 1, "maximum": 5}, ["1", "5"], ["0", "6", "2025"]),
    "huge bounds": ({**NUMBER, "minimum": -(2**63), "maximum": 1.7e308}, ["-1.5", "12345678901234567"], []),
    "digits": (NUMBER, ["18446744073709551615", "1.5e-300"], ["1" * 25, "0." + "0" * 12, "1e999"]),
    "digits in a string": (STRING, [f'"{"0" * 99}"', f'"\\"1.{"9" * 99}e999"'], []),
    "escapes": (STRING, [r'"\/\\/\b\u00e9\ud83d\udc11"'], ['"\n"', '"\t"', r'"\x"', r'"\ud83d"']),
    "enum escapes": ({"enum": ["C:\\temp", '27" screen']}, [r'"C:\\temp"', r'"27\" screen"'], [r'"C:\temp"']),
    "enum of structures": ({"enum": [[1, True], {"a": None}]}, ["[1, true]", '{"a": null}'], ["[1]", "{}"]),
    "long string": ({**STRING, "maxLength": 257}, [f'"{"é" * 257}"'], [f'"{"é" * 258}"']),
    "long array": ({"type": "array", "maxItems": 300}, [str([0] * 300)], [str([0] * 301)]),
    "vast limits": (
        {"type": ["string", "array"], "maxLength": 10**12, "maxItems": 10**9},
        ['"a"', "[1]"],
        [],
    ),
    "pattern": ({"pattern": r"^ORD-\d{5}$"}, ['"ORD-00123"'], ['"ORD-123"', '"ORD-٠٠١٢٣"']),
    "excluded quote": ({"pattern": r'^[^"\\]*$'}, [r'"a\n"'], [r'"\""', r'"\\"']),
    "no keys": ({"propertyNames": False}, ["{}"], ['{"a": 1}']),
    "uri-reference": (
        {"format": "uri-reference"},
        ['"../a?b#c"', '"http://a:1/b"', '""'],
        ['"//a:b"', '"a b"'],
    ),
    "unanchored pattern": ({"pattern": "b+c"}, ['"abbcd"'], ['"acb"']),
    "ECMAScript": ({"pattern": r"^[[\w-.&&]+\<{a}[^]$"}, [r'"[&-x<{a}\n"'], ['"/<{a}x"']),
    "lookaheads": ({"pattern": r"^(?=.*\d)(?=.*[A-Z]).{3,}$"}, ['"aB1"'], ['"ab1"', '"aBc"', '"B1"']),
    "date": ({"format": "date"}, ['"2024-02-29"', '"2000-02-29"'], ['"2100-02-29"', '"0000-01-01"']),
    "time": ({"format": "date-time"}, ['"2024-04-30T23:59:59.5Z"'], ['"2024-04-30T23:59:60Z"']),
    "annotations": (
        {**INTEGER, "format": "int32", "x-guidance": 1, "$defs": {"a": {"contains": 1}}},
        ["1"],
        [],
    ),
}


def permits(grammar, text):
    """A byte at a time, since any token may end anywhere."""
    matcher = grammar.matcher.clone()
    for byte in text.encode():
        if not matcher.check([bytes([byte])])[0]:
            return False
        matcher.accept(bytes([byte]))
    assert grammar.matcher.clone().check([text.encode()]) == [True]
    return matcher.check([b""])[0]


@pytest.mark.parametrize("name", ENFORCED)
def test_what_is_enforced(name):
    schema, good, bad = ENFORCED[name]
    grammar = for_schema(schema, "field")
    assert [text for text in good + bad if permits(grammar, text)] == good
    assert relaxations(grammar) == ()


def test_bounds_hold_exactly():
    bounds = [-1.25, -1, -0.5, 0, 0.55, 1, 1.5, 10**16]
    kinds = itertools.product(["minimum", "exclusiveMinimum"], ["maximum", "exclusiveMaximum"])
    for (low, high), (lower, upper) in itertools.product(itertools.combinations(bounds, 2), kinds):
        schema = {**NUMBER, lower: low, upper: high}
        grammar, validator = for_schema(schema, "field"), jsonschema.Draft7Validator(schema)
        for value in [*bounds[:-1], -1.2, 0.5, 0.99, 10**16 + 1]:
            assert permits(grammar, str(value)) == validator.is_valid(value), (schema, value)
        assert validator.is_valid(0) or not permits(grammar, "-0")


@pytest.mark.parametrize(
    ("schema", "keyword", "good", "bad"),
    [
        ({"items": INTEGER, "uniqueItems": True}, "uniqueItems", "[1, 1]", '[""]'),
        ({"items": {"enum": list(range(65))}, "uniqueItems": True}, "uniqueItems", "[1, 1]", "[65]"),
        ({"items": INTEGER, "contains": {"const": 1}}, "contains", "[2]", '[""]'),
        ({**STRING, "format": "colour", "maxLength": 3}, "format", '"red"', '"blue"'),
        ({"pattern": "^[a-z]+(?<!x)$"}, "pattern", '"x"', '"1"'),
        ({"pattern": r"^([a-z])\1$"}, "pattern", '"ab"', '"11"'),
        ({"pattern": "(?#any)", "maxLength": 1}, "pattern", '"a"', '"ab"'),
        ({"$ref": "https://example.invalid/a.json", **STRING}, "$ref", '""', "1"),
        ({**STRING, "oneOf": [{"format": "email"}, {"pattern": "b"}]}, "oneOf", '"a@b.c"', '"c"'),
        ({**INTEGER, "not": {"multipleOf": 2}}, "not", "2", "2.5"),
        ({**INTEGER, "multipleOf": 1048576, "minimum": 1}, "multipleOf", "3", "0"),
    ],
)
def test_one_keyword_is_relaxed_and_the_rest_holds(schema, keyword, good, bad):
    grammar = for_schema(record(**{"a/b": schema}), "field")
    [sentence] = relaxations(grammar)
    assert sentence.startswith(f"{keyword} at #/properties/a~1b is not enforced: ")
    assert permits(grammar, f'{{"a/b": {good}}}')
    assert not permits(grammar, f'{{"a/b": {bad}}}')


def nested(depth, around=lambda inner: {"items": inner}):
    return functools.reduce(lambda inner, _: around(inner), range(depth), INTEGER)


def ring(size, stride):
    """No definition is far from the first, but a path through them all is long."""
    count = size * stride
    steps = {at: {"a": (at + 1) % count, "b": (at + size) % count} for at in range(count)}
    return {
        str(at): {"properties": {key: {"$ref": f"#/$defs/{to}"} for key, to in keys.items()}}
        for at, keys in steps.items()
    }


def test_what_is_within_the_limits_is_taken():
    assert permits(for_schema(nested(200), "field"), "[" * 200 + "1" + "]" * 200)
    assert permits(
        for_schema(nested(200, lambda inner: record(a=inner)), "field"), '{"a":' * 200 + "1" + "}" * 200
    )
    assert permits(for_schema({**INTEGER, "description": "あ" * 1_300_000}, "field"), "1")
    wide = for_schema(record(**{f"k{at}": INTEGER for at in range(10_000)}), "field")
    assert wide.matcher.clone().check([b'{"k0": 1, "k1": 2, "k2"', b'{"k0": 1}']) == [True, False]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("object", "must be an object"),
        (record(a={"type": "text"}), "malformed type at #/properties/a"),
        (record(a="string"), "malformed schema at #/properties/a"),
        ({"$ref": "#/$defs/missing"}, "malformed $ref at #"),
        (record(a={"pattern": "("}), "malformed pattern at #/properties/a"),
        (record(a={"minimum": "1"}), "malformed minimum at #/properties/a"),
        (record(a={**INTEGER, "minimum": 5, "maximum": 1}), "no value can meet maximum at #/properties/a"),
        (record(a={**INTEGER, "enum": ["1"]}), "no value can meet type at #/properties/a"),
        (False, "unsatisfiable"),
        ({"not": {}}, "no value can meet not at #"),
        (record(a={"enum": []}), "no value can meet enum at #/properties/a"),
        (record(a={"$ref": "#"}), "must contain another"),
        ({"type": "array", "minItems": 10**9}, "too large"),
        ({"description": "a" * 4_000_000}, "larger than 4,000,000 bytes"),
        ({"description": "あ" * 1_400_000}, "larger than 4,000,000 bytes"),
        (nested(5000), "nested more than 200 deep"),
        (nested(201), "nested more than 200 deep"),
        (nested(201, lambda inner: record(a=inner)), "nested more than 200 deep"),
        ({"$ref": "#/$defs/0", "$defs": ring(150, 20)}, "nested more than 200 deep"),
        (record(**{f"k{at}": INTEGER for at in range(20_000)}), "more than 20,000 subschemas"),
        ({"items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}, "can meet uniqueItems"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field(schema, message):
    with pytest.raises(SchemaError, match=r"^the schema in tools\[0\] ") as refusal:
        for_schema(schema, "tools[0]")
    assert message in str(refusal.value)
    assert refusal.value.field == "tools[0]"


def test_a_schema_is_compiled_and_warned_of_once():
    schema = {"title": "once", "type": "array", "uniqueItems": True}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert for_schema(schema, "field") is for_schema(dict(schema), "field")
    assert ["uniqueItems at #" in str(warning.message) for warning in caught] == [True]


def test_threads_share_a_schema():
    def text(seed):
        return random_text(random.Random(seed), for_schema(CAT, "field").matcher)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(40))) == [text(seed) for seed in range(40)]


def test_a_wide_union_of_records_stays_exact():
    branches = [record(kind={"const": number}, **{f"key{number}": STRING}) for number in range(40)]
    grammar = for_schema({"oneOf": branches}, "field")
    assert relaxations(grammar) == ()
    assert permits(grammar, '{"kind": 39, "key39": ""}')


def test_a_long_list_of_titled_constants_stays_exact():
    grammar = for_schema({"oneOf": [{"const": number, "title": "A"} for number in range(500)]}, "field")
    assert relaxations(grammar) == ()
    assert [permits(grammar, text) for text in ("499", "500")] == [True, False]


def test_random_texts_of_random_schemas_are_valid():
    checked = 0
    for seed in range(100):
        rng = random.Random(seed)
        schema = random_schema(rng)
        grammar = for_schema(schema, "field")
        validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
        for text in filter(None, (random_text(rng, grammar.matcher) for _ in range(4))):
            value = json.loads(text)
            if not relaxations(grammar):
                validator.validate(value)
                checked += 1
    assert checked > 200
