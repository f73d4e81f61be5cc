"""Finds the dates and times in a text, and reads them. Nothing depends on today's date."""

import contextlib
import datetime as dt
import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from canonical_llama._answers.mentions import Mention, Span, common_locales, overlaps

if TYPE_CHECKING:
    from babel import Locale

_FIRST_YEAR = 1969  # that two digits can stand for, as in POSIX
_MOST_GAP = 12  # characters between a date and its time, or between the two ends of a range
_NUMERIC = re.compile(
    r"(?<!\d)(?<!\d[./])(\d{4}|\d\d?)(?P<mark>[-/.])\s?(\d\d?)(?P=mark)\s?(\d{4}|\d\d?)(?![./]?\d)"
)
_EAST_ASIAN = re.compile(r"(\d{4})\s?[年년]\s?(\d\d?)\s?[月월]\s?(\d\d?)\s?[日일号]")
_DAY = r"(?<![\d:])(?P<day>\d\d?)(?!\d|:\d)(?:st|nd|rd|th|er|º)?"
_YEAR = r"(?:[\s,./-]*(?:del?\s|of\s)?['’]?(?P<year>\d{4}|(?<![\d,])(?<!, )\d\d(?!\s?[ap]\.?m))(?![:.]?\d))"
_FIRST_DAY = re.compile(rf"{_DAY}\.?\s?(?:[-–—]|to|and|until|bis|au|al)\s?(?:the\s)?\Z")
_FIRST_HOUR = re.compile(r"(?<![\d:.])(?P<hour>1[0-2]|[1-9])\s?(?:[-–—]|to|and|until)\s?\Z")
_TIME = re.compile(
    r"""(?<![\d:.])(?P<hour>\d\d?)
    (?: [:h](?P<minute>\d\d) (?: :(?P<second>\d\d) (?:\.(?P<fraction>\d{1,9}))? )? (?!\d)
      | (?:\.(?P<dotted>\d\d))? (?=\s?(?:[ap]\.?m|o['’]clock|uhr|h)\b) )
    (?:\s?(?P<half>[ap])(?:m\b|\.m\b\.?) | \s?(?:o['’]clock|uhr|h)\b)?
    (?P<zone>Z\b | \s?(?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?\b | (?(second)\s?[+-]\d\d:?\d\d\b(?!:)|(?!)))?
    | \b(?P<word>noon|midday|midnight)\b""",
    re.IGNORECASE | re.VERBOSE,
)


def _date(year: str, month: str | int, day: str) -> dt.date | None:
    full_year = int(year) if len(year) == 4 else _FIRST_YEAR + (int(year) - _FIRST_YEAR) % 100
    with contextlib.suppress(ValueError):
        return dt.date(full_year, int(month), int(day))
    return None


def _readings(first: str, second: str, third: str) -> dict[str, dt.date]:
    """By the order of day, month and year that gives each."""
    parts = {"dMy": (third, second, first), "Mdy": (third, first, second), "yMd": (first, second, third)}
    return {order: date for order, each in parts.items() if len(each[0]) > 1 and (date := _date(*each))}


def _in_digits(text: str, locale: "Locale | None") -> Iterator[Mention]:
    found = {match.span(): _readings(*match.group(1, 3, 4)) for match in _NUMERIC.finditer(text)}
    own_order = (
        "".join(dict.fromkeys(re.findall("[dMy]", locale.date_formats["short"].pattern))) if locale else ""
    )
    for readings in found.values():
        if len(readings) > 1 and own_order != "yMd":  # elsewhere, a year that comes first has four digits
            readings.pop("yMd", None)
    shown = {order for readings in found.values() if len(readings) == 1 for order in readings}
    for span, readings in found.items():
        orders = [own_order] if own_order in readings else sorted(shown & readings.keys()) or list(readings)
        if orders:
            yield Mention(span, tuple(dict.fromkeys(readings[order] for order in orders)))
    for match in _EAST_ASIAN.finditer(text):
        if date := _date(*match.groups()):
            yield Mention(match.span(), (date,))


@functools.cache
def _months(locale: "Locale | None") -> dict[str, int]:
    """Each name and abbreviation. Where languages differ, the locale's holds, and then the earlier one's."""
    return {
        name.casefold().rstrip(".").removeprefix("de "): number
        for each in [*reversed(common_locales()), *([locale] if locale else [])]
        for context in ("format", "stand-alone")
        for width in ("abbreviated", "wide")
        for number, name in each.months[context][width].items()
        if not re.search(r"\d", name)
    }


@functools.cache
def _named_patterns(locale: "Locale | None") -> list[re.Pattern[str]]:
    names = "|".join(map(re.escape, sorted(_months(locale), key=len, reverse=True)))
    month = rf"(?<![^\W\d])ב?(?P<month>{names})(?![^\W\d])"  # Hebrew joins "in" to the name
    day_first = rf"{_DAY}[\s./-]*(?:(?:day\s)?of\s|de\s)?{month}{_YEAR}?"
    month_first = rf"{month}[\s./-]*(?:the\s)?{_DAY}(?:\s?[-–—]\s?(?P<last>\d\d?)(?=,? \d{{4}}))?{_YEAR}?"
    year_first = rf"(?<!\d)(?P<year>\d{{4}})[\s./-]+{month}[\s./-]+{_DAY}"
    return [re.compile(pattern, re.IGNORECASE) for pattern in (day_first, month_first, year_first)]


def _with_names(text: str, locale: "Locale | None") -> Iterator[Mention]:
    """The start of a range, as in "3 to 5 March 2027", takes what it lacks from the end.

    Any other date without a year has no reading.
    """
    matches = [match for pattern in _named_patterns(locale) for match in pattern.finditer(text)]
    dated: dict[Span, dt.date] = {}
    for match in sorted(matches, key=lambda match: (-len(match["year"] or ""), -match.start())):
        month, year = _months(locale).get(match["month"].casefold(), 0), match["year"]
        if overlaps(match.span("month"), dated):
            continue
        if not year:
            ends = (date for span, date in dated.items() if 0 < span[0] - match.end() <= _MOST_GAP)
            if not (end := next(ends, None)):
                yield Mention(match.span(), ())
                continue
            year = str(end.year - 1 if month > end.month else end.year)
        days = {match.span(): match["day"]}
        if last := match.groupdict().get("last"):
            days = {(match.start(), match.end("day")): match["day"], (match.start("last"), match.end()): last}
        elif match.start() == match.start("day"):
            first = _FIRST_DAY.search(text, max(match.start() - 2 * _MOST_GAP, 0), match.start())
            if first and int(first["day"]) < int(match["day"]):
                days[first.span("day")] = first["day"]
        dated |= {span: date for span, day in days.items() if (date := _date(year, month, day))}
    yield from (Mention(span, (date,)) for span, date in dated.items())


def find_dates(text: str, locale: "Locale | None" = None) -> list[Mention]:
    """A date such as "03/04/26" goes by the locale, or by the text's other dates, or has both readings."""
    return sorted([*_in_digits(text, locale), *_with_names(text, locale)], key=lambda mention: mention.span)


def _zone(written: str | None) -> dt.timezone | None:
    if not written:
        return None
    if not (offset := re.search(r"([+-])(\d\d?):?(\d\d)?$", written)):
        return dt.timezone.utc
    ahead = dt.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
    return dt.timezone(ahead if offset[1] == "+" else -ahead)


def _time(match: re.Match[str]) -> dt.time:
    if word := match["word"]:
        return dt.time(0 if word.lower() == "midnight" else 12)
    hour, minute = int(match["hour"]), int(match["minute"] or match["dotted"] or 0)
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"].lower() == "p" else 0)
    microsecond = int((match["fraction"] or "").ljust(6, "0")[:6])
    return dt.time(hour, minute, int(match["second"] or 0), microsecond, _zone(match["zone"]))


def find_times(text: str) -> list[Mention]:
    """A time has a zone only if the text gives its offset. In "2 to 4 pm", the first hour is read too."""
    found = []
    for match in _TIME.finditer(text):
        with contextlib.suppress(ValueError):  # such as 25:61
            time = _time(match)
            first = _FIRST_HOUR.search(text, max(match.start() - _MOST_GAP, 0), match.start())
            if first and match["half"]:
                hours = (time.hour - int(first["hour"])) % 12
                found.append(Mention(first.span("hour"), (time.replace((time.hour - hours) % 24, 0, 0),)))
            found.append(Mention(match.span(), (time,)))
    return found


def find_datetimes(text: str, locale: "Locale | None" = None) -> list[Mention]:
    """Each date with the time that stands beside it. A date that has none stands for its midnight."""
    dates, times, found = find_dates(text, locale), find_times(text), []

    def gap(first: Span, second: Span) -> int:
        return max(first[0] - second[1], second[0] - first[1])

    for date in dates:
        beside = [
            time
            for time in times
            if 0 <= gap(date.span, time.span) <= 2 * _MOST_GAP
            and gap(date.span, time.span) <= min(gap(other.span, time.span) for other in dates) + _MOST_GAP
        ]
        for time in beside or [Mention(date.span, (dt.time(),))]:
            span = min(date.span[0], time.span[0]), max(date.span[1], time.span[1])
            found.append(
                Mention(span, tuple(dt.datetime.combine(day, *time.readings) for day in date.readings))
            )
    return found
