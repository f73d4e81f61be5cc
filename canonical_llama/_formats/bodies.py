"""The bodies of completions and chats: OpenAI's, with the fields that vLLM and llama-server add."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, TypeVar

import pydantic
from llama_cpp import LLAMA_DEFAULT_SEED
from pydantic import BaseModel, Field, FiniteFloat

from canonical_llama._checking.tables import Tables
from canonical_llama._formats.fields import check_honoured
from canonical_llama._formats.messages import (
    ChatFields,
    Listed,
    PredictionField,
    grammar_among,
    known_as,
    without_nulls,
)
from canonical_llama._formats.openai import CompletionWriter
from canonical_llama._formats.samplers import as_llama_server, sampler_names
from canonical_llama._formats.writer import ReplyWriter
from canonical_llama._native.host import Model
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._requests.request import Gap, Json, Refusal, Request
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

# A request for each choice, with its prompt. There is no prompt where a chat handler makes its own.
Expansion = Sequence[tuple[Request, Prompt | None]]

_Rendered = TypeVar("_Rendered", bound=Prompt | None)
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


class _StructuredOutputs(BaseModel, extra="forbid"):
    """The field in which vLLM takes constraints."""

    definition: pydantic.Json[Any] | dict[str, Any] | bool | None = Field(default=None, alias="json")
    regex: str | None = None
    choice: Listed[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None

    def fields(self) -> Json:
        any_object = {"json": {"type": "object"}} if self.json_object else {}
        return any_object | without_nulls({**dict(self), "json": self.definition})


class Body(PredictionField):
    """A sampling field that is left out gets the model's value, or else the default."""

    default_max_tokens: ClassVar[int] = -1
    takes_bias_by_text: ClassVar[bool] = False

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
    samplers: str | Listed[str] | None = None
    logit_bias: _Biases = Field([])
    logit_bias_type: Literal["input_ids", "tokens"] | None = None
    response_format: dict[str, Any] | None = None
    json_schema: pydantic.Json[Any] | dict[str, Any] | bool | None = known_as("json_schema", "guided_json")
    grammar: str | None = known_as("grammar", "guided_grammar")
    regex: str | None = known_as("regex", "guided_regex")
    choices: Listed[str] | None = known_as("choices", "guided_choice")
    structured_outputs: _StructuredOutputs = _StructuredOutputs()
    n_probs: int = Field(0, ge=0, description="As logprobs, with so many rivals.")

    _check_bias = pydantic.field_validator("logit_bias", mode="before")(_only_numbers)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, body: Any) -> Any:
        """To llama-cpp-python, a null max_tokens means no limit."""
        if not isinstance(body, dict):
            return body
        check_honoured(given := without_nulls(body), cls)
        return {"max_tokens": -1 if "max_tokens" in body else cls.default_max_tokens} | given

    def _variants(self, variables: Json) -> list[Json]:
        """Returns, for each prompt, the fields of `Request` that depend on the route."""
        raise NotImplementedError

    def _bias(self, model: Model) -> dict[int, float]:
        size, bias = Tables.of(model).size, dict[int, float]()
        has_texts = isinstance(self.logit_bias, list) or self.logit_bias_type == "tokens"
        for key, value in dict(self.logit_bias).items():
            is_id = isinstance(key, int) or (key.isdecimal() and not has_texts)
            if not (0 <= int(key) < size if is_id else has_texts or self.takes_bias_by_text):
                problem = f"{str(key)[:40]!r} is not a token id from 0 to {size - 1}"
                raise Refusal(f"logit_bias: {problem}", "logit_bias")
            tokens = [int(key)] if is_id else model.llm.tokenize(str(key).encode(), False, True)
            bias |= dict.fromkeys(tokens, -1e30 if value is False else value)
        return bias

    def _constraints(self) -> Json:
        """Returns fields by their names, among them all that may constrain the reply."""
        return dict(self) | self.structured_outputs.fields()

    def _samplings(self, model: Model) -> list[Sampling]:
        """Returns the settings for each of a prompt's `n` choices."""
        given = without_nulls(dict(self)) | {"ignores_end": self.ignore_eos, "logit_bias": self._bias(model)}
        samplers = None if self.samplers is None else sampler_names(self.samplers)
        sampling = as_llama_server(Sampling.among(recommended(model.llm.metadata) | given), samplers)
        samplings = [sampling] * self.n
        if samplers and "infill" in samplers and not sampling.mirostat_mode:
            # That sampler keeps only very likely tokens. Further choices are drawn, so that they differ.
            samplings[0] = replace(sampling, temperature=0)
        return samplings

    def expand(
        self,
        model: Model,
        options: Options,
        render: Callable[[Request], _Rendered],
        variables: Json | None = None,
    ) -> Iterator[tuple[Request, _Rendered]]:
        """Yields `n` requests for each prompt, and renders each prompt once.

        `variables` are the defaults for a chat template.
        """
        variants = self._variants(variables or {})
        if len(variants) * self.n > MOST_COMPLETIONS:
            raise Refusal(f"the number of prompts times n may be at most {MOST_COMPLETIONS}", "prompt")
        samplings = self._samplings(model)
        seeds = [self.seed] * self.n
        # Consecutive seeds would be shared by requests whose own seeds are consecutive.
        if self.seed not in (None, -1, LLAMA_DEFAULT_SEED):
            seeds[1:] = random.Random(self.seed).sample(range(2**31), self.n - 1)
        shared = Request(
            "",
            replace(options, **self.canonical.model_dump(exclude_none=True)),
            grammar=grammar_among(self._constraints()),
            max_tokens=None if self.max_tokens == -1 else self.max_tokens,
            stop=self.stop,
            stop_ids=frozenset(self.stop_token_ids),
            logprobs=self.n_probs or None,
            stream=self.stream,
            least_indent=self.n_indent,
            most_seconds=self.t_max_predict_ms / 1000,
            prediction=self.predicted_text(),
        )
        for variant in variants:
            prompt = render(request := replace(shared, **variant))
            for sampling, seed in zip(samplings, seeds, strict=True):
                yield replace(request, sampling=sampling, seed=seed), prompt

    def writer(self, model: Model, expansion: Expansion, window: int) -> ReplyWriter:
        """`window` is the number of tokens that a prompt and its reply may have."""
        return CompletionWriter(
            expansion[0][0],
            self.model or model.llm.model_path,
            wire=True,
            lists_ids=self.return_token_ids,
            streams_usage=bool(self.stream_options.include_usage),
            n=self.n,
        )


class TextBody(Body):
    prompt: str | Listed[str] | Listed[int] | Listed[Listed[int]] = ""
    add_special_tokens: Literal[True] = Field(True, description="A text gets the BOS that its model needs.")

    def _variants(self, variables: Json) -> list[Json]:
        prompt: Any = self.prompt
        is_one = isinstance(prompt, str) or any(isinstance(each, int) for each in prompt[:1])
        return [{"source": each} for each in ([prompt] if is_one else prompt or [""])]


class CompletionBody(TextBody):
    default_max_tokens = COMPLETION_TOKENS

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
        self.check_for_server()
        return [{"source": self.chat(variables)} | ({"logprobs": self.top_logprobs} if self.logprobs else {})]
