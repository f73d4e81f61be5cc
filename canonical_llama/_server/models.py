"""The server's models, of which one is loaded at a time."""

import contextlib
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from llama_cpp.llama_chat_format import LlamaChatCompletionHandlerNotFoundException
from llama_cpp.server.model import LlamaProxy
from llama_cpp.server.settings import ModelSettings

from canonical_llama._cache.cache import Cache
from canonical_llama._cache.own import OwnCache
from canonical_llama._cache.pool import UNUSED_CONTEXT, Pool
from canonical_llama._checking.tables import Tables
from canonical_llama._native.host import Model
from canonical_llama._server.errors import Refusal
from canonical_llama._server.worker import Worker


class Loaded:
    def __init__(self, settings: ModelSettings, slots: int) -> None:
        # Images, embeddings and saved states are the host's work, in the Llama's own context.
        is_alone = bool(settings.clip_model_path or settings.embedding or settings.cache)
        changes: dict[str, Any] = {"logits_all": is_alone and settings.draft_model is not None}
        changes |= {} if is_alone else UNUSED_CONTEXT
        self.llm: Any = LlamaProxy.load_llama_from_model_settings(settings.model_copy(update=changes))
        self.model = model = Model(self.llm)
        self.tables, self.own = Tables.of(model), OwnCache(model)
        try:
            model.chat_handler()
        except LlamaChatCompletionHandlerNotFoundException as error:
            raise ValueError(str(error)) from None
        self.has_told_of_tools = False
        self.cache: Cache = self.own
        self.worker: Worker | None = None
        if not is_alone:
            self.cache = Pool.in_place_of_own(
                model, slots, settings.n_ctx, (settings.n_batch, settings.n_ubatch)
            )
            self.worker = Worker(self.cache)
        self.turn: contextlib.AbstractContextManager[Any] = (
            threading.Lock() if is_alone else contextlib.nullcontext()
        )

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.llm.close()

    @cached_property
    def longest_piece(self) -> int:
        return max(map(len, self.tables.pieces))


class Models:
    def __init__(self, settings: list[ModelSettings], slots: int) -> None:
        self.settings, self.slots = {each.model_alias or each.model: each for each in settings}, slots
        self._alias = next(iter(self.settings))
        self._loaded: Loaded | None = Loaded(self.settings[self._alias], slots)
        self._users, self._left = 0, threading.Condition()
        self._door = threading.Lock()  # whoever needs another model holds it, so that newcomers queue

    def _load(self, alias: str) -> Loaded:
        with self._left:
            self._left.wait_for(lambda: not self._users)
        if self._loaded:
            self._loaded.close()
        self._loaded, self._alias = None, alias
        try:
            return Loaded(self.settings[alias], self.slots)
        except ValueError as error:
            raise Refusal(f"cannot load the model: {error}", "model", "model_not_found") from None

    @contextlib.contextmanager
    def using(self, name: str | None) -> Iterator[Loaded]:
        """The model of that name, or else the first. This can block for long."""
        alias = name if name is not None and name in self.settings else next(iter(self.settings))
        with self._door:
            loaded = self._loaded = (
                self._loaded if self._loaded and alias == self._alias else self._load(alias)
            )
            with self._left:
                self._users += 1
        try:
            yield loaded
        finally:
            with self._left:
                self._users -= 1
                self._left.notify_all()
