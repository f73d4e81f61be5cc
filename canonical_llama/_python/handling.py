"""A chat that a handler of the owner's answers, as one for images does. Its completions come back to us."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.tables import Tables
from canonical_llama._formats.llama import ADDED
from canonical_llama._formats.messages import ChatFields, grammar_among, validated, without_nulls
from canonical_llama._grammars.grammar import for_schema
from canonical_llama._prompts.chat import INSTEAD_OF_AUTO
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._prompts.shield import DOT, Shield
from canonical_llama._requests.request import Json, PromptTooLong, Refusal

_NOT_FOR_HANDLERS = ("continue_final_message", "reasoning_effort", "reasoning_budget")


def check_honoured(handler: Any, given: Json) -> None:
    if name := next(filter(given.get, _NOT_FOR_HANDLERS), None):
        raise Refusal(f"this model's chat handler cannot honour {name}", name)
    is_free = (given["tool_choice"] or given["function_call"]) in (None, "auto")
    if is_free and (given["tools"] or given["functions"]) and hasattr(handler, "load_image"):
        raise Refusal(f"a chat handler for images recognizes no calls. {INSTEAD_OF_AUTO}", "tools")


class Handling:
    def __init__(self, own: OwnCache, tokenize: Callable[..., list[int]]) -> None:
        self._own, self._tokenize = own, tokenize
        self.grammar: Any = None  # it replaces those that the handler makes
        self._has_dots = False  # whether a message held a marker
        self._tokenized: list[int] = []
        self._evaluated = range(0)  # the last run of positions that the handler evaluated as text

    @cached_property
    def _shield(self) -> Shield:
        model = self._own.model
        return Shield(Tables.of(model), model.llm.metadata.get("tokenizer.chat_template", ""))

    def arguments_for(self, handler: Any, given: Json, ask: Callable[[Json], Json]) -> Json:
        """What the handler is given. `ask` answers another chat, which is no part of the reply."""
        chat = validated(ChatFields, without_nulls(given) | {"messages": []}).chat()
        if chat.tool_choice == "required":  # the host can force only a call that is named
            named = {"type": "function", "function": {"name": _chosen(list(chat.functions), given, ask)}}
            chat, given = replace(chat, tool_choice=named), given | {"tool_choice": named}
        self.grammar = grammar_among(given)
        is_hosts = getattr(handler, "__module__", "").startswith("llama_cpp")
        if given["response_format"] and self.grammar and is_hosts:  # it would convert the schema in vain
            given = given | {"response_format": {"type": "json_object"}}
        for function in chat.functions.values() if chat.must_call else ():
            self.grammar = for_schema(function["parameters"], "tools")
        messages = self._shield.over(given["messages"], self._has_marker)
        self._has_dots = messages != list(given["messages"])
        kept = {name: value for name, value in given.items() if name not in ADDED["create_chat_completion"]}
        return {**chat.variables, **kept, "messages": messages, "grammar": self.grammar}

    def _has_marker(self, text: str) -> bool:
        return bool(self._shield.among(self._tokenize(text.encode(), False, True)))

    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = False) -> list[int]:
        if self._has_dots and DOT.encode() in text:
            ids = self._tokenize(b"", add_bos, special) + self._shield.ids(self._tokenize, text.decode())
        else:
            ids = self._tokenize(text, add_bos, special)
        self._tokenized = list(ids)
        return ids

    def evaluate(self, tokens: Sequence[int], evaluate: Callable[..., None]) -> None:
        """A multimodal handler evaluates the prompt itself, and skips the positions of images."""
        own = self._own
        if self._has_dots and list(tokens) != self._tokenized:  # it has a tokenizer of its own too
            tokens = self._shield.without_dots(self._tokenize, tokens)
        here = len(own.held())
        start = self._evaluated.start if self._evaluated and here == self._evaluated.stop else here
        if start == here:
            own.save_state_here()
        own.extend(tokens, evaluate=evaluate)
        self._evaluated = range(start, len(own.held()))

    def informed(self, prompt: Prompt) -> Prompt:
        """With what is known of where its ids came from."""
        if prompt.was_text or prompt.ids == self._tokenized:
            return replace(prompt, was_text=True)
        if prompt.ids != self._own.held().tolist():
            return prompt
        images_end = self._evaluated.start if self._evaluated.stop == len(prompt.ids) else len(prompt.ids)
        return replace(prompt, was_text=True, fixed=max(prompt.fixed, images_end))


def _chosen(names: list[str], given: Json, ask: Callable[[Json], Json]) -> str:
    if len(names) == 1:
        return names[0]
    schema = {"properties": {"name": {"enum": names}}, "required": ["name"]}
    unsteered = dict.fromkeys(("tool_choice", "max_tokens", "grammar", "logits_processor", "logit_bias"))
    wanted = {"type": "json_object", "schema": schema}
    response = ask(given | unsteered | {"stream": False, "response_format": wanted})
    if response["choices"][0]["finish_reason"] == "length":
        raise PromptTooLong(response["usage"]["total_tokens"], response["usage"]["total_tokens"])
    return str(json.loads(response["choices"][0]["message"]["content"])["name"])
