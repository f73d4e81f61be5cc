"""What works with a stock `Llama` works with an attached one."""

import json
import warnings
from itertools import islice, pairwise

import llama_cpp
import numpy as np
import pytest
from common.assets import open_llama
from llama_cpp.llama_chat_format import _convert_completion_to_chat
from lmformatenforcer import JsonSchemaParser
from lmformatenforcer.integrations import llamacpp as enforcer
from support import files
from support.loading import batches_of, cached, kinds, only, script, streamed, text_of

import canonical_llama as cl

MODES = pytest.mark.parametrize("mode", ["sample", "rewrite"])
DAYS = "Monday, Tuesday, Wednesday, "


@pytest.fixture(scope="module")
def enforcer_data(smollm):
    return enforcer.build_token_enforcer_tokenizer_data(smollm)


@MODES
@pytest.mark.parametrize(
    "prompt",
    [
        "JSON: ",
        "A city as JSON:\n",
        "Zürich as JSON",
        "Der Ort heißt Würzburg. Antwort: ",
        "data = ",
        "```json\n",
    ],
)
def test_lm_format_enforcer(smollm, enforcer_data, prompt, mode):
    properties = {"town": {"enum": ["Würzburg", "Zürich"]}, "big": {"type": "boolean"}}
    parser = JsonSchemaParser({"type": "object", "properties": properties, "required": list(properties)})
    processors = [enforcer.build_llamacpp_logits_processor(enforcer_data, parser)]
    stream = len(prompt) % 2 == 0
    with cl.attach(smollm, mode=mode) as handle:
        response = smollm(prompt, max_tokens=80, temperature=0, logits_processor=processors, stream=stream)
        text = streamed(response) if stream else text_of(response)
    assert json.loads(text).keys() == properties.keys(), text
    assert handle.last.canonical
    assert [*handle.last.prompt_ids, *handle.last.ids] == smollm.oracle.encode(prompt + text)


@MODES
@pytest.mark.parametrize("prompt", [DAYS, "The capital of Germany is Berl", "It was late.\n\n", "an unbel"])
def test_a_processor_sees_the_prompt_as_given_and_then_one_more_id_a_call(gpt2, prompt, mode):
    seen = []

    def record(ids, logits):
        seen.append(ids.tolist())
        return logits

    with cl.attach(gpt2, mode=mode):
        text = text_of(gpt2(prompt, max_tokens=12, seed=1, temperature=1.5, logits_processor=[record]))
    assert seen[0] == gpt2.oracle.encode(prompt)
    assert all(later[:-1] == earlier for earlier, later in pairwise(seen))
    assert (prompt + text).encode().startswith(gpt2.oracle.join(seen[-1]))


@MODES
@pytest.mark.parametrize("stream", [False, True])
def test_the_text_of_a_processor_that_leaves_no_allowed_token_is_mended(tiny, stream, mode):
    with cl.attach(tiny, mode=mode) as handle:
        processor = only(*tiny.oracle.ids(" west", "ern", " side"))
        response = tiny([262], max_tokens=2, logits_processor=processor, stream=stream)
        assert (streamed(response) if stream else text_of(response)) == " western side"
    assert list(handle.last.ids) == tiny.oracle.ids(" western", " side")


@pytest.mark.parametrize("how", ["bias", "processor", "grammar"])
def test_a_banned_id_is_never_made(gpt2, how):
    paris, *pieces = gpt2.oracle.ids(" Paris", " Par", "is")
    steer = script(*pieces)
    settings = {
        "bias": {"logit_bias": {paris: -100}, "logits_processor": steer},
        "processor": {
            "logits_processor": [
                *steer,
                lambda _, logits: np.where(np.arange(len(logits)) == paris, -1e9, logits),
            ]
        },
        "grammar": {
            "logit_bias": {paris: -100},
            "grammar": llama_cpp.LlamaGrammar.from_string('root ::= " Paris"', verbose=False),
        },
    }[how]
    with cl.attach(gpt2, mode="rewrite") as handle:
        text = text_of(gpt2("I flew to", max_tokens=6, temperature=0, **settings))
    report = handle.last
    assert paris not in report.ids
    assert "banned" in kinds(report.exceptions)
    assert report.canonical == (how != "grammar") == gpt2.oracle.is_canonical(report.prompt_ids + report.ids)
    assert (text == " Paris") == (how == "grammar")


def test_a_quoted_special_token_stays_text():
    with open_llama(files.tiny_model_with_added_tokens()) as llm, cl.attach(llm, mode="rewrite") as handle:
        (tag,) = llm.tokenize(b"</think>", add_bos=False, special=True)
        pieces = [llm.tokenize(piece, add_bos=False)[0] for piece in (b"</", b"think", b">", b" ok")]
        assert text_of(llm("Say:", max_tokens=4, logits_processor=script(*pieces))) == "</think> ok"
        assert tag not in handle.last.ids
        assert kinds(handle.last.exceptions) == ["spelled_special"]
        assert not handle.last.canonical
        llm("Say </thin", max_tokens=1, logit_bias={tag: 100})
        assert llm.detokenize(list(handle.last.prompt_ids)) == b"Say </thin"


def test_max_tokens_bounds_the_work(tiny_spm):
    with cl.attach(tiny_spm, mode="rewrite"), batches_of(tiny_spm) as batches:
        response = tiny_spm("", max_tokens=4, logit_bias={35: 100})
    assert response["choices"][0]["finish_reason"] == "length"
    assert text_of(response).isspace()
    assert len(batches) <= 2 * 4 + 10


@MODES
def test_a_bias_to_a_token_with_no_text_ends(mode):
    with (
        open_llama(files.tiny_model_with_added_tokens()) as llm,
        cl.attach(llm, mode=mode),
        batches_of(llm) as batches,
    ):
        empty = llm.n_vocab() - 1
        assert llm.detokenize([empty], special=True) == b""
        llm("Hello ", max_tokens=4, logit_bias={empty: 100})
    assert len(batches) <= 2 * 4 + 10


@pytest.mark.parametrize("boundary", ["auto", "heal"])
def test_a_scored_prompt_is_never_healed(smollm_with_logits, boundary):
    llm, prompt = smollm_with_logits, "Why did he leave? B"
    llm.reset()
    with cl.attach(llm, boundary=boundary):
        logprobs = llm(prompt, max_tokens=1, echo=True, logprobs=1, temperature=0)["choices"][0]["logprobs"]
    ids = llm.oracle.encode(prompt)
    assert logprobs["tokens"][len(ids) - 1] == " B"
    llm.reset()
    llm.eval(ids)
    expected = llm.logits_to_logprobs(llm.scores[len(ids) - 2])[ids[-1]]
    assert logprobs["token_logprobs"][len(ids) - 1] == pytest.approx(expected, abs=1e-3)


def multimodal_handler(ending):
    """Evaluates as the host's multimodal handlers do: the image's positions get no ids."""

    def handle(*, llama, max_tokens, logit_bias, **_request):
        llama.reset()
        llama.eval(llama.oracle.encode("USER:"))
        evaluate = type(llama).eval
        evaluate(llama, llama.oracle.encode(" a red fox"))
        llama.input_ids[llama.n_tokens - 3 : llama.n_tokens] = llama.oracle.encode(" to the west")
        if ending:
            llama.eval(llama.oracle.encode(ending))
        completion = llama.create_completion(
            cached(llama), max_tokens=max_tokens, temperature=0, logit_bias=logit_bias
        )
        return _convert_completion_to_chat(completion)

    return handle


@MODES
@pytest.mark.parametrize("model", ["gpt2", "recurrent", "hybrid"])
@pytest.mark.parametrize("ending", ["\nASSISTANT: ", " Yes", ""])
def test_a_multimodal_prompt_is_healed_and_its_image_is_left_alone(request, monkeypatch, model, ending, mode):
    llm = request.getfixturevalue(model)
    monkeypatch.setattr(llm, "chat_handler", multimodal_handler(ending))
    with cl.attach(llm, mode=mode) as handle, batches_of(llm) as batches:
        bias = dict.fromkeys(llm.oracle.ids("The"), 100) if ending.endswith(" ") else None
        reply = llm.create_chat_completion([], max_tokens=1, logit_bias=bias)
    image_end = len(llm.oracle.encode("USER: a red fox"))
    assert all(position >= image_end for position, _ in batches[1:])
    if bias:
        assert (text_of(reply), list(handle.last.ids)) == ("The", llm.oracle.ids(" The"))
    llm.reset()


def test_a_custom_tokenizer_that_shows_control_tokens(smollm, monkeypatch):
    class Showing(llama_cpp.LlamaTokenizer):
        def detokenize(self, tokens, prev_tokens=None, special=True):
            return super().detokenize(tokens, prev_tokens, True).decode(errors="replace").encode()

    monkeypatch.setattr(smollm, "tokenizer_", Showing(smollm))
    pieces = smollm.oracle.encode(" a 龘<|im_start|> b c")

    def complete(stop):
        return text_of(smollm([99], max_tokens=len(pieces), stop=stop, logits_processor=script(*pieces)))

    stock = complete("<|im_start|>"), complete(None)
    with cl.attach(smollm) as handle:
        assert (complete("<|im_start|>"), complete(None)) == stock == (" a 龘", " a 龘<|im_start|> b c")
    assert not handle.last.exceptions


@pytest.mark.parametrize("method", ["generate", "sample", "eval"])
def test_an_override_is_honoured_or_warned_of(method):
    calls = []

    def override(self, *args, **kwargs):
        calls.append(method)
        return getattr(llama_cpp.Llama, method)(self, *args, **kwargs)

    llm = type("Custom", (llama_cpp.Llama,), {method: override})(
        str(files.tiny_model("gpt-2")), verbose=False
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cl.attach(llm)
    llm("a b", max_tokens=1)
    llm.close()
    assert bool(calls) != any(f"overrides {method}" in str(each.message) for each in caught)


@pytest.mark.parametrize("reads", [1, 2, 3])
def test_use_after_close_is_an_error(reads):
    with open_llama(files.tiny_model("gpt-2")) as llm:
        cl.attach(llm)
        llm.set_cache(llama_cpp.LlamaRAMCache())
        stream = llm([262], max_tokens=3, stream=True, logits_processor=script(262, 262, 262))
        list(islice(stream, reads))
    chat = [{"role": "user", "content": "a"}]
    for call in (lambda: list(stream), lambda: llm.create_chat_completion(chat), lambda: llm.tokenize(b"a")):
        with pytest.raises(ValueError, match="closed"):
            call()


@pytest.mark.parametrize("stream", [False, True])
def test_a_very_long_stop_string(tiny, stream):
    """Trying each of its prefixes, as a quadratic search does, would not finish."""
    with cl.attach(tiny):
        response = tiny(
            [262], max_tokens=4, stop=" the" * 5_000_000, stream=stream, logits_processor=script(*[262] * 4)
        )
        assert (streamed(response) if stream else text_of(response)) == " the" * 4


def test_the_report_stays_whole_after_send(tiny):
    the, west, ern, side, comma = tiny.oracle.ids(" the", " west", "ern", " side", ",")

    def west_then_ern(ids, logits):
        return logits + 60 * (np.arange(len(logits)) == (ern if ids[-1] == west else west))

    with cl.attach(tiny, mode="sample") as handle:
        tokens = tiny.generate([west, ern], temp=0, logits_processor=[west_then_ern])
        first = list(islice(tokens, 2))
        before = handle.last
        later = [tokens.send([comma, the, side]), next(tokens)]
    report = handle.last
    assert report.prompt_ids + report.ids == (west, ern, *first, comma, the, side, *later)
    assert report.exceptions[: len(before.exceptions)] == before.exceptions
    assert [(event.index, event.tokens[0]) for event in report.rejections] == [(1, ern), (6, ern)]
    assert [event.index for event in report.exceptions] == [-1, 1, 6]


def test_an_id_prompt_that_ends_inside_a_character():
    with open_llama(files.tiny_model("gpt-2"), logits_all=True) as llm, cl.attach(llm):
        *prompt, last = llm.tokenize("a😀".encode())
        for logprobs in (None, 1):
            assert (
                text_of(llm(prompt, max_tokens=1, logprobs=logprobs, logits_processor=script(last))) == "😀"
            )


def test_verbose_prints_what_stock_does(tiny, monkeypatch, capfd):
    monkeypatch.setattr(tiny, "verbose", True)
    monkeypatch.setattr(llama_cpp._logger.logger, "level", 10)
    with cl.attach(tiny):
        tiny([262, 262, 262], max_tokens=1)
        tiny([262, 262, 11], max_tokens=1)
    printed = capfd.readouterr().err
    assert "Llama.generate: 2 prefix-match hit, remaining 1 prompt tokens to eval" in printed
    assert printed.count("prompt eval time") == 2


def test_settings_that_do_not_apply_may_be_none(tiny):
    unused = {"top_k": None, "top_p": None, "min_p": None, "typical_p": None, "max_tokens": 3}
    stock = text_of(tiny([262], temperature=0, **unused))
    with cl.attach(tiny, mode="observe"):
        assert text_of(tiny([262], temperature=0, **unused)) == stock
        assert text_of(tiny([262], mirostat_mode=2, seed=1, **unused))


def test_the_report_gives_the_whole_sequence_and_its_end(smollm):
    with cl.attach(smollm, mode="rewrite") as handle:
        text = text_of(smollm(DAYS, max_tokens=2, temperature=0))
        report = handle.last
        assert list(report.prompt_ids + report.ids) == smollm.oracle.encode(DAYS + text)
        assert (report.canonical, report.end_token) == (True, None)
        smollm([99], logits_processor=script(2))
        assert (handle.last.ids, handle.last.end_token) == ((), 2)
