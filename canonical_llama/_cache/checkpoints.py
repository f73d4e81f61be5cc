"""When to save the state of a recurrent or hybrid model, which has no other way to take tokens back."""

from typing import Any, NamedTuple

_SPACING = 16  # tokens between states; a large model's is 150 MB to copy


class Checkpoint(NamedTuple):
    length: int
    state: Any


class Checkpoints(NamedTuple):
    """One slot's. They never change, so slots can share them."""

    recent: tuple[Checkpoint, ...] = ()  # one that no rewrite goes behind, and one that will take its place
    shared: tuple[Checkpoint, ...] = ()  # one at the end of a prefix that other requests have too

    def up_to(self, length: int) -> "Checkpoints":
        return Checkpoints(*(tuple(each for each in kind if each.length <= length) for kind in self))

    @property
    def latest(self) -> Checkpoint | None:
        return max(self.recent + self.shared, key=lambda each: each.length, default=None)

    def next_due(self, here: int, floor: int) -> int | None:
        """The length at which to save next, given that nothing before `floor` will be taken back."""
        last = self.latest
        if floor >= here:
            return floor if floor and (not last or floor - last.length >= _SPACING) else None
        return here if not last or last.length <= min(floor, here - _SPACING) else None

    def adding(self, saved: Checkpoint, *, shared: bool) -> "Checkpoints":
        if shared:
            return self._replace(shared=(saved,))
        return self._replace(recent=(*self.recent[-1:], saved))
