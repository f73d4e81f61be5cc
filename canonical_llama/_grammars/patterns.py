"""A schema's patterns and formats, in the dialect of Rust's regular expressions, which llguidance reads."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from canonical_llama._grammars.matcher import Matcher

_ESCAPE = r"\\(?:[pPxu]\{[^}]*\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<\w+>|.)"
_TOKEN = re.compile(
    rf"{_ESCAPE}|\[\^?(?:\[:\w+:\]|\\.|[^\]\\])*\]|\(\?(?:<?[=!]|P?<\w+>|:)|\{{\d+(?:,\d*)?\}}|.", re.DOTALL
)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|\[:\w+:\]|.", re.DOTALL)
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_ANY = r"[\s\S]"
_RESPELLED = {
    ".": r"[^\n\r]",
    r"\S": r"[^\s\x1c-\x1f\x{feff}]",  # what ECMAScript, Python and Rust agree on
    r"\Z": "$",
    "[^]": _ANY,
    "[]": r"[^\s\S]",
    "{": r"\{",
    "}": r"\}",
}


class Pattern(NamedTuple):
    text: str
    keyword: str = "pattern"  # or "format", for one that llguidance knows by name
    lack: str = ""  # why the text lets more through than the schema's own

    def matches(self, string: str) -> bool:
        return _matcher(self).matches(string)


@functools.lru_cache(maxsize=256)
def _matcher(pattern: Pattern) -> Matcher:
    return Matcher.compiled({"type": "string", pattern.keyword: pattern.text})


def _escape(token: str) -> str:
    """ECMAScript lets a backslash stand before any character."""
    if len(token) == 3 and token[1] == "c":
        return rf"\x{ord(token[2]) % 32:02x}"
    if len(token) > 2 or token[1] in "dDwWsSfnrtvpP":
        return token
    return r"\x00" if token[1] == "0" else literal(token[1])


def literal(text: str) -> str:
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


def _class(token: str) -> str:
    """In Rust, `[`, `&&`, `--` and `~~` have a meaning inside a class."""
    opener = "[^" if token.startswith("[^") else "["
    parts = _CLASS_TOKEN.findall(token[len(opener) : -1])
    written, may_span = [], False  # whether a hyphen here would make a range
    for part, following in zip(parts, [*parts[1:], ""], strict=False):
        if part == "-" and may_span and following and not _is_set(following):
            written.append("-")
            may_span = False
            continue
        may_span = not _is_set(part) and written[-1:] != ["-"]
        part = r"\x08" if part == r"\b" else part
        written.append(_escape(part) if part[0] == "\\" else part if _is_set(part) else literal(part))
    return _without_nul(f"{opener}{''.join(written)}]")


def _without_nul(characters: str) -> str:
    """llguidance lets a quote and a backslash into any class that has all the control characters."""
    return rf"[{characters}&&[^\x00]]"


def _is_set(part: str) -> bool:
    return bool(re.match(r"\\[dDwWsSpP]|\[:", part))


def _group_end(tokens: list[str], start: int) -> int:
    depth = 0
    for at in range(start, len(tokens)):
        depth += tokens[at].startswith("(") - (tokens[at] == ")")
        if not depth:
            return at
    return len(tokens)


def _translated(tokens: list[str]) -> Pattern:
    """What cannot be matched is left out, so that the rest still holds."""
    written, lack, at = [], "", 0
    while at < len(tokens):
        token = tokens[at]
        if token in _LOOKAROUNDS:
            token, lack, at = "(?:)", "it has a lookaround", _group_end(tokens, at)
        elif token in (r"\b", r"\B"):
            token, lack = "(?:)", "it has a word boundary"
        elif re.match(r"\\(?:[1-9]|k<)", token):
            token, lack = f"(?:{_ANY}*)", "it has a backreference"
        elif token in _RESPELLED:
            token = _RESPELLED[token]
        elif token.startswith("(?"):
            token = "(?:"
        elif len(token) > 1 and token[0] == "[":
            token = _class(token)
        elif len(token) > 1 and token[0] == "\\" and token not in (r"\A", r"\z"):
            token = _escape(token)
        written.append(token)
        at += 1
    return Pattern("".join(written), lack=lack)


def translate(text: str, *, apart: bool = True) -> list[Pattern]:
    """Patterns that a string must all match. With `apart`, each leading lookahead becomes one of its own."""
    tokens, parts = _TOKEN.findall(text), []
    while apart and tokens[:2] == ["^", "(?="] and not _has_branches(tokens):
        end = _group_end(tokens, 1)
        parts.append(["^", "(?:", *tokens[2 : end + 1]])
        del tokens[1 : end + 1]
    patterns = [_translated(part) for part in [*parts, tokens]]
    try:
        for pattern in patterns:
            _matcher(pattern)
    except ValueError:
        return [Pattern("", lack="llguidance cannot compile it")]
    return patterns


def _has_branches(tokens: list[str]) -> bool:
    at = 0
    while at < len(tokens) and tokens[at] != "|":
        at = _group_end(tokens, at) + 1
    return at < len(tokens)


def other_than(strings: Iterable[str]) -> Pattern:
    """Any other string stops short of them, or leaves them at some character."""
    excluded = set(strings)
    following = dict.fromkeys(excluded, "")
    for start in sorted({string[: size + 1] for string in excluded for size in range(len(string))}):
        following[start[:-1]] = following.get(start[:-1], "") + start[-1]
    ways = [
        literal(start)
        + (f"(?:{_without_nul(f'[^{literal(known)}]')}{_ANY}*)" if known else f"(?:{_ANY}+)")
        + "?" * (start not in excluded)
        for start, known in sorted(following.items())
    ]
    return Pattern(f"^(?:{'|'.join(ways)})$")


# llguidance's own dates and times allow the year 0, any 29 February and a 61st second, which parsers refuse.
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DATE = (
    r"(?:(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-"
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    rf"|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
)
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?(?:[zZ]|[+-]{_CLOCK})"
_HEX = "[0-9a-fA-F]"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"
_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]*:"
_URI_PART = rf"(?:[\w.~!$&'()*+,;=-]|%{_HEX}{{2}})"
_SEGMENT = f"(?:{_URI_PART}|[:@])"
_SEGMENTS = f"(?:/{_SEGMENT}*)*"
_SPELLED_OUT = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    **{
        f"uuid{version}": f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}"
        for version in range(1, 9)
    },
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d*)(?:#|{_POINTER})",
    "uri-reference": (
        rf"(?:(?:{_SCHEME})?//(?:(?:{_URI_PART}|:)*@)?{_URI_PART}*(?::\d*)?{_SEGMENTS}"  # with a host
        rf"|(?:{_SCHEME}/?|/)(?:{_SEGMENT}+{_SEGMENTS})?|(?:(?:{_URI_PART}|@)+{_SEGMENTS})?)"
        rf"(?:\?(?:{_SEGMENT}|[/?])*)?(?:#(?:{_SEGMENT}|[/?])*)?"
    ),
}
FORMATS = {
    **{name: Pattern(name, "format") for name in ("duration", "email", "hostname", "ipv4", "ipv6", "uri")},
    **{name: Pattern(f"^{text}$") for name, text in _SPELLED_OUT.items()},
}
