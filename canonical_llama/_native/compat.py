"""Whether the installed llama-cpp-python can be served. Every private name that we use is checked here."""

import ctypes
import importlib
import inspect
import operator
import os
import re
from collections.abc import Iterable
from typing import Any, NoReturn

import llama_cpp

from canonical_llama._native.library import HOST_SYMBOLS

api: Any = llama_cpp  # its ctypes annotations do not survive strict checking

COMPLETION_HOOK = "_create_completion"
_SAMPLER_FIELDS = ["name", "accept", "apply", "reset", "clone", "free"]
_BACKEND_FIELDS = ["backend_init", "backend_accept", "backend_apply", "backend_set_input", "backend_reset"]

# Forks keep the version's form, so it is these names that tell. A test compares them with the source.
MODULE_NAMES = f"""
    Llama.{COMPLETION_HOOK} Llama.generate Llama.sample LlamaGrammar.from_string LlamaTokenizer.detokenize
    llama_cpp._lib _internals.LlamaSampler.add_penalties _logger.logger _logger.llama_log_callback
    llama_chat_format.get_chat_completion_handler llama_get_logits_ith llama_get_memory llama_log_callback
    llama_log_set llama_memory_seq_rm llama_model_default_params llama_model_free llama_model_get_vocab
    llama_model_is_recurrent llama_model_load_from_file llama_model_meta_val_str llama_sampler_accept
    llama_sampler_apply llama_sampler_chain_add llama_sampler_chain_default_params llama_sampler_chain_init
    llama_sampler_i._fields_ llama_sampler_init_grammar llama_sampler_p_ctypes llama_state_seq_get_data
    llama_state_seq_get_size llama_state_seq_set_data llama_token_data llama_token_data_array
    llama_token_data_p llama_init_from_model llama_free llama_context_default_params llama_memory_seq_cp
    llama_max_parallel_sequences llama_state_get_size llama_state_get_data llama_state_set_data
    llama_adapter_lora_p_ctypes llama_memory_seq_pos_max llama_memory_seq_pos_min llama_model_n_swa
    llama_model_n_ctx_train llama_n_threads llama_n_threads_batch llama_set_n_threads
    llama_perf_context_print llama_synchronize llama_supports_gpu_offload
    llama_perf_context_reset llama_vocab_get_add_bos llama_vocab_get_add_eos
    llama_model_desc llama_model_size llama_model_n_params llama_model_n_layer llama_model_n_embd
    llama_print_system_info llama_vocab_get_attr llama_vocab_get_text LLAMA_TOKEN_ATTR_NORMAL
    llama_vocab_fim_pre llama_vocab_fim_suf llama_vocab_fim_mid llama_vocab_fim_rep llama_vocab_fim_sep"""
LLAMA_NAMES = """
    _model.model _model._exit_stack _model.token_get_text _ctx.ctx _ctx.memory _batch.batch _batch.set_batch
    _stack _seed _logits_all _chat_handlers cache chat_format chat_handler context_params draft_model
    input_ids kv_overrides last_n_tokens_size metadata model_path n_batch n_tokens scores tokenizer_ verbose
    create_chat_completion set_seed tokenize _lora_adapter lora_scale spm_infill context_params.kv_unified"""
GRAMMAR_NAMES = "_grammar _root"
SERVER_NAMES = "LlamaProxy.load_llama_from_model_settings"
# Some versions lack these, and they are looked for where they are used.
OPTIONAL_NAMES = """
    _requires_eval llama_model_is_hybrid llama_set_sampler llama_set_adapters_lora llama_set_adapter_lora
    llama_log_get"""
# A host needs one of these two ways to make a batch.
BATCH_NAMES = """
    llama_process LLAMA_PROCESS_TYPE_DECODE llama_batch_ext_init llama_batch_ext_free llama_batch_ext_clear
    llama_batch_ext_add_token llama_batch_ext_set_pos llama_batch_ext_set_output_logits"""
OLD_BATCH_NAMES = "llama_decode llama_batch_init llama_batch_free"

_SAMPLING = """
    top_k top_p min_p typical_p repeat_penalty frequency_penalty presence_penalty mirostat_mode mirostat_tau
    mirostat_eta logits_processor grammar"""
_ARGUMENTS = {
    "generate": f"{_SAMPLING} temp tokens reset stopping_criteria",
    "sample": f"{_SAMPLING} temp idx",
    COMPLETION_HOOK: f"""{_SAMPLING} temperature prompt suffix max_tokens logprobs echo stop stream seed
        model stopping_criteria logit_bias""",
}
_FORK = "if it is a fork, install the original from abetlen/llama-cpp-python"


def _sampler_fields() -> list[str]:
    return [field[0] for field in api.llama_sampler_i._fields_]


def _version() -> str:
    return str(getattr(llama_cpp, "__version__", "without a version"))


def refuse_host(reason: str) -> NoReturn:
    raise RuntimeError(f"llama-cpp-python {_version()} is not supported: {reason}")


def _require(owner: object, names: Iterable[str], description: str) -> None:
    for name in names:
        try:
            operator.attrgetter(name)(owner)
        except AttributeError:
            refuse_host(f"{description} has no {name}; {_FORK}")


def libraries() -> list[Any]:
    """The loaded llama.cpp, wherever it came from, and its ggml."""
    # A DLL's handle does not reach the DLLs that it depends on.
    return [api.llama_cpp._lib, *([ctypes.CDLL("ggml-base.dll", winmode=0)] if os.name == "nt" else [])]


def check_supported() -> None:
    version = tuple(int(part) for part in re.findall(r"\d+", _version())[:3])
    if not (0, 3, 16) <= version < (0, 4):
        refuse_host("install 0.3.16 or a later 0.3 version")
    _require(llama_cpp, MODULE_NAMES.split(), "it")
    _require(llama_cpp, (BATCH_NAMES if hasattr(api, "llama_process") else OLD_BATCH_NAMES).split(), "it")
    for method, arguments in _ARGUMENTS.items():
        taken = inspect.signature(getattr(llama_cpp.Llama, method)).parameters
        if missing := [name for name in arguments.split() if name not in taken]:
            refuse_host(f"its Llama.{method} takes no {missing[0]}; {_FORK}")
    _require(api.LlamaGrammar.from_string('root ::= ""'), GRAMMAR_NAMES.split(), "its LlamaGrammar")
    if _sampler_fields()[:6] != _SAMPLER_FIELDS or ctypes.sizeof(api.llama_token_data) != 12:
        refuse_host("its sampler interface has changed")
    loaded = libraries()
    for name in HOST_SYMBOLS:
        if not any(hasattr(library, name) for library in loaded):
            refuse_host(f"its llama.cpp has no {name}")


def check_llama(llm: object) -> None:
    check_supported()
    if not isinstance(llm, llama_cpp.Llama):
        raise TypeError(f"expected a llama_cpp.Llama, not {type(llm).__name__}")
    _require(llm, LLAMA_NAMES.split(), "its Llama")


def check_server() -> None:
    """Raises ImportError without the server extra."""
    check_supported()
    _require(importlib.import_module("llama_cpp.server.model"), SERVER_NAMES.split(), "its server")


def has_backend_samplers() -> bool:
    return _sampler_fields()[6:11] == _BACKEND_FIELDS and hasattr(api, "llama_set_sampler")
