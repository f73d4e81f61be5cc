"""Real replies whose true ids are known, damaged as logs are: nothing may pass, or be accused, wrongly."""

import copy
import json
import random
from collections import Counter

from common import assets
from common.llama_server import free_port
from common.replies import PROMPTS, llama_server, sample, verdicts_on
from support import files
from support.programs import llama_program
from support.serving import serving

import canonical_llama as cl

OPTIONAL = [
    "token_ids",
    "prompt_token_ids",
    "logprobs",
    "bytes",
    "tokens",
    "completion_probabilities",
    "usage",
]
COUNTS = {"completion_tokens", "predicted_n", "tokens_predicted"}


def parsed(body):
    payloads = (line.removeprefix(b"data: ") for line in body.split(b"\n"))
    return [json.loads(each) for each in payloads if each.startswith(b"{")]


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in list(value.values() if isinstance(value, dict) else value):
            yield from objects_in(each)


def damaged(parts, rng):
    """Yields each kind of damage, and the parts after it."""
    if len(parts) > 1:
        for at in range(1, len(parts)):
            yield "cut", parts[:at]
            yield "dropped", parts[: at - 1] + parts[at:]
    for name in OPTIONAL:
        for everywhere in (True, False):
            after = copy.deepcopy(parts)
            holders = [each for each in objects_in(after) if each.get(name)]
            for holder in holders if everywhere else rng.sample(holders, len(holders[:1])):
                del holder[name]
            yield "missing", after
    for extra in (1, 2, rng.randint(3, 9), 10_000):
        after = copy.deepcopy(parts)
        for holder in objects_in(after[-1]):
            holder.update({name: holder[name] + extra for name in COUNTS & holder.keys()})
        yield "padded", after


def check(vocab, replies):
    """Each reply comes as its parts, and the verdict on the true ids of each of its choices."""
    rng, tally = random.Random(0), Counter()
    for parts, truths in replies:
        is_honest = all(truth.canonical for truth in truths)
        for damage, after in [("none", parts), *damaged(parts, rng)]:
            # A stream that is cut between two choices is a whole reply of one.
            present = {choice["index"] for part in after for choice in part.get("choices", ())} or {0}
            is_split = any(truths[index].first_divergence is not None for index in present)
            for verdict in verdicts_on(vocab, "\n".join(map(json.dumps, after)).encode()):
                assert not (verdict.canonical and (is_split or damage == "padded")), (damage, after)
                assert not (verdict.canonical is False and is_honest), (damage, after)
                tally[damage, verdict.canonical] += 1
    return tally


def test_llama_servers_replies():
    vocab = cl.Vocabulary.from_gguf(assets.smollm())
    with llama_server(llama_program("llama-server"), assets.smollm()) as server:
        replies = [(parsed(body), [cl.audit(vocab, ids)]) for _, body, ids in sample(server, 6)]
    assert check(vocab, replies)["none", True] >= 3


def test_our_own_servers_replies():
    """Random weights split some of their text in mode `observe`, and none of it in mode `sample`."""
    model, port, replies = files.tiny_model("gpt-2"), free_port(), []
    vocab = cl.Vocabulary.from_gguf(model)
    with serving(port, "-m", model, "--port", port) as client:
        for seed in range(32):
            options = {"return_token_ids": True, "canonical": {"mode": ["sample", "observe"][seed % 2]}}
            settings = {
                "model": "any",
                "seed": seed,
                "max_tokens": 10,
                "n": 1 + (seed % 3 == 0),
                "extra_body": options,
            }
            if seed % 4 > 1:
                settings |= {"stream": True, "stream_options": {"include_usage": True}}
            prompt = PROMPTS[seed % len(PROMPTS)]
            if seed % 8 > 3:
                messages = [{"role": "user", "content": prompt}]
                result = client.chat.completions.create(messages=messages, logprobs=True, **settings)
            else:
                result = client.completions.create(prompt=prompt, logprobs=1, **settings)
            parts = [part.to_dict() for part in (result if "stream" in settings else [result])]
            truths = []
            for index in range(settings["n"]):
                own = [each for part in parts for each in part["choices"] if each["index"] == index]
                ids = [token for each in own for token in each["token_ids"]]
                truths.append(cl.audit(vocab, ids, context=own[0]["prompt_token_ids"]))
            replies.append((parts, truths))
    tally = check(vocab, replies)
    assert tally["none", None] == 0
    assert min(tally["none", True], tally["none", False]) >= 4
