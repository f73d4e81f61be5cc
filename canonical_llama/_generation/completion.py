"""Turns a run into the host's completion objects: stop strings, streaming and usage."""

import codecs
import time
import uuid
from collections.abc import Iterator
from typing import Any

from canonical_llama._generation.logprobs import TokenText, add_logprob, empty_logprobs, without_bytes
from canonical_llama._generation.output import Output
from canonical_llama._generation.run import Run

_Decoder = codecs.getincrementaldecoder("utf-8")


class Completion:
    def __init__(self, run: Run, request: dict[str, Any], prompt: list[int], *, keeps_bytes: bool) -> None:
        self._run, self._request, self._keeps_bytes = run, request, keeps_bytes
        self._sequence, self._step, self._tables = run.sequence, run.sequence.step, run.tables
        stops = request["stop"] or []
        self._stops = [stop.encode() for stop in ([stops] if isinstance(stops, str) else stops) if stop]
        self._output = Output(run, self._stops)
        self._overhang = 0  # bytes of the last token that belong to a stop string
        self._header = {
            "id": f"cmpl-{uuid.uuid4()}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": request["model"] or run.engine.llm.model_path,
        }
        self._decoder = _Decoder("ignore")
        self._prompt_text = request["prompt"]
        if not isinstance(self._prompt_text, str):
            # Its last tokens may begin a character that the output finishes.
            since = 0 if request["echo"] or request["logprobs"] is not None else max(len(prompt) - 3, 0)
            self._prompt_text = self._decoder.decode(b"".join(self._given_texts(prompt, since)))

    def _given_texts(self, prompt: list[int], since: int) -> Iterator[bytes]:
        tables = self._tables
        for at in range(since, len(prompt)):
            if 0 <= prompt[at] < tables.size and not tables.is_hidden(prompt[at]):
                yield tables.text_after(prompt[at - 1] if at else None, prompt[at])

    # ---- Generating ----

    def _release(self, end: int) -> Iterator[tuple[int, TokenText]]:
        step, log = self._step, self._run.log
        for index in range(step.start + len(log.ids), end):
            token, data = step.ids[index], self._output.text_of(index)
            log.ids.append(token)
            if not data and self._tables.is_hidden(token):
                log.note(index, "hidden_control", "this token is left out of the text", [token], breaks=True)
            shown = data[: len(data) - self._overhang] if index + 1 == end else data
            yield index, TokenText.of(self._decoder.decode(shown), data)

    def _tokens(self, *, eagerly: bool) -> Iterator[tuple[int, TokenText]]:
        run, sequence, step, output = self._run, self._sequence, self._step, self._output
        while True:
            if eagerly or self._stops or step.end:
                output.update()
                if self._stops and (found := output.find_stop()):
                    self._stop_at(*found)
                if step.end:
                    break
                clear = output.clear_of_stops()
                run.held = clear if clear < step.count else step.count + 1
                if eagerly:
                    yield from self._release(sequence.last_ending(min(clear, sequence.commit())))
            run.advance()
        run.leave_cache_at(step.count - (step.end_token < 0), step.count)
        if run.engine.llm.verbose:
            run.engine.print_timings()
        yield from self._release(step.count)

    def _stop_at(self, length: int, overhang: int) -> None:
        length = max(length, self._step.start + len(self._run.log.ids))
        if overhang or length != self._sequence.last_ending(length):
            detail = "a stop string ended the text where the tokenizer would write it otherwise"
            self._run.log.note(
                length - 1, "stop_string", detail, self._sequence.ids(length - 1, length), True
            )
        self._overhang = overhang
        self._sequence.cut(length, exactly=True)

    # ---- Formatting ----

    def _add_logprob(self, logprobs: dict[str, list[Any]], index: int, text: TokenText, offset: int) -> None:
        ids = self._step.ids
        self._run.context.include(ids, index)
        logits = self._run.engine.llm.scores[index - 1] if index else None
        add_logprob(logprobs, self._tables, self._request["logprobs"], ids[index], text, offset, logits)

    def _response(self, text: str, logprobs: Any, *, last: bool) -> dict[str, Any]:
        logprobs = without_bytes(logprobs) if logprobs and not self._keeps_bytes else logprobs
        reason = ("length" if self._run.is_out_of_room else "stop") if last else None
        choice = {"text": text, "index": 0, "logprobs": logprobs, "finish_reason": reason}
        return {**self._header, "choices": [choice]}

    def _save_cache(self) -> None:
        run, llm = self._run, self._run.engine.llm
        if llm.cache:
            run.engine.check_open()
            run.tell("Llama._create_completion: cache save")
            run.leave_cache_at(self._step.count - 1, self._step.count)  # another call may have come between
            llm.cache[self._sequence.ids()] = llm.save_state()

    def chunks(self) -> Iterator[dict[str, Any]]:
        offset = len(self._prompt_text)
        for index, text in self._tokens(eagerly=True):
            logprobs = None
            if self._request["logprobs"] is not None:
                self._add_logprob(logprobs := empty_logprobs(), index, text, offset)
            offset += len(text)
            if text or logprobs:
                yield self._response(str(text), logprobs, last=False)
        self._save_cache()
        yield self._response("", None, last=True)

    def whole(self) -> dict[str, Any]:
        entries = list(self._tokens(eagerly=False))
        self._save_cache()
        echo = self._request["echo"]
        text = self._prompt_text * echo + "".join(text for _, text in entries)
        logprobs = None
        if self._request["logprobs"] is not None:
            logprobs, offset = empty_logprobs(), 0 if echo else len(self._prompt_text)
            for index, piece in [*self._echoed(), *entries] if echo else entries:
                self._add_logprob(logprobs, index, piece, offset)
                offset += len(piece)
            if echo and logprobs["tokens"]:  # as in OpenAI's API
                logprobs["token_logprobs"][0] = logprobs["top_logprobs"][0] = None
        start, total = self._step.start, self._step.count
        usage = {"prompt_tokens": start, "completion_tokens": total - start, "total_tokens": total}
        return {**self._response(text, logprobs, last=True), "usage": usage}

    def _echoed(self) -> Iterator[tuple[int, TokenText]]:
        """A prompt that is scored is never healed."""
        ids, tables, decoder = self._step.ids, self._tables, _Decoder("ignore")
        bos = self._run.engine.llm.token_bos()
        added = ids[0] == bos and not self._prompt_text.encode().startswith(tables.piece(bos))
        for index in range(added, self._step.start):
            typed = isinstance(self._request["prompt"], str) and tables.is_hidden(ids[index])
            data = tables.piece(ids[index]) if typed else self._output.visible(index)
            yield index, TokenText.of(decoder.decode(data), data)
