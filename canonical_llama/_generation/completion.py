"""The job that answers a request with text: it minds stop strings and limits, and releases what is final."""

import codecs
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from canonical_llama._cache.cache import Cache, Rows
from canonical_llama._checking.position import Position
from canonical_llama._generation.drawing import Drawing
from canonical_llama._generation.driver import Need
from canonical_llama._generation.limits import Limits
from canonical_llama._generation.logprobs import Logprobs
from canonical_llama._generation.output import Ending, Output, Token
from canonical_llama._generation.reading import Reader
from canonical_llama._generation.text import HIDDEN_CONTROL, STOP_STRING, Text
from canonical_llama._grammars.grammar import Constraint
from canonical_llama._native.callbacks import Grammar
from canonical_llama._native.library import Pointer
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._requests.request import Json, Request, stop_strings

_Decoder = codecs.getincrementaldecoder("utf-8")


class Completion(Drawing):
    def __init__(self, cache: Cache, request: Request, prompt: Prompt) -> None:
        super().__init__(cache, request, prompt, cache.model.next_seed(request.seed))
        self._limits, self._reader = Limits(request), Reader(prompt.shape)
        self._began, self._first_drawn = time.perf_counter(), 0.0
        self._is_limited = self._has_told_prompt = False
        self._overhang = 0  # bytes of the last token that belong to a stop string
        self._stop_string = ""
        self._ready = 0  # ids that may be released
        self._searched = 0  # ids among which no stop token ends the text
        self._fitted: tuple[int, Grammar] | None = None  # the constraint, after so many ids
        self._unsent: list[Token] = []
        self._decoder = _Decoder("ignore")
        self._scores_prompt = request.echo and request.logprobs is not None and not request.stream
        self._begin()
        self._prompt_text = self._given_text(prompt.ids)
        self._offset = len(self._prompt_text)
        self._reader.read(self._decoder.getstate()[0])
        self._review()
        if self.is_done:  # The whole reply was forced, so no cache is asked for the prompt.
            self.log.reused = 0

    def _begin(self) -> None:
        request, prompt, options, tables = self.request, self.prompt, self.options, self.tables
        capacity, settings = self.cache.capacity, Json()
        heals = options.boundary == "heal" or (options.boundary == "auto" and prompt.was_text)
        heals &= not (request.echo and request.logprobs is not None) and request.max_tokens != 0
        # The gap's first space is text, though SentencePiece would have added one after the marker.
        fills_gap = prompt.ends_with_marker and tables.adds_space
        if fills_gap:
            settings["position"] = position = Position(tables, options.flags)
            position.forget()
            detail = "this format adds no space after its markers, so the output is judged alone"
            self.log.note(len(prompt.ids) - 1, "noncanonical_prompt", detail)
        most = min(request.max_tokens or 0, capacity)
        self.longest = min(len(prompt.ids) + (most or capacity), capacity)
        self.begin(prompt.ids, heals=heals, max_tokens=most, max_length=capacity, **settings)
        self._text = Text(
            self.sequence,
            tables,
            stop_strings(request.stop) + prompt.stops,
            detokenize=self.model.llm.detokenize if self.model.has_own_detokenizer else None,
            keeps_spaces=fills_gap or options.mode == "observe",
        )
        # Healing may yet move the start back to the floor, and forced text may have raised the floor past it.
        earliest = min(self.step.floor or self.step.start, self.step.start)
        first, top = max(0 if self._scores_prompt else earliest, prompt.fixed, 1), request.logprobs
        self.logprobs = None if top is None else Logprobs(self.cache, tables, self.step, top, first)

    def _given_text(self, ids: list[int]) -> str:
        tables = self.tables
        if isinstance(self.request.source, str):
            return self.request.source
        # Its last tokens may begin a character that the output finishes.
        since = 0 if self.request.echo or self.logprobs else max(len(ids) - 3, 0)
        shown = [at for at in range(since, len(ids)) if 0 <= ids[at] < tables.size]
        shown = [at for at in shown if not tables.is_hidden(ids[at])]
        texts = (tables.text_after(ids[at - 1] if at else None, ids[at]) for at in shown)
        return self._decoder.decode(b"".join(texts))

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
            if complete and self._limits:
                self._apply_limits()
        self._review()

    def draw(self, row: Pointer) -> None:
        self._first_drawn = self._first_drawn or time.perf_counter()
        if self.request.max_tokens == 0:
            self._end_at_limit()
        else:
            super().draw(row)
            self._follow()

    def _end_at_limit(self) -> None:
        self._is_limited = True
        self.sequence.cut(self.step.count, exactly=False)
        self._follow()

    def _follow(self) -> None:
        self._text.follow()
        self._searched = min(self._searched, self.step.unchanged)
        if self._fitted and self._fitted[0] > self.step.unchanged:
            self._fitted = None
        if self.logprobs:
            self.logprobs.follow()

    def _apply_limits(self) -> None:
        text = self._text
        text.update()
        end = self._limits.end_of(text.data)
        if end is None or ((stop := text.find_stop(self._may_stop)) and stop[0] <= text.place_of(end)[0]):
            return
        if end < len(text.data):
            self._is_limited = True
            self._stop_at(*text.place_of(end))
        elif not self.step.end:
            self._end_at_limit()

    def _review(self) -> None:
        """Look for stop strings, and for tokens that have become final."""
        sequence, step, text, stop_ids = self.sequence, self.step, self._text, self.request.stop_ids
        if not (self.request.stream or text.stops or stop_ids or self.logprobs or step.end):
            return
        text.update()
        for index in range(max(self._searched, step.start), step.count) if stop_ids else ():
            if step.ids[index] in stop_ids and self._may_stop(index, 0):
                self._stop_at(index, 0)
                break
        self._searched = step.count
        if text.stops and (found := text.find_stop(self._may_stop)):
            offset = len(text.between(step.start, *found))
            met = (stop for stop in stop_strings(self.request.stop) if text.data.startswith(stop, offset))
            self._stop_string = min(met, default=b"").decode()
            self._stop_at(*found)
        clear = step.count if step.end else text.clear_of_stops()
        self._held_back = clear if clear < step.count else step.count + 1
        if self.request.stream or self.logprobs or step.end:
            final = min(clear, sequence.commit())
            if self.logprobs:
                self.logprobs.score_up_to(final)
                final = min(final, self.logprobs.count)
            self._ready = final if self.is_done else sequence.last_ending(final)

    def _may_stop(self, length: int, overhang: int) -> bool:
        """A stop string does not cut short what a constraint demands."""
        start, grammar = self.step.start, self.prompt.grammar
        if length - start < self._sampling.min_tokens:
            return False
        if not isinstance(grammar, Constraint):
            return True
        whole = length - bool(overhang)
        since, matcher = (
            self._fitted if self._fitted and self._fitted[0] <= whole else (start, grammar.matcher)
        )
        if not (fitted := self._advanced(matcher, range(since, whole), 0)):
            return False
        self._fitted = (whole, fitted) if whole > start else None  # respelling can move the start
        ended = self._advanced(fitted, range(whole, length), overhang)
        return bool(ended and ended.check([b""])[0])

    def _advanced(self, matcher: Grammar, indices: range, overhang: int) -> Grammar | None:
        """A matcher that has also read these ids, if they fit."""
        markers = self.prompt.shape.markers if self.prompt.shape else {}
        written = b"".join(
            markers.get(text, text) for text in (self._as_shaped(at, overhang) for at in indices)
        )
        if not written:
            return matcher
        if not matcher.check([written])[0]:
            return None
        (advanced := matcher.clone()).accept(written)
        return advanced

    def _as_shaped(self, index: int, overhang: int) -> bytes:
        """An id's text as a grammar reads it: with markers, and without the space that is added after one."""
        step = self.step
        text = self.tables.text_after(step.ids[index - 1], step.ids[index])
        return text[step.skip * (index == step.start) : len(text) - overhang]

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

    def _release(self) -> Iterator[Token]:
        step, log = self.step, self.log
        for index in range(step.start + len(log.ids), min(self._ready, step.count)):
            token, data = step.ids[index], self._text.between(index, index + 1)
            log.ids.append(token)
            shown = data[: len(data) - self._overhang] if index + 1 == step.count else data
            is_hidden = not data and self.tables.is_hidden(token)
            read = self._as_shaped(index, len(data) - len(shown)) if self.prompt.shape else shown
            if not self._reader.read(read, hidden=is_hidden):
                log.note(index, "hidden_control", HIDDEN_CONTROL, [token], breaks=True)
            scored = self.logprobs.scored.get(index) if self.logprobs else None
            yield Token(token, text := self._decoder.decode(shown), data, self._offset, scored)
            self._offset += len(text)

    def outputs(self) -> Iterator[Output]:
        """The parts of a stream that are ready. Once the job is done, its last part, or the whole reply."""
        if self.error:
            raise self.error
        if not (self.request.stream or self.is_done):
            return
        for token in self._release():
            self._unsent.append(token)
            if self.request.stream and (self._reader.has_news or self.logprobs):
                yield self._news()
        if self.is_done:
            yield self._last()

    def _news(self) -> Output:
        tokens, self._unsent = self._unsent, []
        prompt_ids = None if self._has_told_prompt else self.sequence.ids(0, self.step.start)
        self._has_told_prompt = True
        return replace(self._reader.take(), tokens=tokens, prompt_ids=prompt_ids)

    def _last(self) -> Output:
        step, is_cut = self.step, self.is_out_of_room or self._is_limited
        self._reader.finish()
        grammar, text = self.prompt.grammar, self._reader.content
        is_answer = not (is_cut or self._reader.calls)
        if is_answer and isinstance(grammar, Constraint) and (objection := grammar.objection(text)):
            raise ValueError(f"the model wrote {text[:2000]!r}, which is not acceptable: {objection}")
        now = time.perf_counter()
        middle = self._first_drawn or now
        reason: Any = "length" if is_cut else "tool_calls" if self._reader.calls else "stop"
        output, ending = (
            self._news(),
            Ending(
                reason,
                self.log.report(0),
                (middle - self._began, now - middle),
                stop_string=self._stop_string,
            ),
        )
        if not self.request.echo or self.request.stream:
            return replace(output, ending=ending)
        if self.logprobs and step.count == step.start and self.request.max_tokens != 0:
            scored = self.logprobs.score(step.start, step.end_token)
            ending = ending._replace(unwritten=Token(step.end_token, "", b"", self._offset, scored))
        return replace(output, text=self._prompt_text + output.text, echoed=[*self._echoed()], ending=ending)

    def _echoed(self) -> Iterator[Token]:
        """A prompt that is scored is never healed. A BOS that was added to a text is left out."""
        ids, tables, decoder, offset = self.step.ids, self.tables, _Decoder("ignore"), 0
        is_typed, bos = isinstance(self.request.source, str), self.model.llm.token_bos()
        added = is_typed and ids[0] == bos and not self._prompt_text.encode().startswith(tables.piece(bos))
        for index in range(added, self.step.start) if self.logprobs else ():
            token = ids[index]
            data = tables.piece(token) if is_typed and tables.is_hidden(token) else self._text.visible(index)
            scored = self.logprobs.scored.get(index) if self.logprobs and index > added else None
            yield Token(token, text := decoder.decode(data), data, offset, scored)
            offset += len(text)
