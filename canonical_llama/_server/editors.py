"""llama-server's `/completion` and `/infill`, which editors speak."""

import contextlib
import re
import time
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from starlette.concurrency import run_in_threadpool

from canonical_llama._generation.completion import Json
from canonical_llama._grammars.grammar import for_schema
from canonical_llama._openai.choices import seeds, verdict
from canonical_llama._server import arguments, infill, text
from canonical_llama._server.bodies import EditorRequest, InfillRequest
from canonical_llama._server.choice import PROMPT_ONLY, Choice
from canonical_llama._server.client import Client

_PASSED_ON = {
    *("model", "temperature", "top_k", "top_p", "min_p", "typical_p", "stop", "stream", "repeat_penalty"),
    *("presence_penalty", "frequency_penalty", "mirostat_tau", "mirostat_eta"),
}
_OFF = {"top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1, "temperature": 1}


class _Limits:
    """Ends the text at a line that is indented too little, or at a line's end once the time is up."""

    def __init__(self, body: EditorRequest) -> None:
        self._dedent = body.n_indent > 0 and re.compile(rb"\n[ \t]{0,%d}(?=[^ \t])" % (body.n_indent - 1))
        self._seconds, self._seen = body.t_max_predict_ms / 1000, 0
        self.began, self.first_drawn = time.perf_counter(), 0.0

    def __call__(self, written: bytearray) -> int | None:
        self.first_drawn = self.first_drawn or time.perf_counter()
        if self._dedent and (
            found := self._dedent.search(written, max(written.rfind(b"\n", 0, self._seen), 0))
        ):
            return found.end()
        line_end, self._seen = written.find(b"\n", self._seen), len(written)
        is_late = 0 < self._seconds < time.perf_counter() - self.first_drawn
        return line_end + 1 if is_late and line_end >= 0 else None

    def timings(self, cached: int, read: int, written: int) -> Json:
        now, timings = time.perf_counter(), Json(cache_n=cached)
        middle = self.first_drawn or now
        for name, count, seconds in (
            ("prompt", read, middle - self.began),
            ("predicted", written, now - middle),
        ):
            timings |= {
                f"{name}_n": count,
                f"{name}_ms": 1000 * seconds,
                f"{name}_per_token_ms": 1000 * seconds / max(count, 1),
                f"{name}_per_second": count / max(seconds, 1e-6),
            }
        return timings


def _arguments(choice: Choice, body: EditorRequest) -> Json:
    given: Json = body.model_dump(include=_PASSED_ON) | {
        "mirostat_mode": body.mirostat,
        "max_tokens": body.n_predict,
    }
    given["grammar"] = arguments.gbnf(body.grammar or None)
    if body.json_schema is not None:
        given["grammar"] = for_schema(body.json_schema, "json_schema")
    pairs = body.logit_bias.items() if isinstance(body.logit_bias, dict) else body.logit_bias
    given["logit_bias"] = {}
    for key, value in pairs:
        bias = -1e30 if value is False else value
        is_id = isinstance(key, int) or (isinstance(body.logit_bias, dict) and key.isdecimal())
        given["logit_bias"] |= (
            {int(key): bias} if is_id else arguments.bias_by_text(choice.loaded, {str(key): bias})
        )
    if body.samplers is not None:
        named = {"typical_p" if name == "typ_p" else name for name in body.samplers}
        given |= {name: off for name, off in _OFF.items() if name not in named and given[name]}
        # That sampler keeps only very likely tokens. Further choices must differ, so they are drawn.
        given |= {"temperature": 0} if "infill" in named and choice.number % body.n_cmpl == 0 else {}
    return given | ({"stopping_criteria": PROMPT_ONLY} if body.n_predict == 0 else {})


def _picked(reply: Json, paths: list[str]) -> Json:
    picked: Json = {}
    for path in paths:
        value: Any = reply
        for key in path.split("/"):
            value = value.get(key) if isinstance(value, dict) else None
        picked |= {} if value is None else {path: value}
    return picked if paths else reply


class Reply:
    def __init__(self, client: Client, body: EditorRequest) -> None:
        self._client, self._body = client, body
        self._prompts = [""] if isinstance(body, InfillRequest) else body.prompts
        self._seeds = seeds(body.seed, body.n_cmpl)

    async def parts(self) -> AsyncGenerator[Any, None]:
        """The chunks of a stream, or else the whole reply, which is a list if there are several choices."""
        if len(self._prompts) > 1:
            await run_in_threadpool(text.check_prompts, self._client, self._prompts, None)
        whole = {}
        replies = self._client.side_by_side(len(self._prompts) * self._body.n_cmpl, self._choice)
        async with contextlib.aclosing(replies):
            async for reply in replies:
                shown = _picked(reply, self._body.response_fields) if reply["stop"] else reply
                if self._body.stream:
                    yield shown
                else:
                    whole[reply["index"]] = shown
        if whole:
            yield [whole[index] for index in sorted(whole)] if len(whole) > 1 else whole[0]

    def _choice(self, index: int) -> Iterator[Json]:
        body, client, truncated = self._body, self._client, False
        with client.models.using(client.model) as loaded, loaded.turn:
            choice, limits, count = Choice(client, loaded, index), _Limits(body), 0
            choice.ends_at, prompt = limits, self._prompts[index // body.n_cmpl]
            if isinstance(body, InfillRequest):
                choice.given_prompt, truncated = infill.prompt_for(choice, body)
            elif not isinstance(prompt, str):
                loaded.tables.ids(prompt)
            given = _arguments(choice, body) | {"seed": self._seeds[index % body.n_cmpl]}
            result = choice.llama().create_completion(prompt, **given)
            for response in result if body.stream else [result]:
                ids, choice.unsent_ids, count = choice.unsent_ids, [], count + len(choice.unsent_ids)
                part = response["choices"][0]
                reply = {
                    "index": index,
                    "content": part["text"],
                    "tokens": ids if body.stream or body.return_tokens else [],
                    "stop": bool(part["finish_reason"]),
                    "tokens_predicted": count,
                    "tokens_evaluated": len(choice.prompt_ids),
                }
                if part["finish_reason"]:
                    reply |= self._ending(choice, limits) | {
                        "model": response["model"],
                        "truncated": truncated,
                    }
                yield reply

    def _ending(self, choice: Choice, limits: _Limits) -> Json:
        report = choice.report
        cached = report.cached_tokens
        is_limited = choice.ran_out or self._body.n_predict == 0
        return {
            "stop_type": "limit" if is_limited else "word" if report.end_token is None else "eos",
            "tokens_cached": len(report.prompt_ids) + len(report.ids),
            "generation_settings": {"n_ctx": choice.loaded.cache.capacity, "n_predict": self._body.n_predict},
            "timings": limits.timings(cached, len(report.prompt_ids) - cached, len(report.ids)),
            "canonical": verdict(report),
        }
