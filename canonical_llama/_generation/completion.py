"""Turns a run into the host's completion objects: limits, stop strings, streaming and usage."""

import codecs
import time
import uuid
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from canonical_llama._checking.position import shared_prefix
from canonical_llama._generation.logprobs import TokenText, add_logprob, empty_logprobs, without_bytes
from canonical_llama._generation.run import Run


class Completion:
    def __init__(self, run: Run, request: dict[str, Any], *, keeps_bytes: bool) -> None:
        self._run, self._request, self._keeps_bytes = run, request, keeps_bytes
        self._transcript, self._tables = run.transcript, run.tables
        stops = request["stop"] or []
        self._stops = [stop.encode() for stop in ([stops] if isinstance(stops, str) else stops) if stop]
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self._released = 0  # output tokens
        self._finish_reason = "length"
        self._header = {
            "id": f"cmpl-{uuid.uuid4()}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": request["model"] or run.engine.llm.model_path,
        }
        prompt = request["prompt"]
        self._prompt_text = prompt if isinstance(prompt, str) else self._decode_prompt()

    def _decode_prompt(self) -> str:
        prompt = self._transcript.prompt
        wanted = self._request["echo"] or self._request["logprobs"] is not None
        data = b"".join(self._visible(at) for at in range(len(prompt))) if wanted else b""
        return self._decoder.decode(data)

    # ---- Generating ----

    @property
    def _limit(self) -> int:
        most, capacity = self._request["max_tokens"], self._run.engine.capacity
        return min(self._transcript.start + most, capacity) if most and most > 0 else capacity

    def _visible(self, index: int) -> bytes:
        ids, tables = self._transcript.ids, self._tables
        if not 0 <= ids[index] < tables.size or tables.is_hidden(ids[index]):
            return b""
        previous = ids[index - 1] if index else None
        # Without the added space, the words around a hidden token would run together.
        keeps_space = self._run.observes or (
            index > self._transcript.start and tables.is_hidden(ids[index - 1])
        )
        return tables.piece(ids[index]) if keeps_space else tables.text_after(previous, ids[index])

    def _pending(self, end: int) -> list[bytes]:
        """The text of each output token before `end` that has not been released."""
        transcript = self._transcript
        texts = [
            self._visible(at)
            for at in range(transcript.start + self._released, min(end, len(transcript.ids)))
        ]
        if texts and not self._released:
            texts[0] = texts[0][transcript.skip :]
        return texts

    def _safe(self, texts: list[bytes]) -> list[bytes]:
        """The leading texts that cannot be rewritten, cut back, or reached by a stop string."""
        clear = len(texts)
        if self._stops:
            text = b"".join(texts)
            held = max(
                size for stop in self._stops for size in range(len(stop)) if text.endswith(stop[:size])
            )
            clear = sum(end <= len(text) - held for end in accumulate(map(len, texts)))
        first = self._transcript.start + self._released
        end = self._run.last_ending(min(first + clear, self._run.final))
        return texts[: max(end - first, 0)]

    def _release(self, texts: list[bytes], overhang: int = 0) -> Iterator[tuple[int, TokenText]]:
        """`overhang` bytes of the last text belong to a stop string."""
        for count, data in enumerate(texts, 1):
            index = self._transcript.start + self._released
            token = self._transcript.ids[index]
            self._released += 1
            self._run.log.ids.append(token)
            if self._tables.is_hidden(token):
                self._run.log.note(index, "hidden_control", "this token is left out of the text", [token])
            shown = data[: len(data) - overhang] if count == len(texts) else data
            yield index, TokenText.of(self._decoder.decode(shown), data)

    def _tokens(self) -> Iterator[tuple[int, TokenText]]:
        run, transcript = self._run, self._transcript
        run.begin()
        while True:
            texts = self._pending(self._limit)
            text = b"".join(texts)
            if matches := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
                yield from self._stop_at(texts, min(matches))
                return
            if len(transcript.ids) >= self._limit:
                self._cut_back(self._limit)
                break
            yield from self._release(self._safe(texts))
            token = run.step()
            if token is None or self._tables.ends_generation(token):
                self._finish_reason, run.log.end_token = "stop", token
                length = len(transcript.ids) - (token is not None)
                if token is None or length > self._limit:
                    self._cut_back(min(length, self._limit))
                else:
                    self._end(length, evaluated=length)
                break
        yield from self._release(self._pending(len(transcript.ids)))

    def _stop_at(self, texts: list[bytes], position: int) -> Iterator[tuple[int, TokenText]]:
        self._finish_reason = "stop"
        count = sum(start < position for start in accumulate(map(len, texts), initial=0))
        overhang = sum(map(len, texts[:count])) - position
        length = self._transcript.start + self._released + count
        if overhang or length != self._run.last_ending(length):
            detail = "a stop string ended the text where the tokenizer would write it otherwise"
            self._run.log.note(length - 1, "stop_string", detail, self._transcript.ids[length - 1 : length])
        self._end(length, evaluated=length - 1)
        yield from self._release(texts[:count], overhang)

    def _cut_back(self, most: int) -> None:
        length, ids = self._run.last_ending(most), self._transcript.ids
        if length < len(ids):
            self._run.log.note(length, "cut_back", "the output was cut back to end canonical", ids[length:])
        self._end(length, evaluated=length - 1)

    def _end(self, length: int, evaluated: int) -> None:
        """Leave the cache holding the final tokens; like the host, perhaps without the last one."""
        run, transcript = self._run, self._transcript
        transcript.cut(length)
        ids = transcript.ids
        run.log.prompt_ids = ids[: transcript.start].tolist()
        run.context.include(ids[: max(evaluated, transcript.start)])
        if not run.engine.trim(shared_prefix(run.engine.cached, ids)):
            run.log.note(
                len(ids), "untrimmable_cache", "this model's cache still holds tokens past the output"
            )

    # ---- Formatting ----

    def _add_logprob(self, logprobs: dict[str, list[Any]], index: int, text: TokenText, offset: int) -> None:
        ids = self._transcript.ids
        self._run.context.include(ids[:index])
        logits = self._run.engine.llm.scores[index - 1] if index else None
        add_logprob(logprobs, self._tables, self._request["logprobs"], ids[index], text, offset, logits)

    def _response(self, text: str, logprobs: Any, finish_reason: str | None) -> dict[str, Any]:
        logprobs = without_bytes(logprobs) if logprobs and not self._keeps_bytes else logprobs
        choice = {"text": text, "index": 0, "logprobs": logprobs, "finish_reason": finish_reason}
        return {**self._header, "choices": [choice]}

    def _save_cache(self) -> None:
        llm = self._run.engine.llm
        if llm.cache:
            llm.cache[self._transcript.ids.tolist()] = llm.save_state()

    def chunks(self) -> Iterator[dict[str, Any]]:
        offset = len(self._prompt_text)
        for index, text in self._tokens():
            logprobs = None
            if self._request["logprobs"] is not None:
                self._add_logprob(logprobs := empty_logprobs(), index, text, offset)
            offset += len(text)
            if text or logprobs:
                yield self._response(str(text), logprobs, None)
        self._save_cache()
        yield self._response("", None, self._finish_reason)

    def whole(self) -> dict[str, Any]:
        entries = list(self._tokens())
        self._save_cache()
        echo = self._request["echo"]
        text = self._prompt_text * echo + "".join(text for _, text in entries)
        logprobs = None
        if self._request["logprobs"] is not None:
            logprobs, offset = empty_logprobs(), 0 if echo else len(self._prompt_text)
            for index, piece in self._echoed(entries) if echo else entries:
                self._add_logprob(logprobs, index, piece, offset)
                offset += len(piece)
            if echo and logprobs["tokens"]:  # as in OpenAI's API
                logprobs["token_logprobs"][0] = logprobs["top_logprobs"][0] = None
        prompt_tokens, total = self._transcript.start, len(self._transcript.ids)
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": total - prompt_tokens,
            "total_tokens": total,
        }
        return {**self._response(text, logprobs, self._finish_reason), "usage": usage}

    def _echoed(self, entries: list[tuple[int, TokenText]]) -> Iterator[tuple[int, TokenText]]:
        transcript = self._transcript
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        bos = self._run.engine.llm.token_bos()
        added = transcript.ids[0] == bos and not self._prompt_text.encode().startswith(
            self._tables.piece(bos)
        )
        for index in range(added, transcript.start):
            token = transcript.ids[index]
            typed = isinstance(self._request["prompt"], str) and self._tables.is_hidden(token)
            data = self._tables.piece(token) if typed else self._visible(index)
            yield index, TokenText.of(decoder.decode(data), data)
        for index, text in entries:
            healed = self._visible(index)[: transcript.skip] if index == transcript.start else b""
            yield index, TokenText.of(decoder.decode(healed) + text, healed + text.data)
