"""Compares a GGUF file's tokenizer, as llama.cpp runs it, with the publisher's tokenizer.json."""

import contextlib
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llama_cpp import Llama

from canonical_llama._checking.position import Position, shared_prefix
from canonical_llama._checking.tables import Tables
from canonical_llama._native import loading

_SHOWN = 5
_SHOWN_TOKENS = 8
_MIXTURES = 1000
_ADDED_TOKENS = 100

# The commonest kinds of text come first, since the first differences are those that are shown.
_TEXTS = [
    "The ferry leaves at noon, and it's never late. We'll see; they've SAID SO, haven't they?",
    "In 1987 it cost $1,234.50, or 12.5% more: 3141592653 in all, on 2024-02-29 at 07:45.",
    'def area(shape):\n    """In m²."""\n    if shape.kind == "box":\n\t\treturn shape.w*shape.h  # ok\n\n',
    '{"userName": "x_y", "items": [1, 22, 333], "url": "https://example.org/a/b?c=d&e=~f"}',
    "# Title\n\n- **one**\n- `two`\n\n| a | b |\n|---|---|\n\n<div class='x'>getHTTPResponse()</div>\n",
    "Die Straße führt über die Brücke. L'été dernier, ¿qué pasó? İstanbul'da ılık bir gün. Tiếng Việt.",
    "Паром отходит в полдень. Το πλοίο φεύγει το μεσημέρι.",
    "渡轮中午出发，从不晚点。フェリーは正午に出ます。배는 정오에 떠납니다.",
    "تغادر العبّارة ظهرًا ١٢٣. המעבורת יוצאת בצהריים.",
    "नौका दोपहर को निकलती है। เรือออกตอนเที่ยง படகு நண்பகலில் புறப்படும்",
    "Well… “yes” — 🙂👍🏽 👩‍🔬 ∑x² ≤ ½ → ✓",
    " one  two   three \n four\r\nfive\r\n\r\n\n\n\t\t six      \u00a0seven\u3000 ",
    "cafe\u0301 A\u030a ﬁne Ｆｕｌｌ zero\u200bwidth 𝕏 龘",
]


def load(path: Path) -> Any:
    try:
        import tokenizers
    except ImportError:
        raise RuntimeError("--against needs the extra: pip install 'canonical-llama[compare]'") from None
    data = (path / "tokenizer.json" if path.is_dir() else path).read_bytes()
    try:
        settings = {**json.loads(data), "truncation": None, "padding": None}
        publisher: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
    except Exception as error:  # it raises no narrower kind
        raise ValueError(f"{path} is not a tokenizer.json: {error}") from None
    return publisher.compile() if hasattr(publisher, "compile") else publisher  # from version 1


def _texts(tables: Tables, publisher: Any) -> Iterator[str]:
    yield from _TEXTS
    rng = random.Random(0)
    for _ in range(_MIXTURES):
        tokens = (token for token in rng.choices(range(tables.size), k=12) if not tables.is_barrier(token))
        yield b"".join(map(tables.piece, tokens)).decode(errors="ignore")
        yield "".join(text[(at := rng.randrange(len(text))) : at + 6] for text in rng.choices(_TEXTS, k=4))
    for _, added in sorted(publisher.get_added_tokens_decoder().items())[:_ADDED_TOKENS]:
        yield f"one{added.content}two {added.content}\nthree"


def _difference(tables: Tables, publisher: Any, text: str, ours: list[int], theirs: list[int]) -> Any:
    start = shared_prefix(ours, theirs)
    same_end = shared_prefix(ours[start:][::-1], theirs[start:][::-1])
    ours, theirs = (ids[start : len(ids) - same_end][:_SHOWN_TOKENS] for ids in (ours, theirs))
    return {
        "text": text,
        "index": start,
        "gguf": [{"id": id_, "piece": tables.piece(id_).decode(errors="backslashreplace")} for id_ in ours],
        "publisher": [
            {"id": id_, "piece": publisher.decode([id_], skip_special_tokens=False)} for id_ in theirs
        ],
    }


def compare(path: Path, tables: Tables, publisher: Any) -> dict[str, Any]:
    texts = list(_texts(tables, publisher))
    if tables.model_name == "llama":  # llama.cpp aborts if SentencePiece needs a byte token that it lacks
        lacking = set(range(256)) - {piece[0] for piece in tables.pieces if len(piece) == 1}
        start = Position(tables)
        texts = [text for text in texts if lacking.isdisjoint(text.encode()) or start.spell(text.encode())]
    with loading.loading(path):
        llm = Llama(str(path), vocab_only=True, verbose=False)
    with contextlib.closing(llm):
        ours = [llm.tokenize(text.encode(), add_bos=False, special=True) for text in texts]
    theirs = [publisher.encode(text, add_special_tokens=False).ids for text in texts]
    differing = [case for case in zip(texts, ours, theirs, strict=True) if case[1] != case[2]]
    return {
        "texts": len(texts),
        "differing": len(differing),
        "first": [_difference(tables, publisher, *case) for case in differing[:_SHOWN]],
    }
