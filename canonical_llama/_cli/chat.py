"""`canonical-llama chat`."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer
from llama_cpp import Llama

from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.position import shared_prefix
from canonical_llama._cli import options, terminal
from canonical_llama._cli.generate import tell_exceptions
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


def _fit(llm: Llama, system: list[_Message], turns: list[_Message], room: int) -> list[_Message] | None:
    """The latest turns that leave `room` for a reply, or None if not even the last question fits."""
    for dropped in range(0, len(turns), 2):
        needed = room if dropped + 1 < len(turns) else 1
        if len(chat_ids(Model(llm), system + turns[dropped:])) + needed <= llm.context_params.n_ctx:
            return turns[dropped:]
    return None


def _take_turn(llm: Llama, request: Request, excuse: str | None) -> tuple[str, str | None]:
    """`excuse` is why the cache cannot match, whatever the template does. Returns the answer and the next."""
    completion, outputs = options.answer(llm, request)
    prompt, held = completion.prompt.ids, llm.n_tokens
    answer, ending = "", ", interrupted"
    matches = shared_prefix(OwnCache(Model(llm)).held(), prompt) == held
    cause = "this model cannot keep them" if matches else excuse or "the chat template changed earlier text"
    with contextlib.suppress(KeyboardInterrupt):
        for output in outputs:
            terminal.aside(output.reasoning)
            terminal.write(output.text)
            answer += output.text
            if output.ending:
                ending = ", stopped at the length limit" * (output.ending.reason == "length")
    terminal.write("\n")
    report = completion.log.report(0)
    cached = f"{report.cached_tokens} of {len(prompt)} prompt tokens came from the cache"
    lost = max(held - report.cached_tokens, 0)
    loss = f"{lost} cached tokens were lost" + f", since {cause}" * bool(lost)
    terminal.note(f"[{cached}; {loss}; {len(report.ids)} generated{ending}]")
    tell_exceptions(report)
    if ending == ", interrupted":
        return answer, "the last reply was interrupted"
    return answer, None if report.canonical else "the last reply was not canonical"


def chat(
    model: options.ModelName = None,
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
    excuse = None
    with options.opened(model, gpu_layers, ctx, threads) as llm:
        shaping = {"top_k": top_k, "top_p": top_p, "min_p": min_p, "repeat_penalty": repeat_penalty}
        sampling = options.sampling(llm, temperature=temperature, **shaping)
        if not options.has_chat_template(llm):
            terminal.note("[this model has no chat template, so Llama 2's is used]")
        shared = Request("", Options(mode.value), sampling, stream=True)
        window = llm.context_params.n_ctx  # as asked for: llama.cpp rounds it up
        room = min(max_tokens or 512, window // 4)
        for number, question in enumerate(_questions()):
            kept = _fit(llm, opening, [*turns, {"role": "user", "content": question}], room)
            if kept is None:
                terminal.note("[that message is longer than the context, so it was not sent; see --ctx]")
                continue
            if dropped := (len(turns) + 1 - len(kept)) // 2:
                excuse = "turns were dropped"
                plural = "s" * (dropped > 1)
                terminal.note(f"[the context is full: dropped the oldest {dropped} turn{plural}]")
            left = window - len(chat_ids(Model(llm), opening + kept))
            most, turn_seed = min(max_tokens or left, left), seed if seed == -1 else seed + number
            request = replace(shared, source=Chat(opening + kept), max_tokens=most, seed=turn_seed)
            answer, excuse = _take_turn(llm, request, excuse)
            turns = [*kept, {"role": "assistant", "content": answer}]
