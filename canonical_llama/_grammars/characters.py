"""Translates what matches one character in Python's regular expressions into a class in Rust's.

Validators differ on a few characters: `\\d` matches an Arabic digit in Python, and not in ECMAScript. So
each class has a narrow reading, with only what all of them match, and a wide one, with what any matches.
What must match is read narrowly and what must not match is read widely, so a reply passes every validator.
"""

import re
import unicodedata
from typing import NamedTuple

from canonical_llama._grammars.matcher import of_terminal

ANY, NOTHING = r"[\s\S]", r"[^\s\S]"
ESCAPE = (
    r"\\(?:[pPxuN]\{[^}]*\}|[pP]\w|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}"
    r"|[0-7]{3}|0[0-7]?|c[A-Za-z]|k<\w+>|.)"
)
_POSIX_SET = r"\[:\w+:\]"
# A `]` that comes first is a member. Only if no other follows does it close ECMAScript's `[]` or `[^]`.
CLASS = rf"\[(?:\^|(?!\^))\]?(?:{_POSIX_SET}|\\.|[^\]\\])*\]"

_MEMBER = re.compile(rf"\\[0-7]{{1,3}}|{ESCAPE}|{_POSIX_SET}|.", re.DOTALL | re.ASCII)
_CONTROLS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_WORD = r"\p{L}\p{N}_"
_WIDE_SETS = {"d": r"\p{Nd}", "w": _WORD, "s": r"\s\x1c-\x1f\x{feff}"}
_NARROW_SETS = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\s--\x85"}
# Outside JSON, a word has the letters of any script that Python 3.10 knows.
_NARROW_BARE_SETS = _NARROW_SETS | {"w": rf"{_WORD}&&\p{{Age=13.0}}"}
_CASES_OF_I = "iİı"  # Python takes these for one letter, and Rust does not


class PatternStyle(NamedTuple):
    """How a part of a pattern is read."""

    is_bare: bool  # whether the text is plain, and not a JSON string
    is_wide: bool = False
    flags: str = ""

    def negated(self) -> "PatternStyle":
        return self._replace(is_wide=not self.is_wide)


def character_class(token: str, style: PatternStyle) -> str:
    """`token` is a character, an escape, a dot or a class. Raises ValueError if it means nothing."""
    if token == ".":
        line_ends = r"\n" if style.is_wide else r"\n\r\x{2028}\x{2029}"
        return ANY if "s" in style.flags else f"[^{line_ends}]"
    if not token.startswith("["):
        return f"[{_union([token], style)}]"
    if token.startswith("[^"):
        return f"[^{_union(_MEMBER.findall(token[2:-1]), style.negated())}]"
    return f"[{_union(_MEMBER.findall(token[1:-1]), style)}]"


def _union(members: list[str], style: PatternStyle) -> str:
    """Returns what stands between a class's brackets."""
    if any({rf"\{name}", rf"\{name.upper()}"} <= {*members} for name in _WIDE_SETS):
        return ANY  # the two narrow readings would leave a gap
    written, at = "", 0
    while at < len(members):
        first, *rest = members[at : at + 3]
        if len(rest) == 2 and rest[0] == "-" and not (_is_set(first) or _is_set(rest[1])):
            written, at = f"{written}{_character(first)}-{_character(rest[1])}", at + 3
        else:
            written, at = written + (_set(first, style) if _is_set(first) else _character(first)), at + 1
    if written and style.is_wide and "i" in style.flags:
        matcher = of_terminal(f"/(?i:[{written}])/")
        if any(matcher.matches(letter.encode()) for letter in _CASES_OF_I):
            written += _CASES_OF_I
    return written or NOTHING


def _is_set(member: str) -> bool:
    return bool(re.match(r"\\[dDwWsSpP]|\[:", member))


def _set(member: str, style: PatternStyle) -> str:
    name = member[1]
    if name in "DWS":
        return f"[^{_set(member.lower(), style.negated())}]"
    sets = _WIDE_SETS if style.is_wide else _NARROW_BARE_SETS if style.is_bare else _NARROW_SETS
    return f"[{sets.get(name, member)}]"


def _character(member: str) -> str:
    """Rust gives a meaning to `[`, `&&`, `--` and `~~` inside a class, so all but letters are escaped."""
    character = _unescaped(member[1:]) if member.startswith("\\") else member
    return character if character.isalnum() else rf"\x{{{ord(character):x}}}"


def _unescaped(escape: str) -> str:
    """`escape` is what follows the backslash."""
    kind, argument = escape[0], escape[1:].strip("{}")
    if kind in "01234567":
        return chr(int(escape, 8))
    if kind in _CONTROLS or not (kind.isascii() and kind.isalnum()):
        return _CONTROLS.get(kind, kind)
    try:
        if kind == "N":
            return chr(ord(unicodedata.lookup(argument)))  # `ord` refuses the name of a sequence
        if kind == "c":
            return chr(ord(argument) % 32)
        if kind in "xuU":
            return chr(int(argument, 16))
    except (KeyError, OverflowError, TypeError, ValueError):
        pass
    raise ValueError(f"\\{escape[:40]} is not a known escape")
