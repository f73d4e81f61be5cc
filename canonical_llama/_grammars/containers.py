"""Arrays and objects as llguidance's parametric rules, whose 64 bits remember what has been written."""

from collections.abc import Callable
from dataclasses import dataclass, field

from canonical_llama._grammars.patterns import one_of
from canonical_llama._grammars.rules import Rule, Source
from canonical_llama._grammars.scalars import spellings

BITS = 64
UNBOUNDED = 2**20  # more items or keys than any context holds
# The model chooses the layout, but whitespace always ends.
PUNCTUATION = r"""
GAP: /[ \t]{0,2}((\r?\n){1,2}[ \t]{0,40})?/
COMMA: " "? "," GAP
COLON: " "? ":" GAP
OPEN_ARRAY: "[" GAP
CLOSE_ARRAY: GAP "]"
OPEN_OBJECT: "{" GAP
CLOSE_OBJECT: GAP "}"
array::_: OPEN_ARRAY %if eq(_, 0) | COMMA %if ne(_, 0)
object::_: OPEN_OBJECT %if eq(_, 0) | COMMA %if ne(_, 0)
"""


@dataclass(eq=False)
class Definition:
    """The values that meet some rules."""

    rules: list[Rule]
    depth: int
    options: "list[str | Array | Set | Object]" = field(default_factory=list)  # a string is a lexeme
    obstacle: Source | None = None  # to one of the options that it lacks
    is_met: bool = False  # by some finite value


Namer = Callable[[Definition | str], str]


def _rule(name: str, kind: str, ways: list[str], may_close: str, least: int) -> str:
    """Each way writes one more member, and then goes on as `name_`."""
    closer = f"CLOSE_{kind.upper()}"
    ways = [*(f"{kind}::_ {way}" for way in ways), f"{closer} %if and(ne(_, 0), {may_close})"]
    if not least:
        ways.append(f"OPEN_{kind.upper()} {closer} %if eq(_, 0)")
    return f"{name}: {name}_::0\n{name}_::_: " + "\n | ".join(ways)


@dataclass
class Array:
    items: list[Definition]  # the last stands for all that follow too
    least: int
    most: int

    def lacks(self) -> list[Definition]:
        return [item for item in self.items[: self.least] if not item.is_met]

    def written(self, name: str, named: Namer) -> str:
        most = min([self.most, *(at for at, item in enumerate(self.items) if not item.is_met)])
        items = [named(item) for item in self.items[:most]]
        if len(items) == 1:  # a long array is quicker without a parameter
            more = f"{{{max(self.least - 1, 0)},{most - 1 if most < UNBOUNDED else ''}}}"
            inner = f"{items[0]} (COMMA {items[0]}){more}" if most > 1 else items[0]
            return f"{name}: OPEN_ARRAY ({inner}){'' if self.least else '?'} CLOSE_ARRAY"
        ways = [
            f"{item} {name}_::incr(_) %if and(ge(_, {at}), lt(_, {at + 1 if at + 1 < len(items) else most}))"
            for at, item in enumerate(items)
        ]
        return _rule(name, "array", ways, f"ge(_, {self.least})", self.least)


@dataclass
class Set:
    """An array that has each of these lexemes at most once."""

    items: list[str]
    least: int
    most: int

    def lacks(self) -> list[Definition]:
        return []

    def written(self, name: str, named: Namer) -> str:
        has_room = f"bit_count_lt(_, {self.most})" if self.most < BITS else "true"
        ways = [
            f"{named(item)} {name}_::set_bit({bit}) %if and(bit_clear({bit}), {has_room})"
            for bit, item in enumerate(self.items)
        ]
        may_close = f"bit_count_ge(_, {self.least})" if self.least < BITS else "is_ones(_)"
        return _rule(name, "array", ways, may_close, self.least)


@dataclass
class Object:
    required: dict[str, Definition]  # in their order
    optional: dict[str, Definition]
    unnamed: list[tuple[Definition, Definition]]  # keys and their values
    least: int  # of the keys that are not required
    most: int

    def lacks(self) -> list[Definition]:
        lacking = [value for value in self.required.values() if not value.is_met]
        is_open = any(key.is_met and value.is_met for key, value in self.unnamed)
        if not is_open and sum(value.is_met for value in self.optional.values()) < self.least:
            others = [*self.optional.values(), *(each for pair in self.unnamed for each in pair)]
            lacking += [each for each in others if not each.is_met]
        return lacking

    def written(self, name: str, named: Namer) -> str:
        """The parameter has a count of required keys, a count of the others, and a bit for each optional key.

        Keys that get no bit keep their order, and the parameter ends with the number of the last of those.
        """
        optional = [(one_of(spellings(key)), value) for key, value in self.optional.items() if value.is_met]
        start = max(len(self.required), 1).bit_length()
        flags = start + max(self.most if self.most < UNBOUNDED else self.least, 1).bit_length()
        end = BITS - len(optional).bit_length() * (flags + len(optional) > BITS)
        done, others = f"[0:{start}]", f"[{start}:{flags}]"
        has_room = f"lt({others}, {self.most})" if self.most < UNBOUNDED else "true"
        ways: list[str] = []
        lines: list[str] = []

        def add(key: Definition | str, value: Definition, condition: str, *changes: str) -> None:
            """A rule makes one change. llguidance fails on one that writes nothing or has no condition."""
            parts, rule = [named(key), "COLON", named(value)], f"{name}_"
            for change in changes[:0:-1]:
                following, rule = rule, f"{name}_{len(lines)}"
                lines.append(f"{rule}::_: {parts.pop()} {following}::{change} %if ge(_, 0)")
            ways.append(f"{' '.join(parts)} {rule}::{changes[0]} %if {condition}")

        for at, (key, value) in enumerate(self.required.items()):
            add(one_of(spellings(key)), value, f"eq({done}, {at})", f"incr({done})")
        count = [f"incr({others})"] if self.least or self.most < UNBOUNDED else []
        for bit, member in enumerate(optional, flags):
            if bit < end:
                add(*member, f"and(bit_clear({bit}), {has_room})", f"set_bit({bit})", *count)
            else:
                numbered = f"bit_and({2**end - 1})", f"bit_or({bit - end + 1 << end})"
                add(*member, f"and(le([{end}:{BITS}], {bit - end}), {has_room})", *numbered, *count)
        for keys, value in self.unnamed:
            if keys.is_met and value.is_met:
                add(keys, value, has_room, f"incr({others})")
        may_close = f"and(eq({done}, {len(self.required)}), ge({others}, {self.least}))"
        return "\n".join([*lines, _rule(name, "object", ways, may_close, len(self.required) + self.least)])
