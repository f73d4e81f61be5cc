"""The tokens of prompt plus output, and the checker's place in them."""

from array import array
from collections.abc import Sequence

from canonical_llama._checking.position import STRICT, Position
from canonical_llama._generation.report import Log
from canonical_llama._generation.settings import REACH


class Transcript:
    """`ids[:settled]` are final. `anchor` is the position after them, and `head` after all ids."""

    def __init__(
        self, prompt: Sequence[int], position: Position, log: Log, *, free: bool, movable: bool
    ) -> None:
        """With `movable`, the prompt's tail starts unsettled. With `free`, the prompt is not looked at."""
        self.tables, self._log = position.tables, log
        self.prompt = array("i", prompt)
        self.ids = self.prompt[:]
        self.head = position.copy()
        given = 0 if free else self.head.feed(prompt)
        # Rules that let text spell a special token do not make a prompt that does so canonical.
        fault = Position(self.tables).feed(prompt) if position.flags & ~STRICT and not free else given
        if fault:
            log.note(fault - 1, "noncanonical_prompt", "the prompt is taken as given", [prompt[fault - 1]])
        self.base = self._reach_into_prompt(position, given) if movable else len(prompt)
        self.settled = self.base
        self.anchor = position if self.base < len(prompt) else self.head.copy()
        self.prompt_tail = self.text_from(self.base)
        self.dangles = False  # the last tokens are not viable, and wait for their character to be finished
        self.start = len(prompt)  # of the output
        self.skip = 0  # bytes of its first token that belong to the prompt
        self._can_end = [self.anchor.can_end()]  # for each length from `base` on
        self.replace(self.base, self.prompt[self.base :])

    def _reach_into_prompt(self, position: Position, given: int) -> int:
        """How far back the prompt may be respelled. Moves `position` there."""
        barrier = len(self.ids)
        while barrier > max(given, len(self.ids) - REACH - 1) and not self.tables.is_barrier(
            self.ids[barrier - 1]
        ):
            barrier -= 1
        position.feed(self.ids[:barrier])
        # The first token stays, since the model needs something to predict from.
        if barrier < len(self.ids) and barrier in (0, len(self.ids) - REACH - 1):
            if not position.has_one_opener(self.text_from(barrier)):
                self._log.note(barrier, "reach", "this prompt token is unsettled, but cannot be healed")
            position.feed([self.ids[barrier]])
            barrier += 1
        return barrier

    def text_from(self, index: int) -> bytes:
        return b"".join(self.tables.texts(self.ids, index))

    @property
    def output(self) -> list[int]:
        return self.ids[self.start :].tolist()

    def _locate_output(self) -> None:
        self.start, self.skip = self.base, len(self.prompt_tail)
        while self.skip and self.start < len(self.ids):
            size = len(self.tables.text_after(self.ids[self.start - 1], self.ids[self.start]))
            if size > self.skip:
                break
            self.start, self.skip = self.start + 1, self.skip - size
        self._log.start = self.start

    def push(self, token: int) -> bool:
        """Append a token if it is allowed."""
        if not self.head.push(token):
            return False
        self._record(token)
        return True

    def force(self, token: int) -> None:
        """Append any token. Nothing up to it can be rewritten afterwards."""
        self.head.feed([token])
        self._record(token)
        self.settle_all()

    def dangle(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            self.head.feed([token])
            self._record(token)
        self.dangles = True

    def _record(self, token: int) -> None:
        self.ids.append(token)
        self._can_end.append(self.head.can_end())
        if self.head.spelled_special:
            self._log.note(len(self.ids) - 1, "spelled_special", "ordinary pieces spell out a special token")
        if self.head.lost_its_place:
            self._log.note(len(self.ids) - 1, "unverified", "the fallback found no place to tokenize from")

    def replace(self, index: int, tokens: Sequence[int]) -> None:
        """Put viable tokens in place of `ids[index:]`, which must be unsettled."""
        self.head, self.dangles = self.anchor.copy(), False
        self.head.feed(self.ids[self.settled : index])
        del self.ids[index:], self._can_end[index - self.base + 1 :]
        self._log.exceptions = [
            e for e in self._log.exceptions if e.index < index or e.kind != "spelled_special"
        ]
        for token in tokens:
            self.head.feed([token])
            self._record(token)
        self._locate_output()

    def settle_all(self) -> None:
        self.settled, self.anchor, self.dangles = len(self.ids), self.head.copy(), False

    def settle(self) -> None:
        """Move past the tokens that no more text could change, or that are out of reach."""
        if self.dangles:
            return
        if self.tables.is_barrier(self.ids[-1]) or self.tables.ends_generation(self.ids[-1]):
            self.settle_all()
        while self.settled < len(self.ids) and (
            len(self.ids) - self.settled > REACH
            or (self.tables.native and self.anchor.has_one_opener(self.text_from(self.settled)))
        ):
            self.anchor.feed([self.ids[self.settled]])
            self.settled += 1

    def can_end_at(self, length: int) -> bool:
        return self._can_end[length - self.base]

    def last_ending(self, most: int) -> int:
        """The longest canonical length up to `most`, or the start of the output."""
        length = min(most, len(self.ids))
        while length > self.start and not self.can_end_at(length):
            length -= 1
        return max(length, self.start)

    def cut(self, length: int) -> None:
        """End the transcript for good. If no output is left, the prompt has its own ids again."""
        del self.ids[length:]
        if length <= self.start:
            self.ids = self.prompt[:]
            self.start = self._log.start = len(self.ids)
