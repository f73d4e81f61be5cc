"""One generation, a token at a time, in any mode."""

from collections.abc import Sequence

import numpy as np

from canonical_llama._checking.position import SPELL_CONTROL, STRICT, Position, shared_prefix
from canonical_llama._checking.tables import Tables
from canonical_llama._generation import device, rewriting
from canonical_llama._generation.context import Context
from canonical_llama._generation.drawer import Drawer
from canonical_llama._generation.healing import Healer
from canonical_llama._generation.report import Event, Log
from canonical_llama._generation.settings import Options, Sampling
from canonical_llama._generation.transcript import Transcript
from canonical_llama._native.host import Engine, Logits


class Run:
    def __init__(
        self,
        engine: Engine,
        tables: Tables,
        options: Options,
        sampling: Sampling,
        prompt: Sequence[int],
        heal: bool,
    ) -> None:
        self.log = Log(start=len(prompt))
        self.engine, self.tables, self._sampling = engine, tables, sampling
        self.observes = options.mode == "observe"
        self._has_grammar = sampling.grammar is not None
        # Masking under a grammar leads to dead ends, so there both modes rewrite.
        self.rewrites = not self.observes and (options.mode == "rewrite" or self._has_grammar)
        self.context = Context(engine)
        self._drawer = Drawer(engine, tables, sampling, self.log)
        # A grammar may demand a split character, which the strict rule cannot write.
        flags = options.flags & ~STRICT if self._has_grammar else options.flags
        position = Position(tables, flags | (SPELL_CONTROL if self.rewrites else 0))
        free = options.boundary == "free"
        self.transcript = Transcript(
            prompt, position, self.log, free=free, movable=heal and not self.observes
        )
        self._wants_device = options.device
        self._step = 0

    def begin(self) -> None:
        if self._wants_device:
            self._use_device()
        if self.transcript.prompt_tail and not self._has_grammar:
            self._heal()

    def _heal(self) -> None:
        transcript = self.transcript
        old = transcript.ids[transcript.base :].tolist()
        new = Healer(transcript, self.context, self._drawer).tail() or old
        self.log.cached_tokens = self.context.reused or 0
        if new == old:
            return
        transcript.replace(transcript.base, new)
        if transcript.output and self._should_stop(transcript.prompt, self.engine.llm.scores[0]):
            transcript.replace(transcript.base, old)
            return
        kept = shared_prefix(old, new)
        detail = "the prompt's end in other tokens"
        self.log.rewrites.append(Event(transcript.base + kept, "healed", detail, tuple(old[kept:])))
        for token in transcript.output:
            self._drawer.accept(token)

    def _should_stop(self, ids: Sequence[int], logits: Logits) -> bool:
        criteria = self._sampling.stopping_criteria
        return bool(criteria and criteria(np.array(ids, np.intc), logits))

    def _use_device(self) -> None:
        obstacle = device.obstacle(self.engine, self._sampling)
        if not obstacle:
            sampler = device.Device(self.engine, self.tables, self._sampling.selection()["temperature"])
            if sampler.install():
                self.context.device = sampler
                return
        self.log.note(self.log.start, "host_path", obstacle or "llama.cpp declined to sample on the device")

    @property
    def final(self) -> int:
        """How many of the transcript's ids will not be rewritten."""
        return self.transcript.settled if self.rewrites else len(self.transcript.ids)

    def last_ending(self, most: int) -> int:
        """The greatest length up to `most` at which the output may end."""
        return min(most, len(self.transcript.ids)) if self.observes else self.transcript.last_ending(most)

    def step(self) -> int | None:
        """Draw a token and add its text. Returns it, or None if the stopping criteria are met."""
        transcript, context = self.transcript, self.context
        ids = transcript.ids
        context.advance(ids)
        self.log.cached_tokens = context.reused or 0
        # Stock Llama has no logits for stopping criteria either, without logits_all.
        logits = self.engine.llm.scores[0] if context.device else context.logits(len(ids))
        if self._should_stop(ids, logits):
            return None
        if not context.device:
            self._drawer.load(ids, logits)
        # A bias towards "No" means that text, even if the prompt ends in a space that has to join it.
        at_seam = bool(transcript.prompt_tail) and len(ids) == transcript.start
        keeps_text = self.rewrites or (at_seam and self._drawer.adjusts)
        token = self._draw(masked=not keeps_text and not self.observes)
        if self.observes:
            self._observe(token)
        elif keeps_text:
            token = self._keep_text(token)
        else:
            self._append(token)
            self._drawer.accept(token)
        return token

    def _draw(self, *, masked: bool) -> int:
        self._step += 1
        position = self.transcript.head if masked else None
        return self._drawer.draw(position, self._step - 1, len(self.transcript.ids), self.context.device)

    def _append(self, token: int) -> None:
        if not self.transcript.push(token):  # generation can end on a token that is not text
            self.transcript.force(token)

    def _observe(self, token: int) -> None:
        self.log.checks += 1
        if not self.transcript.head.may_choose(token):
            self.log.rejections.append(
                Event(len(self.transcript.ids), "observed", "was drawn and kept", (token,))
            )
        self._append(token)
        self._drawer.accept(token)

    def _keep_text(self, token: int) -> int:
        transcript, rewrites = self.transcript, len(self.log.rewrites)
        drawn = self._with_space(token)
        self.log.checks += 1
        if obstacle := self._place(drawn):
            token = self._overcome(obstacle, drawn)
        self._drawer.accept(token)
        if len(self.log.rewrites) > rewrites:
            self._drawer.recount_penalties(transcript.output)
        transcript.settle()
        return token

    def _place(self, drawn: list[int]) -> str | None:
        """Add the text in canonical tokens, or name the obstacle."""
        transcript = self.transcript
        if len(drawn) == 1 and not transcript.dangles and transcript.head.may_choose(drawn[0]):
            self._append(drawn[0])
            return None
        obstacle = rewriting.mend(transcript, drawn, self.engine, self.log)
        can_mend_later = self._has_grammar or not (self.engine.is_recurrent or transcript.head.flags & STRICT)
        if obstacle and self.rewrites and can_mend_later and rewriting.awaits_character(transcript, drawn):
            transcript.dangle(drawn)
            return None
        return obstacle

    def _with_space(self, token: int) -> list[int]:
        """A space that a grammar has read must not pass for the one that SentencePiece adds."""
        previous, tables = self.transcript.ids[-1], self.tables
        if self._has_grammar and tables.text_after(previous, token) != tables.piece(token):
            return [*(Position(tables).spell(b"\x01") or [])[:1], token]
        return [token]

    def _overcome(self, obstacle: str, drawn: list[int]) -> int:
        """A grammar's text wins over canonicity, and canonicity over any other text."""
        transcript = self.transcript
        index = len(transcript.ids)
        if self._has_grammar:
            # llama.cpp's grammars accept overlong UTF-8. A masked draw would miss text that needs a rewrite.
            while obstacle == rewriting.NOT_TEXT and self._drawer.strike(drawn[-1]):
                self.log.rejections.append(Event(index, "rejected", "is not text", tuple(drawn)))
                drawn = self._with_space(self._draw(masked=False))
                obstacle = self._place(drawn) or ""
        elif obstacle == rewriting.NOT_TEXT or not transcript.dangles:
            self.log.rejections.append(Event(index, "rejected", "could not be rewritten", tuple(drawn)))
            if obstacle != rewriting.NOT_TEXT:
                self.log.note(index, obstacle, f"{rewriting.OBSTACLES[obstacle]}; it was not kept", drawn)
            drawn = [self._draw(masked=True)]
            obstacle = self._place(drawn) or ""
        if obstacle:
            self.log.note(index, obstacle, f"{rewriting.OBSTACLES[obstacle]}; it was kept", drawn)
            self._insist(obstacle, drawn)
        return drawn[-1]

    def _insist(self, obstacle: str, drawn: list[int]) -> None:
        if obstacle == "seam":  # the output can still be canonical on its own
            self.transcript.anchor.forget()
            if not rewriting.mend(self.transcript, drawn, self.engine, self.log):
                return
        for token in drawn:
            self.transcript.force(token)

    def insert(self, length: int, sent: Sequence[int]) -> None:
        """Drop what was drawn after `length` ids, and go on after tokens that the caller supplies."""
        old = self.transcript
        if length < len(old.ids):
            self._drawer.rewind_grammar(self.log.ids)
            self._drawer.recount_penalties(self.log.ids)
        start, given = self.log.start, Log()
        position = Position(self.tables, old.head.flags)
        self.transcript = Transcript([*old.ids[:length], *sent], position, given, free=False, movable=False)
        self.log.exceptions += [event for event in given.exceptions if event.index >= length]
        self.log.start = start + len(sent)
