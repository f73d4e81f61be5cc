"""The C checker against the slow definition, exhaustively, on toy vocabularies."""

import numpy as np
import pytest
from common.tokenizer import Tokenizer
from support import definition, files

import canonical_llama as cl
from canonical_llama._checking.tables import Tables

CHECKED, LONGEST = 4, 7  # characters; the margin is for continuations
TOYS = [
    ("a \n'", "gpt-2", ()),
    ("s' é", "gpt-2", ()),
    ("as '", "llama-bpe", ()),
    ("1 \né", "llama-bpe", ()),
    ("a \n", "gpt-2", (b"  ", b"   ", b"a\na")),
    ("as ", "gpt-2", (b"as", b"sa", b"aaa")),
    ("as é", None, ()),
    ("as ", None, (b"sas",)),
]


@pytest.mark.parametrize("fallback", [False, True], ids=["native", "fallback"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("alphabet", "pre_name", "specials"), TOYS)
def test_allows_exactly_the_viable_sequences(tmp_path, alphabet, pre_name, specials, seed, fallback):
    toy = definition.random_toy(seed, alphabet, pre_name, specials)
    path = files.write_model(tmp_path / "toy.gguf", toy.tokenizer_fields())
    tables = Tables.from_file(path, fallback=fallback)
    assert tables.native != fallback
    canonical = toy.canonical_sequences(LONGEST)
    viable = {ids[:size] for ids in canonical for size in range(len(ids) + 1)}
    host = Tokenizer.load(path)
    assert all(host.is_canonical(ids) for ids, size in canonical.items() if size <= CHECKED)

    def visit(ids, cursor):
        assert cursor.can_end() == (ids in canonical), ids
        allowed = [cursor.allows(token) for token in range(len(host.pieces))]
        assert np.array_equal(cursor.mask(), allowed), ids
        for token in range(len(toy.pieces)):
            if len(host.decode([*ids, token]).decode(errors="replace")) <= CHECKED:
                # The fallback tries a few continuations, which on a toy alphabet may all be wrong.
                assert allowed[token] == ((*ids, token) in viable) or (
                    fallback and not allowed[token] and (*ids, token) not in canonical
                ), (ids, token)
                if allowed[token]:
                    branch = cursor.copy()
                    branch.push(token)
                    visit((*ids, token), branch)

    visit((), cl.Vocabulary(tables).cursor())


def test_a_special_token_covers_an_occurrence_across_many_others(tmp_path):
    toy = definition.random_toy(0, "as ", "gpt-2", (b"aaaaaaaaaaaas", b"s111111111a", b"1"))
    path = files.write_model(tmp_path / "toy.gguf", toy.tokenizer_fields())
    vocab, ids = cl.Vocabulary.from_gguf(path), Tokenizer.load(path).encode("aaaaaaaaaaaas111111111a")
    assert len(ids) == 11
    assert vocab.is_canonical(ids)
    assert not vocab.is_canonical([toy.pieces.index(b"s"), *ids[1:]])
