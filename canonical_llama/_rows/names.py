"""Names of columns, in which case and spacing make no difference."""

from collections.abc import Iterable
from itertools import count


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def named(name: str, columns: Iterable[str]) -> str | None:
    """The column that has this name. An exact match comes first."""
    alike = [column for column in columns if folded(column) == folded(name)]
    return name if name in alike else next(iter(alike), None)


def unique(names: Iterable[str]) -> dict[str, str]:
    """Each name, under a key of its own."""
    keys: dict[str, str] = {}
    for name in names:
        keys[next(key for n in count(1) if (key := f"{name}_{n}" if n > 1 else name) not in keys)] = name
    return keys
