"""What the engine asks of a grammar, and what it promises of a grammar's text."""

from collections import Counter

import numpy as np
import pytest
from llama_cpp import LlamaGrammar
from support.loading import kinds, text_of

import canonical_llama as cl
from canonical_llama._generation.sequence import Sequence
from canonical_llama._native.library import ffi


class OneOf:
    """A grammar of a few texts, which counts its calls."""

    def __init__(self, texts, calls, failing=None):
        self.texts, self.calls, self.failing = texts, calls, failing

    def _called(self, name):
        self.calls[name] += 1
        if name == self.failing:
            raise KeyboardInterrupt

    def _after(self, text):
        return [each[len(text) :] for each in self.texts if each.startswith(text)]

    def clone(self):
        self._called("clone")
        return OneOf(self.texts, self.calls, self.failing)

    def check(self, candidates):
        self._called("check")
        return [bool(self._after(each)) if each else b"" in self.texts for each in candidates]

    def accept(self, text):
        self._called("accept")
        self.texts = self._after(text)

    def look(self, ahead):
        self._called("look")
        forced, rest = b"", self._after(ahead)
        while len(firsts := {each[:1] for each in rest}) == 1 and b"" not in firsts:
            forced, rest = forced + firsts.pop(), [each[1:] for each in rest]
        return forced, b"".join(each[:1] for each in rest), b"" in rest


def generate(llm, grammar, seed):
    """The text and the number of draws, under random logits."""
    tables, rng = cl.Vocabulary.from_llama(llm)._tables, np.random.default_rng(seed)
    sequence = Sequence.new(tables, llm.tokenize(b"Say:"), "rewrite", {"seed": seed}, grammar=grammar)
    draws = 0
    while not sequence.step.end:
        sequence = sequence.clone()
        sequence.read(ffi.from_buffer("float[]", rng.normal(0, 2, tables.size).astype(np.float32)))
        draws += 1
    text = llm.detokenize(sequence.ids()).partition(b"Say:")[2]
    assert sequence.ids() == llm.tokenize(b"Say:" + text)
    return text, draws


@pytest.mark.parametrize("model", ["tiny", "tiny_spm"])
def test_a_grammar_in_python_is_obeyed_in_few_calls(request, model):
    texts = [f'{{"a": "{word}", "b": "{"long " * 80}"}}'.encode() for word in ("west", "western", "北京", "")]
    calls = Counter()
    made = [generate(request.getfixturevalue(model), OneOf(texts, calls), seed) for seed in range(12)]
    assert len({text for text, _ in made}) > 1
    assert {text for text, _ in made} <= set(texts)
    draws = sum(draws + 1 for _, draws in made)  # the end is forced, but it is asked about too
    assert draws < 12 * 12
    assert calls["check"] + calls["accept"] + calls["look"] < 8 * draws


@pytest.mark.parametrize("method", ["clone", "check", "accept", "look"])
def test_what_a_grammar_raises_reaches_the_caller(tiny, method):
    with pytest.raises(KeyboardInterrupt):
        generate(tiny, OneOf([b"yes", b"no"], Counter(), failing=method), 0)
    assert generate(tiny, OneOf([b"yes"], Counter()), 0)[0] == b"yes"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("prompt", "text"), [("a\n", "\n"), ("a\n\n", " "), ("a\n", "\n\n\n")])
def test_a_grammars_finished_text_is_never_cut_back(tiny, prompt, text, stream):
    grammar = LlamaGrammar.from_string(f'root ::= "{repr(text)[1:-1]}"', verbose=False)
    with cl.attach(tiny) as handle:
        reply = tiny(tiny.tokenize(prompt.encode()), grammar=grammar, stream=stream, seed=0)
        assert "".join(map(text_of, reply if stream else [reply])) == text
    joint = [*handle.last.prompt_ids, *handle.last.ids] == tiny.tokenize((prompt + text).encode())
    assert (kinds(handle.last.exceptions), handle.last.canonical) == ([] if joint else ["seam"], joint)


def striking(tokens):
    return [lambda _ids, logits: np.where(np.isin(np.arange(len(logits)), tokens), -np.inf, logits)]


@pytest.mark.parametrize("model", ["tiny", "tiny_spm"])
def test_a_grammar_and_processors_that_leave_no_token(request, model):
    llm = request.getfixturevalue(model)
    grammar = LlamaGrammar.from_string('root ::= "yes" | "no"', verbose=False)
    first = [token for token, piece in enumerate(llm.oracle.pieces) if piece[:1] in (b"y", b"n")]
    with cl.attach(llm):
        reply = llm("Say:", grammar=grammar, logits_processor=striking([llm.token_eos()]))
        assert (text_of(reply) in ("yes", "no"), reply["choices"][0]["finish_reason"]) == (True, "stop")
        with pytest.raises(ValueError, match="grammar conflicts with logit bias or logits processors"):
            llm("Say:", grammar=grammar, logits_processor=striking(first))


def test_a_grammar_of_very_many_alternatives(tiny):
    values = [f"item {number}" for number in range(600)]
    grammar = LlamaGrammar.from_string(
        "root ::= " + " | ".join(f'"{each}"' for each in values), verbose=False
    )
    with cl.attach(tiny) as handle:
        texts = {text_of(tiny("Say:", grammar=grammar, max_tokens=20, seed=seed)) for seed in range(3)}
    assert texts <= set(values)
    assert handle.last.canonical
