"""What a required field gets when the text has nothing that meets its schema. Its probability is 0."""

import json
import random
from typing import Any

from canonical_llama._answers.fields import FieldSpec

_OBVIOUS = (
    0,
    "",
    "1970-01-01",
    "00:00:00",
    "1970-01-01T00:00:00",
    "unknown@example.com",
    "https://example.com",
)
_MOST_BYTES = 10_000


def placeholder(spec: FieldSpec) -> Any:
    """A plain JSON value that meets the schema, and is seldom mistaken for a real one."""
    for value in (*_OBVIOUS, *spec.options):
        if spec.permits(value):
            return value
    matcher, written, chance = spec.matcher.clone(), b"", random.Random(0)
    while len(written) < _MOST_BYTES:
        forced, following, can_end = matcher.look(b"")
        written += forced
        if can_end:
            return json.loads(written)
        # Always taking the first byte would never get to the end of a pattern such as "a+b".
        plain = bytes(
            byte for byte in following if chr(byte).isprintable() and byte < 128 and byte != ord("\\")
        )
        step = b'"' if b'"' in following else bytes([chance.choice(plain or following)])
        matcher.accept(forced + step)
        written += step
    raise ValueError("the text has no value that meets a required field's schema")
