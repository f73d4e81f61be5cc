"""Hooks a `Llama`, so that every way of generating with it goes through a `Run`."""

import contextlib
import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from llama_cpp import Llama

from canonical_llama._checking.position import (
    Position,
    Rule,
    SpelledSpecials,
    check_choice,
    flags_for,
    shared_prefix,
)
from canonical_llama._checking.tables import Tables
from canonical_llama._checking.vocabulary import canonicalize
from canonical_llama._generation.chats import Chat
from canonical_llama._generation.completion import Completion
from canonical_llama._generation.context import Memory
from canonical_llama._generation.report import Log, Report, summarize
from canonical_llama._generation.run import Run
from canonical_llama._generation.settings import Boundary, Mode, Options, Prompts, Sampling
from canonical_llama._generation.tokens import BareSampler, yield_tokens
from canonical_llama._native import compat, host

_MARKER = "_canonical_llama"
# The host itself ignores tfs_z and penalize_nl.
_UNDERSTOOD = {field.name for field in fields(Sampling)} | {
    *("tokens", "reset", "idx", "tfs_z", "penalize_nl", "prompt", "suffix", "max_tokens", "temperature"),
    *("logprobs", "echo", "stop", "stream", "seed", "model"),
}


def _with_bound_arguments(
    stock: Callable[..., Any], hook: Callable[[dict[str, Any]], Any]
) -> Callable[..., Any]:
    """Give `hook` the signature and defaults of the host's own method."""
    signature = inspect.signature(stock)

    @functools.wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name in bound.arguments.keys() - _UNDERSTOOD:
            if bound.arguments[name] != signature.parameters[name].default:
                compat.refuse_host(f"its argument {name} is new")
        bound.apply_defaults()
        return hook(bound.arguments)

    return call


def _warn_of_overrides(llm: Llama) -> None:
    bypassed = [
        name
        for name in ("generate", "sample", "_init_sampler", compat.COMPLETION_HOOK)
        if name in vars(llm) or getattr(type(llm), name, None) is not getattr(Llama, name, None)
    ]
    if bypassed:
        message = f"this {type(llm).__name__} overrides {' and '.join(bypassed)}, which attach bypasses"
        warnings.warn(
            f"{message}; a logits processor or stopping criteria would still run", RuntimeWarning, 4
        )


class Hooks:
    def __init__(self, llm: Llama, options: Options) -> None:
        self.engine = host.Engine(llm)
        if _MARKER in vars(llm):
            raise RuntimeError("this Llama is attached already; detach its handle first")
        self._tables = Tables.from_engine(self.engine)
        self.options = options
        self.logs: list[Log] | None = None  # of the last outermost call
        self._memory = Memory(self.engine)
        self._chat: Chat | None = None  # while its handler runs
        self.keeps_bytes = False  # whether logprobs list TokenText, for the server
        self._run: Run | None = None  # the last to begin
        self._unfinished: weakref.WeakSet[Run] = weakref.WeakSet()
        self._bare = BareSampler()
        _warn_of_overrides(llm)

        stock: Any = llm
        completion, chat = getattr(llm, compat.COMPLETION_HOOK), stock.create_chat_completion
        hooks = {
            _MARKER: self,
            "generate": _with_bound_arguments(Llama.generate.__get__(llm), self._generate),
            "sample": _with_bound_arguments(Llama.sample.__get__(llm), self._sample),
            compat.COMPLETION_HOOK: _with_bound_arguments(
                completion, functools.partial(self._complete, completion)
            ),
            "create_chat_completion": self.as_chat(chat),
            "tokenize": functools.update_wrapper(
                functools.partial(self._tokenize, stock.tokenize), stock.tokenize
            ),
            "set_seed": functools.update_wrapper(
                functools.partial(self._set_seed, stock.set_seed), stock.set_seed
            ),
        }
        self._installed = contextlib.ExitStack()
        self._installed.enter_context(host.replaced(llm, hooks))

    def remove(self) -> None:
        for run in self._unfinished:  # an abandoned stream can still be resumed
            run.leave_device()
        self.interrupt()
        self._memory.forget()
        self._installed.close()

    def interrupt(self) -> None:
        """Let something else use the context."""
        self.engine.use_device(None)
        self._run = None

    # ---- Chat ----

    def as_chat(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            self.engine.check_open()
            if self._chat:
                return function(*args, **kwargs)
            self.interrupt()
            chat, llm = Chat(self._memory), self.engine.llm
            with host.replaced(llm, {"eval": chat.watching(llm.eval)}):
                result = self._within(chat, lambda: function(*args, **kwargs))
            return self._chat_stream(chat, result) if isinstance(result, Iterator) else result

        return call

    def _within(self, chat: Chat, work: Callable[[], Any]) -> Any:
        outer, self._chat = self._chat, chat
        try:
            return work()
        finally:
            self._chat = outer

    def _chat_stream(self, chat: Chat, chunks: Iterator[Any]) -> Iterator[Any]:
        while (chunk := self._within(chat, lambda: next(chunks, None))) is not None:
            yield chunk

    def _tokenize(self, stock: Callable[..., list[int]], *args: Any, **kwargs: Any) -> list[int]:
        self.engine.check_open()
        ids = stock(*args, **kwargs)
        if self._chat:
            self._chat.tokenized = list(ids)
        return ids

    # ---- Generating ----

    def _admit(self, ids: Sequence[int], earlier: Sequence[int] = ()) -> list[int]:
        """Apply the `prompts` policy to ids that the caller supplied."""
        if self.options.prompts == "keep":
            return list(ids)
        checked, position = self._tables.ids(ids), Position(self._tables, self.options.flags)
        position.feed(earlier)
        if self.options.prompts == "canonicalize":
            return canonicalize(position, checked)
        viable = position.follow(checked)
        if viable < len(checked) or not position.can_end():
            raise ValueError(f"the prompt's ids are not canonical, at index {min(viable, len(checked) - 1)}")
        return checked

    def _checked(self, prompt: list[int]) -> tuple[list[int], int]:
        """The prompt, and its length up to the last id that only an image position can hold."""
        ids = prompt or [self.engine.llm.token_bos()]
        if not prompt and ids == [-1]:
            raise ValueError("the prompt is empty, and this model has no BOS token to start from")
        size = self._tables.size
        if min(ids) >= 0 and max(ids) < size:
            return ids, 0
        self._tables.ids(ids[shared_prefix(self.engine.cached, ids) :])
        return ids, 1 + max(at for at, token in enumerate(ids) if not 0 <= token < size)

    @contextlib.contextmanager
    def _running(
        self, options: Options, sampling: Sampling, logs: list[Log], fixed: int = 0
    ) -> Iterator[Run]:
        self.interrupt()
        run = self._run = Run(self._memory, self._tables, options, sampling, Log(), fixed)
        logs.append(run.log)
        self.logs = logs
        self._unfinished.add(run)
        try:
            if options.device:
                run.use_device()
            yield run
        finally:
            run.leave_device()
            self._run = None if self._run is run else self._run

    def _own_logs(self) -> list[Log]:
        self.engine.check_open()
        return self._chat.logs if self._chat else []

    def _complete(self, stock: Callable[..., Any], request: dict[str, Any]) -> Iterator[Any]:
        logs, prompt, chat, options = self._own_logs(), request["prompt"], self._chat, self.options
        images_end = chat.images_end(prompt) if chat and not isinstance(prompt, str) else None
        was_text = (
            isinstance(prompt, str) or images_end is not None or bool(chat and prompt == chat.tokenized)
        )
        if not isinstance(prompt, str) and not chat:
            request["prompt"] = self._admit(prompt)
        is_scored = request["echo"] and request["logprobs"] is not None
        heals = options.boundary == "heal" or (options.boundary == "auto" and was_text)
        heals = heals and request["suffix"] is None and not is_scored
        sampling = Sampling.among({**request, "temp": request["temperature"]})

        def responses() -> Iterator[Any]:
            self.engine.check_open()
            self.interrupt()
            ids, fixed = self._checked(self.engine.prepare_completion(stock, request))
            with self._running(options, sampling, logs, max(fixed, images_end or 0)) as run:
                if images_end is not None:
                    run.log.reused = 0  # the handler has just evaluated it all
                most = min(max(request["max_tokens"] or 0, 0), self.engine.capacity)
                run.begin(ids, heals=heals, max_tokens=most, max_length=self.engine.capacity)
                completion = Completion(run, request, ids, keeps_bytes=self.keeps_bytes)
                if request["stream"]:
                    yield from completion.chunks()
                    return
                whole = completion.whole()
            yield whole

        return responses()

    def _generate(self, request: dict[str, Any]) -> Generator[int, Sequence[int] | None, None]:
        logs = self._own_logs()
        earlier = [] if request["reset"] else self.engine.cached.tolist()
        prompt, fixed = self._checked(earlier + self._admit(request["tokens"], earlier))
        with self._running(self.options, Sampling.among(request), logs, fixed) as run:
            yield from yield_tokens(run, prompt, self._admit, is_current=lambda: self._run is run)

    def _sample(self, request: dict[str, Any]) -> int:
        options = replace(self.options, device=False)
        with self._running(options, Sampling.among(request), self._own_logs()) as run:
            return self._bare.sample(run, request["idx"])

    def _set_seed(self, stock: Callable[[int], None], seed: int) -> None:
        self._bare.calls = 0
        stock(seed)


class Handle:
    """The result of `attach`. As a context manager, it detaches on exit."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    @property
    def last(self) -> Report | None:
        """The report on the last outermost call, so far if it is a stream. None before the first."""
        return None if self._hooks.logs is None else summarize(self._hooks.logs)

    def detach(self) -> None:
        """Give the `Llama` its stock behaviour back. Doing so twice is harmless."""
        self._hooks.remove()

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.detach()


def hooks_of(llm: Llama) -> Hooks | None:
    return vars(llm).get(_MARKER)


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
    device: take the leading candidates inside ggml's graph, where the request permits.
    """
    check_choice("mode", mode, Mode)
    check_choice("boundary", boundary, Boundary)
    check_choice("prompts", prompts, Prompts)
    return Handle(Hooks(llm, Options(mode, flags_for(rule, spelled_specials), boundary, prompts, device)))
