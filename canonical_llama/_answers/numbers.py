"""Finds the numbers in a text, and reads each as a `Decimal`."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from canonical_llama._answers.mentions import Mention, Span, common_locales, overlaps

if TYPE_CHECKING:
    from babel import Locale

CURRENCY = "[$¢-¥฿\u20a0-\u20c0]"
_LONGEST = 40  # characters; a longer figure is a code, not a number
# Other marks for the same purposes, each replaced by one character so that spans hold.
_PLAIN_MARKS = str.maketrans("\u00a0\u202f\u2009’٬٫−", "'''''.-")
_FIGURE = re.compile(r"\d+(?:[.,']\d+)*(?:[eE][+-]\d\d?\b)?|(?<![\w.])\.\d+")
_SPACED_FIGURE = re.compile(r"(?<![\d.,/:])[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?(?![.,]?\d)")
_FRACTION = re.compile(r"(?<![\d/.,])(?:(\d{1,3}) ?)??(?:(?<!\d)([1-9])/([1-9]\d?)(?![\d/])|([¼-¾⅐-⅞]))")
_SIGN = re.compile(rf"(?<![\w)%-])[-–](?:{CURRENCY}|[A-Z]{{2,3}} ?)?\Z")
_PRICE = re.compile(rf"(?:{CURRENCY}|\b[A-Z]{{3}}) ?\Z")
# After a bare number these are units, as in "5m of rope".
_PRICE_SCALES = {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9, "tn": 12}


class _Word(NamedTuple):
    """A token as text2num takes it."""

    match: re.Match[str]

    def text(self) -> str:
        return self.match[0]

    def nt_separated(self, previous: object) -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return self.match[0].lower() == "o"  # which it would take for zero


def _readings(figure: str) -> dict[str, Decimal]:
    """The figure's value if the decimal mark is a point, and if it is a comma, where that makes sense."""
    readings = {}
    for mark, other in (".,", ",."):
        grouped = rf"(?!0)\d{{1,3}}(?:[{other}' ]\d{{2,3}})*[{other}' ]\d{{3}}"  # India has groups of two
        if re.fullmatch(rf"(?:\d*|{grouped})(?:[{mark}]\d+)?(?:[eE].+)?", figure):
            readings[mark] = Decimal(re.sub(f"[{other}' ]", "", figure).replace(mark, "."))
    return readings


def _figures(text: str) -> Iterator[Span]:
    """A space may group digits or part two numbers, so "2 100.00" gives three figures."""
    whole = []
    for match in _SPACED_FIGURE.finditer(text):
        yield match.span()
        is_in_a_table = re.match(r" \d", text[match.end() : match.end() + 2])
        if "," in match[0] and not is_in_a_table:
            whole.append(match.span())
    for match in _FIGURE.finditer(text):
        if len(match[0]) > _LONGEST or overlaps(match.span(), whole):
            continue
        if _readings(match[0]):
            yield match.span()
        else:  # as in "2,3,4" or "16.06.2018"
            yield from (digits.span() for digits in re.compile(r"\d+").finditer(text, *match.span()))


@functools.cache
def _scales(locale: "Locale | None") -> dict[str, int]:
    """Words such as "million", each with its power of ten."""
    scales = {"hundred": 2, "mio": 6, "mrd": 9}
    own = [common_locales()[0], *([locale] if locale else [])]
    for each in [*common_locales(), *own]:
        for length, plurals in each.compact_decimal_formats.items():
            for size, form in (pair for forms in plurals.values() for pair in forms.items()):
                word = " ".join(re.sub(r"[0'.]", "", form.pattern).casefold().split())
                power = len(size) - form.pattern.count("0")
                # Other languages' short words may mean something else here: "bin" is Turkish for 1,000.
                is_safe = each in own or (length == "long" and power > 3)
                if is_safe and form.pattern.startswith("0") and (len(word) > 2 or not word.isascii()):
                    scales[word] = power
    return scales


@functools.cache
def _scale_pattern(locale: "Locale | None") -> re.Pattern[str]:
    words = sorted([*_scales(locale), *_PRICE_SCALES], key=len, reverse=True)
    return re.compile(rf"[ ']?({'|'.join(map(re.escape, words))})(?![a-zà-ÿа-я])", re.IGNORECASE)


def _in_context(text: str, span: Span, values: list[Decimal], locale: "Locale | None") -> Mention:
    """With the sign before the figure, and the word such as "million" after it."""
    start, end = span
    if scale := _scale_pattern(locale).match(text, end):
        word = scale[1].casefold()
        is_price = scale[0] == "k" or _PRICE.search(text, max(start - 4, 0), start)
        if power := _scales(locale).get(word) or (is_price and _PRICE_SCALES.get(word)):
            values, end = [Decimal(f"{value.scaleb(power):f}") for value in values], scale.end()
    if sign := _SIGN.search(text, max(start - 5, 0), start):
        values, start = [value.copy_negate() for value in values], sign.start()
    elif re.fullmatch(r"[.,]\d\d-\s?", text[max(end - 3, 0) : end + 2]):  # Tills print "4.20-".
        values, end = [value.copy_negate() for value in values], end + 1
    return Mention((start, end), tuple(values))


def _in_digits(text: str, locale: "Locale | None") -> Iterator[Mention]:
    from babel.numbers import get_decimal_symbol

    figures = {span: _readings(text[slice(*span)]) for span in _figures(text)}
    marks = {mark for readings in figures.values() if len(readings) == 1 for mark in readings}
    if locale:
        marks = {get_decimal_symbol(locale)}
    for span, readings in figures.items():
        fitting = [value for mark, value in readings.items() if mark in marks] or readings.values()
        if fitting:
            yield _in_context(text, span, list(dict.fromkeys(fitting)), locale)


def _fractions(text: str) -> Iterator[Mention]:
    for match in _FRACTION.finditer(text):
        whole, above, below, symbol = match.groups()
        part = unicodedata.numeric(symbol) if symbol else int(above) / int(below)
        if part < 1:
            yield Mention(match.span(), (Decimal(str(round(int(whole or 0) + part, 6))),))


def _in_words(text: str, locale: "Locale | None") -> Iterator[Mention]:
    from text_to_num import find_numbers as find_number_words  # type: ignore[import-untyped]

    words = [_Word(match) for match in re.finditer(r"[^\W\d_]+(?:-[^\W\d_]+)*|\S", text)]
    for language in dict.fromkeys(["en", locale.language if locale else "en"]):
        with contextlib.suppress(ValueError):  # text2num knows only some languages
            for found in find_number_words(words, language, 0):
                span = words[found.start].match.start(), words[found.end - 1].match.end()
                if not found.is_ordinal:
                    yield Mention(span, (Decimal(found.text.replace(",", ".")),))


def find_numbers(text: str, locale: "Locale | None" = None) -> list[Mention]:
    """A figure such as "1.250" goes by the locale, or by the text's other figures, or has both readings."""
    plain = text.translate(_PLAIN_MARKS)
    found = [*_in_digits(plain, locale), *_fractions(plain)]
    spans = [mention.span for mention in found]
    return sorted(
        found + [mention for mention in _in_words(text, locale) if not overlaps(mention.span, spans)]
    )
