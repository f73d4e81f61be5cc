"""What the completion routes take: the host's fields, and those of OpenAI and vLLM that it lacks."""

import math
from typing import Any, Literal

import pydantic
from llama_cpp.server import types
from pydantic import BaseModel, Field

from canonical_llama._generation.settings import Boundary, Mode
from canonical_llama._server import messages

MOST_BYTES = 64 << 20
MOST_CHOICES = 128
MOST_COMPLETIONS = 2048  # prompts times `n`


class Canonical(BaseModel, extra="forbid"):
    mode: Mode | None = None
    boundary: Boundary | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class NamedSchema(BaseModel):
    definition: dict[str, Any] | None = Field(None, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    definition: Any = Field(None, alias="schema", description="The host's way to give json_object a schema.")

    @pydantic.model_validator(mode="after")
    def _find_schema(self) -> "ResponseFormat":
        if self.type == "json_schema":
            if not self.json_schema:
                raise ValueError("the type json_schema needs a json_schema")
            self.definition = self.json_schema.definition
        return self


class _Additions(BaseModel):
    n: int = Field(1, ge=1, le=MOST_CHOICES, description="How many choices to generate for each prompt.")
    max_completion_tokens: int | None = Field(None, ge=1, description="Takes the place of max_tokens.")
    response_format: ResponseFormat | None = None
    stream_options: StreamOptions = StreamOptions()
    return_token_ids: bool = Field(False, description="Add token_ids and prompt_token_ids to the reply.")
    canonical: Canonical = Field(Canonical(), description="Options of attach, for this request only.")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        # To the host, a null max_tokens means no limit.
        return {name: value for name, value in body.items() if value is not None or name == "max_tokens"}

    @pydantic.field_validator("temperature", "repeat_penalty", check_fields=False)
    @classmethod
    def _finite(cls, value: float) -> float:
        if not math.isfinite(value):
            raise ValueError("must be a finite number")
        return value


class CompletionRequest(_Additions, types.CreateCompletionRequest):  # type: ignore[misc]
    prompt: str | list[str] | list[int] | list[list[int]] = ""  # type: ignore[assignment]

    @property
    def prompts(self) -> list[Any]:
        is_batch = isinstance(self.prompt, list) and not any(
            isinstance(each, int) for each in self.prompt[:1]
        )
        return (list(self.prompt) or [""]) if is_batch else [self.prompt]

    @pydantic.model_validator(mode="after")
    def _check_size(self) -> "CompletionRequest":
        if len(self.prompts) * self.n > MOST_COMPLETIONS:
            raise ValueError(f"the number of prompts times n may be at most {MOST_COMPLETIONS}")
        return self


class ChatRequest(_Additions, types.CreateChatCompletionRequest):  # type: ignore[misc]
    continue_final_message: bool = Field(False, description="Go on with the last, assistant's, message.")

    @pydantic.field_validator("messages", mode="before")
    @classmethod
    def _simplify(cls, given: Any) -> Any:
        return list(map(messages.simplified, given)) if isinstance(given, list) else given

    @pydantic.field_validator("tools", "functions", mode="before")
    @classmethod
    def _complete_tools(cls, given: Any) -> Any:
        return list(map(messages.with_parameters, given)) if isinstance(given, list) else given


Body = CompletionRequest | ChatRequest
