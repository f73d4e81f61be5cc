"""Failures, in the shape of OpenAI's errors."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from canonical_llama._generation.prompts import PromptTooLong
from canonical_llama._grammars.grammar import SchemaError
from canonical_llama._native.library import BadLogits


class Refusal(Exception):
    """The client's mistake."""

    def __init__(self, message: str, param: str | None = None, code: str | None = None, status: int = 400):
        super().__init__(message)
        self.param, self.code, self.status = param, code, status


def describe(errors: Sequence[Mapping[str, Any]]) -> tuple[str, str | None]:
    """A message for pydantic's errors, and the field. Values are left out: they may be secret, or huge."""
    # Each branch of a union fails. The one that got furthest is the one that was meant.
    error = max(errors, key=lambda each: (each["type"] != "literal_error", len(each["loc"])))
    if error["type"] == "json_invalid":
        return f"the body is not JSON: {error['ctx']['error']}", None
    path = [str(part) for part in error["loc"] if str(part).isdigit() or str(part).isidentifier()]
    path = path[1:] if path[:1] == ["body"] else path
    message = error["msg"].removeprefix("Value error, ")
    return (f"{'.'.join(path)}: {message}", path[0]) if path else (message, None)


def answer_to(error: Exception, prompt_field: str = "prompt") -> tuple[int, dict[str, Any]]:
    """The status and the body."""
    extra = {}
    if isinstance(error, RequestValidationError):
        error = Refusal(*describe(error.errors()))
    elif isinstance(error, HTTPException):
        extra = {"detail": error.detail}  # where clients of the host's server look
        code = "invalid_api_key" if error.status_code == 401 else None
        error = Refusal(error.detail, code=code, status=error.status_code)
    elif isinstance(error, PromptTooLong):
        # Agent libraries know this opening, and shorten the history when they see it.
        message = (
            f"This model's maximum context length is {error.window} tokens, and the prompt has {error.count}."
        )
        error = Refusal(
            f"{message} Leave room for at least one more.", prompt_field, "context_length_exceeded"
        )
    elif isinstance(error, ValueError) and not isinstance(error, BadLogits):  # how arguments are refused
        error = Refusal(str(error), error.field if isinstance(error, SchemaError) else None)
    if isinstance(error, Refusal):
        status, kind, param, code = error.status, "invalid_request_error", error.param, error.code
    else:
        logging.getLogger("uvicorn.error").error("A request failed", exc_info=error)
        status, kind, param, code = 500, "internal_server_error", None, None
    return status, {"error": {"message": str(error), "type": kind, "param": param, "code": code}, **extra}
