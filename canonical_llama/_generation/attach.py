"""Hooks a `Llama`, so that every way of generating with it begins a `Call`."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from llama_cpp import Llama

from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import Rule, SpelledSpecials
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.call import Call
from canonical_llama._generation.report import Report
from canonical_llama._generation.settings import Boundary, Mode, Options, Prompts
from canonical_llama._generation.tokens import BareSampler
from canonical_llama._native import compat, host

_MARKER = "_canonical_llama"


def _is_patched(llm: Llama, name: str) -> bool:
    return name in vars(llm) and getattr(vars(llm)[name], "__func__", None) is not getattr(type(llm), name, 0)


def _warn_of_overrides(llm: Llama) -> None:
    bypassed = [
        name
        for name in ("generate", "sample", "_init_sampler", compat.COMPLETION_HOOK)
        if _is_patched(llm, name) or getattr(type(llm), name, None) is not getattr(Llama, name, None)
    ]
    if bypassed:
        message = f"this {type(llm).__name__} overrides {' and '.join(bypassed)}, which attach bypasses"
        warnings.warn(
            f"{message}; a logits processor or stopping criteria would still run", RuntimeWarning, 4
        )


class Handle:
    """The result of `attach`. As a context manager, it detaches on exit."""

    def __init__(self, llm: Llama, options: Options) -> None:
        model = host.Model(llm)
        if _MARKER in vars(llm):
            raise RuntimeError("this Llama is attached already; detach its handle first")
        Tables.of(model)  # a vocabulary that cannot be served is refused now
        _warn_of_overrides(llm)
        self._cache, self._options, self._bare = OwnCache(model), options, BareSampler()
        self._last: Call | None = None
        self._chatting: Call | None = None  # while its handler runs, which may hold the Llama itself
        tokenize, set_seed, chat = llm.tokenize, llm.set_seed, llm.create_chat_completion
        is_chat_wrapped = _is_patched(llm, "create_chat_completion")

        def watched_tokenize(text: bytes, *args: Any, **kwargs: Any) -> Any:
            model.check_open()
            ids = tokenize(text, *args, **kwargs)
            if self._chatting:
                self._chatting.tokenized = (text, list(ids))
            return ids

        def set_seed_and_restart(seed: int) -> None:
            self._bare.calls = 0
            set_seed(seed)

        def watched_chat(*args: Any, **kwargs: Any) -> Any:
            call, method = self._call(), chat
            if is_chat_wrapped:  # it hands the handler the Llama itself
                call.begin_chat(kwargs)
            else:
                wrapper = {name: vars(llm)[name] for name in vars(llm).keys() & {"create_completion"}}
                method = call.llama(**wrapper).create_chat_completion
            result = self._within(call, lambda: method(*args, **kwargs))
            return self._chunks(call, result) if isinstance(result, Iterator) else result

        hooks: dict[str, Callable[..., Any]] = {
            "tokenize": watched_tokenize,
            "set_seed": set_seed_and_restart,
            "create_chat_completion": watched_chat,
            "generate": lambda *args, **kwargs: self._call().generate(*args, **kwargs),
            "sample": lambda *args, **kwargs: self._call().sample(*args, **kwargs),
            compat.COMPLETION_HOOK: lambda *args, **kwargs: self._call().complete(*args, **kwargs),
        }
        wrapped = {name: functools.wraps(getattr(llm, name))(hook) for name, hook in hooks.items()}
        self._installed = contextlib.ExitStack()
        self._installed.enter_context(host.replaced(llm, {_MARKER: self, **wrapped}))

    def _call(self) -> Call:
        call = self._chatting or Call(self._cache, self._options, self._follow)
        call.bare = self._bare
        return call

    def _within(self, call: Call, work: Callable[[], Any]) -> Any:
        outer, self._chatting = self._chatting, call
        try:
            return work()
        finally:
            self._chatting = outer

    def _chunks(self, call: Call, chunks: Iterator[Any]) -> Iterator[Any]:
        while (chunk := self._within(call, lambda: next(chunks, None))) is not None:
            yield chunk

    def _follow(self, call: Call) -> None:
        self._last = call

    @property
    def last(self) -> Report | None:
        """The report on the last outermost call, so far if it is a stream. None before the first."""
        return self._last.report if self._last else None

    def detach(self) -> None:
        """Give the `Llama` its stock behaviour back. Doing so twice is harmless."""
        self._cache.leave_device()
        self._installed.close()

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.detach()


def attach(
    llm: Llama,
    *,
    mode: Mode = "sample",
    rule: Rule = "viable",
    boundary: Boundary = "auto",
    spelled_specials: SpelledSpecials = "refuse",
    prompts: Prompts = "keep",
    device: bool = False,
) -> Handle:
    """Make `llm` generate canonical token sequences, until the handle is detached.

    mode: "sample" draws from allowed tokens only. "rewrite" keeps the model's text and mends its tokens.
        "observe" changes nothing, and reports what would have been rejected.
    rule: "strict" allows a token only if the sequence is canonical right after it.
    boundary: "heal" may respell the end of the prompt, "joint" holds the prompt's ids fixed, and "free"
        judges the output alone. "auto" heals prompts that began as text and is joint for ids.
    spelled_specials: "allow" lets ordinary pieces spell out a special token, and reports it.
    prompts: what to do with a prompt that comes as ids and is not canonical.
    device: leave the logits on the GPU, and fetch only those that a draw needs.
    """
    return Handle(llm, Options(mode, rule, boundary, spelled_specials, prompts, device))
