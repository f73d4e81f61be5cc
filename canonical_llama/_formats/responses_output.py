"""Writes a chat's outputs as a reply of OpenAI's Responses API, whole or as its events."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from canonical_llama._formats.openai import new_call_id, verdict
from canonical_llama._formats.writer import ReplyWriter
from canonical_llama._generation.output import Ending, Output
from canonical_llama._requests.request import Json

_Kind = Literal["reasoning", "message", "function_call"]
_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc"}
_TEXT_EVENTS = {
    "reasoning": "response.reasoning_text",
    "message": "response.output_text",
    "function_call": "response.function_call_arguments",
}


@dataclass
class _OutputItem:
    """One of a reply's output items. Its text is a thought, an answer or a call's arguments."""

    kind: _Kind
    name: str | None = None  # of the function that is called
    text: str = ""
    status: str = "in_progress"
    call_id: str = field(default_factory=new_call_id)

    def __post_init__(self) -> None:
        self.id = f"{_ID_PREFIXES[self.kind]}_{uuid.uuid4().hex}"

    def part(self) -> Json:
        if self.kind == "reasoning":
            return {"type": "reasoning_text", "text": self.text}
        return {"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}

    def written(self) -> Json:
        item = {"id": self.id, "type": self.kind, "status": self.status}
        if self.kind == "function_call":
            return item | {"call_id": self.call_id, "name": self.name, "arguments": self.text}
        is_new = self.status == "in_progress"  # a later event adds its part
        own: Json = {"summary": []} if self.kind == "reasoning" else {"role": "assistant"}
        return item | own | {"content": [] if is_new else [self.part()]}


class ResponsesWriter(ReplyWriter):
    def __init__(self, settings: Json, count_tokens: Callable[[str], int]) -> None:
        """`settings` are the fields of the request that a reply repeats."""
        self._response: Json = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            **settings,
        }
        self._count_tokens, self._numbers = count_tokens, itertools.count()
        self._items: list[_OutputItem] = []  # only the last one can be open
        self._has_begun = False

    def whole(self, outputs: Sequence[Output]) -> Json:
        *_, last_event = self.chunks(0, outputs[0])
        return dict(last_event["response"])

    def chunks(self, index: int, output: Output) -> Iterator[Json]:
        if not self._has_begun:
            self._has_begun = True
            yield self._event("response.created", response=self._response)
            yield self._event("response.in_progress", response=self._response)
        for call in output.calls:
            if call.name is None:  # the rest of the call that is open
                yield from self._append(call.arguments)
        yield from self._write("reasoning", output.reasoning)
        yield from self._write("message", output.text)
        for call in output.calls:
            if call.name is not None:
                yield from self._open(_OutputItem("function_call", call.name))
                yield from self._append(call.arguments)
        if output.ending:
            yield from self._end(output.ending)

    def error_chunks(self, error: Json) -> Iterator[Json]:
        # OpenAI's own client raises only for an `error` key, and Codex reads only the second event.
        yield self._event("error", **error | {"type": "error"}, error=error)
        output = [item.written() for item in self._items if item.status == "completed"]
        failure = {"code": "server_error", "message": error["message"]}
        failed = self._response | {"status": "failed", "error": failure, "output": output}
        yield self._event("response.failed", response=failed)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}

    def _item_event(self, kind: str) -> Json:
        return self._event(kind, output_index=len(self._items) - 1, item=self._items[-1].written())

    def _content_event(self, kind: str, **fields: Any) -> Json:
        """Returns an event about the text of the item that is open."""
        item = self._items[-1]
        if item.kind != "function_call":
            fields["content_index"] = 0
        if kind.startswith(_TEXT_EVENTS["message"]):
            fields["logprobs"] = []
        return self._event(kind, output_index=len(self._items) - 1, item_id=item.id, **fields)

    def _write(self, kind: _Kind, text: str) -> Iterator[Json]:
        if text and not (self._items and self._items[-1].kind == kind):
            yield from self._open(_OutputItem(kind))
        yield from self._append(text)

    def _open(self, item: _OutputItem) -> Iterator[Json]:
        yield from self._close("completed")
        self._items.append(item)
        yield self._item_event("response.output_item.added")
        if item.kind != "function_call":
            yield self._content_event("response.content_part.added", part=item.part())

    def _append(self, text: str) -> Iterator[Json]:
        if text:
            item = self._items[-1]
            item.text += text
            yield self._content_event(f"{_TEXT_EVENTS[item.kind]}.delta", delta=text)

    def _close(self, status: str) -> Iterator[Json]:
        if not self._items:
            return
        item = self._items[-1]
        item.status, done = status, f"{_TEXT_EVENTS[item.kind]}.done"
        if item.kind == "function_call":
            yield self._content_event(done, name=item.name, arguments=item.text)
        else:
            yield self._content_event(done, text=item.text)
            yield self._content_event("response.content_part.done", part=item.part())
        yield self._item_event("response.output_item.done")

    def _end(self, ending: Ending) -> Iterator[Json]:
        is_cut = ending.reason == "length"
        if not is_cut and all(item.kind == "reasoning" for item in self._items):
            # An agent would ask again for an answer that is missing.
            yield from self._open(_OutputItem("message"))
        status = "incomplete" if is_cut else "completed"
        yield from self._close(status)
        response = self._response | {
            "status": status,
            "completed_at": None if is_cut else int(time.time()),
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [item.written() for item in self._items],
            "usage": self._usage(ending),
            "canonical": verdict(ending.report),
        }
        yield self._event(f"response.{status}", response=response)

    def _usage(self, ending: Ending) -> Json:
        given, written = len(ending.report.prompt_ids), len(ending.report.ids)
        thought = sum(self._count_tokens(item.text) for item in self._items if item.kind == "reasoning")
        return {
            "input_tokens": given,
            "input_tokens_details": {"cached_tokens": ending.report.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": min(thought, written)},
            "total_tokens": given + written,
        }
