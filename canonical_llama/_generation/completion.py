"""The job that answers a request with text: it minds stop strings and limits, and releases what is final."""

import codecs
import time
from collections.abc import Iterator
from dataclasses import replace

from canonical_llama._cache.cache import Cache, Rows
from canonical_llama._checking.position import Position
from canonical_llama._generation.drawing import Drawing
from canonical_llama._generation.driver import Need
from canonical_llama._generation.limits import Limits
from canonical_llama._generation.logprobs import Logprobs
from canonical_llama._generation.output import Ending, Output, Token
from canonical_llama._generation.reading import OutputBuilder, ReplyText, ShapedText
from canonical_llama._generation.text import HIDDEN_CONTROL, STOP_STRING
from canonical_llama._grammars.grammar import Constraint
from canonical_llama._native.library import Pointer
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._replies.walk import ReplyShape, Walk
from canonical_llama._requests.request import Json, Request, stop_strings

_Decoder = codecs.getincrementaldecoder("utf-8")


class Completion(Drawing):
    def __init__(self, cache: Cache, request: Request, prompt: Prompt) -> None:
        super().__init__(cache, request, prompt, cache.model.next_seed(request.seed))
        self._limits, self._output = Limits(request), OutputBuilder()
        self._constraint = prompt.grammar if isinstance(prompt.grammar, Constraint) else None  # of the answer
        self._began, self._first_drawn = time.perf_counter(), 0.0
        self._is_limited = self._has_told_prompt = False
        self._overhang = 0  # bytes of the last token that belong to a stop string
        self._stop_string = ""
        self._ready = 0  # ids that may be released
        self._searched = 0  # ids among which no stop token ends the text
        self._unsent: list[Token] = []
        self._decoder = _Decoder("ignore")
        self._scores_prompt = request.echo and request.logprobs is not None and not request.stream
        self._begin()
        self._prompt_text = self._given_text(prompt.ids)
        self._offset = len(self._prompt_text)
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
        stops = stop_strings(request.stop) + prompt.stops
        stop_pieces = [tables.piece(token) for token in request.stop_ids if 0 <= token < tables.size]
        walk = self._walk_for(stops + stop_pieces)
        if walk and prompt.shape and prompt.shape.is_binding:
            self.prompt = replace(prompt, grammar=Constraint(walk))
        self.begin(prompt.ids, heals=heals, max_tokens=most, max_length=capacity, **settings)
        self._text = self._text_for(stops, walk, keeps_spaces=fills_gap or options.mode == "observe")
        # Healing may yet move the start back to the floor, and forced text may have raised the floor past it.
        earliest = min(self.step.floor or self.step.start, self.step.start)
        first, top = max(0 if self._scores_prompt else earliest, prompt.fixed, 1), request.logprobs
        self.logprobs = None if top is None else Logprobs(self.cache, tables, self.step, top, first)

    def _walk_for(self, stops: list[bytes]) -> Walk | None:
        if self.prompt.shape:
            return Walk(self.prompt.shape, stops)
        if self._constraint and stops:  # A cached matcher may be in use in another thread, so it is cloned.
            return Walk(ReplyShape.of_answer(self._constraint.matcher.clone()), stops)
        return None

    def _text_for(self, stops: list[bytes], walk: Walk | None, *, keeps_spaces: bool) -> ReplyText:
        sequence, model = self.sequence, self.model
        if walk and self.prompt.shape:
            # The engine has a clone of a walk that is its grammar.
            walk = sequence.grammar if isinstance(sequence.grammar, Walk) else walk
            return ShapedText(sequence, self.tables, stops, walk, keeps_spaces=keeps_spaces)
        detokenize = model.llm.detokenize if model.has_own_detokenizer else None
        return ReplyText(sequence, self.tables, stops, walk, detokenize=detokenize, keeps_spaces=keeps_spaces)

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
        will_draw = complete and not self.step.end
        if not self.step.end:
            super().read(rows, complete=complete)
        if not will_draw:
            self._review()

    def draw(self, row: Pointer) -> None:
        """A pass with guesses serves several draws. Each is reviewed, so that none is made past a stop."""
        self._first_drawn = self._first_drawn or time.perf_counter()
        if self.request.max_tokens == 0:
            self._end_at_limit()
        else:
            super().draw(row)
            self._follow()
        if self._limits:
            self._apply_limits()
        self._review()

    def _end_at_limit(self) -> None:
        self._is_limited = True
        self.sequence.cut(self.step.count, exactly=False)
        self._follow()

    def _follow(self) -> None:
        self._text.follow()
        self._searched = min(self._searched, self.step.unchanged)
        if self.logprobs:
            self.logprobs.follow()

    def _apply_limits(self) -> None:
        text = self._text
        text.update()
        end = self._limits.end_of(text.data)
        if end is None or ((stop := self._find_stop()) and stop[0] <= text.place_of(end)[0]):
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
            if step.ids[index] in stop_ids and self._may_stop_before(index):
                self._stop_at(index, 0)
                break
        self._searched = step.count
        if found := self._find_stop():
            offset = text.offset_of(*found)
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

    def _find_stop(self) -> tuple[int, int] | None:
        """The search waits while it is not known whether the last of the text is part of the answer."""
        return self._text.find_stop(self._may_stop) if self._text.stops and self._text.is_decided else None

    def _may_stop(self, length: int, overhang: int) -> bool:
        """A stop string applies to the answer, and does not cut short what a constraint demands."""
        is_long_enough = length - self.step.start >= self._sampling.min_tokens
        return is_long_enough and self._text.may_stop_at(self._text.offset_of(length, overhang))

    def _may_stop_before(self, index: int) -> bool:
        """A stop token ends a thought too, unless the reply is held to a constraint."""
        if isinstance(self.prompt.grammar, Constraint):
            return self._may_stop(index, 0)
        return bool(index - self.step.start >= self._sampling.min_tokens)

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
            overhang = self._overhang if index + 1 == step.count else 0
            text = self._decoder.decode(data[: len(data) - overhang])
            self._text.release(text, self._text.offset_of(index + 1, overhang), self._output)
            if not data and self._text.is_lost(index):
                log.note(index, "hidden_control", HIDDEN_CONTROL, [token], breaks=True)
            scored = self.logprobs.scored.get(index) if self.logprobs else None
            yield Token(token, text, data, self._offset, scored)
            self._offset += len(text)

    def outputs(self) -> Iterator[Output]:
        """Yields the parts of a stream that are ready, or else the whole reply once the job is done."""
        if self.error:
            raise self.error
        if not (self.request.stream or self.is_done):
            return
        for token in self._release():
            self._unsent.append(token)
            if self.request.stream and (self._output.has_news or self.logprobs):
                yield self._news()
        if self.is_done:
            yield self._last()

    def _news(self) -> Output:
        tokens, self._unsent = self._unsent, []
        prompt_ids = None if self._has_told_prompt else self.sequence.ids(0, self.step.start)
        self._has_told_prompt = True
        return self._output.take()._replace(tokens=tokens, prompt_ids=prompt_ids)

    def _ending(self) -> Ending:
        now = time.perf_counter()
        middle = self._first_drawn or now
        seconds = (middle - self._began, now - middle)
        ending = Ending("stop", self.log.report(0), seconds, stop_string=self._stop_string)
        if self.is_out_of_room or self._is_limited:
            return ending._replace(reason="length")
        if self._output.call_count:
            return ending._replace(reason="tool_calls")
        if self._constraint and (objection := self._constraint.objection(text := self._output.content)):
            raise ValueError(f"the model wrote {text[:2000]!r}, which is not acceptable: {objection}")
        return ending

    def _last(self) -> Output:
        step = self.step
        # Segments that were decided only after their tokens had been released come out now.
        self._text.release("", self._text.offset_of(step.count, self._overhang), self._output)
        self._output.finish()
        output, ending = self._news(), self._ending()
        if not self.request.echo or self.request.stream:
            return output._replace(ending=ending)
        if self.logprobs and step.count == step.start and self.request.max_tokens != 0:
            scored = self.logprobs.score(step.start, step.end_token)
            ending = ending._replace(unwritten=Token(step.end_token, "", b"", self._offset, scored))
        return output._replace(text=self._prompt_text + output.text, echoed=[*self._echoed()], ending=ending)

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
