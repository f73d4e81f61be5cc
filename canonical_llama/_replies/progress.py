"""How far a text has come in a constraint."""

from dataclasses import dataclass
from functools import cached_property

from canonical_llama._native.callbacks import Grammar

_MOST_PENDING = 256  # bytes that are read again for each question, rather than copy the matcher


@dataclass(frozen=True)
class Progress:
    """It never changes, so several readings of a reply can share one matcher."""

    matcher: Grammar
    pending: bytes = b""  # fits the constraint, but the matcher has not accepted it yet
    owner: object = None  # the walk that may move the matcher

    def after(self, text: bytes) -> "Progress | None":
        """Gives None if the constraint refuses the text."""
        pending = self.pending + text
        return Progress(self.matcher, pending, self.owner) if self.matcher.check([pending])[0] else None

    @cached_property
    def _outlook(self) -> tuple[bytes, bytes, bool]:
        return self.matcher.look(self.pending)

    @property
    def forced(self) -> bytes:
        return self._outlook[0]

    @property
    def next_bytes(self) -> bytes:
        return self.forced[:1] or self._outlook[1]

    @property
    def is_whole(self) -> bool:
        return self._outlook[2] and not self.forced

    def allows_any(self, candidates: bytes) -> bool:
        return any(byte in self.next_bytes for byte in candidates)

    def settled(self, owner: object, *, is_alone: bool) -> "Progress":
        """Has the matcher accept what is pending, so that later questions stay quick.

        A copy of a matcher takes longer the more it has read. So one that is not shared is moved in place.
        """
        if not self.pending or (not is_alone and len(self.pending) < _MOST_PENDING):
            return self
        matcher = self.matcher if is_alone and self.owner is owner else self.matcher.clone()
        matcher.accept(self.pending)
        return Progress(matcher, owner=owner)
