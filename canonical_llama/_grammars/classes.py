"""The schema of a type that pydantic knows, made to say what pydantic accepts."""

import functools
from collections.abc import Callable
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from canonical_llama._grammars.patterns import DATE, TIME, ZONE

_BOUNDS = {"ge", "gt", "le", "lt", "multiple_of"}


def _moment(pattern: str, schema: Any) -> Any:
    zone = {"naive": "", None: f"{ZONE}?"}.get(schema.get("tz_constraint"), ZONE)
    return {"type": "string", "pattern": f"^{pattern}{zone}$"}


class _Generator(GenerateJsonSchema):
    def datetime_schema(self, schema: Any) -> Any:
        return _moment(f"{DATE}[tT ]{TIME}", schema)

    def time_schema(self, schema: Any) -> Any:
        return _moment(TIME, schema)

    def decimal_schema(self, schema: Any) -> Any:
        """One alternative for each way to share out the digits. Only a number can be held to bounds."""
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        shares = [(digits - each, each) for each in range(digits + 1)] if digits else [(None, places)]
        bounds = {name: float(schema[name]) for name in _BOUNDS & schema.keys()}
        options: list[Any] = []
        for whole, decimals in (share for share in shares if places in (None, share[1])):
            limits: dict[str, Any] = {} if decimals is None else {"multipleOf": float(f"1e-{decimals}")}
            limits |= (
                {} if whole is None else {"exclusiveMinimum": -(10**whole), "exclusiveMaximum": 10**whole}
            )
            options.append({**self.float_schema({"type": "float", **bounds}), "allOf": [limits]})  # type: ignore[typeddict-item]
            before = "0" if whole == 0 else rf"\d{{1,{whole or 24}}}"
            after = "" if decimals == 0 else rf"(\.\d{{1,{decimals or 24}}})?"
            options += [] if bounds else [{"type": "string", "pattern": f"^-?{before}{after}$"}]
        return {"anyOf": options}

    def dict_schema(self, schema: Any) -> Any:
        has_integer_keys = schema.get("keys_schema", {}).get("type") == "int"
        keys = {"propertyNames": {"pattern": r"^-?\d{1,24}$"}} if has_integer_keys else {}
        return super().dict_schema(schema) | keys


@functools.lru_cache(maxsize=64)
def described(kind: Any) -> tuple[Any, Callable[[str], str | None]]:
    """With a function that says why pydantic refuses a text, if it does."""

    def objection(text: str) -> str | None:
        try:
            adapter.validate_json(text)
        except ValidationError as error:
            causes = [
                f"{'.'.join(map(str, each['loc'])) or 'the value'}: {each['msg']}" for each in error.errors()
            ]
            return f"{error.title} does not accept the reply: {'; '.join(causes)}"
        return None

    try:
        adapter = TypeAdapter(kind)
        return adapter.json_schema(schema_generator=_Generator), objection
    except PydanticUserError as error:
        raise ValueError(error.message.partition("\n")[0]) from None
