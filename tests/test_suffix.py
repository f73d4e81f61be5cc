"""Filling in the middle, and the rivals of a healed token."""

import pytest
from common.assets import open_llama
from support import files
from support.loading import kinds, script, text_of

import canonical_llama as cl


def prompt_of(llm, handle):
    return llm.detokenize(list(handle.last.prompt_ids), special=True).decode()


@pytest.mark.parametrize("suffix_first", [False, True])
def test_the_vocabularys_own_markers_are_used(suffix_first):
    with (
        open_llama(files.tiny_model_that_fills_in(), spm_infill=suffix_first) as llm,
        cl.attach(llm) as handle,
    ):
        [bracket] = llm.tokenize(b"(")
        assert text_of(llm("total = price", suffix=")\n", max_tokens=1, logit_bias={bracket: 50})) == "("
        parts = ["<|fim_prefix|>total = price", "<|fim_suffix|>)\n"][:: -1 if suffix_first else 1]
        assert prompt_of(llm, handle) == "".join(parts) + "<|fim_middle|>"
        assert not handle.last.exceptions
        llm("total = price", suffix="", max_tokens=1)
        assert "fim" not in prompt_of(llm, handle)


def test_a_prefix_that_comes_last_is_healed():
    with (
        open_llama(files.tiny_model_that_fills_in(markers=("prefix", "suffix"))) as llm,
        cl.attach(llm) as handle,
    ):
        assert text_of(llm("a = ", suffix="\n", max_tokens=1, logit_bias={llm.tokenize(b"b")[0]: 100})) == "b"
        assert prompt_of(llm, handle) == "<|fim_suffix|>\n<|fim_prefix|>a ="


@pytest.mark.parametrize("piece", ["▁+", "("])
def test_sentencepiece_neither_adds_nor_drops_a_space_at_the_gap(piece):
    token = files.tokenizer_of("llama-spm")["tokens"].index(piece)
    with (
        open_llama(files.tiny_model_that_fills_in("llama-spm")) as llm,
        cl.attach(llm, mode="rewrite") as handle,
    ):
        assert text_of(llm("a", suffix="b", max_tokens=1, logits_processor=script(token))) == piece.replace(
            "▁", " "
        )
        assert prompt_of(llm, handle).endswith("<|fim_suffix|>b<|fim_middle|>")
        assert kinds(handle.last.exceptions) == ["noncanonical_prompt"]


def test_a_model_without_markers_refuses_a_suffix(tiny):
    with cl.attach(tiny), pytest.raises(ValueError, match="cannot use a suffix"):
        tiny("Monday, Tuesday, Wednes", suffix=", Thursday")


@pytest.mark.parametrize(
    ("prompt", "given", "among"),
    [
        ("Great! Label: positive\nAwful. Label: negative\nLovely! Label: ", " ", {"positive", "negative"}),
        ("Monday, Tuesday, Wednes", " Wednes", {"day"}),
    ],
)
def test_a_healed_token_has_only_rivals_that_fit_the_prompt(smollm, prompt, given, among):
    with cl.attach(smollm):
        logprobs = smollm(prompt, max_tokens=1, temperature=0, logprobs=5)["choices"][0]["logprobs"]
    [rivals] = logprobs["top_logprobs"]
    assert among <= rivals.keys()
    pieces = {smollm.detokenize([token]) for token in range(smollm.n_vocab())}
    assert all((given + rival).encode() in pieces for rival in rivals)
