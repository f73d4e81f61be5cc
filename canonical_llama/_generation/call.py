"""One outermost call, which may make several requests, as a chat handler does for a tool call.

The host's code, and the caller's handler, are given a stand-in for the `Llama` whose methods lead here.
"""

import functools
import inspect
import json
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, NoReturn

from llama_cpp import Llama

from canonical_llama._cache.cache import Cache
from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.tables import Tables
from canonical_llama._generation import alone, prompts
from canonical_llama._generation.chats import Chat, functions_of, question_of_name
from canonical_llama._generation.completion import Completion, Json
from canonical_llama._generation.prompts import Prompt, PromptTooLong
from canonical_llama._generation.report import Log, Report, summarize
from canonical_llama._generation.request import Request
from canonical_llama._generation.settings import Options, Sampling
from canonical_llama._generation.tokens import BareSampler, yield_tokens
from canonical_llama._native import compat, host

# The host itself ignores tfs_z and penalize_nl.
_UNDERSTOOD = {field.name for field in fields(Sampling)} | {
    *("tokens", "reset", "idx", "tfs_z", "penalize_nl", "prompt", "suffix", "max_tokens", "temperature"),
    *("echo", "stop", "stream", "seed", "model"),
}


@functools.cache
def _signature(method: Callable[..., Any]) -> tuple[inspect.Signature, Json]:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return inspect.Signature(parameters), defaults


def _bound(method: str, args: Sequence[Any], kwargs: Json) -> Json:
    """All the arguments of one of the host's methods, with its defaults."""
    signature, defaults = _signature(getattr(Llama, method))
    given = signature.bind(*args, **kwargs).arguments
    for name in given.keys() - _UNDERSTOOD:
        if given[name] != defaults.get(name):
            compat.refuse_host(f"its argument {name} is new")
    return defaults | given


class Call:
    """As it stands, it answers in the `Llama`'s own context. Other ways in override `answer`."""

    def __init__(
        self, cache: OwnCache, options: Options, on_start: Callable[["Call"], None] | None = None
    ) -> None:
        self.own, self.model, self.options, self._on_start = cache, cache.model, options, on_start
        self.logs: list[Log] = []
        self.bare = BareSampler()
        self.template_variables: Json = {}
        self._chat: Chat | None = None
        self._is_asking = False  # for the name of a tool, which is no part of the reply
        self._question: Log | None = None
        self.tokenized: tuple[bytes, list[int]] = (b"", [])  # what the handler last rendered
        self._evaluated = range(0)  # the last run of positions that the handler evaluated as text

    @property
    def report(self) -> Report:
        """Its `cached_tokens` are those that were there before the call."""
        report = summarize(self.logs)
        return replace(report, cached_tokens=min(report.cached_tokens, (self._question or Log()).reused))

    def llama(self, **more: Any) -> Any:
        attributes = {
            "chat_handler": self.handle_chat,
            "generate": self.generate,
            "sample": self.sample,
            "tokenize": self.tokenize,
            "eval": self.evaluate,
            compat.COMPLETION_HOOK: self.complete,
        }
        return host.stand_in(self.model.llm, **attributes | more)

    def started(self, request: Request) -> None:
        if self._is_asking:
            self._question = request.log
            return
        self.logs.append(request.log)
        if self._on_start:
            self._on_start(self)

    # ---- What a chat handler does ----

    def begin_chat(self, arguments: Json) -> Chat:
        self.model.check_open()
        if self.model.llm.chat_handler:  # it may evaluate images, in batches that the cache does not see
            self.own.leave_device()
        self._chat = Chat(self.model, arguments)
        return self._chat

    def handle_chat(self, *, llama: Any, **arguments: Any) -> Any:
        if arguments.get("tool_choice") == "required" and functions_of(arguments):
            name = self._choose_tool(llama, arguments)
            arguments["tool_choice"] = {"type": "function", "function": {"name": name}}
        chat = self.begin_chat(arguments)
        return chat.handler(**self.template_variables | chat.arguments | {"llama": llama})

    def _choose_tool(self, llama: Any, arguments: Json) -> str:
        """The host can force only a call that is named, so the model is first asked for the name."""
        names = list(functions_of(arguments))
        if len(names) == 1:
            return names[0]
        self._is_asking = True
        response = self.handle_chat(llama=llama, **question_of_name(arguments))
        self._is_asking = False
        if response["choices"][0]["finish_reason"] == "length":
            raise PromptTooLong(response["usage"]["total_tokens"], response["usage"]["total_tokens"])
        return str(json.loads(response["choices"][0]["message"]["content"])["name"])

    def tokenize(self, text: bytes, *args: Any, **kwargs: Any) -> list[int]:
        self.model.check_open()
        ids: list[int] = self.model.llm.tokenize(text, *args, **kwargs)
        self.tokenized = (text, list(ids))
        return ids

    def evaluate(self, tokens: Sequence[int]) -> None:
        """A multimodal handler evaluates the prompt itself, and skips the positions of images."""
        here = len(self.own.held())
        start = self._evaluated.start if self._evaluated and here == self._evaluated.stop else here
        if start == here:
            self.own.save_state_here()
        self.own.extend(tokens)
        self._evaluated = range(start, len(self.own.held()))

    def images_end(self, ids: object) -> int | None:
        """For a prompt that the handler has evaluated, the length up to its last image."""
        if not (self._chat and isinstance(ids, list) and ids) or ids == self.tokenized[1]:
            return None
        if ids != self.own.held().tolist():
            return None
        return self._evaluated.start if self._evaluated.stop == len(ids) else len(ids)

    # ---- Completions ----

    def prompt(self, arguments: Json, cache: Cache) -> Prompt:
        model, given, suffix = self.model, arguments["prompt"], arguments["suffix"]
        if not isinstance(suffix, str | None):
            raise TypeError(f"suffix must be a string, not {type(suffix).__name__}")
        is_text = isinstance(given, str)
        if not is_text and not self._chat:
            given = prompts.admitted(Tables.of(model), self.options, given)
        if suffix and prompts.can_fill_in(model):
            prefix = self.tokenize(given.encode(), add_bos=False, special=False) if is_text else given
            prompt = prompts.around_gap(model, prefix, prompts.suffix_ids(model, self.tokenize, suffix))
            prompt.was_text &= is_text
        else:
            ids = prompts.of_text(model, self.tokenize, given) if is_text else list(given)
            prompt = Prompt(ids, is_text or (bool(self._chat) and ids == self.tokenized[1]))
            prompt.notes += [prompts.SUFFIX_IGNORED] if suffix else []
        prompt.ids, prompt.fixed = prompts.checked(
            model, prompt.ids, cache.held(0) if cache is self.own else ()
        )
        return prompt

    def completion(self, arguments: Json, cache: Cache) -> Completion:
        images_end, prompt = self.images_end(arguments["prompt"]), self.prompt(arguments, cache)
        if images_end is not None:
            prompt.was_text, prompt.fixed = True, max(prompt.fixed, images_end)
        if chat := self._chat:
            arguments = arguments | {
                "grammar": chat.grammar_in_place_of(arguments["grammar"], arguments["prompt"])
            }
            if not self.logs and (reason := chat.why_tools_are_ignored(self.tokenized[0])):
                prompt.notes.append(("tools_ignored", reason))
        completion = Completion(cache, self.options, arguments, prompt)
        if images_end is not None:
            completion.log.reused = 0  # the handler has just evaluated it all
        self.started(completion)
        return completion

    def complete(self, *args: Any, **kwargs: Any) -> Iterator[Json]:
        self.model.check_open()
        return self.answer(_bound(compat.COMPLETION_HOOK, args, kwargs))

    def answer(self, arguments: Json) -> Iterator[Json]:
        """The chunks of a stream, or else the one response."""
        self.model.check_open()
        yield from alone.responses(self.own, self.completion(arguments, self.own))

    # ---- Ids ----

    def generate(self, *args: Any, **kwargs: Any) -> Generator[int, Sequence[int] | None, None]:
        arguments = _bound("generate", args, kwargs)
        self.model.check_open()
        tables, held = Tables.of(self.model), self.own.held()
        earlier = [] if arguments["reset"] else held.tolist()
        ids = earlier + prompts.admitted(tables, self.options, arguments["tokens"], earlier)
        ids, fixed = prompts.checked(self.model, ids, held)
        request = Request(self.own, self.options, Sampling.among(arguments), self.model.seed, fixed)
        self.started(request)
        yield from yield_tokens(self.own, request, ids)

    def sample(self, *args: Any, **kwargs: Any) -> int:
        arguments = _bound("sample", args, kwargs)
        self.model.check_open()
        request = Request(
            self.own, replace(self.options, device=False), Sampling.among(arguments), self.model.seed
        )
        self.started(request)
        return self.bare.sample(self.own, request, arguments["idx"])


class Reached(BaseException):
    """Carries a completion's arguments out of a chat handler, past its own `except Exception`."""

    def __init__(self, arguments: Json) -> None:
        self.arguments = arguments


class _Rendering(Call):
    def answer(self, arguments: Json) -> NoReturn:
        raise Reached(arguments)


def _refuse_to_evaluate(*_arguments: object) -> NoReturn:
    raise ValueError("this chat format evaluates the prompt itself, as those for images do; give ids")


def rendered(llm: Llama, messages: object) -> tuple[list[int], Any]:
    """The ids and the stop strings that the chat format makes, with no change to the cache."""
    call = _Rendering(OwnCache(host.Model(llm)), Options())
    try:
        call.llama(reset=_refuse_to_evaluate, eval=_refuse_to_evaluate).create_chat_completion(messages)
    except Reached as reached:
        return call.prompt(reached.arguments, call.own).ids, reached.arguments["stop"]
    raise ValueError("the chat handler answered without a completion")


def chat_prompt(llm: Llama, messages: object) -> list[int]:
    return rendered(llm, messages)[0]
