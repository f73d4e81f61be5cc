"""Hooks a `Llama`, so that every way of generating with it goes through a `Run`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import fields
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
from canonical_llama._generation.completion import Completion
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


class Hooks:
    def __init__(self, llm: Llama, options: Options) -> None:
        self.engine = host.Engine(llm)
        if _MARKER in vars(llm):
            raise RuntimeError("this Llama is attached already; detach its handle first")
        self._tables = Tables.from_engine(self.engine)
        self.options = options
        self.logs: list[Log] | None = None  # of the last outermost call
        self._chat_logs: list[Log] | None = None  # set while a chat handler runs
        self._chat_prompt: list[int] | None = None
        self.keeps_bytes = False  # whether logprobs list TokenText, for the server
        self._run: Run | None = None
        self._bare = BareSampler(self.engine, self._tables, options)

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
        self.interrupt()
        self._installed.close()

    def interrupt(self) -> None:
        """Let something else use the context. An abandoned stream can still be resumed."""
        if self._run:
            self._run.context.leave_device()
            self._run = None

    # ---- Chat: a handler may make several completions, from ids that it has just tokenized ----

    def as_chat(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def chat(*args: Any, **kwargs: Any) -> Any:
            logs = [] if self._chat_logs is None else self._chat_logs
            with self._in_chat(logs):
                result = function(*args, **kwargs)
            return self._chat_stream(result, logs) if isinstance(result, Iterator) else result

        return chat

    @contextlib.contextmanager
    def _in_chat(self, logs: list[Log]) -> Iterator[None]:
        outer, self._chat_logs = self._chat_logs, logs
        try:
            yield
        finally:
            self._chat_logs = outer

    def _chat_stream(self, chunks: Iterator[Any], logs: list[Log]) -> Iterator[Any]:
        while True:
            with self._in_chat(logs):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def _tokenize(self, stock: Callable[..., list[int]], *args: Any, **kwargs: Any) -> list[int]:
        ids = stock(*args, **kwargs)
        if self._chat_logs is not None:
            self._chat_prompt = list(ids)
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

    @contextlib.contextmanager
    def _running(
        self, prompt: list[int], sampling: Sampling, logs: list[Log], *, heal: bool
    ) -> Iterator[Run]:
        self.interrupt()
        # What is cached may hold image positions, whose ids mean nothing.
        self._tables.ids(prompt[shared_prefix(self.engine.cached, prompt) :])
        prompt = prompt or [self.engine.llm.token_bos()]
        if prompt == [-1]:
            raise ValueError("the prompt is empty, and this model has no BOS token to start from")
        run = self._run = Run(self.engine, self._tables, self.options, sampling, prompt, heal)
        logs.append(run.log)
        self.logs = logs
        try:
            yield run
        finally:
            if self._run is run:
                self.interrupt()

    def _own_logs(self) -> list[Log]:
        self.engine.check_open()
        return [] if self._chat_logs is None else self._chat_logs

    def _complete(self, stock: Callable[..., Any], request: dict[str, Any]) -> Iterator[Any]:
        logs, prompt = self._own_logs(), request["prompt"]
        began_as_text = isinstance(prompt, str) or (
            self._chat_logs is not None and prompt == self._chat_prompt
        )
        if not isinstance(prompt, str) and self._chat_logs is None:
            request["prompt"] = self._admit(prompt)
        boundary = self.options.boundary
        heal = request["suffix"] is None and (boundary == "heal" or (boundary == "auto" and began_as_text))
        sampling = Sampling.among({**request, "temp": request["temperature"]})

        def responses() -> Iterator[Any]:
            self.engine.check_open()
            self.interrupt()
            with self._running(
                self.engine.prepare_completion(stock, request), sampling, logs, heal=heal
            ) as run:
                completion = Completion(run, request, keeps_bytes=self.keeps_bytes)
                if request["stream"]:
                    yield from completion.chunks()
                    return
                whole = completion.whole()
            yield whole

        return responses()

    def _generate(self, request: dict[str, Any]) -> Generator[int, Sequence[int] | None, None]:
        logs = self._own_logs()
        earlier = [] if request["reset"] else self.engine.cached.tolist()
        prompt = earlier + self._admit(request["tokens"], earlier)
        with self._running(prompt, Sampling.among(request), logs, heal=False) as run:
            yield from yield_tokens(run, self._admit, is_current=lambda: self._run is run)

    def _sample(self, request: dict[str, Any]) -> int:
        logs = self._own_logs()
        self.interrupt()
        logs.append(log := Log())
        self.logs = logs
        return self._bare.sample(Sampling.among(request), request["idx"], log)

    def _set_seed(self, stock: Callable[[int], None], seed: int) -> None:
        self._bare.step = 0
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
