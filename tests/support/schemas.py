"""Random JSON schemas and values, and random texts that a schema's grammar permits."""

from canonical_llama._grammars.grammar import SchemaError, for_schema

KEYS = ["a", "ab", "é", 'q"', "/~"]
SIMPLE = [None, True, False, 0, 1, -3, 2.5, 12, "", "a", "ab", "7", "C:\\temp", '27" screen', "a\n🐑"]
PATTERNS = [
    "a",
    "^a",
    "b$",
    r"^\d{1,3}$",
    "^[a-c]*$",
    r"^[\w.-]+$",
    "^(ab|é)+$",
    '^[^"a]*$',
    r"^(?=.*a)\S{1,3}$",
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.randrange(6 if depth else 4)
    if kind < 4:
        return rng.choice(SIMPLE)
    members = {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(3))}
    return members if kind == 4 else list(members.values())


def _schema(rng, depth):
    def some(choices, most):
        return rng.sample(choices, rng.randint(1, most))

    def inner():
        return rng.choice([True, False]) if rng.random() < 0.06 else _schema(rng, depth - 1)

    def several():
        return [inner() for _ in range(rng.randint(2, 3))]

    def count():
        return rng.randrange(4)

    def bound():
        return rng.choice([-10, -0.5, 0, 1, 2.5, 12, 1000])

    kinds = {
        "number": {
            **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound),
            "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        },
        "string": {
            **dict.fromkeys(["minLength", "maxLength"], count),
            "pattern": lambda: rng.choice(PATTERNS),
            "format": lambda: rng.choice(["date", "uuid", "ipv4"]),
        },
        "array": {
            **dict.fromkeys(["minItems", "maxItems"], count),
            "uniqueItems": lambda: True,
            **({"items": inner, "prefixItems": several} if depth else {}),
        },
        "object": {
            **dict.fromkeys(["minProperties", "maxProperties"], count),
            "required": lambda: some(KEYS, 2),
            "dependentRequired": lambda: {rng.choice(KEYS): some(KEYS, 1)},
        },
    }
    kinds["integer"] = kinds["number"]
    anywhere = {
        "enum": lambda: [random_value(rng, 1) for _ in range(rng.randint(1, 5))],
        "type": lambda: some(TYPES, 3),
        "$ref": lambda: "#/$defs/tree",
    }
    if depth:
        kinds["object"] |= {
            "additionalProperties": inner,
            "patternProperties": lambda: {pattern: inner() for pattern in some(PATTERNS[:4], 2)},
            "propertyNames": lambda: rng.choice(
                [{"enum": some(KEYS, 3)}, {"pattern": "^a"}, {"maxLength": 1}]
            ),
            "dependentSchemas": lambda: {rng.choice(KEYS): inner()},
        }
        anywhere |= dict.fromkeys(["allOf", "anyOf", "oneOf"], several) | {"not": inner, "if": inner}
    name = rng.choice([*TYPES, "object", "object"])
    schema = {"type": name} if rng.random() < 0.7 else {}
    if name == "object" and depth and rng.random() < 0.8:
        schema["properties"] = {key: inner() for key in some(KEYS, 3)}
    schema |= {keyword: make() for keyword, make in kinds.get(name, {}).items() if rng.random() < 0.25}
    schema |= {keyword: make() for keyword, make in anywhere.items() if rng.random() < 0.07}
    return schema | ({"then": inner(), "else": inner()} if "if" in schema else {})


def random_schema(rng):
    """One that some value meets."""
    while True:
        tree = {"properties": {"a": _schema_without_reference(rng), "ab": {"$ref": "#/$defs/tree"}}}
        schema = {**_schema(rng, 2), "$defs": {"tree": tree}}
        try:
            for_schema(schema, "field")
            return schema
        except SchemaError as error:
            assert "unsatisfiable" in str(error), schema


def _schema_without_reference(rng):
    return {keyword: value for keyword, value in _schema(rng, 0).items() if keyword != "$ref"}


def random_text(rng, matcher, most=300):
    """None if it grew too long. It must never reach a place with no way on."""
    matcher, text = matcher.clone(), b""
    while len(text) < most:
        forced, following, can_end = matcher.look(b"")
        ways = [forced] if forced else [bytes([byte]) for byte in following] + [b""] * can_end
        ways = [way for way, permitted in zip(ways, matcher.check(ways), strict=True) if permitted]
        assert ways, text
        likely = [way for way in ways if way in b'"]},ab1']
        if not (step := rng.choice(likely if likely and rng.random() < 0.7 else ways)):
            return text.decode()
        matcher.accept(step)
        text += step
    return None


def record(**fields):
    """The schema of an object that has all of these fields."""
    return {"type": "object", "properties": fields, "required": list(fields)}
