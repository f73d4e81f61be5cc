"""How tokens are drawn, with the one table of defaults that every way in shares."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from canonical_llama._checking.position import Rule, SpelledSpecials, check_choice, flags_for
from canonical_llama._native.host import Ids, Logits

Mode = Literal["sample", "rewrite", "observe"]
Boundary = Literal["auto", "heal", "joint", "free"]
Prompts = Literal["keep", "canonicalize", "reject"]

COMPLETION_TOKENS = 16  # for a text completion in OpenAI's form; other replies have no limit
# A GGUF's `general.sampling.*`, which win over the defaults of `Sampling`.
_RECOMMENDED = {
    "temp": "temperature",
    "penalty_repeat": "repeat_penalty",
    "penalty_last_n": "repeat_last_n",
    "mirostat": "mirostat_mode",
    **{name: name for name in ("top_k", "top_p", "min_p", "mirostat_tau", "mirostat_eta")},
}


@dataclass(frozen=True)
class Options:
    mode: Mode = "rewrite"
    rule: Rule = "viable"
    boundary: Boundary = "auto"
    spelled_specials: SpelledSpecials = "refuse"
    prompts: Prompts = "keep"
    device: bool = False
    flags: int = field(init=False)

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, Mode)
        check_choice("boundary", self.boundary, Boundary)
        check_choice("prompts", self.prompts, Prompts)
        object.__setattr__(self, "flags", flags_for(self.rule, self.spelled_specials))


@dataclass(frozen=True)
class Sampling:
    """The defaults are llama-server's. The methods of a `Llama` bring their own."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    typical_p: float = 1.0
    repeat_penalty: float = 1.0
    repeat_last_n: int | None = None  # the Llama's, which is 64 unless its owner says otherwise
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    mirostat_mode: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    logit_scale: float = 1.0  # multiplies the model's logits, which gives mirostat a temperature
    min_tokens: int = 0
    ignores_end: bool = False
    logit_bias: Mapping[Any, float] | None = None
    logits_processor: Sequence[Callable[[Ids, Logits], Logits]] | None = None
    stopping_criteria: Callable[[Ids, Logits], bool] | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Sampling":
        return cls(**{each.name: arguments[each.name] for each in fields(cls) if each.name in arguments})

    @property
    def penalties(self) -> tuple[float, float, float] | None:
        values = (self.repeat_penalty, self.frequency_penalty, self.presence_penalty)
        return None if values == (1, 0, 0) else values

    def selection(self) -> dict[str, Any]:
        """Returns fields of `cl_sampler_params`. Settings that do not apply are not read, so may be None."""
        plain = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1, "mirostat": 0}
        if self.temperature <= 0:  # to llama-cpp-python, a negative temperature means no shaping at all
            return {**plain, "temperature": 1 if self.temperature < 0 else 0}
        if self.mirostat_mode in (1, 2):
            tuning = {"mirostat_tau": self.mirostat_tau, "mirostat_eta": self.mirostat_eta}
            return {**plain, "mirostat": self.mirostat_mode, **tuning}
        shaping = {"top_p": self.top_p, "min_p": self.min_p, "typical_p": self.typical_p}
        return (
            plain | shaping | {"temperature": self.temperature, "top_k": max(0, min(self.top_k, 2**31 - 1))}
        )


def recommended(metadata: Mapping[str, str]) -> dict[str, Any]:
    """The fields of `Sampling` that a model's file sets."""
    found = {name: metadata.get(f"general.sampling.{key}") for key, name in _RECOMMENDED.items()}
    return {name: json.loads(text) for name, text in found.items() if text}
