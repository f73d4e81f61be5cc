"""Stresses a cursor with llama.cpp's own tokenizer."""

import random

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
