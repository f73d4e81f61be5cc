"""Realistic logits for vocabularies that come without weights."""

from itertools import islice

import numpy as np
from common.chains import last_logits
from common.prompts import OPENINGS

import canonical_llama as cl


def record_logits(llm, oracle):
    """Texts that the model wrote, and its logits after every fourth token of them."""
    texts, rows = [], []
    with cl.attach(llm):
        for seed, opening in enumerate(each for pair in OPENINGS.values() for each in pair):
            ids = oracle.encode(opening)
            llm.set_seed(seed)
            for count, token in enumerate(islice(llm.generate(ids, temp=0.8), 24)):
                if count % 4 == 0 and oracle.is_canonical(ids):
                    rows.append((oracle.decode(ids), last_logits(llm)))
                ids = [*ids, token]
            texts.append(oracle.decode(ids).decode(errors="ignore"))
    return texts, rows


class Carrier:
    """Tokens with the same piece keep their logit; the rest are drawn from the row's lower nine tenths."""

    def __init__(self, source, target):
        by_piece = {piece: token for token, piece in enumerate(source.pieces)}
        self._match = np.array([by_piece.get(piece, -1) for piece in target.pieces])
        self._rng = np.random.default_rng(0)

    def __call__(self, row):
        rest = self._rng.choice(row[row < np.quantile(row, 0.9)], len(self._match))
        return np.where(self._match >= 0, row[self._match], rest)
