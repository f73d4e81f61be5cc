"""Failures, in the shape of OpenAI's errors."""

import logging
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from canonical_llama._cache.context import FailedPass
from canonical_llama._formats.messages import describe
from canonical_llama._native.library import BadLogits
from canonical_llama._requests.request import PromptTooLong, Refusal


def answer_to(error: Exception, prompt_field: str = "prompt") -> tuple[int, dict[str, Any]]:
    """Returns the status and the body. `prompt_field` is the route's name for what the model reads."""
    extra: dict[str, Any] = {}
    if isinstance(error, RequestValidationError):
        error = describe(error.errors())
    elif isinstance(error, HTTPException):
        extra = {"detail": error.detail}  # where clients of llama-cpp-python's server look
        code = "invalid_api_key" if error.status_code == 401 else None
        error = Refusal(error.detail, code=code, status=error.status_code)
    elif isinstance(error, PromptTooLong):
        # Agent libraries know this opening, and shorten the history when they see it.
        message = f"This model's maximum context length is {error.window} tokens, and the prompt has "
        message += f"{error.count}. Leave room for at least one more."
        error = Refusal(message, prompt_field, "context_length_exceeded")
    elif isinstance(error, ValueError) and not isinstance(error, BadLogits | Refusal):  # a bad argument
        error = Refusal(str(error), getattr(error, "field", None))
    if isinstance(error, Refusal):
        status, kind, code = error.status, "invalid_request_error", error.code
        param = prompt_field if error.field == "messages" else error.field
        if code == "max_tokens_exceeded":  # where TypeSafe's clients look
            extra = {"detail": {"error_type": code, "message": str(error)}}
    else:
        traceback = None if isinstance(error, FailedPass) else error  # that one's message is all there is
        logging.getLogger("uvicorn.error").error("A request failed: %s", error, exc_info=traceback)
        status, kind, param, code = 500, "internal_server_error", None, None
    return status, {"error": {"message": str(error), "type": kind, "param": param, "code": code}, **extra}
