"""What is left to llama-cpp-python's own code: loading, images and other chat handlers, and saved states."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from llama_cpp.llama_chat_format import LlamaChatCompletionHandlerNotFoundException
from llama_cpp.server.model import LlamaProxy
from llama_cpp.server.settings import ModelSettings

from canonical_llama._cache.pool import UNUSED_CONTEXT
from canonical_llama._generation.output import Ending, Output, ToolCall
from canonical_llama._generation.report import summarize
from canonical_llama._native.host import Model
from canonical_llama._python.attach import borrowed
from canonical_llama._requests.request import Chat, Refusal, Request

_HANDLED_FORMATS = ("functionary", "hf-autotokenizer")


def needs_own_context(settings: ModelSettings) -> bool:
    is_handled = (settings.chat_format or "").startswith(_HANDLED_FORMATS)
    return bool(settings.clip_model_path or settings.embedding or settings.cache or is_handled)


def load(settings: ModelSettings) -> Model:
    is_alone = needs_own_context(settings)
    changes: dict[str, Any] = {
        "logits_all": is_alone and settings.draft_model is not None,
        "chat_template_kwargs": None,
    }
    changes |= {} if is_alone else UNUSED_CONTEXT
    model = Model(llm := LlamaProxy.load_llama_from_model_settings(settings.model_copy(update=changes)))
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
    """The text and the calls are the handler's, and the tokens are those of its completions."""
    if not hasattr(model.llm.chat_handler, "load_image") and any(
        isinstance(each["content"], list) for each in chat.messages
    ):
        raise Refusal("this model cannot render images or audio: it reads text only", "messages")
    beyond = {"stop_token_ids": request.stop_ids, "ignore_eos": request.sampling.ignores_end}
    if name := next(filter(beyond.get, beyond), None):
        raise Refusal(f"this model's chat handler cannot honour {name}", name)
    ours = ("stopping_criteria", "repeat_last_n", "ignores_end")
    arguments = {name: value for name, value in vars(request.sampling).items() if name not in ours}
    arguments |= {
        name: getattr(request, name) for name in ("grammar", "max_tokens", "stop", "seed", "stream")
    }
    arguments |= {"messages": chat.messages, "tools": chat.tools or None, "tool_choice": chat.tool_choice}
    arguments |= {"chat_template_kwargs": chat.variables, "continue_final_message": chat.continues}
    arguments |= {"reasoning_effort": chat.effort, "reasoning_budget": chat.budget}
    with borrowed(model.llm, request.options) as call:
        result = model.llm.create_chat_completion(
            **arguments, logprobs=request.logprobs is not None, top_logprobs=request.logprobs
        )
        named, is_first = set[int](), True
        for response in result if request.stream else [result]:
            choice, calls = response["choices"][0], []
            message, drawn, call.outputs = choice.get("message") or choice["delta"], call.outputs, []
            for at, each in enumerate(
                message.get("tool_calls") or ()
            ):  # the host names a call in every chunk
                number, function = each.get("index", at), each["function"]
                calls.append(
                    ToolCall(
                        number, None if number in named else function["name"], function["arguments"] or ""
                    )
                )
                named.add(number)
            output = Output(
                message.get("content") or "",
                calls=calls,
                tokens=[token for each in drawn for token in each.tokens],
            )
            if is_first and call.logs:
                output, is_first = replace(output, prompt_ids=summarize(call.logs).prompt_ids), False
            if reason := choice["finish_reason"]:  # the host calls half a call `tool_calls`
                is_cut = any(each.ending and each.ending.reason == "length" for each in drawn)
                output = replace(output, ending=Ending("length" if is_cut else reason, summarize(call.logs)))
            yield output
