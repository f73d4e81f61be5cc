"""Programs that wrap a `Llama`'s methods, subclass it, or bring a handler of their own."""

import contextlib
import json
import warnings

import pytest
from common.assets import open_llama
from llama_cpp import Llama
from llama_cpp.llama_chat_format import Jinja2ChatFormatter, _convert_completion_to_chat
from support import files
from support.loading import kinds, streamed, text_of

import canonical_llama as cl

TEMPLATE = "{{ messages[0].content }}\nAnswer: "
CHAT = [{"role": "user", "content": "Well?"}]
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def llm():
    with open_llama(files.tiny_model_with_template("answer", TEMPLATE)) as llm:
        yield llm


def reply(llm, stream=False, **settings):
    result = llm.create_chat_completion(CHAT, stream=stream, **{"max_tokens": 2, "seed": 1} | settings)
    return streamed(result) if stream else text_of(result)


def trace(llm, name):
    calls, method = [], getattr(llm, name)
    setattr(llm, name, lambda *args, **kwargs: calls.append(name) or method(*args, **kwargs))
    return calls


@streamed_or_not
@pytest.mark.parametrize("before", [False, True], ids=["after", "before"])
@pytest.mark.parametrize("name", ["create_chat_completion", "tokenize"])
def test_a_wrapper_is_called_and_the_chat_is_still_healed(llm, name, before, stream):
    calls = trace(llm, name) if before else []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        handle = cl.attach(llm)
    calls = calls if before else trace(llm, name)
    reply(llm, stream)
    assert calls == [name]
    assert "healed" in kinds(handle.last.rewrites)
    schema = {"type": "integer", "minimum": 41, "maximum": 41}  # the host's converter ignores the bounds
    wanted = {"type": "json_object", "schema": schema}
    assert json.loads(reply(llm, stream, response_format=wanted, max_tokens=9)) == 41


@pytest.mark.parametrize("before", [False, True], ids=["after", "before"])
def test_a_wrapper_of_completions_is_called_and_the_text_is_still_healed(llm, before):
    calls = trace(llm, "create_completion") if before else []
    handle = cl.attach(llm)
    calls = calls if before else trace(llm, "create_completion")
    llm("Answer: ", max_tokens=2, seed=1)
    assert calls == ["create_completion"]
    assert "healed" in kinds(handle.last.rewrites)


def test_a_wrapper_does_not_lead_a_batch_back_to_stock(llm):
    trace(llm, "create_completion")
    [result] = cl.batch(llm, [{"messages": CHAT, "max_tokens": 2}])
    assert "healed" in kinds(result.report.rewrites)


@streamed_or_not
def test_a_handler_that_holds_the_llama_itself(llm, stream):
    def handle_chat(*, stream, **_request):
        llm("Think", max_tokens=3, logit_bias={262: 100})
        ids = llm.tokenize(b"Answer: ")
        return _convert_completion_to_chat(llm(ids, max_tokens=1, stream=stream), stream)

    llm.chat_handler = handle_chat
    with cl.attach(llm) as handle:
        reply(llm, stream)
    assert len(handle.last.ids) == 4
    assert "healed" in kinds(handle.last.rewrites)


def test_a_subclass_keeps_its_state_and_may_swap_handlers():
    class Counting(Llama):
        chats = 0

        def create_chat_completion(self, *args, **kwargs):
            self.chats += 1
            usual, self.chat_handler = (
                self.chat_handler,
                Jinja2ChatFormatter(TEMPLATE, "", "").to_chat_handler(),
            )
            result = super().create_chat_completion(*args, **kwargs)
            self.chat_handler = usual
            return result

    with contextlib.closing(Counting(str(files.tiny_model("gpt-2")), verbose=False)) as llm:
        handle = cl.attach(llm)
        assert reply(llm) == reply(llm)
        assert "healed" in kinds(handle.last.rewrites)
        assert (llm.chats, llm.chat_handler) == (2, None)
