"""The C vocabulary, with what the rest of the package needs to know about tokens."""

import operator
import os
import weakref
from array import array
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from canonical_llama._native import compat, host, loading
from canonical_llama._native.library import Pointer, check, create, ffi, lib, pointer_to, text_at

RELABELLING = (
    'load the model with kv_overrides={"tokenizer.ggml.pre": "NAME"}, '
    "or mend the file with `gguf-new-metadata --pre-tokenizer NAME old.gguf new.gguf`"
)
_MOST_CUT = 100
_LONGEST_SEEN = 32
_BY_MODEL: "weakref.WeakKeyDictionary[Any, Tables]" = weakref.WeakKeyDictionary()


class Tables:
    def __init__(self, model: Any, path: Path, pre_name: str | None = None, fallback: bool = False) -> None:
        symbols, _names = loading.symbols()
        vocab = pointer_to(compat.api.llama_model_get_vocab(model))
        name = pre_name.encode() if pre_name else ffi.NULL
        pointer = create(lib.clpy_vocab_new, symbols, vocab, os.fsencode(path), name, fallback)
        self.pointer: Pointer = ffi.gc(pointer, lib.cl_vocab_free)
        self.size: int = lib.cl_vocab_size(pointer)
        self._pieces: dict[int, bytes] = {}
        self._flags = array("H", bytes(2 * self.size))
        lib.clpy_vocab_flags(pointer, ffi.from_buffer("uint16_t[]", self._flags))

        description = lib.clpy_vocab_describe(pointer)
        self.model_name = text_at(description.model_name)
        self.pre_name = text_at(description.pre_name)
        self.kernels = text_at(description.kernels)
        self.adds_space: bool = description.adds_space
        self.failed_self_test: bool = description.failed_self_test
        reason = lib.cl_vocab_fallback_reason(pointer)
        self.fallback_reason = text_at(reason) if reason else None
        self.native = not reason

    @classmethod
    def from_file(cls, path: Path, *, fallback: bool = False) -> "Tables":
        model = loading.load_without_weights(path)
        try:
            tables = cls(model, path, fallback=fallback)
        except BaseException:
            compat.api.llama_model_free(model)
            raise
        if tables.native:
            tables.release_model()
            compat.api.llama_model_free(model)
        else:
            lib.clpy_vocab_own_model(tables.pointer, pointer_to(model), loading.model_destructor())
        return tables

    @classmethod
    def of(cls, model: host.Model, *, for_checking: bool = False) -> "Tables":
        """Built once for each loaded model. One that would spoil the text serves only for checking."""
        llm, tables = model.llm, _BY_MODEL.get(model.key)
        owners_name = (llm.kv_overrides or {}).get("tokenizer.ggml.pre")
        if tables is None:
            with model.in_use():
                tables = _BY_MODEL[model.key] = cls(llm.model, Path(llm.model_path), owners_name)
                model.lifetime.on_close(tables.release_model)
        if not (for_checking or owners_name) and tables.spoils_text:
            raise ValueError(
                f"{llm.model_path} lacks the right pre-tokenizer name, so {tables.cut_tokens:,} tokens could "
                f"never be written. `canonical-llama doctor` finds the name. Then {RELABELLING}"
            )
        return tables

    @cached_property
    def spoils_text(self) -> bool:
        """A named pre-tokenizer may cut numbers: models are trained so, on borrowed vocabularies."""
        if not self.is_mislabelled:
            return False
        if self.pre_name in ("", "default"):
            return self.cut_tokens > _MOST_CUT
        numbers = sum(len(piece) > 1 and piece.strip().isdigit() for piece in self.pieces)
        return self.cut_tokens - numbers > _MOST_CUT

    @cached_property
    def cut_tokens(self) -> int:
        """How many of the ASCII tokens that the merges make are always cut apart by the pre-tokenizer."""
        return int(lib.clpy_vocab_cut_tokens(self.pointer))

    @property
    def is_mislabelled(self) -> bool:
        return bool(lib.clpy_vocab_is_mislabelled(self.pointer, ffi.NULL))

    def release_model(self) -> None:
        lib.cl_vocab_release_model(self.pointer)

    def check_usable(self) -> None:
        if not self.native:
            check(lib.clpy_vocab_status(self.pointer))

    def token(self, token: int) -> int:
        token = operator.index(token)
        if not 0 <= token < self.size:
            raise ValueError(f"token id {token} is out of range: the vocabulary has {self.size} tokens")
        return token

    def ids(self, ids: Iterable[int]) -> list[int]:
        checked = list(map(operator.index, ids))
        if checked:
            self.token(min(checked))
            self.token(max(checked))
        return checked

    def is_canonical(self, ids: list[int]) -> bool:
        self.check_usable()
        return bool(lib.cl_vocab_is_canonical(self.pointer, ids, len(ids)))

    def piece(self, token: int) -> bytes:
        if (piece := self._pieces.get(token)) is None:
            size = ffi.new("size_t *")
            data = lib.clpy_vocab_piece(self.pointer, token, size)
            piece = self._pieces[token] = ffi.buffer(data, size[0])[:]
        return piece

    @cached_property
    def pieces(self) -> list[bytes]:
        return [self.piece(token) for token in range(self.size)]

    def is_special(self, token: int) -> bool:
        return bool(self._flags[token] & lib.CLPY_SPECIAL)

    def is_barrier(self, token: int) -> bool:
        """Whether healing and rewriting stop at it."""
        return bool(lib.clpy_vocab_is_barrier(self.pointer, token))

    def is_hidden(self, token: int) -> bool:
        return bool(self._flags[token] & lib.CLPY_HIDDEN)

    def is_byte(self, token: int) -> bool:
        return bool(self._flags[token] & lib.CLPY_BYTE)

    def ends_generation(self, token: int) -> bool:
        return bool(self._flags[token] & lib.CLPY_ENDS)

    @cached_property
    def enders(self) -> npt.NDArray[np.intp]:
        return np.flatnonzero(np.array(self._flags) & lib.CLPY_ENDS)

    @cached_property
    def specials(self) -> list[int]:
        return np.flatnonzero(np.array(self._flags) & (lib.CLPY_SPECIAL | lib.CLPY_HIDDEN)).tolist()

    @cached_property
    def unseen(self) -> list[int]:
        """Tokens in which `Llama.detokenize` sees no text, because it is too long or is hidden."""
        return [
            token
            for token, piece in enumerate(self.pieces)
            if (len(piece) > _LONGEST_SEEN or self.is_hidden(token)) and not self.ends_generation(token)
        ]

    def producible(self) -> npt.NDArray[np.bool_]:
        result = np.empty(self.size, np.bool_)
        lib.clpy_vocab_producible(self.pointer, ffi.from_buffer("bool[]", result))
        return result

    def text_after(self, previous: int | None, token: int) -> bytes:
        """The token's piece, less the space that SentencePiece adds at the start and after special tokens."""
        piece = self.piece(token)
        opens = previous is None or (0 <= previous < self.size and self.is_special(previous))
        return piece.removeprefix(b" ") if self.adds_space and opens and not self.is_special(token) else piece

    def texts(self, ids: Sequence[int], start: int = 0) -> list[bytes]:
        return [self.text_after(ids[at - 1] if at else None, ids[at]) for at in range(start, len(ids))]
