"""What the caller gives as `schema`: a JSON schema, or a type that pydantic knows."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from canonical_llama._answers.fields import FieldSpec, read_fields

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def _json_schema(adapter: "TypeAdapter[Any]", *, by_alias: bool) -> dict[str, Any]:
    from pydantic.json_schema import GenerateJsonSchema

    class MarkingDecimals(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> dict[str, Any]:
            """Pydantic also allows a string, which would make the field a quotation."""
            either = super().decimal_schema(schema)["anyOf"]
            return {**next(each for each in either if each["type"] == "number"), "x-decimal": True}

    return adapter.json_schema(by_alias=by_alias, schema_generator=MarkingDecimals)


def _with_aliases(value: Any, named: FieldSpec, aliased: FieldSpec) -> Any:
    """The two specs are of one type, with its fields under their names and under their aliases."""
    if isinstance(value, list) and named.kind == "list":
        return [_with_aliases(item, named.parts[0], aliased.parts[0]) for item in value]
    if not isinstance(value, dict) or named.kind != "object":
        return value
    renamed = dict(value) if value.keys() <= aliased.parts.keys() else {}
    names = dict(zip(aliased.parts, named.parts, strict=True))
    if not renamed:
        aliases = {name: alias for alias, name in names.items()}
        renamed = {aliases.get(key, key): each for key, each in value.items()}
    for alias in renamed.keys() & names.keys():
        renamed[alias] = _with_aliases(renamed[alias], named.parts[names[alias]], aliased.parts[alias])
    return renamed


class RecordType:
    def __init__(self, schema: Any) -> None:
        from pydantic import TypeAdapter

        if isinstance(schema, str | bytes | list | None):
            raise TypeError(f"schema must be a dict or a pydantic model, not {type(schema).__name__}")
        self._adapter = None if isinstance(schema, Mapping) else TypeAdapter(schema)
        text = json.dumps(
            _json_schema(self._adapter, by_alias=True) if self._adapter else schema, default=dict
        )
        self._schema = json.loads(text)
        self.identity = (schema if self._adapter else None, text)

    @cached_property
    def spec(self) -> FieldSpec:
        return read_fields(self._schema)

    @cached_property
    def _spec_by_name(self) -> FieldSpec:
        return read_fields(_json_schema(self._adapter, by_alias=False)) if self._adapter else self.spec

    def as_json(self, example: Any) -> Any:
        """An example's record as a plain JSON value, with the keys that the schema has."""
        from pydantic_core import to_json

        text = to_json(  # The fallback is for NumPy's numbers.
            example,
            by_alias=False,
            round_trip=True,
            inf_nan_mode="null",
            fallback=lambda number: number.item(),
        )
        return _with_aliases(json.loads(text), self._spec_by_name, self.spec)

    def validated(self, value: Any) -> Any:
        """The answer's value for a record. Pydantic gets a `Decimal` as a string, to keep its digits."""
        if self._adapter:
            return self._adapter.validate_json(json.dumps(value, default=str))
        if not self.spec.permits(json.loads(json.dumps(value, default=float))):
            raise ValueError(
                f"the likeliest record does not meet the schema: {json.dumps(value, default=str)}"
            )
        return value
