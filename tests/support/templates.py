"""Tiny models with real chat templates, which are made to write what their template renders."""

import contextlib
import functools
import inspect
import itertools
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

# A value of each kind, with its schema. The keys are not in order, since some templates sort them.
EVERY_KIND = {
    "city": ('It\'s "<b>Ö</b>" & \\\nso on', {"type": "string"}),
    "code": ("12", {"type": "string"}),
    "days": (12, {"type": "integer"}),
    "below": (-1.5, {"type": "number"}),
    "is_warm": (True, {"type": "boolean"}),
    "note": (None, {"anyOf": [{"type": "string"}, {"type": "null"}]}),
    "tags": (["a b", "it's"], {"type": "array", "items": {"type": "string"}}),
    "sources": ([], {"type": "array", "items": {"type": "string"}}),
    "place": ({"near": [{"is_far": False, "name": "x"}], "at": 7}, {"type": "object"}),
}


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "description": "A tool", "parameters": parameters}}


_RICH = {
    "type": "object",
    "properties": {key: schema | {"description": "A key"} for key, (_, schema) in EVERY_KIND.items()},
    "required": [key for key in EVERY_KIND if key != "note"],
}
RICH_TOOLS = [tool("weather", _RICH), tool("time", {"type": "object", "properties": {}})]
RICH_CALLS = [("weather", {key: value for key, (value, _) in EVERY_KIND.items()}), ("time", {})]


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
    return files.write_model(path, fields, chat_template=template, trained_length=8192)


@contextlib.contextmanager
def model_with(template, markers=None, **tokenizer):
    with tempfile.TemporaryDirectory() as folder:
        path = write_model(Path(folder, "model.gguf"), template, markers, **tokenizer)
        with open_llama(path, n_ctx=8192, n_threads=1, n_threads_batch=1) as llm:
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
    end = next(token for token in (llm.token_eos(), *range(3000, llm.n_vocab())) if ends_turn(llm, token))

    def process(ids, logits):
        start.append(len(ids))
        drawn = ids[start[0] :].tolist()
        written = text_of_ids(llm, drawn)
        if drawn == whole[: len(drawn)]:
            rest = whole[len(drawn) :]
        else:
            rest = (
                llm.tokenize(text[len(written) :].encode(), False, True) if text.startswith(written) else []
            )
        wanted = rest[0] if rest else end
        return np.where(np.arange(len(logits)) == wanted, logits + 90, logits)

    return [process]


def _listing_generators(to_json, value, *arguments, **style):
    return to_json(list(value) if inspect.isgenerator(value) else value, *arguments, **style)


@functools.lru_cache(maxsize=4)
def _formatter(template, eos, opens_reply):
    formatter = Jinja2ChatFormatter(template, eos, "<s>", opens_reply)
    formatter._environment.environment.is_safe_attribute = lambda *_: True  # Kimi's append to lists
    filters = formatter._environment.environment.filters
    filters["tojson"] = functools.partial(_listing_generators, filters["tojson"])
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


def _as_json(arguments):
    return json.dumps(arguments, ensure_ascii=False)


def turn_of(llm, calls, tools=TOOLS):
    """The text that such a model writes, with a thought if it has any, and the thought."""
    variables = {"enable_thinking": True, "thinking": True} | ({"tools": tools} if calls else {})
    listed = [
        {"id": f"abcdefgh{at}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for at, (name, arguments) in enumerate(calls)
    ]
    message = {"tool_calls": listed} if calls else {"content": ANSWER}
    failure = None
    for content, encode in itertools.product(("", None), (dict, _as_json)):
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
    settings = {"max_tokens": 900, "temperature": 0, "logits_processor": dictating(llm, text)} | settings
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


def calls_in(reply):
    (_, _, calls), _ = reply
    return [(name, json.loads(arguments)) for name, arguments in calls]


def _gives_back(llm, text, thought, calls, **settings):
    expected = (thought, "", calls, "tool_calls") if calls else (thought, ANSWER, [], "stop")
    for stream in (False, True):
        (found_thought, content, _), reason = reply = reply_to(
            llm, text, stream, reasoning_effort="high", **settings
        )
        if (found_thought, content, calls_in(reply), reason) != expected:
            return False
    return True


def _keeps_its_ids(llm, handle, text):
    """Whether a call that is sent back is shown in the ids that it was written in.

    What follows its arguments is not compared, since some templates write that differently in a history.
    """
    (thought, _, calls), _ = reply_to(llm, text, tools=RICH_TOOLS, reasoning_effort="high")
    written = list(handle.last.ids)
    first = next(at for at in range(len(written)) if "weather" not in text_of_ids(llm, written[at + 1 :]))
    listed = [
        {"id": f"abcdefgh{at}", "function": {"name": name, "arguments": arguments}}
        for at, (name, arguments) in enumerate(calls)
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Done."} for call in listed]
    asked = {"role": "assistant", "reasoning_content": thought, "tool_calls": listed}
    llm.create_chat_completion([*QUESTION, asked, *results], tools=RICH_TOOLS, max_tokens=1)
    shown = list(handle.last.prompt_ids)
    runs = (os.path.commonprefix([written[first:], shown[at:]]) for at in range(len(shown)))  # noqa: RUF071
    kept = text_of_ids(llm, max(runs, key=len))
    return all(word in kept for word in [*json.loads(calls[0][1]), "it's", "is_far", "7"])


def verdict(template, markers=None):
    """Whether its answer under a schema and its calls come back, with the thought before each."""
    with model_with(template, markers) as llm, cl.attach(llm) as handle:
        try:
            assert "<asr_text>" not in template  # It is for speech.
            by_the_host(llm, QUESTION, opens_reply=True, tools=TOOLS)
        except Exception:
            return "not a chat"
        with contextlib.suppress(TypeError):  # It needs tools.
            text, thought = turn_of(llm, [])
            if not _gives_back(
                llm, text, thought, [], response_format={"type": "json_object", "schema": CITY}
            ):
                return "wrong"
        try:
            llm.create_chat_completion(QUESTION, tools=TOOLS, max_tokens=1)
        except ValueError as error:
            if "canonical-llama run" in str(error):
                return "refused"
            raise
        return _verdict_on_calls(llm, handle)


def _verdict_on_calls(llm, handle):
    for calls in (RICH_CALLS, RICH_CALLS[:1]):
        text = None
        with contextlib.suppress(Exception):  # Some templates take one call at most.
            text, thought = turn_of(llm, calls, RICH_TOOLS)
        if text:
            if "None" not in text and "null" not in text:  # The template leaves nulls out.
                calls = [(name, {key: each[key] for key in each if key != "note"}) for name, each in calls]
            is_right = _gives_back(llm, text, thought, calls, tools=RICH_TOOLS) and _keeps_its_ids(
                llm, handle, text
            )
            return "right" if is_right else "wrong"
    listed = _as_json([{"name": name, "arguments": arguments} for name, arguments in RICH_CALLS])
    text, thought = turn_of(llm, [])
    text = f"{text.partition(ANSWER)[0]}<tool_call>{listed}</tool_call>"
    is_right = _gives_back(llm, text, thought, RICH_CALLS, tools=RICH_TOOLS) and _keeps_its_ids(
        llm, handle, text
    )
    return "plain" if is_right else "wrong"
