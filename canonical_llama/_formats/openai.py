"""Writes outputs as OpenAI's replies, for a `Llama`'s caller or, with more fields, for the wire."""

import secrets
import string
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from canonical_llama._formats.writer import ReplyWriter
from canonical_llama._generation.output import Output, Scored, Token, ToolCall
from canonical_llama._generation.report import Report
from canonical_llama._requests.request import Chat, Json, Request


def verdict(report: Report) -> Json:
    return {"canonical": report.canonical, "exceptions": list(map(asdict, report.exceptions))}


def scored_entries(tokens: Sequence[Token], *, with_ids: bool = False) -> list[Json]:
    def entry(token: int, text: str, data: bytes, logprob: float) -> Json:
        return {"token": text, "bytes": list(data), "logprob": logprob} | ({"id": token} if with_ids else {})

    def rivals(scored: Scored) -> list[Json]:
        return [entry(each.id, each.data.decode(errors="ignore"), *each[1:]) for each in scored.leading]

    return [
        entry(token, text, data, scored.logprob) | {"top_logprobs": rivals(scored)}
        for token, text, data, _, scored in tokens
        if scored
    ]


def new_call_id() -> str:
    """Mistral's templates refuse any id but one of nine letters and digits."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


def _call(call: ToolCall) -> Json:
    """Clients join what they are sent, so only a call's first part names it."""
    if call.name is None:
        return {"function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": new_call_id(), "type": "function", "function": function}


class CompletionWriter(ReplyWriter):
    def __init__(
        self,
        request: Request,
        model: str,
        *,
        wire: bool = False,
        lists_ids: bool = False,
        streams_usage: bool = False,
        n: int = 1,
    ):
        """`request` is any of the reply's, and `n` the number of choices for each prompt."""
        self._request, self._is_wire, self._lists_ids, self._n = request, wire, lists_ids, n
        self._is_chat = isinstance(request.source, Chat)
        self._streams_usage = streams_usage and request.stream
        if self._is_chat:
            prefix, kind = "chatcmpl", "chat.completion.chunk" if request.stream else "chat.completion"
        else:
            prefix, kind = "cmpl", "text_completion"
        identity = f"{prefix}-{uuid.uuid4()}"
        self._header = {"id": identity, "object": kind, "created": int(time.time()), "model": model}
        self._reports: dict[int, Report] = {}

    def _label(self, text: str, data: bytes) -> str:
        """A text completion has no field for bytes, so OpenAI writes part of a character into the token."""
        is_partial = self._is_wire and text.encode() != data
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data) if is_partial else text

    def _top(self, token: Token) -> dict[str, float] | None:
        if not token.scored:
            return None
        own, top = self._label(token.text, token.data), dict[str, float]()
        for rival, data, logprob in token.scored.leading:
            label = own if rival == token.id else self._label(data.decode(errors="ignore"), data)
            top.setdefault(label, logprob)
        return top | {own: token.scored.logprob}

    def _logprobs(self, output: Output) -> Json | None:
        if self._request.logprobs is None or (self._request.stream and not output.tokens):
            return None
        if self._is_chat:
            return {"content": scored_entries(output.tokens), "refusal": None}
        # Harnesses slice a scored prompt by position, and drop the last entry as the reply.
        unwritten = self._is_wire and output.ending and output.ending.unwritten
        tokens = [*output.echoed, *output.tokens, *([unwritten] if unwritten else [])]
        return {
            "tokens": [self._label(token.text, token.data) for token in tokens],
            "text_offset": [token.offset for token in tokens],
            "token_logprobs": [token.scored and token.scored.logprob for token in tokens],
            "top_logprobs": list(map(self._top, tokens)),
        }

    def _message(self, output: Output) -> Json:
        is_stream, calls = self._request.stream, list(map(_call, output.calls))
        message: Json = {} if is_stream else {"role": "assistant", "content": None if calls else ""}
        message |= {"content": output.text} if output.text else {}
        message |= {"reasoning_content": output.reasoning} if output.reasoning else {}
        if calls and output.calls[0].number == 0:  # OpenAI's older form, which llama-cpp-python writes too
            message["function_call"] = dict(calls[0]["function"])
        if is_stream:
            calls = [{"index": call.number} | each for call, each in zip(output.calls, calls, strict=True)]
        return message | ({"tool_calls": calls} if calls else {})

    def _choice(self, index: int, output: Output) -> Json:
        ending, key = output.ending, "delta" if self._request.stream else "message"
        choice: Json = {key: self._message(output)} if self._is_chat else {"text": output.text}
        choice |= {
            "index": index,
            "logprobs": self._logprobs(output),
            "finish_reason": ending and ending.reason,
        }
        if self._lists_ids:  # where vLLM has them
            end = [ending.report.end_token] if ending and ending.report.end_token is not None else []
            choice["token_ids"] = [token.id for token in output.tokens] + end
            choice |= {} if output.prompt_ids is None else {"prompt_token_ids": output.prompt_ids}
        if ending:
            self._reports[index] = ending.report
            choice |= {"canonical": verdict(ending.report)} if self._is_wire else {}
        return choice

    def _reply(self, choices: list[Json]) -> Json:
        reply = {**self._header, "choices": choices}
        if self._is_chat and (ids := choices[0].get("prompt_token_ids")):
            reply["prompt_token_ids"] = ids
        return reply | {"usage": None} if self._streams_usage else reply

    def chunks(self, index: int, output: Output) -> Iterator[Json]:
        if self._is_chat and output.prompt_ids is not None:  # a chat's first chunk only names the role
            opening = self._choice(index, Output(prompt_ids=output.prompt_ids))
            yield self._reply([opening | {"delta": {"role": "assistant"}}])
            output = output._replace(prompt_ids=None)
        yield self._reply([self._choice(index, output)])

    def last_chunks(self) -> list[Json]:
        return [{**self._header, "choices": [], "usage": self._usage()}] if self._streams_usage else []

    def whole(self, outputs: Sequence[Output]) -> Json:
        return self._reply([self._choice(*each) for each in enumerate(outputs)]) | {"usage": self._usage()}

    def _usage(self) -> Json:
        """Each prompt counts once. Its choices copy it from one another, which is not what `cached` means."""
        reports = [report for _, report in sorted(self._reports.items())]
        prompts = [reports[at : at + self._n] for at in range(0, len(reports), self._n)]
        given, new = sum(len(each[0].prompt_ids) for each in prompts), sum(len(each.ids) for each in reports)
        cached = sum(min(report.cached_tokens for report in each) for each in prompts)
        usage = {"prompt_tokens": given, "completion_tokens": new, "total_tokens": given + new}
        return {**usage, "prompt_tokens_details": {"cached_tokens": cached}} if self._is_wire else usage
