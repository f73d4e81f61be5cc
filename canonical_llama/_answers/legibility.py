"""Lays a text out so that a model reads it well. Its words stay as they are, so quotations hold."""

import re
from itertools import pairwise

_CELL_END = re.compile(r"</t[dh]>\s*(?=<t[dh]\b)", re.IGNORECASE)
_ROW_END = re.compile(r"</tr>\s*", re.IGNORECASE)
_TABLE_TAG = re.compile(r"</?(?:table|thead|tbody|tfoot|tr|td|th)(?:\s[^<>]*)?>", re.IGNORECASE)
_SENTENCE_END = re.compile(r"\w[.!?](?:\s|\Z)")
_KEY = re.compile(r"\S+(?: \S+){0,2}:\s")
_FULL_LINE = 60  # characters


def _is_wrapped(line: str, following: str) -> bool:
    """Whether a line of prose breaks off in the middle of a sentence."""
    is_prose = sum(word.islower() for word in line.split()) > 1 and not _KEY.match(line) and "|" not in line
    goes_on = line.rstrip()[-1:].isalpha() and following[:1].isalpha() and not _KEY.match(following)
    return is_prose and goes_on and (len(line) >= _FULL_LINE or bool(_SENTENCE_END.search(following)))


def legible(text: str) -> str:
    """A model ends a value at a line break, so wrapped lines are joined. A table in HTML gets plain rows."""
    lines = _TABLE_TAG.sub("", _ROW_END.sub("\n", _CELL_END.sub(" | ", text))).split("\n")
    joined = (
        f"{line.rstrip()} " if _is_wrapped(line, after) else f"{line}\n" for line, after in pairwise(lines)
    )
    return "".join(joined) + lines[-1]
