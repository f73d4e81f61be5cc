"""Regular expressions as terminals of llguidance's Lark, whose `&` and `~` also serve for lookaheads."""

import functools
import itertools
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from canonical_llama._grammars.matcher import of_terminal

_ESCAPE = r"\\(?:[pPxu]\{[^}]*\}|[pP]\w|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<\w+>|.)"
_REPEAT = r"(?:[*+?]|\{(?:\d+,?\d*|,\d+)\})\??"
_OPENER = r"\(\?(?:<?[=!]|P?<\w+>|[imsu]*[:)])"
_TOKEN = re.compile(rf"{_ESCAPE}|\[\^?(?:\[:\w+:\]|\\.|[^\]\\])*\]|{_OPENER}|{_REPEAT}|.", re.DOTALL)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|\[:\w+:\]|.", re.DOTALL)
_STARTS, _ENDS, _LOOKAHEADS = ("^", r"\A"), ("$", r"\Z", r"\z"), ("(?=", "(?!")
_ASSERTIONS = (*_STARTS, *_ENDS, *_LOOKAHEADS)
_LACKS = {
    **dict.fromkeys(_ASSERTIONS, "it repeats an anchor or a lookahead"),
    **dict.fromkeys(("(?<=", "(?<!"), "it has a lookbehind"),
    **dict.fromkeys((r"\b", r"\B"), "it has a word boundary"),
}
_ANY, _NONE = r"[\s\S]", r"[^\s\S]"
# What ECMAScript, Python and Rust agree on. In bare text, a word has the letters of any script.
_SETS = {r"\d": "[0-9]", r"\D": r"[^\d]", r"\w": "[0-9A-Za-z_]", r"\W": r"[^\w\p{N}]"}
_SETS |= {r"\S": r"[^\s\x1c-\x1f\x{feff}]"}
_BARE_SETS = _SETS | {r"\w": r"[\p{L}\p{N}_]"}
UNESCAPED = r'[^"\\\x00-\x1f]'
_ESCAPED = {each: json.dumps(each)[2:-1].replace("\\", r"\\") for each in ['"', "\\", *map(chr, range(32))]}
CHARACTER = rf"(?:{UNESCAPED}|\\(?:{'|'.join(_ESCAPED.values())}))"  # as `json.dumps` writes one
_LONGEST_TERMINAL = 1_000_000


class Pattern(NamedTuple):
    terminal: str  # for the text between a string's quotes
    lack: str = ""  # why it lets more through than the schema's own
    text: str = ""  # as the schema has it

    def matches(self, string: str) -> bool:
        return of_terminal(self.terminal).matches(json.dumps(string, ensure_ascii=False)[1:-1].encode())

    def negated(self) -> "Pattern":
        return Pattern(f"(/{CHARACTER}*/ & ~{self.terminal})")


class _Item(NamedTuple):
    token: str  # a character, class, anchor or a group's opener
    flags: str = ""
    branches: "list[list[_Item]] | None" = None
    repeat: str = ""

    def holds(self, tokens: tuple[str, ...]) -> bool:
        inner = (item for branch in self.branches or () for item in branch)
        return self.token in tokens or any(item.holds(tokens) for item in inner)


def _escape(token: str, sets: dict[str, str]) -> str:
    """ECMAScript lets a backslash stand before any character."""
    if len(token) == 3 and token[1] == "c":
        return rf"\x{ord(token[2]) % 32:02x}"
    if len(token) > 2 or token[1] in "dDwWsSfnrtvpP":
        return sets.get(token, token)
    return r"\x00" if token[1] == "0" else _literal(token[1])


def _literal(text: str) -> str:
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


def _class(token: str, sets: dict[str, str]) -> str:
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
        written.append(_escape(part, sets) if part[0] == "\\" else part if _is_set(part) else _literal(part))
    return f"{opener}{''.join(written)}]"


def _is_set(part: str) -> bool:
    return bool(re.match(r"\\[dDwWsSpP]|\[:", part))


class Translation:
    """Of a pattern over the text of a JSON string, or with `bare` over plain text. It raises ValueError."""

    def __init__(self, text: str, *, bare: bool = False) -> None:
        self.lack = ""  # what cannot be matched is left out, so that the rest still holds
        self._bare, self._tokens = bare, iter([*_TOKEN.findall(text), ")"])
        whole = [_Item("(", branches=self._branches(""))]
        if next(self._tokens, None):
            raise ValueError("a parenthesis closes nothing")
        self._any = _ANY if bare else CHARACTER
        self.terminal = self._then(whole, '""' if bare else f"/{CHARACTER}*/", at_start=True)
        if not bare:  # a schema's pattern may match anywhere
            later = self._then(whole, f"/{CHARACTER}*/", at_start=False)
            self.terminal = f"({self.terminal} | /{CHARACTER}+/ {later})"
        of_terminal(self.terminal)

    def _branches(self, flags: str) -> list[list[_Item]]:
        branches: list[list[_Item]] = [[]]
        for token in self._tokens:
            items = branches[-1]
            if token == ")":
                return branches
            if token == "|":
                branches.append([])
            elif token == "[" or token == "\\" or (re.fullmatch(_REPEAT, token) and not items):
                raise ValueError(f"{token} is out of place")
            elif re.fullmatch(_REPEAT, token):
                last = _Item("(", flags, [items[-1:]]) if items[-1].repeat else items[-1]
                items[-1] = last._replace(repeat=token[0] + token[1:].removesuffix("?"))
            elif re.fullmatch(r"\(\?\w+\)", token):
                flags += token[2:-1]
            else:
                inner = flags + token[2:-1] * token.endswith(":")
                items.append(_Item(token, flags, self._branches(inner) if token[0] == "(" else None))
        raise ValueError("a parenthesis is not closed")

    def _then(self, items: list[_Item], rest: str, at_start: bool) -> str:
        """A terminal for the items and all the text after them, which is `rest`."""
        special = (at for at, item in enumerate(items) if item.repeat in "?" and item.holds(_ASSERTIONS))
        count = next(special, len(items))
        if count:
            plain, items = f"/{''.join(map(self._regex, items[:count]))}/", items[count:]
            if at_start and any(item.holds(_STARTS) for item in items):
                empty, other = (self._then(items, rest, each) for each in (True, False))
                return f'(("" & {plain}) {empty} | (~"" & {plain}) {other})'
            return f"{plain} {self._then(items, rest, False)}"
        if not items:
            return rest
        item, *after = items
        if item.token in _STARTS and not (at_start or item.repeat):
            return f"/{_NONE}/"
        branches = [[item._replace(repeat="")], []] if item.repeat else item.branches or [[]]
        if item.token in _LOOKAHEADS and not item.repeat:
            ahead = " | ".join(self._then(each, f"/{self._any}*/", at_start) for each in branches)
            return f"({'~' * (item.token == '(?!')}({ahead}) & ({self._then(after, rest, at_start)}))"
        ways = " | ".join(self._then(each + after, rest, at_start) for each in branches)
        if len(ways) > _LONGEST_TERMINAL:
            raise ValueError("it has too many ways to begin and end")
        return f'("" & ({ways}))' if item.token in _ENDS and not item.repeat else f"({ways})"

    def _regex(self, item: _Item) -> str:
        if item.token in _LACKS:
            self.lack = _LACKS[item.token]
            return "(?:)"
        if re.match(r"\\(?:[1-9]|k<)", item.token):
            self.lack = "it has a backreference"
            return f"{self._any}*"
        ways = ["".join(map(self._regex, branch)) for branch in item.branches or ()]
        return f"(?:{'|'.join(ways or self._character(item))}){item.repeat.replace('{,', '{0,')}"

    def _character(self, item: _Item) -> list[str]:
        """The ways to write it: as it is, or in JSON with an escape."""
        token, sets = item.token, _BARE_SETS if self._bare else _SETS
        token = {".": _ANY if "s" in item.flags else r"[^\n\r]", "[^]": _ANY, "[]": _NONE}.get(token, token)
        characters = {"[": _class, "\\": _escape}.get(token[0], lambda *_: _literal(token))(token, sets)
        opener = "(?i:" if "i" in item.flags else "(?:"
        if self._bare:
            return [f"{opener}{characters})"]
        return [f"{opener}[{characters}&&{UNESCAPED}])", *_escapes_among(characters)]


@functools.lru_cache(maxsize=1024)
def _escapes_among(characters: str) -> list[str]:
    found = of_terminal(f"/{characters}/").clone().check([each.encode() for each in _ESCAPED])
    return [rf"\\{escape}" for escape in itertools.compress(_ESCAPED.values(), found)]


@functools.lru_cache(maxsize=1024)
def translate(text: str) -> Pattern:
    """Raises re.error for one that neither llguidance nor Python can read."""
    try:
        translation = Translation(text)
    except ValueError:
        re.compile(text)
        return Pattern(f"/{CHARACTER}*/", "llguidance cannot compile it")
    return Pattern(translation.terminal, translation.lack, text)


def one_of(texts: Iterable[str]) -> str:
    """A terminal for just these texts."""
    literals = " | ".join(json.dumps(text, ensure_ascii=False) for text in texts)
    return f"({literals})".replace("\x7f", r"\u007f")


def other_than(strings: Iterable[str]) -> Pattern:
    return Pattern(one_of(json.dumps(string, ensure_ascii=False)[1:-1] for string in strings)).negated()


# llguidance's own dates and times allow the year 0, any 29 February and a 61st second, which parsers refuse.
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
DATE = (
    r"(?:(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-"
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    rf"|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
)
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
TIME, ZONE = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?", f"(?:[zZ]|[+-]{_CLOCK})"
HEX = "[0-9a-fA-F]"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"
_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]*:"
_URI_PART = rf"(?:[\w.~!$&'()*+,;=-]|%{HEX}{{2}})"
_SEGMENT = f"(?:{_URI_PART}|[:@])"
_SEGMENTS = f"(?:/{_SEGMENT}*)*"
FORMATS = {
    "date": DATE,
    "time": TIME + ZONE,
    "date-time": f"{DATE}[tT]{TIME}{ZONE}",
    **{
        f"uuid{version}": f"{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-[89abAB]{HEX}{{3}}-{HEX}{{12}}"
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
NATIVE_FORMATS = ("duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")  # to llguidance
