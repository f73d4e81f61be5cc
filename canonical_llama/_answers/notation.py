"""How values and records are written for the model."""

import datetime as dt
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from canonical_llama._answers.fields import FieldSpec, Path, dotted

Words = Callable[[FieldSpec, Any], Any]

ABSENT = "none"
MOST_OPTIONS_IN_A_QUESTION = 12  # More are listed once, in the prompt.
PAGE = 25  # values after which a wide record begins anew, so that each costs the same however many there are


def shown(value: Any) -> str:
    """A plain JSON value, on one line."""
    if value is None or isinstance(value, bool):
        return {None: ABSENT, True: "yes", False: "no"}[value]
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def names(options: Sequence[Any]) -> list[str]:
    """In plain words, which a model knows better than identifiers, unless two would then be alike."""
    for spelled in ([shown(each).replace("_", " ").strip() for each in options], list(map(shown, options))):
        if all(spelled) and len(set(spelled)) == len(spelled):
            return spelled
    return list(map(repr, options))


def plain(value: Any) -> Any:
    """A reading of a number, date or time as a JSON value."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value.isoformat() if isinstance(value, dt.date | dt.time) else value


def label(key: str | int) -> str:
    return shown(str(key).replace("_", " ")) or "value"


def either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _description(spec: FieldSpec) -> str:
    return shown(spec.description).rstrip(".")


def is_wide(spec: FieldSpec) -> bool:
    return sum(1 for _ in spec.leaves()) > PAGE


def key_text(key: str | int, spec: FieldSpec, *, is_described: bool = False) -> str:
    about = _description(spec)
    if not about or not is_described:
        return f"{label(key)}:"
    return f"{label(key)} ({about[0].lower() + about[1:] if about[1:2].islower() else about}):"


def lead_of(item: FieldSpec) -> str | int | None:
    """The field that is written first in an item of a list, since it best tells one item from another."""
    leaves = [key for key, part in item.parts.items() if item.kind == "object" and not part.parts]

    def rank(key: str | int) -> tuple[bool, bool, bool]:
        part = item.parts[key]
        return part.kind in ("closed", "free"), part.may_lack, part.kind != "quoted"

    return min(leaves, key=rank, default=None)


class Opening(NamedTuple):
    """What is written before a value. A record is laid out as in YAML, with a line for each value.

    Descriptions stand in the prompt, which is read once for all texts. That of a list stands in its key, for
    a small model would give it as an item. In a wide record all do, so that the prompt stays short.
    """

    text: str = ""
    indent: str = ""  # of the lines within the value
    is_wide: bool = False
    is_in_a_list: bool = False

    @classmethod
    def of_record(cls, spec: FieldSpec) -> "Opening":
        key = key_text("values" if spec.parts else "value", spec, is_described=True)
        return cls("" if spec.kind == "object" else f"\n{key}", is_wide=is_wide(spec))

    @property
    def is_one_key(self) -> bool:
        """Whether its line can be left out, since it opens no list, item or object."""
        return self.text.count("\n") == 1 and not self.text.lstrip().startswith("-")

    def describes(self, spec: FieldSpec) -> bool:
        """Whether the key of this part of the value has the part's description."""
        return not self.is_in_a_list and (self.is_wide or spec.kind == "list")

    def members(self, spec: FieldSpec) -> Iterator[tuple[str | int, FieldSpec, "Opening"]]:
        """An object's fields in the order in which they are written, each with its own opening."""
        is_item, new_line = self.text.endswith("-"), f"\n{self.indent}"
        lead, before = (lead_of(spec), f"{self.text} ") if is_item else (None, self.text + new_line)
        for key in sorted(spec.parts, key=lambda key: key != lead):
            part = spec.parts[key]
            text = before + key_text(key, part, is_described=self.describes(part))
            yield (
                key,
                part,
                self._replace(text=text, indent=f"{self.indent}  " if part.kind == "object" else self.indent),
            )
            before = new_line

    def item(self, index: int) -> "Opening":
        text = f"{'' if index else self.text}\n{self.indent}-"
        return self._replace(text=text, indent=f"{self.indent}  ", is_in_a_list=True)


def outline(spec: FieldSpec, opening: Opening) -> str:
    """The fields in a sentence. Laid out as a record, they would be a small model's answer."""

    def described(key: str | int, part: FieldSpec) -> str:
        inner, inside = (part.parts[0], opening.item(0)) if part.kind == "list" else (part, opening)
        about = "" if opening.describes(part) else _description(part)
        about = about or (_description(inner) if inner is not part else "")
        notes = [label(key)] if about else []
        if inner.kind == "object":
            notes.append(f"with {outline(inner, inside)}")
        if len(inner.options) > MOST_OPTIONS_IN_A_QUESTION:
            notes.append(either(names(inner.options)))
        if inner.kind == "free":
            notes.append("in your own words")
        if not notes:
            return "" if opening.is_wide and not opening.is_in_a_list else label(key)
        return f"{about or label(key)} ({', '.join(notes)})"

    parts = (
        spec.parts
        if spec.kind == "object"
        else {"values" if spec.parts else "value": replace(spec, description="")}
    )
    return "; ".join(filter(None, (described(key, part) for key, part in parts.items())))


def written(spec: FieldSpec, value: Any, opening: Opening, words: Words, path: Path = ()) -> str:
    """An example's record. `words` gives a value as its text has it."""
    place = dotted(path) or "answer"
    if spec.kind == "object":
        if not isinstance(value, Mapping | None) or set(value or ()).difference(spec.parts):
            raise ValueError(
                f"an example's {place} must have no other keys than {list(spec.parts)}: {value!r}"
            )
        return "".join(
            written(part, (value or {}).get(key), inner, words, (*path, key))
            for key, part, inner in opening.members(spec)
        )
    if spec.kind == "list" and value is not None:
        if not isinstance(value, list):
            raise ValueError(f"an example's {place} must be a list, not {value!r}")
        items = [
            written(spec.parts[0], item, opening.item(at), words, (*path, at))
            for at, item in enumerate(value)
        ]
        return "".join(items) or f"{opening.text} {ABSENT}"
    if value in (options := [*spec.options, None]):
        return f"{opening.text} {names(options)[options.index(value)]}"
    if spec.kind == "closed":
        raise ValueError(f"an example's {place} is {value!r}, which the schema does not allow")
    return f"{opening.text} {shown(words(spec, value))}"
