"""The cache of a `Llama`'s own context. It has one slot, which the caller's code may use too."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from canonical_llama._cache.cache import Cache, Part, Rows
from canonical_llama._cache.checkpoints import Checkpoints
from canonical_llama._cache.context import Context, FailedPass, new_context
from canonical_llama._cache.turns import Turns
from canonical_llama._native.compat import api
from canonical_llama._native.host import Ids, Logits, Model, listed
from canonical_llama._native.library import Pointer

_SCORED_AT_ONCE = 64


class _Batches:
    """Sees each batch of a `Llama`, whoever makes it, and asks for the logits that `Llama.eval` cannot.

    It stays for the `Llama`'s life. Other code's batches are left as they are, and get all their logits.
    """

    def __init__(self, batch: Any, context: Any) -> None:
        self._batch, self._set = batch, batch.set_batch
        self.count = 0
        # These offsets get logits. It is None for other code's batches.
        self.outputs: Sequence[int] | None = None
        self.skips_last_row = False
        self.context, self.turns = Context(context), Turns()

    @classmethod
    def of(cls, llm: Any) -> "_Batches":
        if not isinstance(batches := llm._batch.set_batch, cls):
            batches = llm._batch.set_batch = cls(llm._batch, llm.ctx)
        return batches

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self.count += 1
        self._set(*args, **kwargs)
        if self.outputs is None:
            self.context.device.remove(0)
        if self.skips_last_row:
            self._batch.batch.logits[self._batch.batch.n_tokens - 1] = False
        for offset in self.outputs or ():
            self._batch.batch.logits[offset] = True


class OwnCache(Cache):
    def __init__(self, model: Model) -> None:
        self._llm = llm = model.llm
        with model.in_use():
            self._batches = _Batches.of(llm)
        super().__init__(model, self._batches.context, 1, len(llm.input_ids), llm.n_batch)
        self.turns = self._batches.turns
        self._last_rows = Rows()
        self._seen: tuple[int, object] = (-1, None)

    @property
    def passes(self) -> int:
        """Through this context, by anyone."""
        return self._batches.count

    def held(self, slot: int = 0) -> Ids:
        llm = self._llm
        if self._seen[0] != self._batches.count or self._seen[1] is not llm.input_ids:
            # Other code has evaluated or loaded a state. The same ids may stand for another image or adapter.
            self._checkpoints, self._last_rows = [Checkpoints()], {}
            self._seen = (self._batches.count, llm.input_ids)
        ids: Ids = llm.input_ids[: llm.n_tokens]
        return ids

    def _shortened(self, slot: int, length: int) -> None:
        self._mark_stale()
        self._llm.n_tokens = length

    # ---- Logits ----

    def _mark_stale(self) -> None:
        if hasattr(self._llm, "_requires_eval"):
            self._llm._requires_eval = True

    def logits_are_fresh(self, *, if_unknown: bool) -> bool:
        """Whether the context's logits follow the last token held. Older hosts keep no record."""
        return not (getattr(self._llm, "_requires_eval", not if_unknown) or self.device.rows)

    def row(self, offset: int = -1) -> Pointer:
        row = self._row(0, offset)
        if not row:
            raise ValueError("the Llama has no logits for that position")
        return row

    def last_row(self) -> Pointer:
        """Return the logits that other code's pass has left, which nothing may have checked yet."""
        with self.checked():
            return self.row()

    def rows_at_hand(self, slot: int, fixed: int) -> Rows:
        length = len(self.held())
        if length != fixed and not self.logits_are_fresh(if_unknown=False):
            return {}
        return self._last_rows or {length - 1: self.last_row()}

    @property
    def kept_logits(self) -> Logits | None:
        scores: Logits = self._llm.scores
        return scores if self.model.keeps_all_logits and len(scores) >= self.capacity else None

    # ---- Evaluating ----

    def leave_device(self) -> None:
        """Have the next batches' logits come off the device whole."""
        with self.model.lifetime:
            if self.device.rows and self.model.is_open:
                self._mark_stale()
                self.device.remove(0)

    @property
    def is_extending(self) -> bool:
        return self._batches.outputs is not None

    def extend(
        self,
        ids: Sequence[int],
        outputs: Sequence[int] = (),
        evaluate: Any = None,
        *,
        skips_last_row: bool = False,
    ) -> None:
        """Besides the last, the tokens at the offsets `outputs` get logits. `evaluate` is `Llama.eval`."""
        self.held()
        self._mark_stale()
        self._last_rows = {}
        self._batches.outputs, self._batches.skips_last_row = outputs, skips_last_row
        try:
            with self.checked():
                (evaluate or self._llm.eval)(ids)
        except BaseException:  # a recurrent state may have moved on, and the caller's own `eval` would fail
            self.rewind(0, len(self.held()))
            raise
        finally:
            self._batches.outputs, self._batches.skips_last_row = None, False
        self._seen = (self._batches.count, self._llm.input_ids)

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Raise if a pass fails meanwhile. The `Llama` then gets a new context, so that later calls work."""
        try:
            with self.context.checked():
                yield
        except FailedPass as failure:
            self._llm.n_tokens = 0
            self._mark_stale()
            self._batches.count += 1
            with contextlib.suppress(MemoryError):  # The old one fails again, and this is then tried again.
                self._replace_context()
            raise FailedPass(f"{failure}. The Llama's context has been reset") from None

    def _replace_context(self) -> None:
        owner = self._llm._ctx
        failed, owner.ctx = owner.ctx, new_context(self.model, self._llm.context_params)
        api.llama_free(failed)
        self.context.move_to(owner.ctx)
        owner.memory = self.context.memory

    def evaluate(self, parts: Sequence[Part]) -> list[Rows]:
        (part,), start = parts, self._llm.n_tokens
        self._place_logits(part)
        # A row can be a fifth of a small model's pass, and `Llama.eval` would always ask for one.
        skips = not (part.rows or part.on_device or self.model.keeps_all_logits)
        with self._threads_for(parts):
            self.extend(part.ids, [at - start for at in part.rows], skips_last_row=skips)
        if skips:
            self._mark_stale()
        self._last_rows = {at: self.row(at - start) for at in part.rows}
        return [self._last_rows]

    def logits_from(self, ids: Sequence[int], first: int) -> Iterator[Logits]:
        """Evaluate `ids` afresh, and yield the logits at each position from `first` on."""
        self.leave_device()
        self.rewind(0, 0)
        self.extend(ids[:first])
        size = min(_SCORED_AT_ONCE, self.batch_size)
        for batch in (ids[at : at + size] for at in range(first, len(ids), size)):
            self.extend(batch, range(len(batch)))
            yield from (self.model.as_array(self.row(offset)) for offset in range(len(batch)))

    def save_state_here(self) -> None:
        if self.model.is_recurrent and len(self.held()):
            self._save(0, shared=False)

    def settle(self, ids: Pointer, least: int, most: int) -> int | None:
        """Hold from `least` to `most` of these ids, and return how many were there already.

        None, and no change, if that would mean evaluating them all again.
        """
        self.model.check_open()
        shared = self.shared(0, ids, most)
        if shared and not self.reachable(0, shared):
            return None
        kept = self.rewind(0, shared)
        if kept < least:
            self.prepare(0, least)
            rest = listed(ids, kept, least)
            for part in ([token] for token in rest) if self.is_cheaper_singly(len(rest)) else [rest]:
                self.extend(part)
        return kept
