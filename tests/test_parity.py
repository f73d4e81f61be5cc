"""Random requests, to an attached `Llama` and to a stock one."""

import random

import llama_cpp
import numpy as np
import pytest
from common.assets import open_llama
from common.tokenizer import Tokenizer
from support import files
from support.loading import streamed, text_of

import canonical_llama as cl

PROMPTS = ["The west", "Say: ", "def f(x):\n    ", "Über die Brücke", "a\n\n", "1 2 3 45", "JSON:\n", "ok"]
GRAMMARS = ["root ::= [a-z ]+", 'root ::= "{\\"a\\":" " "? [0-9]+ "}"', 'root ::= (" yes" | " nö" | " 龘")+']


def favouring(tokens):
    """A processor whose effect depends on all that it has seen."""

    def process(ids, logits):
        return logits + 12 * (np.arange(len(logits)) == tokens[int(ids.sum()) % len(tokens)])

    return llama_cpp.LogitsProcessorList([process])


def random_request(rng, host, usable):
    tokens = host.encode(" west") + host.encode("ern, e ing\n") + rng.sample(usable, 3)
    choices = {
        "stop": lambda: [rng.choice(["e", " t", "\n", "ing", "st w"])],
        "repeat_penalty": lambda: 1.5,
        "frequency_penalty": lambda: 0.7,
        "presence_penalty": lambda: 1.5,
        "grammar": lambda: llama_cpp.LlamaGrammar.from_string(rng.choice(GRAMMARS), verbose=False),
        "stream": lambda: True,
    }
    if rng.random() < 0.5:  # the host drops both if it gets both
        choices["logit_bias"] = lambda: {token: rng.choice([-100, 5, 9]) for token in rng.sample(tokens, 3)}
    else:
        choices["logits_processor"] = lambda: favouring(tokens)
    request = {name: make() for name, make in choices.items() if rng.random() < 0.35}
    prompt = rng.choice(PROMPTS)
    prompt = prompt if rng.random() < 0.6 else host.llm.tokenize(prompt.encode())
    return {"prompt": prompt, "max_tokens": rng.randint(1, 12), "temperature": 0, **request}


def complete(llm, request):
    response = llm(**request)
    return streamed(response) if request.get("stream") else text_of(response)


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
@pytest.mark.parametrize("model", [("gpt-2", "llama"), ("llama-spm", "llama"), ("gpt-2", "mamba")], ids=str)
def test_the_text_is_stocks_up_to_the_first_event(model, mode):
    rng, path, uneventful = random.Random(f"{model} {mode}"), files.tiny_model(*model), 0
    with open_llama(path) as stock, open_llama(path) as llm, cl.attach(llm, mode=mode) as handle:
        host = Tokenizer(llm)
        usable = [token for token, piece in enumerate(host.pieces) if piece.isalpha()]
        for _ in range(60):
            request = random_request(rng, host, usable)
            llm.set_cache(llama_cpp.LlamaRAMCache() if rng.random() < 0.2 else None)
            stock.reset()
            expected, text = complete(stock, request), complete(llm, request)
            report = handle.last
            events = [*report.rejections, *report.rewrites, *report.exceptions]
            first = min((event.index for event in events if event.kind != "reach"), default=None)
            if first is None:
                uneventful += 1
                assert text == expected, (request, report)
            else:
                agreed = host.decode([*report.prompt_ids, *report.ids[: max(first, 0)]])
                prompt = request["prompt"]
                given = host.decode(llm.tokenize(prompt.encode()) if isinstance(prompt, str) else prompt)
                assert expected.startswith(agreed[len(given) :].decode(errors="ignore")), (request, report)
            assert not report.canonical or host.is_canonical(report.prompt_ids + report.ids), (
                request,
                report,
            )
    assert uneventful >= 10
