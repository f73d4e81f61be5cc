"""llama.cpp's own tokenizer, against which everything is judged, and a way to stress a cursor with it."""

import ctypes
import random

import llama_cpp

SPECIAL_ATTRIBUTES = 1 | 8 | 16  # unknown, control, user-defined

SNIPPETS = [
    *"abeEsStTlLdx 0179.,;:!'\"_-/\\<>[]|~`$=\n\r\t",
    *(
        "'s",
        "'re",
        "'LL",
        "'v",
        "   ",
        "\n\n",
        "\r\n",
        " \n ",
        ":\n",
        " of",
        "tion",
        "XMLHttp",
        "2026",
        "1000000",
    ),
    *(
        "ü",
        "o\u0308",
        "ı",
        "Я",
        "да",
        "猫",
        "鱻",
        "、",
        "글",
        "ที่",
        "कि",
        "٤",
        "¾",
        "\u00a0",
        "\u2009",
        "\u3000",
    ),
    *("\u200c", "“", "🐑", "👩‍🔬", "𝕏", "\x85", "▁"),
]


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


def awkward_text(rng, tokenizer):
    parts = [
        snippet.encode() * rng.choice([1, 1, 1, 1, 2, 5])
        for snippet in rng.choices(SNIPPETS, k=rng.randint(1, 10))
    ]
    parts += [rng.choice(tokenizer.pieces) for _ in range(rng.randint(0, 2))]
    if tokenizer.specials and rng.random() < 0.2:
        parts.append(tokenizer.pieces[rng.choice(sorted(tokenizer.specials))][: rng.choice([None, -1])])
    rng.shuffle(parts)
    return b"".join(parts).decode(errors="ignore")


def assert_agrees(vocab, tokenizer, rounds, seed=0, masks=True):
    """The cursor passes what the tokenizer writes, and is right about sequences pieced together."""
    rng = random.Random(seed)
    for number in range(rounds):
        text = awkward_text(rng, tokenizer)
        ids, cursor = tokenizer.encode(text), vocab.cursor()
        if tokenizer.is_canonical(ids):
            for at, token in enumerate(ids):
                assert cursor.allows(token), (text, ids, at)
                cursor.push(token)
            assert cursor.can_end(), text

        cuts = [0, *sorted(rng.choices(range(len(text) + 1), k=3)), len(text)]
        pieced = [token for at in range(4) for token in tokenizer.encode(text[cuts[at] : cuts[at + 1]])]
        assert vocab.is_canonical(pieced) == tokenizer.is_canonical(pieced), pieced
        walked, cursor = [], vocab.cursor()
        for token in pieced + rng.sample(pieced, len(pieced)):
            if cursor.allows(token):
                cursor.push(token)
                walked.append(token)
                assert cursor.can_end() == tokenizer.is_canonical(walked), walked
            else:
                assert not tokenizer.is_canonical([*walked, token]), (walked, token)
        if masks and number % 4 == 0:
            cursor = vocab.cursor(walked[: rng.randint(0, len(walked))])
            mask, probes = cursor.mask(), ids + pieced + rng.choices(range(len(vocab)), k=200)
            assert mask.any()
            assert [bool(mask[token]) for token in probes] == [cursor.allows(token) for token in probes], (
                walked
            )
