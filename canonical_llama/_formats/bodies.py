"""The bodies that `serve` and `batch` take: OpenAI's, with the fields that vLLM and llama-server add."""

import random
from dataclasses import replace
from typing import Any, ClassVar, Literal

import pydantic
from llama_cpp import LLAMA_DEFAULT_SEED
from pydantic import BaseModel, Field, FiniteFloat

from canonical_llama._checking.tables import Tables
from canonical_llama._formats.fields import check_honoured
from canonical_llama._formats.messages import ChatFields, Listed, grammar_among, known_as, without_nulls
from canonical_llama._formats.openai import CompletionWriter
from canonical_llama._native.host import Model
from canonical_llama._requests.request import Editing, Gap, Json, Refusal, Request
from canonical_llama._requests.settings import (
    COMPLETION_TOKENS,
    Boundary,
    Mode,
    Options,
    Sampling,
    recommended,
)

MOST_CHOICES = 128
MOST_COMPLETIONS = 2048  # prompts times `n`

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
# What each of llama-server's samplers is at when it is left out.
_OFF: dict[str, Json] = {
    "penalties": {"repeat_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0},
    "top_k": {"top_k": 0},
    "typ_p": {"typical_p": 1},
    "top_p": {"top_p": 1},
    "min_p": {"min_p": 0},
    "temperature": {"temperature": 1},
}


def _with_only(samplers: list[str], sampling: Sampling) -> Sampling:
    named, active = [{"typical_p": "typ_p", "temp": "temperature"}.get(name, name) for name in samplers], []
    for name, off in _OFF.items():
        if name in named:
            active += [name] * (replace(sampling, **off) != sampling)
        elif name != "temperature" or sampling.temperature:
            sampling = replace(sampling, **off)
    if sampling.temperature and active != sorted(active, key=named.index):
        raise Refusal(f"samplers cannot be reordered: they apply as {', '.join(_OFF)}", "samplers")
    return sampling


_Biases = Listed[tuple[int | str, Literal[False] | FiniteFloat]] | dict[str, Literal[False] | float]


def _only_numbers(bias: Any) -> Any:
    for value in bias.values() if isinstance(bias, dict) else ():
        if not isinstance(value, int | float | str) or not abs(float(value)) < float("inf"):
            raise ValueError("each bias must be a finite number")
    return bias


class _Canonical(BaseModel, extra="forbid"):
    mode: Mode | None = None
    boundary: Boundary | None = None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _TextPart(BaseModel):
    type: Literal["text"] = "text"
    text: str


class _Prediction(BaseModel):
    type: Literal["content"] = "content"
    content: str | Listed[_TextPart]

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)


class _StructuredOutputs(BaseModel, extra="forbid"):
    """vLLM's."""

    definition: pydantic.Json[Any] | dict[str, Any] | bool | None = Field(default=None, alias="json")
    regex: str | None = None
    choice: Listed[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None

    def fields(self) -> Json:
        any_object = {"json": {"type": "object"}} if self.json_object else {}
        return any_object | without_nulls({**dict(self), "json": self.definition})


class Body(BaseModel):
    """A sampling field that is left out gets the model's value, or else the default."""

    usual_tokens: ClassVar[int] = -1

    model: str | None = None
    canonical: _Canonical = Field(_Canonical(), description="Options of attach, for this request only.")
    n: int = known_as("n", "n_cmpl", default=1, ge=1, le=MOST_CHOICES, description="Choices for each prompt.")
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    return_token_ids: bool = known_as("return_token_ids", "return_tokens", default=False)
    seed: int | None = None
    max_tokens: int | None = known_as(
        "n_predict", "max_completion_tokens", "max_tokens", ge=-1, description="-1 is no limit."
    )
    min_tokens: int | None = Field(None, ge=0)
    ignore_eos: bool = False
    stop: str | Listed[str] | None = None
    stop_token_ids: Listed[int] = Field([])
    n_indent: int = Field(0, le=10_000, description="End at a line that is indented less.")
    t_max_predict_ms: FiniteFloat = Field(0, description="End at the first line break after this time.")
    temperature: FiniteFloat | None = None
    top_k: int | None = Field(None, ge=-1, description="0 and -1 are off.")
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    typical_p: FiniteFloat | None = None
    repeat_penalty: FiniteFloat | None = known_as("repeat_penalty", "repetition_penalty", gt=0)
    repeat_last_n: int | None = Field(None, ge=0, le=2**20)
    presence_penalty: FiniteFloat | None = None
    frequency_penalty: FiniteFloat | None = None
    mirostat_mode: int | None = known_as("mirostat_mode", "mirostat", ge=0, le=2)
    mirostat_tau: FiniteFloat | None = None
    mirostat_eta: FiniteFloat | None = None
    samplers: Listed[str] | None = None
    logit_bias: _Biases = Field([])
    logit_bias_type: Literal["input_ids", "tokens"] | None = None
    response_format: dict[str, Any] | None = None
    json_schema: pydantic.Json[Any] | dict[str, Any] | bool | None = known_as("json_schema", "guided_json")
    grammar: str | None = known_as("grammar", "guided_grammar")
    regex: str | None = known_as("regex", "guided_regex")
    choices: Listed[str] | None = known_as("choices", "guided_choice")
    structured_outputs: _StructuredOutputs = _StructuredOutputs()
    prediction: _Prediction | None = Field(None, description="A text that the reply is likely to repeat.")
    n_probs: int = Field(0, ge=0, description="As logprobs, with so many rivals.")

    _check_bias = pydantic.field_validator("logit_bias", mode="before")(_only_numbers)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, body: Any) -> Any:
        """To the host, a null max_tokens means no limit."""
        if not isinstance(body, dict):
            return body
        check_honoured(given := without_nulls(body), cls)
        return {"max_tokens": -1 if "max_tokens" in body else cls.usual_tokens} | given

    def _variants(self, variables: Json) -> list[Json]:
        """For each prompt, the fields of `Request` that depend on the route."""
        raise NotImplementedError

    def _bias(self, model: Model) -> dict[int, float]:
        size, bias = Tables.of(model).size, dict[int, float]()
        has_texts = isinstance(self.logit_bias, list) or self.logit_bias_type == "tokens"
        for key, value in dict(self.logit_bias).items():
            is_id = isinstance(key, int) or (key.isdecimal() and not has_texts)
            if not (0 <= int(key) < size if is_id else has_texts or isinstance(self, EditorBody)):
                problem = f"{str(key)[:40]!r} is not a token id from 0 to {size - 1}"
                raise Refusal(f"logit_bias: {problem}", "logit_bias")
            tokens = [int(key)] if is_id else model.llm.tokenize(str(key).encode(), False, True)
            bias |= dict.fromkeys(tokens, -1e30 if value is False else value)
        return bias

    def requests(self, model: Model, options: Options, variables: Json | None = None) -> list[Request]:
        """`n` for each prompt. `variables` are the defaults for a chat template."""
        given, variants = without_nulls(dict(self)), self._variants(variables or {})
        given |= self.structured_outputs.fields() | {
            "ignores_end": self.ignore_eos,
            "logit_bias": self._bias(model),
        }
        if len(variants) * self.n > MOST_COMPLETIONS:
            raise Refusal(f"the number of prompts times n may be at most {MOST_COMPLETIONS}", "prompt")
        first = others = Sampling.among(recommended(model.llm.metadata) | given)
        if self.samplers is not None:
            first = others = _with_only(self.samplers, first)
            if "infill" in self.samplers:  # it keeps only very likely tokens. Further choices must differ.
                first = replace(first, temperature=0)
        seeds = [self.seed] * self.n
        # Consecutive seeds would be shared by requests whose own seeds are consecutive.
        if self.seed not in (None, -1, LLAMA_DEFAULT_SEED):
            seeds[1:] = random.Random(self.seed).sample(range(2**31), self.n - 1)
        shared = Request(
            "",
            replace(options, **self.canonical.model_dump(exclude_none=True)),
            grammar=grammar_among(given),
            max_tokens=None if self.max_tokens == -1 else self.max_tokens,
            stop=self.stop,
            stop_ids=frozenset(self.stop_token_ids),
            logprobs=self.n_probs or None,
            stream=self.stream,
            least_indent=self.n_indent,
            most_seconds=self.t_max_predict_ms / 1000,
            prediction=self.prediction.text if self.prediction else None,
        )
        return [
            replace(shared, sampling=others if number else first, seed=seed, **variant)
            for variant in variants
            for number, seed in enumerate(seeds)
        ]

    def writer(self, model: Model, request: Request) -> CompletionWriter:
        name = self.model or model.llm.model_path
        return CompletionWriter(request, name, wire=True, lists_ids=self.return_token_ids, n=self.n)


class _TextBody(Body):
    prompt: str | Listed[str] | Listed[int] | Listed[Listed[int]] = ""
    add_special_tokens: Literal[True] = Field(True, description="A text gets the BOS that its model needs.")

    def _variants(self, variables: Json) -> list[Json]:
        prompt: Any = self.prompt
        is_one = isinstance(prompt, str) or any(isinstance(each, int) for each in prompt[:1])
        return [{"source": each} for each in ([prompt] if is_one else prompt or [""])]


class CompletionBody(_TextBody):
    usual_tokens = COMPLETION_TOKENS

    suffix: str | None = None
    echo: bool = False
    logprobs: int | None = Field(None, ge=0)

    def _variants(self, variables: Json) -> list[Json]:
        if self.echo and self.stream:
            raise Refusal("echo cannot be combined with stream", "echo")
        sources = [variant["source"] for variant in super()._variants(variables)]
        shared = without_nulls({"echo": self.echo, "logprobs": self.logprobs})
        return [shared | {"source": Gap(each, self.suffix) if self.suffix else each} for each in sources]


class ChatBody(Body, ChatFields):
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0)
    add_special_tokens: Literal[False] = Field(False, description="The template writes them.")

    def _variants(self, variables: Json) -> list[Json]:
        if not self.messages:
            raise Refusal("there must be at least one message", "messages")
        if self.top_logprobs and not self.logprobs:
            raise Refusal("top_logprobs needs logprobs to be true", "top_logprobs")
        for message in self.messages:
            if message.role not in _ROLES:
                raise Refusal(f"a message's role must be {', '.join(_ROLES)}", "messages")
            if message.role == "tool" and message.tool_call_id is None:
                raise Refusal("a tool's message needs tool_call_id, which is a string", "messages")
            for part in message.content if isinstance(message.content, list) else ():
                image = part.get("image_url", "data:")
                if not str(image.get("url") if isinstance(image, dict) else image).startswith("data:"):
                    raise Refusal("an image_url must be a data: URL, since nothing is fetched", "messages")
        return [{"source": self.chat(variables)} | ({"logprobs": self.top_logprobs} if self.logprobs else {})]


class EditorBody(_TextBody):
    """For llama-server's `/completion`."""

    response_fields: Listed[str] = Field([])


class _File(BaseModel):
    text: str
    filename: str = "tmp"


class InfillBody(EditorBody):
    input_prefix: str
    input_suffix: str
    input_extra: Listed[_File] = Field([], description="Parts of other files.")
    prompt: str = Field("", description="The line up to the cursor, which follows input_prefix.")

    def _variants(self, variables: Json) -> list[Json]:
        files = [(file.filename, file.text) for file in self.input_extra]
        return [{"source": Editing(self.input_prefix + self.prompt, self.input_suffix, files)}]
