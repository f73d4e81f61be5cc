"""The cache holds what it says, on each kind of model and whatever else has used it."""

import ctypes
import sys
from itertools import count

import llama_cpp
import pytest
from scipy.special import log_softmax
from support import files
from support.architectures import TOLERANCE, checked_draws, clear, each_architecture, fresh_logits, opened
from support.loading import kinds, only, script, streamed, text_of

import canonical_llama as cl

llm = each_architecture()

STORY = "One day, long after the rain had stopped and the river had gone down, we walked to the wes"


def interrupted_at(line, work):
    """Raises KeyboardInterrupt at that line of those that touch the cache, and says whether it came to it."""
    lines = count()

    def trace(frame, event, _argument):
        if "_cache" not in frame.f_code.co_filename and frame.f_code.co_name not in ("eval", "decode"):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def test_a_chat_goes_on_wherever_an_interrupt_lands(llm):
    pieces = llm.oracle.ids(" western", " west", "ern", " side")  # so that it is trimmed too
    later = {"prompt": STORY + "tern western side.", "max_tokens": 1, "temperature": 0, "logprobs": 0}
    with cl.attach(llm, mode="rewrite"):
        clear(llm)
        expected = llm(**later)["choices"][0]["logprobs"]["token_logprobs"]
        for line in count(0, 7 if llm.architecture in ("mamba", "lfm2") else 47):
            clear(llm)
            if not interrupted_at(line, lambda: llm(STORY, max_tokens=3, logits_processor=script(*pieces))):
                break
            assert llm(**later)["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx(
                expected, abs=0.02
            )
    assert line > 200


def assert_logprobs_are_the_llamas(llm, rollouts):
    for rollout in rollouts:
        logits = fresh_logits(llm, rollout.prompt_ids + rollout.ids[:-1])
        expected = log_softmax(logits)[rollout.ids[-1]]
        assert rollout.model_logprobs[len(rollout.ids) - 1] == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("resample", [False, True])
def test_groups_of_rollouts_have_the_llamas_own_logprobs(llm, resample):
    """Together they are larger than the original context, and each prompt is longer than the window."""
    prompts = [STORY * 5, STORY * 5 + "tern", STORY * 4 + "!"]
    groups = cl.rollout_groups(llm, prompts, n=5, max_tokens=30, seed=1, resample=resample)
    assert [[each.prompt_ids for each in group] for group in groups] == [
        [tuple(llm.oracle.encode(prompt))] * 5 for prompt in prompts
    ]
    assert_logprobs_are_the_llamas(llm, [each for group in groups for each in group[::2]])


def test_few_rollouts_in_a_long_context():
    with opened("longrope", n_ctx=512) as llm, opened("longrope") as short:
        ids = llm.oracle.encode(STORY)
        assert abs(fresh_logits(llm, ids) - fresh_logits(short, ids)).max() > 1
        assert_logprobs_are_the_llamas(llm, cl.rollouts(llm, STORY, n=2, max_tokens=8, seed=1))
        with checked_draws(llm):
            list(cl.batch(llm, [{"prompt": STORY}], parallel=1))


def test_a_prompt_that_is_repeated_after_a_long_reply(llm):
    if llm.architecture == "window":  # its cache is rounded up, so only a larger one loses cells
        with opened("window", n_ctx=1024) as larger:
            assert repeated_after(larger, 400) == 0
    else:
        assert repeated_after(llm, 60) >= len(llm.oracle.encode(STORY)) - 3 or llm.architecture in (
            "mamba",
            "lfm2",
        )


def repeated_after(llm, length):
    with cl.attach(llm) as handle:
        llm(STORY, max_tokens=length, logit_bias={llm.token_eos(): -100}, seed=1)
        with checked_draws(llm):
            llm(STORY, max_tokens=2)
    return handle.last.cached_tokens


@pytest.mark.parametrize("with_stock_eval", [False, True])
def test_an_adapters_logits_do_not_outlive_it(tmp_path, with_stock_eval):
    if not hasattr(llama_cpp, "llama_set_adapters_lora"):
        pytest.skip("this host sets adapters otherwise")
    settings = {"prompt": STORY[:-3], "max_tokens": 1, "temperature": 0, "logprobs": 0}
    with opened("llama") as llm, cl.attach(llm, mode="rewrite"):
        adapter = llama_cpp.llama_adapter_lora_init(
            llm.model, bytes(files.write_lora(tmp_path / "lora.gguf"))
        )
        adapters = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(adapter)

        def use(how_many):
            assert not llama_cpp.llama_set_adapters_lora(llm.ctx, adapters, how_many, (ctypes.c_float * 1)(1))

        def logprobs():
            return llm(**settings)["choices"][0]["logprobs"]["token_logprobs"]

        plain, state = logprobs(), llm.save_state()
        use(1)
        llm.reset()
        assert logprobs() != pytest.approx(plain, abs=0.02)
        use(0)
        if with_stock_eval:
            fresh_logits(llm, llm.oracle.encode(settings["prompt"]))
        else:
            llm.load_state(state)
        assert logprobs() == pytest.approx(plain, abs=0.02)


def test_the_same_request_is_healed_the_same_twice(llm):
    grammar = llama_cpp.LlamaGrammar.from_string('root ::= "yes" | "no"', verbose=False)
    clear(llm)
    with cl.attach(llm) as handle, checked_draws(llm):
        for _ in range(2):
            llm("Answer: ", max_tokens=1, temperature=0, grammar=grammar)
            assert list(handle.last.prompt_ids) == llm.oracle.encode("Answer:")
            assert handle.last.canonical


def test_a_stream_has_the_ids_of_the_whole_reply(llm):
    west, ern, western = llm.oracle.ids(" west", "ern", " western")
    for stream in (False, True):
        stages = iter([script(west)[0], only(ern)[0], only(11)[0]])
        processor = [lambda ids, logits, stages=stages: next(stages)(ids, logits)]
        with cl.attach(llm) as handle:
            response = llm([262], max_tokens=2, logits_processor=processor, stream=stream)
            assert (streamed(response) if stream else text_of(response)) == " western,"
        assert handle.last.ids == (western, 11)


@pytest.mark.parametrize("architecture", ["mamba", "lfm2"])
def test_a_state_that_cannot_go_back_is_reported(architecture):
    with opened(architecture) as llm, cl.attach(llm, mode="observe") as handle:  # which saves no state
        steer = script(*llm.oracle.ids(" one", " two", " three"))
        assert text_of(llm([262], stop=" one two three", logits_processor=steer)) == ""
        assert kinds(handle.last.exceptions) == ["untrimmable_cache"]
        with checked_draws(llm):
            llm([262, 11], max_tokens=2)


def test_a_rollout_says_where_its_text_does_not_give_its_ids(llm):
    [whole] = cl.rollouts(llm, STORY, n=1, max_tokens=8, seed=3)
    pieces = [llm.detokenize([token]).decode() for token in whole.ids]
    at = next(at for at, piece in enumerate(pieces) if at and len(piece) > 3)
    [between] = cl.rollouts(llm, STORY, n=1, max_tokens=8, seed=3, stop=pieces[at])
    with pytest.warns(RuntimeWarning, match=f"index {at}: a stop string"):
        [inside] = cl.rollouts(llm, STORY, n=1, max_tokens=8, seed=3, stop=pieces[at][1:])
    assert whole.exceptions == ()
    assert (between.text, inside.text) == ("".join(pieces[:at]), "".join(pieces[:at]) + pieces[at][0])
    for rollout in (between, inside):
        assert [(event.kind, event.index) for event in rollout.exceptions] == [("stop_string", at)]
