"""`canonical-llama chat`."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from canonical_llama._cache.pool import Pool
from canonical_llama._checking.position import shared_prefix
from canonical_llama._cli import options, terminal
from canonical_llama._cli.generate import tell_exceptions
from canonical_llama._generation.report import Report
from canonical_llama._generation.scheduler import Scheduler
from canonical_llama._native.host import Model
from canonical_llama._prompts.chat import chat_ids
from canonical_llama._requests.request import Chat, Request
from canonical_llama._requests.settings import Options

_Message = dict[str, str]

_HELP = "/help shows this. /exit or Ctrl-D leaves, and Ctrl-C stops a reply. Other lines go to the model."


def _questions() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (gives input() line editing)
    with contextlib.suppress(EOFError):
        while (line := input("> " if sys.stdin.isatty() else "").strip()) not in ("/exit", "/quit"):
            if line in ("/help", "/?"):
                print(_HELP, flush=True)
            elif line:
                yield line


def _fit(model: Model, system: list[_Message], turns: list[_Message], room: int) -> list[_Message] | None:
    """The latest turns that leave `room` for a reply, or None if not even the last question fits."""
    for dropped in range(0, len(turns), 2):
        needed = room if dropped + 1 < len(turns) else 1
        if len(chat_ids(model, system + turns[dropped:])) + needed <= model.capacity:
            return turns[dropped:]
    return None


class _Turns:
    """Answers one turn after another, and tells how much of each came from the cache."""

    def __init__(self, pool: Pool) -> None:
        self._scheduler = Scheduler(pool)
        self._cached: list[int] = []  # The cache holds these ids of the last prompt and its reply.
        self.excuse: str | None = None  # This is why the next prompt cannot match them, if it is known.

    def take(self, request: Request) -> str:
        completion, outputs = options.answer(self._scheduler, request)
        answer, reason = "", None
        with contextlib.suppress(KeyboardInterrupt), contextlib.closing(outputs):
            for output in outputs:
                terminal.aside(output.reasoning)
                terminal.write(output.text)
                answer += output.text
                reason = output.ending and output.ending.reason
        terminal.write("\n")
        report = completion.log.report(0)
        ending = {None: ", interrupted", "length": ", stopped at the length limit"}.get(reason, "")
        terminal.note(
            f"[{self._use_of_cache(completion.prompt.ids, report)}; {len(report.ids)} generated{ending}]"
        )
        tell_exceptions(report)
        ids = completion.sequence.ids()
        self._cached = ids[: shared_prefix(self._scheduler.cache.held(0), ids)]
        self.excuse = None if report.canonical else "the last reply was not canonical"
        if reason is None:
            self.excuse = "the last reply was interrupted"
        return answer

    def _use_of_cache(self, prompt: list[int], report: Report) -> str:
        lost = max(len(self._cached) - report.cached_tokens, 0)
        use = f"{report.cached_tokens} of {len(prompt)} prompt tokens came from the cache"
        use += f"; {lost} cached tokens were lost"
        if not lost:
            return use
        if prompt[: len(self._cached)] == self._cached:
            return f"{use}, since this model cannot keep them"
        return f"{use}, since {self.excuse or 'the chat template changed earlier text'}"


def chat(
    model: options.ModelName = None,
    draft: options.Draft = None,
    system: Annotated[str | None, typer.Option(help="A system message, which is never dropped.")] = None,
    mode: options.Mode = options.DEFAULT_MODE,
    max_tokens: options.MaxTokens = None,
    seed: options.Seed = -1,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repeat_penalty: options.RepeatPenalty = None,
    gpu_layers: options.GpuLayers = -1,
    ctx: options.Ctx = None,
    threads: options.Threads = None,
) -> None:
    """Chat, and see how much of each turn came from the cache. /help lists the keys.

    Example: canonical-llama chat --system "Answer in German." --ctx 1024
    """
    opening = [{"role": "system", "content": system}] if system else []
    turns: list[_Message] = []
    with options.opened(model, gpu_layers, ctx, threads) as llm, options.pool_of(llm, 1, draft) as pool:
        shaping = {"top_k": top_k, "top_p": top_p, "min_p": min_p, "repeat_penalty": repeat_penalty}
        sampling = options.sampling(llm, temperature=temperature, **shaping)
        if not options.has_chat_template(llm):
            terminal.note("[this model has no chat template, so Llama 2's is used]")
        shared = Request("", Options(mode.value), sampling, stream=True)
        window, answering = pool.capacity, _Turns(pool)
        room = min(max_tokens or 512, window // 4)
        for number, question in enumerate(_questions()):
            kept = _fit(pool.model, opening, [*turns, {"role": "user", "content": question}], room)
            if kept is None:
                terminal.note("[that message is longer than the context, so it was not sent; see --ctx]")
                continue
            if dropped := (len(turns) + 1 - len(kept)) // 2:
                answering.excuse = "turns were dropped"
                plural = "s" if dropped > 1 else ""
                terminal.note(f"[the context is full: dropped the oldest {dropped} turn{plural}]")
            left = window - len(chat_ids(pool.model, opening + kept))
            most, turn_seed = min(max_tokens or left, left), seed if seed == -1 else seed + number
            request = replace(shared, source=Chat(opening + kept), max_tokens=most, seed=turn_seed)
            answer = answering.take(request)
            turns = [*kept, {"role": "assistant", "content": answer}]
