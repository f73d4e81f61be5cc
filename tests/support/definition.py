"""What canonical and viable mean, stated slowly, and toy tokenizers small enough to enumerate."""

import random
import re
from dataclasses import dataclass, field
from itertools import pairwise, product

from support.files import spelled

# Simplified for the toy alphabets, whose only letters are a, s and é.
PATTERNS = {
    "gpt-2": r"'s| ?[asé]+| ?1+| ?[^\sasé1]+|\s+(?!\S)|\s+",
    "llama-bpe": r"'s|[^\nasé1]?[asé]+|1{1,3}| ?[^\sasé1]+\n*|\s*\n+|\s+(?!\S)|\s+",
}


@dataclass
class Toy:
    alphabet: str
    pre_name: str | None  # None for SentencePiece
    ranks: dict = field(default_factory=dict)  # by pair, or for SentencePiece by the joined text
    pieces: list = field(default_factory=list)
    specials: list = field(default_factory=list)

    def merge(self, parts):
        """Join the best-ranked neighbours, the leftmost among equals, until none can be."""
        while True:
            keys = [pair if self.pre_name else b"".join(pair) for pair in pairwise(parts)]
            choices = [(self.ranks[key], at) for at, key in enumerate(keys) if key in self.ranks]
            if not choices:
                return parts
            _, at = min(choices)
            parts = [*parts[:at], parts[at] + parts[at + 1], *parts[at + 2 :]]

    def encode_ordinary(self, text):
        if self.pre_name is None:
            merged = self.merge([character.encode() for character in " " + text])
            return [
                piece for part in merged for piece in ([part] if part in self.pieces else single_bytes(part))
            ]
        words = [word.encode() for word in re.findall(PATTERNS[self.pre_name], text)]
        looks_up = self.pre_name == "llama-bpe"
        return [
            p for w in words for p in ([w] if looks_up and w in self.pieces else self.merge(single_bytes(w)))
        ]

    def encode(self, text):
        """Special tokens are cut out first, longest first."""
        if not text:
            return ()
        for special in sorted(self.specials, key=len, reverse=True):
            before, found, after = text.partition(special.decode())
            if found:
                return (*self.encode(before), self.pieces.index(special), *self.encode(after))
        return tuple(map(self.pieces.index, self.encode_ordinary(text)))

    def canonical_sequences(self, longest):
        """Each with the length of its text. A sequence is viable if it begins one of these."""
        texts = ("".join(each) for size in range(longest + 1) for each in product(self.alphabet, repeat=size))
        return {self.encode(text): len(text) for text in texts}

    def tokenizer_fields(self):
        types = [4 if piece in self.specials else 1 for piece in self.pieces]
        common = {"bos_token_id": len(types), "eos_token_id": len(types), "add_bos_token": False}
        if self.pre_name:
            texts = [p.decode() if p in self.specials else spelled(p) for p in self.pieces]
            merges = [
                f"{spelled(left)} {spelled(right)}" for left, right in sorted(self.ranks, key=self.ranks.get)
            ]
            own = {"model": "gpt2", "pre": self.pre_name, "merges": merges}
        else:
            is_byte = [len(piece) == 1 and piece[0] >= 0x80 for piece in self.pieces]
            texts = [
                f"<0x{p[0]:02X}>"
                if byte
                else p.decode()
                if p in self.specials
                else p.decode().replace(" ", "▁")
                for p, byte in zip(self.pieces, is_byte, strict=True)
            ]
            types = [6 if byte else kind for byte, kind in zip(is_byte, types, strict=True)]
            scores = [-float(self.ranks.get(piece, 0)) for piece in self.pieces]
            own = {"model": "llama", "scores": [*scores, 0.0], "unknown_token_id": len(types)}
        return {**common, **own, "tokens": [*texts, "<|endoftext|>"], "token_type": [*types, 3]}


def single_bytes(data):
    return [bytes([byte]) for byte in data]


def random_toy(seed, alphabet, pre_name, specials=()):
    """Its ranks are shuffled and tied, so that merges come out of order and some tokens are never reached."""
    rng = random.Random(seed)
    toy = Toy(alphabet, pre_name, specials=list(specials))
    toy.pieces = sorted(set(single_bytes(alphabet.encode())))
    symbols = list(toy.pieces) if pre_name else [character.encode() for character in alphabet]
    while len(toy.ranks) < 14:
        left, right = rng.choices(symbols, k=2)
        if len(left + right) <= 4 and left + right not in specials:
            toy.ranks[(left, right) if pre_name else left + right] = (
                rng.random() if pre_name else rng.randrange(1, 7)
            )
            if left + right not in toy.pieces:
                toy.pieces.append(left + right)
                symbols.append(left + right)
    toy.pieces += specials
    return toy
