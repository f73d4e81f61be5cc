"""Tiny models with real chat templates, which are made to write what their template renders."""

import contextlib
import functools
import json
import os
import re
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from common.assets import open_llama
from llama_cpp.llama_chat_format import Jinja2ChatFormatter

import canonical_llama as cl
from support import files

CONTROL = re.compile(r"<[|｜][^<>\s]+>|<[^<>\s]+\|>|\[/?[A-Z][A-Z_]+\]|<(?:start|end)_of_turn>")
ADDED = re.compile(r"</?(?:think|tool_call|tool_response)>")
QUESTION = [{"role": "user", "content": "Is it warm in Oslo and Rome?"}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Its name"}},
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Gives the {name}", "parameters": CITY}}
    for name in ("weather", "time")
]
THOUGHT, ANSWER = "Two cities, then.", '{"city": "Rome"}'
CALLS = [("weather", {"city": "Oslo"}), ("time", {"city": "Rome"})]


@functools.cache
def _abridged():
    tokenizer = files.tokenizer_of("gpt-2")
    return tokenizer | {"tokens": tokenizer["tokens"][:3000], "merges": tokenizer["merges"][: 3000 - 256]}


def markers_of(template):
    found = {*CONTROL.findall(template), *ADDED.findall(template), _eos_of(template)}
    return ["<s>", "</s>", *sorted(found - {"</s>"})]


def _eos_of(template):
    """Where llama.cpp would not know it by its name."""
    ends = (
        "<｜end▁of▁sentence｜>",
        "<|END_OF_TURN_TOKEN|>",
        "<|content_model_end_sampling|>",
        "<|message_sep|>",
        "<sep>",
    )
    return next((each for each in ends if each in template), "</s>")


def _types_of(markers):
    kinds = gguf.TokenType
    return [int(kinds.USER_DEFINED if ADDED.fullmatch(each) else kinds.CONTROL) for each in markers]


def write_model(path, template, markers=None, **tokenizer):
    """It has GPT-2's first 3,000 tokens, and one for each of the template's markers."""
    markers = markers or markers_of(template)
    fields = {"tokens": _abridged()["tokens"] + markers, "token_type": [1] * 3000 + _types_of(markers)}
    fields |= {"bos_token_id": 3000, "eos_token_id": 3000 + markers.index(_eos_of(template))}
    fields = tokenizer if "tokens" in tokenizer else _abridged() | fields | tokenizer
    return files.write_model(path, fields, chat_template=template)


@contextlib.contextmanager
def model_with(template, markers=None, **tokenizer):
    with tempfile.TemporaryDirectory() as folder:
        path = write_model(Path(folder, "model.gguf"), template, markers, **tokenizer)
        with open_llama(path, n_ctx=4096, n_threads=1, n_threads_batch=1) as llm:
            yield llm


@contextlib.contextmanager
def sentencepiece_model_with(template):
    """It has Llama 2's tokens, and one for each of the template's markers."""
    fields = files.tokenizer_of("llama-spm")
    markers = markers_of(template)[2:]
    fields["tokens"] += markers
    fields["token_type"] += _types_of(markers)
    fields["scores"] += [0.0] * len(markers)
    with model_with(template, **fields) as llm:
        yield llm


def text_of_ids(llm, ids):
    return b"".join(map(cl.Vocabulary.from_llama(llm)._tables.piece, ids)).decode(errors="replace")


def ends_turn(llm, token):
    return llama_cpp.llama_vocab_is_eog(llama_cpp.llama_model_get_vocab(llm.model), token)


def dictating(llm, text):
    """A logits processor that wants this text, with its markers as tokens, and then the end."""
    start, whole = [], llm.tokenize(text.encode(), False, True)

    def process(ids, logits):
        start.append(len(ids))
        drawn = ids[start[0] :].tolist()
        written = text_of_ids(llm, drawn)
        if drawn == whole[: len(drawn)]:
            rest = whole[len(drawn) :]
        else:
            rest = llm.tokenize(text[len(written) :].encode(), False, True) * text.startswith(written)
        wanted = rest[0] if rest else llm.token_eos()
        return logits + 90 * (np.arange(len(logits)) == wanted)

    return [process]


@functools.lru_cache(maxsize=4)
def _formatter(template, eos, opens_reply):
    formatter = Jinja2ChatFormatter(template, eos, "<s>", opens_reply)
    formatter._environment.environment.is_safe_attribute = lambda *_: True  # Kimi's append to lists
    return formatter


def by_the_host(llm, messages, *, opens_reply, **variables):
    template, eos = llm.metadata["tokenizer.chat_template"], text_of_ids(llm, [llm.token_eos()])
    return _formatter(template, eos, opens_reply)(messages=messages, **variables).prompt


def _own_rendering(llm, message, variables):
    """What the template makes of an assistant's turn, from the end of the prompt to the end of the turn."""
    prompt, whole = (
        llm.tokenize(
            by_the_host(llm, messages, opens_reply=messages is QUESTION, **variables).encode(), False, True
        )
        for messages in (QUESTION, [*QUESTION, {"role": "assistant", **message}])
    )
    prompt, whole = (text_of_ids(llm, ids).rpartition(QUESTION[0]["content"])[2] for ids in (prompt, whole))
    size = len(os.path.commonprefix([prompt, whole]))  # noqa: RUF071
    size = (
        prompt.rfind("<", 0, size)
        if size < len(prompt) and prompt[:size].count("<") > prompt[:size].count(">")
        else size
    )
    ids = llm.tokenize(whole[size:].encode(), False, True)
    ids = ids[: next((at for at, token in enumerate(ids) if ends_turn(llm, token)), None)]
    return prompt[size:], text_of_ids(llm, ids)


def turn_of(llm, calls):
    """The text that such a model writes, with a thought if it has any, and the thought."""
    variables = {"enable_thinking": True, "thinking": True} | ({"tools": TOOLS} if calls else {})
    listed = [
        {"id": f"abcdefgh{at}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for at, (name, arguments) in enumerate(calls)
    ]
    message = {"tool_calls": listed} if calls else {"content": ANSWER}
    failure = None
    for content, encode in (("", dict), ("", json.dumps), (None, dict), (None, json.dumps)):
        for each, (_, arguments) in zip(listed, calls, strict=True):
            each["function"]["arguments"] = encode(arguments)
        try:
            thoughts = {"reasoning_content": THOUGHT, "thinking": THOUGHT}
            left_over, text = _own_rendering(llm, {"content": content} | message | thoughts, variables)
        except Exception as error:  # a template may raise anything
            failure = error
            continue
        if all(name in text for name, _ in calls) and "{'city'" not in text and '\\"city' not in text:
            prompt = by_the_host(llm, QUESTION, opens_reply=True, **variables)
            if THOUGHT not in text and prompt.rstrip().endswith("<think>"):  # it leaves earlier thoughts out
                text = f"{THOUGHT}\n</think>\n\n{text.removeprefix('</think>')}"
            elif THOUGHT not in text and "<think>" in prompt and not left_over and "</think>" not in text:
                text = f"<think>\n{THOUGHT}\n</think>\n{text}"
            return text, THOUGHT if THOUGHT in text else None
    if failure:
        raise failure
    return None, None


def reply_to(llm, text, stream=False, messages=QUESTION, **settings):
    """The message and the finish reason."""
    settings = {"max_tokens": 400, "temperature": 0, "logits_processor": dictating(llm, text)} | settings
    result = llm.create_chat_completion(messages, stream=stream, **settings)
    choices = [each["choices"][0] for each in (result if stream else [result])]
    parts = [each.get("message") or each["delta"] for each in choices]
    calls = {}
    for at, call in (each for part in parts for each in enumerate(part.get("tool_calls", ()))):
        name, arguments = calls.get(call.get("index", at), ("", ""))
        calls[call.get("index", at)] = (
            name + call["function"].get("name", ""),
            arguments + call["function"]["arguments"],
        )
    content, thought = (
        "".join(part.get(key) or "" for part in parts) for key in ("content", "reasoning_content")
    )
    return (thought or None, content, list(calls.values())), choices[-1]["finish_reason"]


def _gives_back(llm, text, thought, calls, **settings):
    for stream in (False, True):
        (found_thought, content, found), reason = reply_to(
            llm, text, stream, reasoning_effort="high", **settings
        )
        if reason != ("tool_calls" if calls else "stop") or (found_thought, content) != (
            thought,
            "" if calls else ANSWER,
        ):
            return False
        if [(name, json.loads(arguments)) for name, arguments in found] != calls:
            return False
    return True


def verdict(template):
    """Whether its answer under a schema and its calls come back, with the thought before each."""
    with model_with(template) as llm, cl.attach(llm):
        try:
            assert "<asr_text>" not in template  # it is for speech
            by_the_host(llm, QUESTION, opens_reply=True, tools=TOOLS)
        except Exception:
            return "not a chat"
        with contextlib.suppress(TypeError):  # it needs tools
            text, thought = turn_of(llm, [])
            if not _gives_back(
                llm, text, thought, [], response_format={"type": "json_object", "schema": CITY}
            ):
                return "wrong"
        text = None
        for calls in (CALLS, CALLS[:1]):
            with contextlib.suppress(Exception):
                text, thought = turn_of(llm, calls)
            if text:
                break
        is_plain = not text
        if is_plain:
            listed = json.dumps([{"name": name, "arguments": arguments} for name, arguments in CALLS])
            text, thought = turn_of(llm, [])
            text, calls = f"{text.partition(ANSWER)[0]}<tool_call>{listed}</tool_call>", CALLS
        try:
            return (
                ("plain" if is_plain else "right")
                if _gives_back(llm, text, thought, calls, tools=TOOLS)
                else "wrong"
            )
        except ValueError as error:
            if "canonical-llama run" in str(error):
                return "refused"
            raise
