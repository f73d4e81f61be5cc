"""What the routes take: the host's fields, and those of OpenAI, vLLM and llama-server that it lacks.

Every list fails at its first bad item, since a million errors take seconds and gigabytes to make.
"""

from typing import Annotated, Any, Literal, TypeVar

import pydantic
from llama_cpp import ChatCompletionFunction, ChatCompletionTool
from llama_cpp.server import types
from pydantic import AliasChoices, BaseModel, Field, FiniteFloat

from canonical_llama._generation.settings import Boundary, Mode
from canonical_llama._openai import messages as forms
from canonical_llama._openai.choices import MOST_CHOICES, prompts_in

MOST_BYTES = 64 << 20

_Value = TypeVar("_Value")
Listed = Annotated[list[_Value], Field(fail_fast=True)]
Prompts = str | Listed[str] | Listed[int] | Listed[Listed[int]]
Stop = str | Listed[str] | None


def _only_numbers(bias: Any) -> Any:
    for value in bias.values() if isinstance(bias, dict) else ():
        if not isinstance(value, int | float | str) or not abs(float(value)) < float("inf"):
            raise ValueError("each bias must be a finite number")
    return bias


Bias = Annotated[dict[str, _Value], pydantic.BeforeValidator(_only_numbers)]


class Canonical(BaseModel, extra="forbid"):
    mode: Mode | None = None
    boundary: Boundary | None = None


class _Generating(BaseModel):
    canonical: Canonical = Field(Canonical(), description="Options of attach, for this request only.")
    stop: Stop = None
    top_k: int = Field(40, ge=-1, description="0 and -1 are off.")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        # To the host, a null max_tokens means no limit.
        keeps = "max_tokens" in cls.model_fields
        return {
            name: value
            for name, value in body.items()
            if value is not None or (keeps and name == "max_tokens")
        }


# ---- OpenAI's routes ----


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class NamedSchema(BaseModel):
    definition: dict[str, Any] | bool | None = Field(None, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    definition: Any = Field(None, alias="schema", description="The host's way to give json_object a schema.")

    @pydantic.model_validator(mode="after")
    def _find_schema(self) -> "ResponseFormat":
        if self.type == "json_schema" and not self.json_schema:
            raise ValueError("the type json_schema needs a json_schema")
        return self


class _Additions(_Generating):
    n: int = Field(1, ge=1, le=MOST_CHOICES, description="How many choices to generate for each prompt.")
    max_completion_tokens: int | None = Field(None, ge=1, description="Takes the place of max_tokens.")
    response_format: ResponseFormat | None = None
    stream_options: StreamOptions = StreamOptions()
    return_token_ids: bool = Field(False, description="Add token_ids and prompt_token_ids to the reply.")
    logit_bias: Bias[float] | None = None
    temperature: FiniteFloat = 0.8
    repeat_penalty: FiniteFloat = Field(1.1, ge=0)

    @property
    def wanted_format(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if not wanted:
            return None
        named = {"json_schema": {"schema": wanted.json_schema.definition}} if wanted.json_schema else {}
        return {"type": wanted.type, "schema": wanted.definition, **named}


class CompletionRequest(_Additions, types.CreateCompletionRequest):  # type: ignore[misc]
    prompt: Prompts = ""  # type: ignore[assignment]

    @property
    def prompts(self) -> list[Any]:
        return prompts_in(self.prompt, self.n)


class ChatRequest(_Additions, types.CreateChatCompletionRequest):  # type: ignore[misc]
    messages: Listed[Annotated[dict[str, Any], pydantic.BeforeValidator(forms.simplified)]] = Field(
        default_factory=list
    )  # type: ignore[assignment]
    tools: Listed[ChatCompletionTool] | None = None
    functions: Listed[ChatCompletionFunction] | None = None
    continue_final_message: bool = Field(False, description="Go on with the last, assistant's, message.")
    chat_template_kwargs: dict[str, Any] = Field({}, description="More variables for the chat template.")

    @pydantic.field_validator("tools", "functions", mode="before")
    @classmethod
    def _complete_tools(cls, given: Any) -> Any:
        return list(map(forms.with_parameters, given)) if isinstance(given, list) else given


Body = CompletionRequest | ChatRequest


class EmbeddingRequest(types.CreateEmbeddingRequest):
    input: str | Listed[str]


class DetokenizeRequest(types.DetokenizeInputRequest):
    tokens: Listed[int]


# ---- llama-server's routes ----


class EditorRequest(_Generating):
    model: str | None = None
    prompt: Prompts = ""
    n_predict: int = Field(
        -1, validation_alias=AliasChoices("n_predict", "max_tokens"), description="-1 is no limit."
    )
    n_cmpl: int = Field(1, ge=1, le=MOST_CHOICES, validation_alias=AliasChoices("n_cmpl", "n"))
    n_indent: int = Field(0, le=10_000, description="End at a line that is indented less.")
    t_max_predict_ms: FiniteFloat = Field(0, description="End at the first line break after this time.")
    stream: bool = False
    seed: int | None = None
    temperature: FiniteFloat = 0.8
    top_p: FiniteFloat = 0.95
    min_p: FiniteFloat = 0.05
    typical_p: FiniteFloat = 1
    repeat_penalty: FiniteFloat = Field(1, gt=0)
    presence_penalty: FiniteFloat = 0
    frequency_penalty: FiniteFloat = 0
    mirostat: int = Field(0, ge=0, le=2)
    mirostat_tau: FiniteFloat = 5
    mirostat_eta: FiniteFloat = 0.1
    samplers: Listed[str] | None = None
    logit_bias: Listed[tuple[int | str, Literal[False] | FiniteFloat]] | Bias[Literal[False] | float] = Field(
        []
    )
    grammar: str | None = None
    json_schema: dict[str, Any] | bool | None = None
    return_tokens: bool = False
    response_fields: Listed[str] = Field([])

    @property
    def prompts(self) -> list[Any]:
        return prompts_in(self.prompt, self.n_cmpl)


class Chunk(BaseModel):
    text: str
    filename: str = "tmp"


class InfillRequest(EditorRequest):
    input_prefix: str
    input_suffix: str
    input_extra: Listed[Chunk] = Field([], description="Parts of other files.")
    prompt: str = Field("", description="The line up to the cursor, which follows input_prefix.")
