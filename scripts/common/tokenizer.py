"""llama.cpp's own tokenizer, against which everything is judged."""

import ctypes

import llama_cpp

SPECIAL_ATTRIBUTES = 1 | 8 | 16  # unknown, control, user-defined


class Tokenizer:
    def __init__(self, llm):
        self.llm = llm
        vocab, buffer = llama_cpp.llama_model_get_vocab(llm.model), ctypes.create_string_buffer(1024)
        tokens = range(llm.n_vocab())
        sizes = (llama_cpp.llama_token_to_piece(vocab, token, buffer, 1024, 0, True) for token in tokens)
        self.pieces = [buffer[:size] for size in sizes]
        self.specials = {t for t in tokens if llama_cpp.llama_vocab_get_attr(vocab, t) & SPECIAL_ATTRIBUTES}
        self.adds_space = self.join(self.encode("a")) == b" a"

    @classmethod
    def load(cls, path):
        return cls(llama_cpp.Llama(str(path), vocab_only=True, verbose=False))

    def encode(self, text, special=True):
        return self.llm.tokenize(
            text if isinstance(text, bytes) else text.encode(), add_bos=False, special=special
        )

    def join(self, ids):
        return b"".join(self.pieces[token] for token in ids)

    def ids(self, *pieces):
        """The token for each piece; an ordinary one rather than a byte token."""
        backwards = self.pieces[::-1]
        return [
            len(backwards) - 1 - backwards.index(p if isinstance(p, bytes) else p.encode()) for p in pieces
        ]

    def decode(self, ids):
        opens = [self.adds_space, *(self.adds_space and token in self.specials for token in ids)]
        return b"".join(
            self.pieces[token].removeprefix(b" " if opening and token not in self.specials else b"")
            for token, opening in zip(ids, opens, strict=False)
        )

    def is_canonical(self, ids):
        text = self.decode(ids)
        return text.decode(errors="ignore").encode() == text and self.encode(text) == list(ids)
