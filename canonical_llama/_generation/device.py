"""Which requests gain nothing from leaving their logits on the device."""

from canonical_llama._cache.cache import Cache
from canonical_llama._cache.device import LEADING
from canonical_llama._native import host
from canonical_llama._requests.request import Request


def obstacle(cache: Cache, request: Request) -> str | None:
    """Why this request must have all its logits fetched, if it must."""
    model, selection = cache.model, request.sampling.selection()
    obstacles = {
        "this llama-cpp-python is too old for it": not host.supports_device_sampling(),
        "logits_all, logprobs and draft models need every logit": model.keeps_all_logits
        or request.logprobs is not None
        or model.llm.draft_model is not None
        or cache.draft is not None,
        "an embedding context returns every logit": model.llm.context_params.embeddings,
        "logits processors need every logit": request.sampling.logits_processor,
        "mirostat needs every logit": selection["mirostat"],
        "typical sampling needs every logit without top-k": selection["typical_p"] < 1
        and not selection["top_k"],
        "top-k is too large": selection["top_k"] > LEADING // 2,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)
