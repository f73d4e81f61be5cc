"""A JSON schema, as the fields that are to be filled, and a record as the lines that the model sees."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from canonical_llama._grammars.grammar import SchemaError

Path = tuple[str | int, ...]

ABSENT = "none"
_MOST_DEPTH = 32
_FORMATS = {"date": "YYYY-MM-DD", "time": "HH:MM:SSZ", "date-time": "YYYY-MM-DDTHH:MM:SSZ"}


class _Unquoted:
    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        return {**handler(core), "x-free": True}


Free = Annotated[str, _Unquoted()]
"""A string that the model writes in its own words, on one line."""


@dataclass(frozen=True)
class Shape:
    kind: Literal["object", "list", "closed", "quoted", "free", "formal"]
    schema: Mapping[str, Any]
    description: str = ""
    is_nullable: bool = False
    is_required: bool = True
    parts: Mapping[str | int, "Shape"] = field(default_factory=dict)  # properties, or at 0 a list's item
    options: Sequence[Any] = ()

    @property
    def may_lack(self) -> bool:
        return self.is_nullable or not self.is_required

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, "Shape"]]:
        """With a list's first item standing for all."""
        if not self.parts:
            yield path, self
        for key, part in self.parts.items():
            yield from part.leaves((*path, key))

    @property
    def form(self) -> str:
        """How the value is to be written, if not as the text has it."""
        if self.kind == "closed":
            return ", ".join(names(self.options))
        if self.kind == "free":
            return "in your own words"
        if format := self.schema.get("format"):
            return f"as {_FORMATS.get(format, format)}"
        if self.schema.get("type") in ("integer", "number"):
            return "in digits"
        return f"matching {self.schema['pattern']}" if "pattern" in self.schema else ""

    def descriptions(self, path: Path = (), outer: str = "") -> Iterator[str]:
        about = shown(self.description) or outer
        if not self.parts:
            yield f"{key_of(path)} {about}{f' ({self.form})' if self.form else ''}".strip(" :")
        for key, part in self.parts.items():
            yield from part.descriptions((*path, key), about if path else "")

    def lines(self, value: Any, path: Path = ()) -> Iterator[tuple[str, bool]]:
        """An example's answer, and whether each line says no more than that a quotation is absent."""
        place = dotted(path) or "answer"
        if self.kind == "object":
            if not isinstance(value, Mapping | None) or set(value or ()).difference(self.parts):
                raise ValueError(
                    f"an example's {place} must have no other keys than {list(self.parts)}: {value!r}"
                )
            for key, part in self.parts.items():
                yield from part.lines((value or {}).get(key), (*path, key))
        elif self.kind == "list":
            if not isinstance(value, list | None):
                raise ValueError(f"an example's {place} must be a list, not {value!r}")
            for at, item in enumerate([*(value or ()), None]):
                yield from ((line, False) for line, _ in self.parts[0].lines(item, (*path, at)))
        elif self.kind == "closed":
            if value not in (options := [*self.options, None]):
                raise ValueError(f"an example's {place} is {value!r}, which the schema does not allow")
            yield f"{key_of(path)} {names(options)[options.index(value)]}", False
        else:
            yield f"{key_of(path)} {shown(value)}", value is None and self.kind != "free"


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def key_of(path: Path, remark: str = "") -> str:
    """What opens a field's line. Items are counted from 1, as the model is used to."""
    words = (str(step + 1) if isinstance(step, int) else step.replace("_", " ") for step in path)
    return (shown(" ".join(words)) or "value") + (f" ({remark}):" if remark else ":")


def shown(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: ABSENT, True: "yes", False: "no"}[value]
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def names(options: Sequence[Any]) -> list[str]:
    """In plain words, which a model knows better than identifiers, unless two would then be alike."""
    for spelled in ([shown(each).replace("_", " ").strip() for each in options], list(map(shown, options))):
        if all(spelled) and len(set(spelled)) == len(spelled):
            return spelled
    return list(map(repr, options))


def read(schema: Any, root: Any, place: str = "#", depth: int = 0) -> Shape:
    """`schema` is a part of `root`, which is well formed."""

    def refusal(what: str) -> SchemaError:
        return SchemaError("extract", f"has {what} at {place}, which cannot be filled field by field")

    if depth > _MOST_DEPTH:
        raise SchemaError("extract", f"contains itself, or is nested more than {_MOST_DEPTH} deep")
    own = dict(schema) if isinstance(schema, Mapping) else {}
    if reference := own.pop("$ref", None):
        if reference.partition("/")[0] != "#":
            raise refusal("a $ref that is not a path within the schema")
        steps = (unquote(step).replace("~1", "/").replace("~0", "~") for step in reference.split("/")[1:])
        target = reduce(lambda at, step: at[int(step) if isinstance(at, list) else step], steps, root)
        return read({**target, **own}, root, place, depth + 1)
    if len(own.get("allOf", ())) == 1:
        return read({**own.pop("allOf")[0], **own}, root, place, depth + 1)
    description, kind = own.get("description", ""), own.get("type")
    if "const" in own or "enum" in own or kind in ("boolean", "null"):
        values = (
            [own["const"]] if "const" in own else own.get("enum", [True, False] if kind != "null" else [None])
        )
        return Shape("closed", own, description, None in values, options=[v for v in values if v is not None])
    others = [{"type": each} for each in own.pop("type")] if isinstance(kind, list) else None
    if others := others or own.pop("anyOf", None) or own.pop("oneOf", None):
        either = [read({**each, **own}, root, place, depth + 1) for each in others]
        shapes = [each for each in either if each.kind != "closed" or each.options] or either[:1]
        merged = replace(shapes[0], is_nullable=any(each.is_nullable for each in either))
        if len(shapes) == 1 or all(each.kind == "closed" for each in shapes):
            return replace(merged, options=[option for each in shapes for option in each.options])
        if any(each.parts for each in shapes):
            raise refusal("a choice among objects or lists")
        return replace(merged, kind="formal", schema={"anyOf": [each.schema for each in shapes]})
    if "allOf" in own or "prefixItems" in own or isinstance(own.get("items"), list):
        raise refusal("an allOf of several schemas" if "allOf" in own else "a tuple")
    if kind == "array" or (not kind and "items" in own):
        return Shape(
            "list", own, description, parts={0: read(own.get("items"), root, f"{place}/items", depth + 1)}
        )
    if kind == "object" or (not kind and "properties" in own):
        if not own.get("properties"):
            raise refusal("an object without properties")
        parts: dict[str | int, Shape] = {
            key: replace(
                read(each, root, f"{place}/{key}", depth + 1), is_required=key in own.get("required", ())
            )
            for key, each in own["properties"].items()
        }
        return Shape("object", own, description, parts=parts)
    own = {"type": "string", **own}
    if kind in ("integer", "number") or "format" in own or "pattern" in own:
        return Shape("formal", own, description)
    return Shape("free" if own.get("x-free") else "quoted", own, description)
