"""The checker against llama.cpp's tokenizer, on real vocabularies."""

import functools
import random
import re
from itertools import pairwise
from pathlib import Path

import llama_cpp
import pytest
from common import assets
from common.assets import open_llama
from common.chains import UNTRUNCATED
from common.tokenizer import Tokenizer
from support import files
from support.loading import needs_host_to_load, real_vocabulary
from support.tokenizer import assert_agrees, awkward_text

import canonical_llama as cl
from canonical_llama._checking.tables import Tables

FAMILIES = (Path(__file__).parents[1] / "csrc/split/families.c").read_text(encoding="utf-8")
ONE_NAME_OF_EACH = sorted(set(re.findall(r'^    \{" (\S+)', FAMILIES, re.MULTILINE)) - {"gemma4"})


@pytest.fixture(scope="module", params=assets.VOCABULARIES)
def name(request):
    return request.param


def test_agrees_natively(name):
    vocab, host = real_vocabulary(name)
    assert vocab._tables.native
    assert_agrees(vocab, host, rounds=40 if name == "deepseek-llm" else 200)


def test_upstream_cases_pass_token_by_token(name):
    cases = Path(f"{assets.vocabulary(name)}.out")
    if not cases.exists():
        pytest.skip("llama.cpp has no cases for this vocabulary")
    vocab, host = real_vocabulary(name)
    sequences = [list(map(int, line.split())) for line in cases.read_text().splitlines()]
    canonical = list(filter(host.is_canonical, sequences))
    assert len(canonical) >= len(sequences) - 2
    for ids in canonical:
        cursor = vocab.cursor()
        for token in ids:
            cursor.push(token)
        assert cursor.can_end()


def test_canonicalize_gives_the_tokenizers_ids(name):
    vocab, host = real_vocabulary(name)
    rng = random.Random(1)
    for _ in range(30):
        ids = [token for _ in range(3) for token in host.encode(awkward_text(rng, host))]
        expected = host.encode(host.decode(ids))
        if not (set(expected) - set(ids)) & host.specials and host.is_canonical(expected):
            assert vocab.canonicalize(ids) == expected


@pytest.mark.parametrize("pre_name", ONE_NAME_OF_EACH)
def test_every_family_on_a_relabelled_vocabulary(tmp_path, pre_name):
    path = files.relabel("starcoder", pre_name, tmp_path)
    vocab = needs_host_to_load(path)
    # Older hosts split some of these otherwise, and the fallback then serves them.
    assert vocab._tables.native or llama_cpp.__version__ != assets.SOURCE_VERSION
    assert_agrees(vocab, Tokenizer.load(path), rounds=30, masks=vocab._tables.native)


@pytest.mark.parametrize("vocabulary", ["gpt-neox", "llama-bpe", "phi-3"])
def test_fallback_agrees(vocabulary):
    vocab = cl.Vocabulary(Tables.from_file(assets.vocabulary(vocabulary), fallback=True))
    assert_agrees(vocab, real_vocabulary(vocabulary)[1], rounds=60, masks=False)


def test_unigram_is_served_by_the_fallback():
    vocab, host = real_vocabulary("nomic-bert-moe")
    assert not vocab._tables.native
    assert_agrees(vocab, host, rounds=60, masks=False)


@pytest.mark.filterwarnings("error")
def test_after_a_failed_self_test_the_fallback_keeps_the_guarantee(tmp_path):
    """The file names another pre-tokenizer by the time that the tables are built."""
    path = files.relabel("gpt-2", "gpt-2", tmp_path)
    with open_llama(path, vocab_only=True) as llm:
        files.relabel("gpt-2", "qwen2", tmp_path).replace(path)
        vocab = cl.Vocabulary.from_llama(llm)
        assert vocab._tables.failed_self_test
        assert_agrees(vocab, Tokenizer(llm), rounds=20, masks=False)
    with pytest.raises(ValueError, match="closed"):
        vocab.cursor()


def test_wordpiece_is_refused_by_name():
    with pytest.raises(ValueError, match="'bert' tokenizer cannot be served"):
        cl.Vocabulary.from_gguf(assets.vocabulary("bert-bge"))


def test_llama_3_words_that_only_lookup_reaches():
    vocab, _ = real_vocabulary("llama-bpe")
    assert not vocab.is_canonical([74225, 8510])
    assert vocab.is_canonical([39, 72918])
    assert vocab.cursor().allows(15722)
    assert not vocab.cursor([15722]).can_end()
    assert vocab.is_canonical([15722, 103])


def test_strict_rule_refuses_what_recovers_later():
    vocab, _ = real_vocabulary("gpt-2")
    assert vocab.is_canonical([64, 198, 198, 65])
    assert vocab.cursor([64, 198]).allows(198)
    assert not vocab.cursor([64, 198], rule="strict").allows(198)
    assert not vocab.cursor(rule="strict").mask()[11737]
    assert not vocab.cursor([64, 628]).allows(65)


@pytest.mark.parametrize("fallback", [False, True])
def test_spelling_out_a_special_token(fallback):
    _, host = real_vocabulary("gpt-2")
    vocab = cl.Vocabulary(Tables.from_file(assets.vocabulary("gpt-2"), fallback=fallback))
    *most, last = host.encode("<|endoftext|>", special=False)
    assert not vocab.cursor(most).allows(last)
    assert vocab.cursor(most, spelled_specials="allow").allows(last)
    assert vocab.canonicalize([*most, last]) == [*most, last]


@pytest.mark.parametrize("fallback", [False, True])
def test_checking_resumes_after_a_noncanonical_context(fallback):
    _, host = real_vocabulary("gpt-2")
    vocab = cl.Vocabulary(Tables.from_file(assets.vocabulary("gpt-2"), fallback=fallback))
    west, ern = host.ids(" west", "ern")
    assert vocab.cursor([west, ern]).can_end()
    assert not vocab.cursor([west, ern, west]).allows(ern)
    inside = vocab.cursor(host.ids(b"\xe2", b"\x80"))  # these two merge
    assert not inside.can_end()
    assert not inside.allows(west)
    inside.push(*host.ids(b"\x99"))
    assert inside.can_end()


@pytest.mark.parametrize("fallback", [False, True])
@pytest.mark.parametrize("unit", ["ab", " ", "7", "天地玄黄宇宙洪荒"])
@pytest.mark.parametrize("vocabulary", ["llama-bpe", "llama-spm"])
def test_long_runs_without_a_cut(vocabulary, unit, fallback):
    host = real_vocabulary(vocabulary)[1]
    vocab = cl.Vocabulary(Tables.from_file(assets.vocabulary(vocabulary), fallback=fallback))
    ids, cursor = host.encode(unit * (9000 // len(unit.encode())) + "x"), vocab.cursor()
    for token in ids:
        cursor.push(token)
        assert not cursor._position.lost_its_place
    assert cursor.can_end()
    assert vocab.is_canonical(ids)


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize("vocabulary", ["llama-bpe", "qwen2", "llama-spm", "gemma-4", "phi-3", "gpt-neox"])
def test_random_weights_generate_only_canonical_output(vocabulary, mode):
    host = real_vocabulary(vocabulary)[1]
    # Random logits would hardly ever pick a byte, a space or a special token.
    bias = {token: 4.0 for token, piece in enumerate(host.pieces) if len(piece) < 2 or piece.isspace()}
    named = {"tokenizer.ggml.pre": "default"} if vocabulary == "gpt-neox" else None  # its file names none
    with (
        open_llama(files.tiny_model(vocabulary), kv_overrides=named) as llm,
        cl.attach(llm, mode=mode) as handle,
    ):
        prompt = host.encode("Once upon a time")
        for seed in range(12):
            llm(prompt, max_tokens=40, seed=seed, logit_bias=bias, **UNTRUNCATED)
            assert handle.last.ids
            assert host.is_canonical([*prompt, *handle.last.ids]), handle.last


@pytest.mark.parametrize("pre_name", ["from-the-future", "whitespace", "jais-2"])
def test_a_pre_tokenizer_that_cannot_be_served_is_named(tmp_path, pre_name):
    with pytest.raises(ValueError, match=f"'{pre_name}'"):
        cl.Vocabulary.from_gguf(files.relabel("gpt-2", pre_name, tmp_path))


@pytest.mark.parametrize("fallback", [False, True])
@pytest.mark.parametrize(
    ("ids", "cause"),
    [([64, 47249], "end inside a character"), ([64, 246, 64], "not UTF-8 text, at index 1")],
)
def test_canonicalize_names_why_it_cannot(ids, cause, fallback):
    vocab = cl.Vocabulary(Tables.from_file(assets.vocabulary("gpt-2"), fallback=fallback))
    with pytest.raises(ValueError, match=cause):
        vocab.canonicalize(ids)


def test_the_end_of_a_long_number_decides_its_start(tmp_path):
    path = files.relabel("llama-bpe", "tiny_aya", tmp_path)
    vocab, host = needs_host_to_load(path), Tokenizer.load(path)
    rng = random.Random(0)
    encode = functools.cache(host.encode)  # each call compiles a regex
    for size in (1535, 3070, 3071, 3072, 3073, 3100, 3101, 9001):
        digits = "".join(rng.choices("0123456789", k=size))
        cuts = [0, *range(size % 3 or 3, size + 1, 3)]
        ids = [token for start, end in pairwise(cuts) for token in encode(digits[start:end])]
        assert size > 3100 or ids == encode(digits)  # its regex cannot take much more
        assert vocab.canonicalize(ids) == ids
        assert vocab.canonicalize([token for digit in digits for token in encode(digit)]) == ids


def test_a_bad_byte_is_refused_without_a_search():
    """On the fallback, a search would ask the tokenizer millions of times."""
    host = real_vocabulary("llama-bpe")[1]
    vocab = cl.Vocabulary(Tables.from_file(assets.vocabulary("llama-bpe"), fallback=True))
    spaces, bad = host.ids(" " * 128, b"\xff")
    with pytest.raises(ValueError, match="not UTF-8 text, at index 5000"):
        vocab.canonicalize([spaces] * 5000 + [bad])
    assert cl.audit(real_vocabulary("llama-bpe")[0], [spaces] * 500 + [bad]).cause == "not_text"
