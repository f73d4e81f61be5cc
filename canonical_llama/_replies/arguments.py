"""The states of arguments that are not written as JSON.

They translate the model's text into JSON as they read it, and the schema's own matcher judges that.
So every keyword holds as it does for JSON. A way is offered only if the matcher accepts what it stands for.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from canonical_llama._replies.markers import MARKER_OR_TAG, as_text, is_hidden
from canonical_llama._replies.probe import KEY
from canonical_llama._replies.progress import Progress
from canonical_llama._replies.states import (
    ANY_TEXT,
    Constrained,
    Continuations,
    Segment,
    Then,
    Way,
    any_can_end,
    committing,
    continuations_of,
    fixed,
    giving,
    read_all,
    span_until,
)

_NUMERIC = re.compile(rb"[-+.\deE]*")
_NUMBER_STARTS = b"-0123456789"
_ESCAPED_IN_JSON = bytes(range(32)) + b'"\\'
_JSON_MARKS = b'"\\[]{}'
_MANY_BYTES = 64  # Where more than these may come next, a string is free text.

After = Callable[[Progress], list[Way]]
ValueKind = Literal["literal", "number", "string", "json", "container"]


@dataclass(frozen=True)
class ValueForm:
    """How one kind of value is written in a container: `lead`, the key, `opener`, the value and `closer`.

    `KEY` stands for the key in an opener or closer that repeats it. A literal has no text but its opener
    and closer. The kind "json" goes on as JSON after its first byte.
    """

    kind: ValueKind
    json: bytes  # what the opener stands for
    lead: bytes
    opener: bytes
    closer: bytes
    inner: "Container | None" = None


@dataclass(eq=False)
class Container:
    """How the members of an object or array are written. There is at least one; an empty one is a literal."""

    has_keys: bool
    is_nested: bool
    forms: list[ValueForm] = field(default_factory=list)  # the preferred reading first
    separator: bytes = b""
    key_end: bytes = b""  # what follows every key, and comes before the opener
    key_is_tag: bool = False  # as in <city>Oslo</city>
    escapes: Mapping[bytes, bytes] = field(default_factory=dict)  # how characters of a string are written


def _meaning(text: bytes, progress: Progress, then: After) -> list[Way]:
    """Gives the ways that go on after this JSON text, if the schema allows it."""
    following = progress.after(text)
    return giving(Segment("arguments", text), then(following)) if following else []


def _escaped(text: bytes) -> bytes:
    """Escapes a string's bytes for JSON. They may end inside a character."""
    return json.dumps(text.decode("latin-1"), ensure_ascii=False)[1:-1].encode("latin-1")


# ---- Values ----


@dataclass(frozen=True)
class _Number(Constrained):
    then: After
    is_begun: bool = False

    def _exits(self) -> list[Way]:
        return self.then(self.progress) if self.is_begun and self.progress.allows_any(b",]}") else []

    @property
    def can_end(self) -> bool:
        return any_can_end(self._exits())

    def span(self, text: bytes) -> int:
        return len(_leading_numerals(text)) or 1

    def read(self, chunk: bytes) -> list[Way]:
        ways = read_all(self._exits(), chunk)
        if _NUMERIC.fullmatch(chunk):
            return ways + _meaning(chunk, self.progress, lambda after: [Way(_Number(after, self.then, True))])
        return ways

    def continuations(self) -> Continuations:
        numerals = b"".join(_NUMERIC.findall(self.progress.next_bytes))
        return continuations_of(self._exits(), Continuations(first_bytes=numerals))


def _leading_numerals(text: bytes) -> bytes:
    return bytes(_NUMERIC.findall(text)[0])


@dataclass(frozen=True)
class _Json(Constrained):
    """The rest of a string, array or object that is written as JSON."""

    then: After
    depth: int
    is_quoted: bool
    is_escaped: bool = False
    can_end = False

    def span(self, text: bytes) -> int:
        return span_until(_JSON_MARKS, text)

    def read(self, chunk: bytes) -> list[Way]:
        depth, is_quoted = self.depth, self.is_quoted
        if chunk == b'"' and not self.is_escaped:
            is_quoted = not is_quoted
        elif not is_quoted and chunk in (b"[", b"{"):
            depth += 1
        elif not is_quoted and chunk in (b"]", b"}"):
            depth -= 1
        is_escaped = chunk == b"\\" and not self.is_escaped

        def unfinished(after: Progress) -> list[Way]:
            return [Way(_Json(after, self.then, depth, is_quoted, is_escaped))]

        return _meaning(as_text(chunk), self.progress, unfinished if depth or is_quoted else self.then)

    def continuations(self) -> Continuations:
        forced = self.progress.forced
        return (
            Continuations([forced[: self.span(forced)]])
            if forced
            else Continuations((), self.progress.next_bytes)
        )


@dataclass(frozen=True)
class _PlainString(Constrained):
    """A string or a key, which is written as it is, but for some `escapes`."""

    close: Callable[[Progress, bytes], list[Way]]  # gives the ways after its end, and is told the key
    breaks: bytes  # bytes that may begin its closer or an escape; empty if it has no closer
    escapes: Mapping[bytes, bytes]
    key: bytes | None = None  # the text so far, if this is a key
    barred: bytes = b""  # bytes that it may not begin with

    def _exits(self) -> list[Way]:
        return _meaning(b'"', self.progress, lambda after: self.close(after, self.key or b""))

    def _adding(self, text: bytes) -> list[Way]:
        key = None if self.key is None else self.key + text
        return _meaning(
            _escaped(text),
            self.progress,
            lambda after: [Way(_PlainString(after, self.close, self.breaks, self.escapes, key))],
        )

    def _escapes(self) -> list[Way]:
        added = [(escape, self._adding(character)) for character, escape in self.escapes.items()]
        return [way for escape, ways in added if ways for way in fixed(escape, ways.copy)]

    def _is_plain(self, chunk: bytes) -> bool:
        """A character that begins its own escape, as a backslash does, never stands for itself."""
        is_reserved = self.escapes.get(chunk, b"").startswith(chunk)
        return not (is_hidden(chunk) or is_reserved or chunk[0] in self.barred)

    @property
    def can_end(self) -> bool:
        return not self.breaks and any_can_end(self._exits())

    def span(self, text: bytes) -> int:
        return span_until(self.breaks, text) if self.breaks else 1

    def read(self, chunk: bytes) -> list[Way]:
        may_break = not self.breaks or chunk[0] in self.breaks
        ways = read_all(self._exits() + self._escapes(), chunk) if may_break else []
        return ways + self._adding(as_text(chunk)) if self._is_plain(chunk) else ways

    def continuations(self) -> Continuations:
        forced, allowed = self.progress.forced, self.progress.next_bytes
        if len(allowed) > _MANY_BYTES:
            return ANY_TEXT
        special = _ESCAPED_IN_JSON + b"".join(self.escapes)
        if forced and forced[0] not in special:
            return Continuations([forced[: span_until(special, forced)]])
        plain = [bytes([byte]) for byte in allowed.translate(None, _ESCAPED_IN_JSON)]
        if b"\\" in allowed:
            plain += [each for byte in _ESCAPED_IN_JSON if self._adding(each := bytes([byte]))]
        return continuations_of(
            self._exits() + self._escapes(), Continuations(list(filter(self._is_plain, plain)))
        )


def _closing(closer: bytes, then: Then) -> list[Way]:
    """A closer with a tag ends a value for certain. After a bare quote, say, a string may yet go on."""
    if not MARKER_OR_TAG.search(closer):
        return fixed(closer, then)
    certain = closer.rstrip()
    return committing(certain, partial(fixed, closer[len(certain) :], then))


def _string(container: Container, closer: bytes, then: After, progress: Progress) -> list[Way]:
    is_certain = container.is_nested or closer[:1] in container.escapes
    # A model may leave out the line break before a closing tag. That ends a string if the call then goes on.
    tag = closer.lstrip() if MARKER_OR_TAG.search(closer) else closer
    may_be_hasty = tag != closer and len(progress.next_bytes) > _MANY_BYTES

    def close(after: Progress, _key: bytes) -> list[Way]:
        following = partial(then, after)
        ways = committing(closer, following) if is_certain else _closing(closer, following)
        return ways + fixed(tag, following) if may_be_hasty else ways

    breaks = bytes({text[0] for text in (closer, tag, *container.escapes.values())}) if closer else b""
    return [Way(_PlainString(progress, close, breaks, container.escapes))]


def _may_begin(form: ValueForm, progress: Progress) -> bool:
    """`progress` has taken what the form's opener stands for."""
    if form.kind == "number":
        return progress.allows_any(_NUMBER_STARTS)
    return form.kind != "container" or bool(progress.next_bytes.translate(None, b" \t\r\n]}"))


def _is_telling(form: ValueForm, container: Container) -> bool:
    """Says whether a form's opener rules out other readings: <item> is no key, and <![CDATA[ no text."""
    if form.kind == "string":
        openers = {other.opener for other in container.forms if other.kind == "string"} - {form.opener}
        return any(map(form.opener.startswith, openers))
    return form.kind == "container" and form.json == b"[" and bool(MARKER_OR_TAG.search(form.opener))


def _value(container: Container, form: ValueForm, key: bytes, then: After, progress: Progress) -> list[Way]:
    """Gives the ways through one form, from its opener to its closer."""
    opener, closer = (text.replace(KEY.encode(), key) for text in (form.opener, form.closer))

    def closed(after: Progress) -> list[Way]:
        return _closing(closer, partial(then, after))

    def body(after: Progress) -> list[Way]:
        if form.inner:
            return _member(form.inner, closed, after)
        if form.kind == "string":
            return _string(container, closer, then, after)
        if form.kind == "json":
            is_string = form.json == b'"'
            return [Way(_Json(after, closed, 0 if is_string else 1, is_string))]
        return [Way(_Number(after, closed))] if form.kind == "number" else closed(after)

    def opened(after: Progress) -> list[Way]:
        begin = committing if _is_telling(form, container) else fixed
        return begin(opener, partial(body, after)) if _may_begin(form, after) else []

    return _meaning(form.json, progress, opened) if form.json else opened(progress)


# ---- Containers ----


def _member(container: Container, close: After, progress: Progress) -> list[Way]:
    """Gives the ways through a member and those after it. `close` follows the last."""

    def after_value(after: Progress) -> list[Way]:
        def another(separated: Progress) -> list[Way]:
            return fixed(container.separator, partial(_member, container, close, separated))

        return _meaning(b"}" if container.has_keys else b"]", after, close) + _meaning(b", ", after, another)

    def values(lead: bytes, key: bytes, after: Progress) -> list[Way]:
        # A type that is named before the key cannot bind the value, since the key may not allow it.
        forms = sorted(container.forms, key=lambda form: form.lead != lead)
        return [way for form in forms for way in _value(container, form, key, after_value, after)]

    def after_key(lead: bytes, after: Progress, key: bytes) -> list[Way]:
        return committing(container.key_end, partial(_meaning, b": ", after, partial(values, lead, key)))

    def keyed(lead: bytes, after: Progress) -> list[Way]:
        barred = b"/" if container.key_is_tag else b""
        key = _PlainString(after, partial(after_key, lead), container.key_end[:1], {}, b"", barred)
        return fixed(lead, lambda: [Way(key)])

    if not container.has_keys:
        return values(b"", b"", progress)
    leads = dict.fromkeys(form.lead for form in container.forms)
    return [way for lead in leads for way in _meaning(b'"', progress, partial(keyed, lead))]


def translated(outermost: Container, progress: Progress, then: Then) -> list[Way]:
    """Gives the ways through a call's arguments, which are the one value in `outermost`."""
    return [
        way for form in outermost.forms for way in _value(outermost, form, b"", lambda _: then(), progress)
    ]
