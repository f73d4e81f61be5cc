"""From a request's fields to the arguments of a `Llama`."""

from collections.abc import Mapping

from llama_cpp import MinTokensLogitsProcessor
from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._generation.completion import Json
from canonical_llama._server.bodies import Body
from canonical_llama._server.errors import Refusal
from canonical_llama._server.models import Loaded

_SHARED_FIELDS = {
    *("model", "temperature", "top_p", "top_k", "min_p", "stop", "stream", "presence_penalty"),
    *("frequency_penalty", "repeat_penalty", "mirostat_mode", "mirostat_tau", "mirostat_eta", "logprobs"),
}


def gbnf(rules: str | None) -> LlamaGrammar | None:
    return None if rules is None else LlamaGrammar.from_string(rules, verbose=False)


def bias_by_text(loaded: Loaded, bias: Mapping[str, float]) -> dict[int, float]:
    tokenize = loaded.llm.tokenize
    return {token: value for text, value in bias.items() for token in tokenize(text.encode(), False, True)}


def _bias(loaded: Loaded, body: Body) -> Mapping[int, float] | Mapping[str, float] | None:
    if body.logit_bias_type == "tokens":
        return bias_by_text(loaded, body.logit_bias or {})
    for key in body.logit_bias or ():
        if not key.isdecimal() or int(key) >= loaded.tables.size:
            message = f"logit_bias: {key[:40]!r} is not a token id from 0 to {loaded.tables.size - 1}"
            raise Refusal(message, "logit_bias")
    return body.logit_bias


def shared(loaded: Loaded, body: Body, seed: int | None) -> Json:
    """Those that text and chat completions have in common."""
    processor = MinTokensLogitsProcessor(body.min_tokens, loaded.llm.token_eos())
    return {
        **body.model_dump(include=_SHARED_FIELDS),
        "logit_bias": _bias(loaded, body),
        "logits_processor": [processor] if body.min_tokens else None,
        "grammar": gbnf(body.grammar),
        "max_tokens": body.max_completion_tokens or body.max_tokens,
        "seed": seed,
    }
