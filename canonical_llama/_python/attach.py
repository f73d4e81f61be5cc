"""Hooks a `Llama`, so that every way of generating with it begins a `Call`."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from llama_cpp import Llama

from canonical_llama._cache.costs import costs_of
from canonical_llama._cache.draft import DraftModel, drafting
from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import Rule, SpelledSpecials
from canonical_llama._checking.tables import Tables
from canonical_llama._formats.llama import take_added
from canonical_llama._generation.report import Report, summarize
from canonical_llama._generation.tokens import BareSampler
from canonical_llama._native import compat, host
from canonical_llama._python.call import Call
from canonical_llama._python.handling import Handling
from canonical_llama._requests.settings import Boundary, Mode, Options, Prompts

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
        message += "; a logits processor or stopping criteria would still run"
        warnings.warn(message, RuntimeWarning, 4)


class _Calls(threading.local):
    current: Call | None = None
    last: Call | None = None


class Handle:
    """The result of `attach`. As a context manager, it detaches on exit."""

    def __init__(self, llm: Llama, options: Options, draft: DraftModel | None = None) -> None:
        model = host.Model(llm)
        Tables.of(model)  # a vocabulary that cannot be served is refused now
        if options.mode != "observe":
            costs_of(model)  # A new model is timed now, so that no call waits for that.
        self._cache, self._options, self._calls = OwnCache(model), options, _Calls()
        self._last: Call | None = None
        self._installed = contextlib.ExitStack()
        self._installed.enter_context(drafting(self._cache, draft))
        if earlier := vars(llm).get(_MARKER):  # It has stayed until now, in case that the draft is refused.
            earlier.detach()
        _warn_of_overrides(llm)
        tokenize, evaluate, set_seed, bare = llm.tokenize, llm.eval, llm.set_seed, BareSampler()
        create_completion, create_chat_completion = llm.create_completion, llm.create_chat_completion

        def watched_tokenize(*args: Any, **kwargs: Any) -> Any:
            handling = self._calls.current and self._calls.current.handling
            with model.in_use():
                return (handling.tokenize if handling else tokenize)(*args, **kwargs)

        def watched_eval(tokens: Sequence[int]) -> None:
            handling = self._calls.current and self._calls.current.handling
            if self._cache.is_extending:
                evaluate(tokens)
            elif handling:
                handling.evaluate(tokens, evaluate)
            else:
                with model.in_use(), self._cache.checked():
                    evaluate(tokens)

        def set_seed_and_restart(seed: int) -> None:
            bare.calls = 0
            set_seed(seed)

        def chat(call: Call, *args: Any, **kwargs: Any) -> Any:
            """The method, which a subclass may override, binds the arguments and hands them to us."""
            owners, call.handling = llm.chat_handler, Handling(self._cache, tokenize)

            def answer(**arguments: Any) -> Any:
                llm.chat_handler = owners
                return call.chat(**arguments)

            llm.chat_handler = answer
            try:
                return create_chat_completion(*args, **kwargs)
            finally:
                llm.chat_handler = owners if llm.chat_handler is answer else llm.chat_handler

        calling: dict[str, Callable[..., Any]] = {
            "create_completion": lambda _call, *args, **kwargs: create_completion(*args, **kwargs),
            "create_chat_completion": chat,
            "generate": Call.generate,
            "sample": lambda call, *args, **kwargs: call.sample(bare, *args, **kwargs),
            compat.COMPLETION_HOOK: Call.complete,
        }
        hooks = {name: self._calling(name, work) for name, work in calling.items()}
        hooks |= {"tokenize": watched_tokenize, "eval": watched_eval, "set_seed": set_seed_and_restart}
        wrapped = {name: functools.wraps(getattr(llm, name))(hook) for name, hook in hooks.items()}
        self._installed.enter_context(host.replaced(llm, {_MARKER: self, **wrapped}))

    def _calling(self, name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def hook(*args: Any, **kwargs: Any) -> Any:
            is_outermost = not self._calls.current
            with self._during(call := self._calls.current or Call(self._cache, self._options, self._follow)):
                self._cache.model.check_open()
                call.added |= take_added(name, kwargs)
                result = work(call, *args, **kwargs)
            return self._stream(call, result) if is_outermost and isinstance(result, Iterator) else result

        return hook

    @contextlib.contextmanager
    def _during(self, call: Call, stream: int | None = None) -> Iterator[None]:
        with self._cache.turns.taken(stream), self._cache.model.lifetime:
            outer, self._calls.current = self._calls.current, call
            try:
                yield
            finally:
                self._calls.current = outer

    def _stream(self, call: Call, items: Any) -> Generator[Any, Any, None]:
        sent = None
        try:
            while True:
                with self._during(call, stream=id(call)):
                    self._cache.model.check_open()
                    item = next(items) if sent is None else items.send(sent)
                sent = yield item
        except StopIteration:
            return
        finally:
            with self._during(call):
                getattr(items, "close", list)()

    def _follow(self, call: Call) -> None:
        self._last = self._calls.last = call

    @property
    def last(self) -> Report | None:
        """The report on this thread's last call, or else any thread's, so far if it is a stream."""
        call = self._calls.last or self._last
        return summarize(call.logs) if call and call.logs else None

    def detach(self) -> None:
        """Give the `Llama` its stock behaviour back. Doing so twice is harmless."""
        with self._cache.turns.taken():
            self._cache.leave_device()
            self._installed.close()

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.detach()


def attach(
    llm: Llama,
    *,
    draft: DraftModel | None = None,
    mode: Mode = Options.mode,
    rule: Rule = Options.rule,
    boundary: Boundary = Options.boundary,
    spelled_specials: SpelledSpecials = Options.spelled_specials,
    prompts: Prompts = Options.prompts,
    device: bool = Options.device,
) -> Handle:
    """Make `llm` generate canonical token sequences, until it is detached or attached anew.

    draft: a smaller model with the same vocabulary, as a `Llama` or as a name that `model_path` takes. It
        guesses tokens ahead, so that the same text comes sooner.
    mode: "rewrite" keeps the model's text and mends its tokens. "sample" draws from allowed tokens only.
        "observe" changes nothing, and reports what would have been rejected.
    rule: "strict" allows a token only if the sequence is canonical right after it.
    boundary: "heal" may respell the end of the prompt, "joint" holds the prompt's ids fixed, and "free"
        judges the output alone. "auto" heals prompts that began as text and is joint for ids.
    spelled_specials: "allow" lets ordinary pieces spell out a special token, and reports it.
    prompts: what to do with a prompt that comes as ids and is not canonical.
    device: leave the logits on the GPU, and fetch only those that a draw needs.
    """
    return Handle(llm, Options(mode, rule, boundary, spelled_specials, prompts, device), draft)


@contextlib.contextmanager
def borrowed(llm: Llama, options: Options) -> Iterator[Call]:
    """What this thread asks of `llm` meanwhile is one call with these options, attached or not."""
    with OwnCache(host.Model(llm)).turns.taken(), contextlib.ExitStack() as stack:
        handle = vars(llm).get(_MARKER) or stack.enter_context(Handle(llm, options))
        with handle._during(call := Call(handle._cache, options, lambda _call: None)):
            yield call
