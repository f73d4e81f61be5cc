"""The fields that OpenAI, llama-server and vLLM define for our routes. The manual lists them from here."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from canonical_llama._requests.request import Refusal

# They do not bear on what the model writes, or only tune a feature that is refused below.
IGNORED = """
    adaptive_decay backend_sampling cache_prompt dry_allowed_length dry_base dry_penalty_last_n
    dry_sequence_breakers dynatemp_exponent guided_decoding_backend id_slot kv_transfer_params length_penalty
    media_io_kwargs metadata n_cache_reuse n_discard n_keep priority prompt_cache_key
    prompt_cache_options prompt_cache_retention reasoning_control request_id return_progress safety_identifier
    service_tier spaces_between_special_tokens speculative sse_ping_interval store t_max_prompt_ms
    timings_per_token truncation_side user verbose xtc_threshold
""".split()  # noqa: SIM905

# Each is refused unless it is null or has one of these values, which ask for nothing.
REFUSED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        """allowed_token_ids audio bad_words cache_salt chat_template documents grammar_lazy grammar_triggers
        guided_whitespace_pattern image_data include_stop_str_in_output logits_processors logprob_token_ids
        lora mm_processor_kwargs moderation post_sampling_probs preserved_tokens prompt_embeds reasoning
        reasoning_budget_end_tag reasoning_budget_end_tags reasoning_budget_message reasoning_budget_start_tag
        repetition_detection return_tokens_as_token_ids structural_tag use_beam_search vllm_xargs""".split(),  # noqa: SIM905
        (False, "", [], {}),
    ),
    **dict.fromkeys(("prompt_logprobs", "truncate_prompt_tokens", "web_search_options"), ()),
    **dict.fromkeys(("dry_multiplier", "dynatemp_range", "xtc_probability"), (0,)),
    **dict.fromkeys(("include_reasoning", "skip_special_tokens"), (True,)),
    "adaptive_target": (-1,),
    "best_of": (1,),
    "min_keep": (0, 1),
    "modalities": (["text"],),
    "reasoning_format": ("auto", "deepseek"),
    "tfs_z": (1,),
    "top_n_sigma": (-1, 0),
    "verbosity": ("medium",),
}
# Some routes honour these, and the others refuse them.
_ROUTES_OWN: dict[str, tuple[Any, ...]] = dict.fromkeys(
    ("echo", "suffix", "tools", "functions", "logprobs", "top_logprobs", "response_fields"), (False, "", [])
)
# These are for `/v1/responses` alone. A prompt that is too long is refused, whatever `truncation` says.
RESPONSES_IGNORED = """
    access_programs background_options image max_tool_calls storage_routing truncation
""".split()  # noqa: SIM905
RESPONSES_STATE = ("conversation", "previous_response_id")
# A reply of `/v1/responses` has one choice, no ids and no logprobs, and the server stores no prompts.
RESPONSES_REFUSED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("background", "n_probs", "return_token_ids", "return_tokens"), (False,)),
    **dict.fromkeys(("context_management", "prompt"), ([], {})),
    **dict.fromkeys(("n", "n_cmpl"), (1,)),
}


def honoured(body: type[BaseModel]) -> list[str]:
    fields = body.model_fields.items()
    return [each for name, field in fields for each in getattr(field.validation_alias, "choices", [name])]


def check_idle(given: Mapping[str, Any], refused: Mapping[str, tuple[Any, ...]]) -> None:
    """Refuses each of the `refused` fields that is given with a value that asks for something."""
    for name, idle in refused.items():
        if given.get(name) not in (None, *idle):
            raise Refusal(f"{name} is not supported on this route, so leave it out", name)


def check_honoured(given: Mapping[str, Any], body: type[BaseModel]) -> None:
    unknown = {name: value for name, value in given.items() if name not in body.model_fields}
    check_idle(unknown, REFUSED | _ROUTES_OWN)
