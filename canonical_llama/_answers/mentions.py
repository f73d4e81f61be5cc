"""What the readers of numbers and dates have in common."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from babel import Locale

Span = tuple[int, int]

_COMMON_LOCALES = (
    "en en_GB en_IN de fr es it pt nl sv da nb fi pl cs hu ro el ru uk tr ar he hi id ms zh ja ko"
)


class Mention(NamedTuple):
    """Words of a text that give a value. It has several `readings` if the text does not say which is meant.

    It has none if the text leaves out a part, such as a date's year.
    """

    span: Span
    readings: tuple[Any, ...]


def overlaps(span: Span, others: Iterable[Span]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)


def parse_locale(name: str | None) -> "Locale | None":
    if name is None:
        return None
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(str(name).replace("-", "_"))
    except (UnknownLocaleError, ValueError):
        raise ValueError(f"the locale {name!r} is unknown; give one such as en_GB, en_US or de_DE") from None


@functools.cache
def common_locales() -> list["Locale"]:
    """Those whose words for months and millions are known without being asked for. English comes first."""
    from babel import Locale

    return [Locale.parse(name) for name in _COMMON_LOCALES.split()]
