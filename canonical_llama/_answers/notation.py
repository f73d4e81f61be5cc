"""How values and records are written for the model."""

import json
from collections.abc import Sequence
from typing import Any

ABSENT = "none"


def shown(value: Any) -> str:
    """A plain JSON value, on one line."""
    if value is None or isinstance(value, bool):
        return {None: ABSENT, True: "yes", False: "no"}[value]
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def names(options: Sequence[Any]) -> list[str]:
    """In plain words, which a model knows better than identifiers, unless two would then be alike."""
    for spelled in ([shown(each).replace("_", " ").strip() for each in options], list(map(shown, options))):
        if all(spelled) and len(set(spelled)) == len(spelled):
            return spelled
    return list(map(repr, options))
