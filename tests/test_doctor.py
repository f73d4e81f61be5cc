"""Telling a sound tokenizer from a mislabelled one, and from its publisher's."""

import json
from contextlib import nullcontext

import pytest
from common import assets
from common.assets import open_llama
from support import files
from support.command import run
from support.loading import real_vocabulary

import canonical_llama as cl
from canonical_llama._cli import doctor
from canonical_llama._models import store


def test_llama_3_labelled_default(tmp_path):
    result = run("doctor", "-m", files.relabel("llama-bpe", "default", tmp_path))
    assert result.returncode == 1
    verdict, cause, fix = result.stdout.splitlines()[-3:]
    assert verdict.split() == ["verdict", "mislabelled"]
    assert "the wrong pre-tokenizer, 'default'" in cause
    assert '{"tokenizer.ggml.pre": "llama-bpe"}' in fix


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("vocabulary", "label", "right", "refused"),
    [
        ("qwen2", "default", "qwen2", True),
        ("llama-bpe", "smollm", "llama-bpe", True),
        ("gpt-2", "smollm", "gpt-2", False),  # only numbers are cut
        ("llama-bpe", "qwen2", "llama-bpe", False),
    ],
)
def test_a_wrong_name_is_refused_and_the_fix_works(tmp_path, vocabulary, label, right, refused):
    path = files.relabel(vocabulary, label, tmp_path)
    with open_llama(path, vocab_only=True) as llm:
        with pytest.raises(ValueError, match=r"doctor.*kv_overrides") if refused else nullcontext():
            cl.attach(llm).detach()
        assert doctor._diagnosis(cl.Vocabulary.from_llama(llm)._tables)["likely_pre_tokenizer"] == right
    with open_llama(path, vocab_only=True, kv_overrides={"tokenizer.ggml.pre": right}) as llm:
        cl.attach(llm).detach()
        assert cl.Vocabulary.from_llama(llm)._tables.native


@pytest.mark.parametrize("name", assets.VOCABULARIES)
def test_only_files_without_a_name_are_suspected(name):
    assert real_vocabulary(name)[0]._tables.is_mislabelled == (name in ("aquila", "gpt-neox"))


@pytest.fixture(scope="module")
def publisher(tmp_path_factory):
    """GPT-2's own tokenizer.json, saved with a limit on length as after training."""
    settings = json.loads(store._download("openai-community/gpt2", "tokenizer.json").read_bytes())
    settings["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    path = tmp_path_factory.mktemp("publisher") / "tokenizer.json"
    path.write_text(json.dumps(settings))
    return path


def test_against_the_same_tokenizer(publisher):
    result = run("doctor", "--json", "-m", assets.vocabulary("gpt-2"), "--against", publisher)
    found = json.loads(result.stdout)
    assert (result.returncode, found["verdict"], found["against"]["differing"]) == (0, "ok", 0)
    assert found["against"]["texts"] > 2000


def test_against_one_that_normalizes(publisher, tmp_path):
    changed = {**json.loads(publisher.read_bytes()), "normalizer": {"type": "Lowercase"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(changed), encoding="utf-8-sig")
    result = run("doctor", "-m", assets.vocabulary("gpt-2"), "--against", tmp_path)
    assert result.returncode == 1
    assert '    gguf       464 "The"' in result.stdout
    assert '    publisher  1169 "the"' in result.stdout
    assert "verdict        differs" in result.stdout


def test_against_another_kind_of_file():
    result = run("doctor", "-m", assets.vocabulary("gpt-2"), "--against", __file__)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "is not a tokenizer.json" in result.stderr
