"""Reads sampling settings as llama-server does, where that differs from llama-cpp-python."""

import re
from dataclasses import replace

from canonical_llama._requests.request import Json, Refusal
from canonical_llama._requests.settings import Sampling

# The samplers in the order in which we apply them, each with the settings that turn it off.
_OFF: dict[str, Json] = {
    "penalties": {"repeat_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0},
    "top_k": {"top_k": 0},
    "typ_p": {"typical_p": 1},
    "top_p": {"top_p": 1},
    "min_p": {"min_p": 0},
    "temperature": {"temperature": 1},
}
# All of llama-server's samplers. The last four do nothing unless they get a setting that we refuse.
_BY_LETTER = {
    "e": "penalties",
    "k": "top_k",
    "y": "typ_p",
    "p": "top_p",
    "m": "min_p",
    "t": "temperature",
    "i": "infill",
    "d": "dry",
    "s": "top_n_sigma",
    "x": "xtc",
    "a": "adaptive_p",
}
_BY_SPELLING = {name.replace("_", ""): name for name in _BY_LETTER.values()} | {
    "nucleus": "top_p",
    "temp": "temperature",
    **dict.fromkeys(("typ", "typical", "typicalp"), "typ_p"),
}
_ALMOST_GREEDY = 1e-6
_BAN = -100  # a bias this low bans its token


def sampler_names(samplers: str | list[str]) -> list[str]:
    """Takes a string of letters such as `"kpt"`, or names in any case and with `-`, `_` or neither."""
    names = []
    for given in samplers:
        if isinstance(samplers, str):
            name = _BY_LETTER.get(given)
        else:
            name = _BY_SPELLING.get(re.sub("[-_]", "", given.lower()))
        if not name:
            known = ", ".join(_BY_LETTER.values())
            raise Refusal(f"samplers: {given[:40]!r} is not one of {known}", "samplers")
        names.append(name)
    return names


def as_llama_server(sampling: Sampling, samplers: list[str] | None) -> Sampling:
    """Returns the settings with which we draw as llama-server would with these."""
    sampling = replace(
        sampling,
        temperature=max(sampling.temperature, 0),
        top_k=max(sampling.top_k, 0),
        typical_p=min(sampling.typical_p, 1),
    )
    if sampling.mirostat_mode:
        return _for_mirostat(sampling)
    if samplers is not None:
        sampling = _with_only(samplers, sampling)
    if sampling.temperature == 0 and sampling.typical_p < 1:
        # Typical sampling can drop the likeliest token, and greedy drawing would pass over that step.
        return replace(sampling, temperature=_ALMOST_GREEDY)
    return sampling


def _for_mirostat(sampling: Sampling) -> Sampling:
    """llama-server applies the bias, the temperature and mirostat, and no other sampler.

    Our mirostat takes no temperature, like llama-cpp-python's, so the logits and the bias are scaled instead.
    """
    sampling = replace(sampling, **_OFF["penalties"])
    if sampling.temperature == 0:
        return sampling
    scale = 1 / max(sampling.temperature, _ALMOST_GREEDY)
    given = sampling.logit_bias or {}
    bias = {token: value if value <= _BAN else value * scale for token, value in given.items()}
    return replace(sampling, logit_scale=scale, logit_bias=bias)


def _with_only(samplers: list[str], sampling: Sampling) -> Sampling:
    """Turns off the samplers that are not listed, and refuses an order that would give other text."""
    is_greedy = sampling.temperature == 0 and "temperature" in samplers
    if is_greedy:  # it leaves one token, so later samplers have nothing to choose from
        samplers = samplers[: samplers.index("temperature") + 1]
    for name in _OFF.keys() - samplers:
        sampling = replace(sampling, **_OFF[name])
    active = [name for name, off in _OFF.items() if replace(sampling, **off) != sampling]
    always_gives_likeliest = is_greedy and not {"penalties", "typ_p"}.intersection(active)
    if not always_gives_likeliest and [name for name in samplers if name in active] != active:
        problem = f"samplers cannot be reordered or repeated: they apply as {', '.join(_OFF)}"
        raise Refusal(problem, "samplers")
    return sampling
