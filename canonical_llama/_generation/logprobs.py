"""The model's own logprobs for a sequence's final tokens. Rows of logits are kept only until then."""

from typing import Any

import numpy as np
import numpy.typing as npt

from canonical_llama._cache.cache import Cache, Rows
from canonical_llama._checking.tables import Tables
from canonical_llama._generation.output import Rival, Scored
from canonical_llama._native.host import Logits
from canonical_llama._native.library import Pointer


def log_sum(values: npt.NDArray[np.floating[Any]]) -> float:
    top = float(values.max(initial=-np.inf))
    return top if np.isinf(top) else top + float(np.log(np.exp(values.astype(np.float64) - top).sum()))


def log_softmax(logits: Logits) -> npt.NDArray[np.float64]:
    return logits.astype(np.float64) - log_sum(logits)


class Logprobs:
    def __init__(self, cache: Cache, tables: Tables, step: Pointer, top: int, first: int) -> None:
        """It scores the ids from the index `first` on."""
        self._model, self._kept, self._tables, self._step = cache.model, cache.kept_logits, tables, step
        self._top, self._rows = top, dict[int, Logits]()
        self._known = first - 1  # positions before this have their rows
        self.scored: dict[int, Scored] = {}
        self.count = first  # ids before this have been scored

    def rows_wanted(self, length: int) -> range:
        return range(self._known, length if self._kept is None else 0)

    def take(self, rows: Rows, evaluated: int) -> None:
        """`evaluated` tokens are known to be in the cache."""
        while self._kept is None and self._known in rows:
            self._rows[self._known] = self._model.as_array(rows[self._known]).copy()
            self._known += 1
        self._known = self._known if self._kept is None else evaluated

    def follow(self) -> None:
        """Call this each time that the sequence has moved."""
        self._known = max(min(self._known, self._step.keep), self.count - 1)

    def score_up_to(self, final: int) -> None:
        step = self._step
        for index in range(self.count, min(final, self._known + 1)):
            self.scored[index] = self.score(index, step.ids[index])
            if index != step.start:  # it serves again if the output is cut back to nothing
                self._rows.pop(index - 1, None)
            self.count = index + 1

    def score(self, index: int, token: int) -> Scored:
        """-1 stands for the likeliest token."""
        tables, step = self._tables, self._step
        values = log_softmax(self._rows[index - 1] if self._kept is None else self._kept[index - 1])
        token = int(values.argmax()) if token < 0 else token
        rivals, given = np.arange(len(values)), b""
        if index == step.start and step.skip:  # a healed token competes only with those that fit the prompt
            piece = tables.piece(token)
            given = piece[: len(piece) - len(tables.text_after(step.ids[index - 1], token)) + step.skip]
            fitting = (
                at for at, text in enumerate(tables.pieces) if text.startswith(given) and text != given
            )
            rivals = np.array([at for at in fitting if not tables.is_hidden(at)], int)
        count = max(0, min(self._top, len(rivals)))
        best = rivals[np.argpartition(-values[rivals], count - 1)[:count]]
        leading = [
            Rival(rival, tables.piece(rival)[len(given) :], float(values[rival]))
            for rival in best[np.argsort(-values[best])].tolist()
        ]
        return Scored(float(values[token]), leading)
