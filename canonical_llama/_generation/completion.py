"""A request whose reply is the host's completion object: stop strings, streaming, logprobs and usage."""

import codecs
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from canonical_llama._cache.cache import Cache, Rows
from canonical_llama._checking.position import Position
from canonical_llama._generation.driver import Need
from canonical_llama._generation.logprobs import Logprobs, TokenText
from canonical_llama._generation.prompts import Prompt, PromptTooLong
from canonical_llama._generation.request import Request
from canonical_llama._generation.settings import Options, Sampling
from canonical_llama._generation.text import HIDDEN_CONTROL, STOP_STRING, Text, stop_strings
from canonical_llama._native.library import Pointer

Json = dict[str, Any]
_Decoder = codecs.getincrementaldecoder("utf-8")


class Completion(Request):
    def __init__(self, cache: Cache, options: Options, arguments: Json, prompt: Prompt) -> None:
        """`arguments` are all those of `Llama.create_completion`."""
        if len(prompt.ids) >= cache.capacity:
            raise PromptTooLong(len(prompt.ids), cache.capacity)
        sampling = Sampling.among({**arguments, "temp": arguments["temperature"]})
        super().__init__(cache, options, sampling, cache.model.next_seed(arguments["seed"]), prompt.fixed)
        self._arguments, self.is_stream = arguments, bool(arguments["stream"])
        self._header = {
            "id": f"cmpl-{uuid.uuid4()}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": arguments["model"] or self.model.llm.model_path,
        }
        # Given the text so far, it may name the byte at which a limit of the caller's ends it.
        self.ends_at: Callable[[bytearray], int | None] | None = None
        self._is_limited = False
        self._overhang = 0  # bytes of the last token that belong to a stop string
        self._ready = self._offset = 0  # ids that may be sent, and characters that have been
        self._decoder = _Decoder("ignore")
        self._begin(prompt)
        self._prompt_text = self._given_text(prompt.ids)
        self._review()

    def _begin(self, prompt: Prompt) -> None:
        arguments, options, tables, capacity = self._arguments, self.options, self.tables, self.cache.capacity
        top, settings = arguments["logprobs"], Json()
        scores_prompt = arguments["echo"] and top is not None
        heals = options.boundary == "heal" or (options.boundary == "auto" and prompt.was_text)
        for kind, detail in prompt.notes:
            self.log.note(None, kind, detail)
        # The gap's first space is text, though SentencePiece would have added one after the marker.
        fills_gap = prompt.ends_with_marker and tables.adds_space
        if fills_gap:
            settings["position"] = position = Position(tables, options.flags)
            position.forget()
            detail = "this format adds no space after its markers, so the output is judged alone"
            self.log.note(len(prompt.ids) - 1, "noncanonical_prompt", detail)
        most = min(max(arguments["max_tokens"] or 0, 0), capacity)
        self.longest = min(len(prompt.ids) + (most or capacity), capacity)
        self.begin(
            prompt.ids, heals=heals and not scores_prompt, max_tokens=most, max_length=capacity, **settings
        )
        self._text = Text(
            self.sequence,
            tables,
            stop_strings(arguments["stop"]),
            detokenize=self.model.llm.detokenize if self.model.has_own_detokenizer else None,
            keeps_spaces=fills_gap or options.mode == "observe",
        )
        # Healing may yet move the start back to the floor, and forced text may have raised the floor past it.
        earliest = min(self.step.floor or self.step.start, self.step.start)
        first = max(0 if scores_prompt and not self.is_stream else earliest, prompt.fixed, 1)
        self.logprobs = None if top is None else Logprobs(self.cache, tables, self.step, top, first)

    def _given_text(self, ids: list[int]) -> str:
        arguments, tables = self._arguments, self.tables
        if isinstance(arguments["prompt"], str):
            return arguments["prompt"]
        # Its last tokens may begin a character that the output finishes.
        since = 0 if arguments["echo"] or self.logprobs else max(len(ids) - 3, 0)
        shown = (
            at
            for at in range(since, len(ids))
            if 0 <= ids[at] < tables.size and not tables.is_hidden(ids[at])
        )
        return self._decoder.decode(
            b"".join(tables.text_after(ids[at - 1] if at else None, ids[at]) for at in shown)
        )

    # ---- As the driver's job ----

    @property
    def is_done(self) -> bool:
        return bool(self.step.end) and not (self.logprobs and self.logprobs.count < self.step.count)

    def need(self) -> Need:
        step = self.step
        # Tokens that were forced or respelled at the very end have not been evaluated.
        need = Need(step.ids, step.count - 1, [], fixed=self.fixed) if step.end else super().need()
        if self.logprobs and (wanted := self.logprobs.rows_wanted(need.length)):
            return need._replace(rows=sorted({*need.rows, *wanted}))
        return need

    def read(self, rows: Rows, *, complete: bool) -> None:
        if self.logprobs:
            self.logprobs.take(rows, self.need().length if complete else 0)
        if not self.step.end:
            super().read(rows, complete=complete)
            if complete and self.ends_at:
                self._apply_limit(self.ends_at)
        self._review()

    def draw(self, row: Pointer) -> None:
        super().draw(row)
        self._follow()

    def _follow(self) -> None:
        self._text.follow()
        if self.logprobs:
            self.logprobs.follow()

    def _apply_limit(self, ends_at: Callable[[bytearray], int | None]) -> None:
        text = self._text
        text.update()
        end = ends_at(text.data)
        if end is None or ((stop := text.find_stop()) and stop[0] <= text.place_of(end)[0]):
            return
        if end < len(text.data):
            self._is_limited = True
            self._stop_at(*text.place_of(end))
        elif not self.step.end:
            self._is_limited = True
            self.sequence.cut(self.step.count, exactly=False)
            self._follow()

    def _review(self) -> None:
        """Look for stop strings, and for tokens that have become final."""
        sequence, step, text = self.sequence, self.step, self._text
        if not (self.is_stream or text.stops or self.logprobs or step.end):
            return
        text.update()
        if text.stops and (found := text.find_stop()):
            self._stop_at(*found)
        clear = step.count if step.end else text.clear_of_stops()
        self._held_back = clear if clear < step.count else step.count + 1
        if self.is_stream or self.logprobs or step.end:
            final = min(clear, sequence.commit())
            if self.logprobs:
                self.logprobs.score_up_to(final)
                final = min(final, self.logprobs.count)
            self._ready = final if self.is_done else sequence.last_ending(final)

    def _stop_at(self, length: int, overhang: int) -> None:
        length = max(length, self.step.start + len(self.log.ids))
        if self._text.breaks_at(length, overhang):
            self.log.note(length - 1, "stop_string", STOP_STRING, self.sequence.ids(length - 1, length), True)
        self._overhang = overhang
        self._text.stops.clear()
        self.sequence.cut(length, exactly=True)
        self._follow()
        self._text.update()

    # ---- The reply ----

    def _release(self) -> Iterator[tuple[int, TokenText]]:
        step, log = self.step, self.log
        for index in range(step.start + len(log.ids), min(self._ready, step.count)):
            token, data = step.ids[index], self._text.between(index, index + 1)
            log.ids.append(token)
            if not data and self.tables.is_hidden(token):
                log.note(index, "hidden_control", HIDDEN_CONTROL, [token], breaks=True)
            shown = data[: len(data) - self._overhang] if index + 1 == step.count else data
            yield index, TokenText.of(self._decoder.decode(shown), data)

    def _columns(self, entries: list[tuple[int, TokenText]], offset: int) -> Json | None:
        if not self.logprobs:
            return None
        columns: Json = {"tokens": [], "text_offset": [], "token_logprobs": [], "top_logprobs": []}
        label: Any = (lambda text: text) if self.options.keeps_bytes else str  # which any serializer takes
        for index, text in entries:
            scored = self.logprobs.scored.get(index)
            top = scored and {label(rival): value for rival, value in scored.labelled(text).items()}
            for column, value in zip(
                columns.values(), (label(text), offset, scored and scored.logprob, top), strict=True
            ):
                column.append(value)
            offset += len(text)
        return columns

    def _response(self, text: str, logprobs: Json | None, *, last: bool) -> Json:
        reason = ("length" if self.is_out_of_room or self._is_limited else "stop") if last else None
        choice = {"text": text, "index": 0, "logprobs": logprobs, "finish_reason": reason}
        return {**self._header, "choices": [choice]}

    def responses(self) -> Iterator[Json]:
        """The chunks that are ready and have not been taken. Once it is done, the last or the whole reply."""
        if self.error:
            raise self.error
        if self.is_stream:
            for index, text in self._release():
                logprobs = self._columns([(index, text)], len(self._prompt_text) + self._offset)
                self._offset += len(text)
                if text or logprobs:
                    yield self._response(str(text), logprobs, last=False)
        if self.is_done:
            yield self._response("", None, last=True) if self.is_stream else self._whole()

    def _whole(self) -> Json:
        entries, echo = list(self._release()), self._arguments["echo"]
        text = self._prompt_text * echo + "".join(text for _, text in entries)
        if echo and self.logprobs:
            entries = [*self._echoed(), *entries]
        logprobs = self._columns(entries, 0 if echo else len(self._prompt_text))
        if echo and logprobs and entries:  # as in OpenAI's API
            logprobs["token_logprobs"][0] = logprobs["top_logprobs"][0] = None
        start, total = self.step.start, self.step.count
        usage = {"prompt_tokens": start, "completion_tokens": total - start, "total_tokens": total}
        return {**self._response(text, logprobs, last=True), "usage": usage}

    def _echoed(self) -> Iterator[tuple[int, TokenText]]:
        """A prompt that is scored is never healed."""
        ids, tables, decoder = self.step.ids, self.tables, _Decoder("ignore")
        bos = self.model.llm.token_bos()
        added = ids[0] == bos and not self._prompt_text.encode().startswith(tables.piece(bos))
        for index in range(added, self.step.start):
            typed = isinstance(self._arguments["prompt"], str) and tables.is_hidden(ids[index])
            data = tables.piece(ids[index]) if typed else self._text.visible(index)
            yield index, TokenText.of(decoder.decode(data), data)
