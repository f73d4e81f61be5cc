"""How often sampling splits a text otherwise than the tokenizer, and what that costs."""

import contextlib
from collections import defaultdict
from itertools import islice, takewhile

from common.chains import DEFAULTS, UNTRUNCATED
from common.prompts import CONVERSATIONS, FOREIGN
from common.tokenizer import Tokenizer

import canonical_llama as cl
from canonical_llama._checking.position import shared_prefix
from canonical_llama._native.host import Engine
from studies.tasks import LOWERCASING, made_up_names

SETTINGS = {"temperature 1": UNTRUNCATED, "default settings": DEFAULTS}


def continuation(host, prompt, length, seed, settings):
    """Ids up to the end of generation. Stock and attached runs both go through `Llama.generate`."""
    host.llm.set_seed(seed)
    truncation = {name: value for name, value in settings.items() if name != "temperature"}
    with contextlib.closing(host.llm.generate(prompt, temp=settings["temperature"], **truncation)) as tokens:
        yield from takewhile(lambda token: token not in host.specials, islice(tokens, length))


def non_canonical(llm, count, settings):
    """By llama.cpp's tokenizer, except that stopping inside a character is not held against anyone."""
    host, vocab, outcomes = Tokenizer(llm), cl.Vocabulary.from_llama(llm), []
    for seed in range(count):
        prompt = host.encode(FOREIGN[seed % len(FOREIGN)])
        ids = list(continuation(host, prompt, 16, seed + 1, settings))
        is_split = not host.is_canonical(prompt + ids)
        outcomes.append(is_split and cl.audit(vocab, ids, context=prompt).cause != "cut_short")
    return outcomes


def other_counts(llm, count):
    """For each text that came more than once, whether it came with different numbers of tokens."""
    host, lengths = Tokenizer(llm), defaultdict(list)
    for seed, name in enumerate(each for each in made_up_names(count) for _ in range(12)):
        tokens = continuation(host, host.encode(LOWERCASING.format(name.upper())), 10, seed + 1, UNTRUNCATED)
        ids = list(takewhile(lambda token: b"\n" not in host.pieces[token], tokens))
        lengths[host.join(ids)].append(len(ids))
    return [len(set(each)) > 1 for each in lengths.values() if len(each) > 1]


def evaluated_again(llm, count, settings):
    """For each reply, the cached tokens that the next prompt does not match."""
    engine, lost = Engine(llm), []
    for seed in range(count):
        first, second, _ = list(CONVERSATIONS.values())[seed % 2]
        messages = [{"role": "user", "content": first}]
        reply = llm.create_chat_completion(messages, max_tokens=32, seed=seed, **settings)
        messages += [reply["choices"][0]["message"], {"role": "user", "content": second}]
        lost.append(len(engine.cached) - shared_prefix(engine.cached, engine.chat_prompt(messages)))
    return lost
