"""Python's regular expressions as terminals of llguidance's Lark, whose `&` and `~` serve for lookaheads."""

import functools
import itertools
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from canonical_llama._grammars.characters import ANY, CLASS, ESCAPE, NOTHING, PatternStyle, character_class
from canonical_llama._grammars.matcher import of_terminal

_REPEAT = re.compile(r"([*+?]|\{(?:[0-9]+|[0-9]*,[0-9]*)\})([?+]?)")
_OPENER = r"\(\?(?:<?[=!]|P?<\w+>|[imsu]*[:)])"
_OTHER_OPENER = r"\(\?\w*\W?"  # This begins a group or flag that the dialect lacks.
_TOKEN = re.compile(rf"{ESCAPE}|{CLASS}|{_OPENER}|{_OTHER_OPENER}|{_REPEAT.pattern}|.", re.DOTALL)
_BACKREFERENCE = re.compile(r"\\(?:[1-9]|k<\w+>)")
_STARTS, _ENDS, _LOOKAHEADS = ("^", r"\A"), ("$", r"\Z", r"\z"), ("(?=", "(?!")
_ASSERTIONS = (*_STARTS, *_ENDS, *_LOOKAHEADS)
_LACKS = {
    **dict.fromkeys(("(?<=", "(?<!"), "it has a lookbehind"),
    **dict.fromkeys((r"\b", r"\B"), "it has a word boundary"),
}
UNESCAPED = r'[^"\\\x00-\x1f]'
_ESCAPED = {each: json.dumps(each)[2:-1].replace("\\", r"\\") for each in ['"', "\\", *map(chr, range(32))]}
CHARACTER = rf"(?:{UNESCAPED}|\\(?:{'|'.join(_ESCAPED.values())}))"  # as `json.dumps` writes one
_LONGEST_TERMINAL = 1_000_000


class Pattern(NamedTuple):
    terminal: str  # for the text between a string's quotes
    lack: str = ""  # why it lets more through than the schema's own
    text: str = ""  # as the schema has it
    opposite: "Pattern | None" = None  # the pattern that this one negates

    def matches(self, string: str) -> bool:
        return of_terminal(self.terminal).matches(json.dumps(string, ensure_ascii=False)[1:-1].encode())

    def negated(self) -> "Pattern":
        if self.opposite:
            return self.opposite
        excluded = Translation(self.text, wide=True).terminal if self.text else self.terminal
        return Pattern(f"(/{CHARACTER}*/ & ~{excluded})", opposite=self)


class _Item(NamedTuple):
    token: str  # a character, class, anchor or a group's opener
    style: PatternStyle
    branches: "list[list[_Item]] | None" = None
    repeat: str = ""
    lack: str = ""  # why it cannot be matched

    def holds(self, tokens: tuple[str, ...]) -> bool:
        inner = (item for branch in self.branches or () for item in branch)
        return self.token in tokens or any(item.holds(tokens) for item in inner)


def _repeated(item: _Item, repeat: re.Match[str]) -> _Item:
    """A lazy repeat matches the same texts as a greedy one. A possessive one does not."""
    group = _Item("(", item.style, [[item]]) if item.repeat or item.lack else item
    lack = "it has a possessive repeat" if repeat[2] == "+" else ""
    return group._replace(repeat=repeat[1].replace("{,", "{0,"), lack=lack)


class Translation:
    """Translates a pattern over the text of a JSON string, or with `bare` over plain text.

    `wide` is for a pattern that must not match; see `characters`. It raises ValueError.
    """

    def __init__(self, text: str, *, bare: bool = False, wide: bool = False) -> None:
        self.lack = ""  # what cannot be matched is left out, so that the rest still holds
        self._is_wide, self._tokens = wide, iter([*(each[0] for each in _TOKEN.finditer(text)), ")"])
        style = PatternStyle(bare, wide)
        whole = [_Item("(", style, self._branches(style))]
        if next(self._tokens, None):
            raise ValueError("a parenthesis closes nothing")
        self._any, self._line_break = (ANY, r"\n") if bare else (CHARACTER, r"\\n")
        self.terminal = self._then(whole, '""' if bare else f"/{CHARACTER}*/", at_start=True)
        if not bare:  # a schema's pattern may match anywhere
            later = self._then(whole, f"/{CHARACTER}*/", at_start=False)
            self.terminal = f"({self.terminal} | /{CHARACTER}+/ {later})"
        of_terminal(self.terminal)

    def _branches(self, style: PatternStyle) -> list[list[_Item]]:
        """Parses up to the next closing parenthesis."""
        branches: list[list[_Item]] = [[]]
        for token in self._tokens:
            items, repeat = branches[-1], _REPEAT.fullmatch(token)
            if token == ")":
                return branches
            if token == "|":
                branches.append([])
            elif token in ("[", "\\") or (repeat and not items):
                raise ValueError(f"{token} is out of place")
            elif token.startswith("(?") and not re.fullmatch(_OPENER, token):
                raise ValueError(f"{token} is not supported")
            elif repeat:
                items[-1] = _repeated(items[-1], repeat)
            elif re.fullmatch(r"\(\?\w*\)", token):
                style = style._replace(flags=style.flags + token[2:-1])
            else:
                items.append(self._item(token, style))
        raise ValueError("a parenthesis is not closed")

    def _item(self, token: str, style: PatternStyle) -> _Item:
        branches = None
        if token.startswith("("):
            inner = style._replace(flags=style.flags + token[2:-1]) if token.endswith(":") else style
            branches = self._branches(inner.negated() if token == "(?!" else inner)
        if token in _LACKS:
            return _Item("(", style, [[]], lack=_LACKS[token])
        if _BACKREFERENCE.fullmatch(token):
            return _Item(ANY, style, repeat="*", lack="it has a backreference")
        if token in ("^", "$") and "m" in style.flags and style.is_wide:
            return _Item("(", style, [[]])  # a line may end anywhere; read narrowly, the text is one line
        return _Item(token, style, branches)

    def _then(self, items: list[_Item], rest: str, at_start: bool) -> str:
        """Returns a terminal for the items and all the text after them, which is `rest`."""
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
        self.lack = item.lack or self.lack
        if item.token in _STARTS and not (at_start or item.repeat):
            return f"/{NOTHING}/"
        branches = [[item._replace(repeat="")], []] if item.repeat else item.branches or [[]]
        if item.token in _LOOKAHEADS and not item.repeat:
            ahead = " | ".join(self._then(each, f"/{self._any}*/", at_start) for each in branches)
            sign = "~" if item.token == "(?!" else ""
            return f"({sign}({ahead}) & ({self._then(after, rest, at_start)}))"
        ways = " | ".join(self._then(each + after, rest, at_start) for each in branches)
        if len(ways) > _LONGEST_TERMINAL:
            raise ValueError("it has too many ways to begin and end")
        if item.token not in _ENDS or item.repeat:
            return f"({ways})"
        # In Python, `$` also matches before a last line break.
        end = f"/(?:{self._line_break})?/" if item.token == "$" and item.style.is_wide else '""'
        return f"({end} & ({ways}))"

    def _regex(self, item: _Item) -> str:
        if item.token in _ASSERTIONS:
            item = _Item("(", item.style, [[]], lack="it repeats an anchor or a lookahead")
        if item.lack:
            self.lack = item.lack
            if item.style.is_wide != self._is_wide:  # in a negative lookahead, less lets more through
                return NOTHING
        ways = ["".join(map(self._regex, branch)) for branch in item.branches or ()]
        return f"(?:{'|'.join(ways or _spellings(item))}){item.repeat}"


def _spellings(item: _Item) -> list[str]:
    """Returns the ways to write one character: as it is, or in JSON with an escape."""
    characters = character_class(item.token, item.style)
    opener = "(?i:" if "i" in item.style.flags else "(?:"
    if item.style.is_bare:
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
