"""The choices made at `attach`, and those made for each request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from canonical_llama._checking.position import Rule, SpelledSpecials, check_choice, flags_for
from canonical_llama._native.host import Ids, Logits

Mode = Literal["sample", "rewrite", "observe"]
Boundary = Literal["auto", "heal", "joint", "free"]
Prompts = Literal["keep", "canonicalize", "reject"]


@dataclass(frozen=True)
class Options:
    mode: Mode = "sample"
    rule: Rule = "viable"
    boundary: Boundary = "auto"
    spelled_specials: SpelledSpecials = "refuse"
    prompts: Prompts = "keep"
    device: bool = False
    guesses: bool = True  # whether likely tokens ride in a batch
    keeps_bytes: bool = False  # whether logprobs list TokenText, for the server
    flags: int = field(init=False)

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, Mode)
        check_choice("boundary", self.boundary, Boundary)
        check_choice("prompts", self.prompts, Prompts)
        object.__setattr__(self, "flags", flags_for(self.rule, self.spelled_specials))


@dataclass(frozen=True)
class Sampling:
    """Named as `Llama.generate` names them."""

    temp: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    repeat_penalty: float
    frequency_penalty: float
    presence_penalty: float
    mirostat_mode: int
    mirostat_tau: float
    mirostat_eta: float
    logits_processor: Sequence[Callable[[Ids, Logits], Logits]] | None
    grammar: Any
    stopping_criteria: Callable[[Ids, Logits], bool] | None = None
    logit_bias: Mapping[Any, float] | None = None
    logprobs: int | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Sampling":
        return cls(**{each.name: arguments[each.name] for each in fields(cls) if each.name in arguments})

    @property
    def penalties(self) -> tuple[float, float, float] | None:
        values = (self.repeat_penalty, self.frequency_penalty, self.presence_penalty)
        return None if values == (1, 0, 0) else values

    def selection(self) -> dict[str, Any]:
        """As fields of `cl_sampler_params`. Like the host, it does not look at settings that do not apply."""
        plain = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1, "mirostat": 0}
        if self.temp <= 0:  # to the host, a negative temperature means no shaping at all
            return {**plain, "temperature": int(self.temp < 0)}
        if self.mirostat_mode in (1, 2):
            tuning = {"mirostat_tau": self.mirostat_tau, "mirostat_eta": self.mirostat_eta}
            return {**plain, "mirostat": self.mirostat_mode, **tuning}
        shaping = {"top_p": self.top_p, "min_p": self.min_p, "typical_p": self.typical_p}
        return {**plain, "temperature": self.temp, "top_k": max(0, min(self.top_k, 2**31 - 1)), **shaping}
