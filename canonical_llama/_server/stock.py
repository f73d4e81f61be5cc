"""What is left to llama-cpp-python's own code: loading, images and other chat handlers, and saved states."""

import json
from collections.abc import Iterator
from pathlib import Path

from llama_cpp.llama_chat_format import LlamaChatCompletionHandlerNotFoundException
from llama_cpp.server.model import LlamaProxy
from llama_cpp.server.settings import ModelSettings

from canonical_llama._generation.output import Ending, Output, ToolCall
from canonical_llama._generation.report import summarize
from canonical_llama._native import loading
from canonical_llama._native.host import UNUSED_CONTEXT, Model, configure_pools
from canonical_llama._prompts.history import TEXT_ONLY
from canonical_llama._python.attach import borrowed
from canonical_llama._requests.request import Chat, Json, Refusal, Request

_HANDLED_FORMATS = ("functionary", "hf-autotokenizer")
_PAST_THE_HANDLER = "sampling max_tokens stop_ids logprobs least_indent most_seconds is_withdrawn".split()  # noqa: SIM905


def needs_own_context(settings: ModelSettings) -> bool:
    is_handled = (settings.chat_format or "").startswith(_HANDLED_FORMATS)
    return bool(settings.clip_model_path or settings.embedding or settings.cache or is_handled)


def load(settings: ModelSettings) -> Model:
    is_alone = needs_own_context(settings)
    changes: Json = {"logits_all": is_alone and bool(settings.draft_model), "chat_template_kwargs": None}
    size = settings.n_ctx if "n_ctx" in settings.model_fields_set else None
    if not is_alone:
        changes |= UNUSED_CONTEXT
    elif size is None:
        changes["n_ctx"] = loading.modest_context(None if settings.hf_model_repo_id else Path(settings.model))
    llm = LlamaProxy.load_llama_from_model_settings(settings.model_copy(update=changes))
    if not is_alone:
        is_flash_off = "flash_attn" in settings.model_fields_set and not settings.flash_attn
        batch_sizes = settings.n_batch, settings.n_ubatch
        configure_pools(llm, size, batch_sizes=batch_sizes, tries_flash_attention=not is_flash_off)
    model = Model(llm)
    if settings.chat_format == "hf-tokenizer-config":  # it is a template like any other
        config = json.loads(Path(settings.hf_tokenizer_config_path or "").read_bytes())
        llm.metadata["tokenizer.chat_template.config"] = config["chat_template"]
        llm.chat_handler, llm.chat_format = None, "chat_template.config"
        return model
    try:
        model.chat_handler()
    except LlamaChatCompletionHandlerNotFoundException as error:
        raise ValueError(str(error)) from None
    return model


def handled(model: Model, request: Request, chat: Chat) -> Iterator[Output]:
    """Has a chat handler answer. It gives the text and calls, and its completions give the tokens."""
    has_images = any(isinstance(each["content"], list) for each in chat.messages)
    if has_images and not hasattr(model.llm.chat_handler, "load_image"):
        raise Refusal(TEXT_ONLY, "messages")
    arguments = {name: getattr(request, name) for name in ("grammar", "stop", "seed", "stream")}
    arguments |= {"messages": chat.messages, "tools": chat.tools or None, "tool_choice": chat.tool_choice}
    arguments |= {"chat_template_kwargs": chat.variables, "continue_final_message": chat.continues}
    arguments |= {"reasoning_effort": chat.effort, "reasoning_budget": chat.budget}
    with borrowed(model.llm, request.options) as call:
        call.fields = {name: getattr(request, name) for name in _PAST_THE_HANDLER}
        result = model.llm.create_chat_completion(**arguments)
        named, told, is_first = set[int](), 0, True
        for response in result if request.stream else [result]:
            choice, calls = response["choices"][0], []
            message = choice.get("message") or choice["delta"]
            for at, each in enumerate(message.get("tool_calls") or ()):
                number, function = each.get("index", at), each["function"]
                name = None if number in named else function["name"]  # A handler repeats it in every chunk.
                calls.append(ToolCall(number, name, function["arguments"] or ""))
                named.add(number)
            tokens, told = [token for each in call.outputs[told:] for token in each.tokens], len(call.outputs)
            output = Output(message.get("content") or "", calls=calls, tokens=tokens)
            if is_first and call.logs:
                output, is_first = output._replace(prompt_ids=summarize(call.logs).prompt_ids), False
            reason = choice["finish_reason"]
            yield output._replace(ending=Ending(reason, summarize(call.logs))) if reason else output
