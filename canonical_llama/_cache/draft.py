"""A draft model, with a slot for each slot of the cache that it drafts for."""

import contextlib
import os
from collections.abc import Iterator, Sequence

import numpy as np
from llama_cpp import Llama

from canonical_llama._cache.cache import Cache, Part, Rows
from canonical_llama._cache.costs import SHORT, costs_of, seconds_by_size, short_pool
from canonical_llama._cache.pool import Pool
from canonical_llama._models import store
from canonical_llama._native import loading
from canonical_llama._native.compat import api
from canonical_llama._native.host import UNUSED_CONTEXT, Ids, Model, configure_pools
from canonical_llama._native.library import Pointer, ffi

DraftModel = Llama | str | os.PathLike[str]

_MOST_EXTRA_TOKENS = 1024  # The sizes of one family pad the same vocabulary to different lengths.
# Any two trained models mostly agree on this text. A draft that disagrees on it is never asked.
_SAMPLE = b"One, two, three, four, five, six. Monday, Tuesday, Wednesday, Thursday, Friday"
_LEAST_AGREEMENT = 0.2


def _check_vocabularies(model: Model, draft: Model) -> None:
    """They may differ only in tokens that write no ordinary text."""
    sizes = model.vocabulary_size, draft.vocabulary_size
    if max(sizes) - min(sizes) > _MOST_EXTRA_TOKENS:
        raise ValueError(
            f"the draft has another vocabulary: {sizes[1]:,} tokens, against the model's {sizes[0]:,}"
        )

    def text(of: Model, token: int) -> bytes | None:
        is_ordinary = token < of.vocabulary_size and (
            api.llama_vocab_get_attr(of.vocab, token) & api.LLAMA_TOKEN_ATTR_NORMAL
        )
        return api.llama_vocab_get_text(of.vocab, token) if is_ordinary else None

    def shown(of: Model, token: int) -> str:
        return "no text" if (piece := text(of, token)) is None else repr(piece.decode(errors="replace"))

    for token in range(max(sizes)):
        if text(model, token) != text(draft, token):
            difference = f"is {shown(draft, token)}, and the model's is {shown(model, token)}"
            raise ValueError(f"the draft has another vocabulary: its token {token} {difference}")


def _check_goes_back(model: Model, role: str) -> None:
    if model.is_recurrent:
        raise ValueError(f"a draft cannot be used: {role} is recurrent, so it cannot take back a wrong guess")


def _likeliest(model: Model, ids: list[int]) -> Ids:
    """Return the token that the model expects after each of these."""
    with short_pool(model) as pool:
        [rows] = pool.evaluate([Part(0, ids, range(len(ids)), is_prompt=False)])
        return np.array([model.as_array(row).argmax() for row in rows.values()], np.intc)


class DraftPool(Pool):
    costs_with_draft: Pointer
    """This is the `cl_costs` of the larger model, with those of drafting for it."""

    def __init__(self, target: Cache, draft: DraftModel) -> None:
        """A draft that is given by name is loaded like the target, and is freed with it at the latest."""
        if not isinstance(draft, Llama | str | os.PathLike):
            raise TypeError(f"draft must be a Llama or a model's name, not {type(draft).__name__}")
        _check_goes_back(target.model, "the model")
        self._owner = target.model.lifetime
        self._loaded: Llama | None = None
        if not isinstance(draft, Llama):
            draft = self._load(os.fspath(draft), target.model)
        try:
            model = Model(draft)
            _check_goes_back(model, "the draft")
            with target.model.in_use(), model.in_use():
                _check_vocabularies(target.model, model)
                super().__init__(model, target.slots, target.capacity, target.capacity)
                self.costs = costs_of(model)
                self.costs_with_draft = self._costs_for(target.model)
        except BaseException:
            self.unload()
            raise
        self._padded = np.full(target.model.vocabulary_size, -np.inf, np.float32)

    def _load(self, name: str, target: Model) -> Llama:
        like = target.llm
        threads = {"n_threads": like.n_threads, "n_threads_batch": like.n_threads_batch}
        placement = {"n_gpu_layers": like.model_params.n_gpu_layers, "main_gpu": like.model_params.main_gpu}
        self._loaded = loading.load(
            store.resolve(name), verbose=like.verbose, **threads, **placement, **UNUSED_CONTEXT
        )
        configure_pools(self._loaded, None, tries_flash_attention=target.tries_flash_attention)
        self._owner.own_context(self._loaded.close)
        return self._loaded

    def unload(self) -> None:
        """Free all of its memory, for good."""
        if hasattr(self, "context"):
            self.close()
        if self._loaded:
            self._owner.free_context(self._loaded.close)

    def _costs_for(self, target: Model) -> Pointer:
        costs, ours, theirs = costs_of(target), seconds_by_size(self.model), seconds_by_size(target)
        if ours and theirs:
            costs.draft_step = ours[1] / theirs[1]
        else:
            sizes = [api.llama_model_size(each.llm.model) for each in (self.model, target)]
            costs.draft_step = sizes[0] / sizes[1]
        own = costs_of(self.model)
        costs.draft_token = costs.draft_step * own.per_token
        costs.draft_attention = costs.draft_step * own.attention
        ids = Llama.tokenize(target.llm, _SAMPLE)[:SHORT]
        if np.mean(_likeliest(target, ids) == _likeliest(self.model, ids)) < _LEAST_AGREEMENT:
            costs.draft_agreement = 0
        return costs

    def evaluate(self, parts: Sequence[Part]) -> list[Rows]:
        """Its slots share no cells, unlike the target's, so the others may have to make room."""
        [part] = parts
        for slot in range(self.slots):
            if slot != part.slot and not self.has_room_for(len(part.ids), self.cells):
                self.rewind(slot, 0)
        ids = [token if 0 <= token < self.model.vocabulary_size else 0 for token in part.ids]
        rows = super().evaluate([part._replace(ids=ids)])
        held = self.held(part.slot)
        held[len(held) - len(ids) :] = part.ids
        return rows

    def forget(self, slot: int, length: int) -> None:
        """Keep no more than `length` tokens."""
        with self.model.lifetime:
            if self.model.is_open and length < len(self.held(slot)):
                self.rewind(slot, length)

    def as_targets_row(self, row: Pointer) -> Pointer:
        """Return a row that has a logit for each token of the larger model."""
        if self.model.vocabulary_size >= len(self._padded):
            return row
        self._padded[: self.model.vocabulary_size] = self.model.as_array(row)
        return ffi.from_buffer("float[]", self._padded)


@contextlib.contextmanager
def drafting(cache: Cache, draft: DraftModel | None) -> Iterator[None]:
    """Give a cache a draft meanwhile, unless that is None. A job that outlasts this goes on without one."""
    cache.draft = pool = None if draft is None else DraftPool(cache, draft)
    try:
        yield
    finally:
        cache.draft = None
        if pool:
            pool.unload()
