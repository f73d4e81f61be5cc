"""What the responses of different servers say about their tokens, in one form."""

import codecs
import json
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_ID_AS_TEXT = re.compile(r"token_id:(\d{1,10})")  # vLLM's return_tokens_as_token_ids
_LLAMA_SERVER_FINISH = {"eos": "stop", "word": "stop", "limit": "length"}


class Unrecoverable(Exception):
    """The record is well formed, but does not tell which tokens were generated."""


class ListedToken(NamedTuple):
    """One item of a list of logprobs."""

    data: bytes
    as_bytes: bool
    """Whether it came as bytes. A string cannot hold part of a character."""
    id: int | None = None


class RecoveredTokens(NamedTuple):
    """A reply's ids, as far as its list tells them."""

    ids: list[int]
    doubt: str | None = None
    """Why the list may stand for other ids. These are a split only if all the alternatives are."""
    has_blank_end: bool = False
    """Whether a token that ended generation follows them, listed as nothing."""


@dataclass
class LoggedReply:
    """One choice of a response, or of a chunk."""

    is_chat: bool
    text: str = ""
    reasoning: str = ""
    calls: dict[int, str] = field(default_factory=dict)
    """The arguments of each tool call, by its index."""
    entries: list[ListedToken] | None = None
    ids: list[int] | None = None
    prompt_ids: list[int] | None = None
    finish: str | None = None
    streamed: bool = False
    counts_end: bool = True
    """Whether the server may count the token that ended generation."""


@dataclass
class LoggedResponse:
    replies: list[tuple[int, LoggedReply]]
    """The index of each choice, with its reply."""
    count: int | None = None
    """How many tokens the server says that it has generated."""
    stream: Hashable = None
    """What all chunks of one stream would have in common."""
    is_chunk: bool | None = False
    """None if it could be a whole response or a stream's last chunk."""
    counts_up: bool = False
    """Whether every chunk has a greater count than the one before."""
    restates: bool = False
    """Whether this chunk repeats all that came before it."""
    prompt_ids: list[int] | None = None
    """The prompt of every choice that lists none of its own."""
    ids_option: str = "token ids (return_token_ids, or return_tokens on llama-server's /completion)"


def checked_ids(value: object, name: str) -> list[int]:
    if not isinstance(value, list) or not set(map(type, value)) <= {int}:
        raise ValueError(f"{name} must be an array of integers")
    return value


def _ids_at(holder: dict[str, Any], name: str) -> list[int] | None:
    return None if holder.get(name) is None else checked_ids(holder[name], name)


def _text(value: object) -> str:
    if isinstance(value, list):  # a message's content, in parts
        return "".join(part.get("text") or "" for part in value)
    if not isinstance(value, str | None):
        raise ValueError("the response's text is not a string")
    return value or ""


def _number(value: object) -> int | None:
    return value if type(value) is int else None


def _entry(text: object, data: object = None, token: object = None) -> ListedToken:
    if data is not None:
        return ListedToken(bytes(checked_ids(data, "bytes")), True, _number(token))
    if not isinstance(text, str):
        raise ValueError("a token in the logprobs is not a string")
    if text.startswith("bytes:") and "\\x" in text:  # OpenAI's way to write part of a character
        return ListedToken(codecs.decode(text[6:], "unicode_escape").encode("latin-1"), True, _number(token))
    return ListedToken(text.encode(errors="surrogatepass"), False, _number(token))


def _list_tokens(reply: LoggedReply, items: list[Any] | None) -> LoggedReply:
    if items is not None:
        reply.entries = [_entry(item.get("token"), item.get("bytes"), item.get("id")) for item in items]
        named = [_ID_AS_TEXT.fullmatch(item.get("token") or "") for item in items]
        if reply.ids is None and items and all(named):
            reply.ids = [int(match[1]) for match in named if match]
    return reply


def _from_message(message: dict[str, Any]) -> LoggedReply:
    reasoning = message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")
    reply = LoggedReply(True, _text(message.get("content")), _text(reasoning))
    lone = [{"function": message["function_call"]}] if message.get("function_call") else []
    for at, call in enumerate(message.get("tool_calls") or lone):
        arguments = (call.get("function") or {}).get("arguments") or ""
        reply.calls[int(call.get("index", at))] = (
            arguments if isinstance(arguments, str) else json.dumps(arguments)
        )
    return reply


def _from_choice(choice: dict[str, Any]) -> LoggedReply:
    message = choice.get("message") or choice.get("delta") or {}
    reply = LoggedReply(False, _text(choice["text"])) if "text" in choice else _from_message(message)
    reply.finish = choice.get("finish_reason") or None
    reply.ids = _ids_at(choice, "token_ids")
    reply.prompt_ids = _ids_at(choice, "prompt_token_ids") or None
    reply.counts_end = "canonical" not in choice  # which only `serve` and `batch` write
    logprobs = choice.get("logprobs") or {}
    items = logprobs.get("content")
    if items is None and logprobs.get("tokens") is not None:
        items = [{"token": token} for token in logprobs["tokens"]]
    return _list_tokens(reply, items)


def _from_openai(record: dict[str, Any]) -> LoggedResponse:
    choices = record["choices"]
    replies = [(int(choice.get("index") or 0), _from_choice(choice)) for choice in choices]
    count = _number((record.get("usage") or {}).get("completion_tokens"))

    def goes_on(choice: dict[str, Any]) -> bool:
        """A text completion's chunk differs from a whole one only by having no finish reason."""
        may_have_one = "finish_reason" in choice or ("id" in record and count is None)
        return "text" in choice and may_have_one and not choice.get("finish_reason")

    is_chunk: bool | None = None
    if any(choice.get("message") for choice in choices):
        is_chunk = False
    elif str(record.get("object")).endswith(".chunk") or any("delta" in c or goes_on(c) for c in choices):
        is_chunk = True
    if count is None:  # llama-server's streams have only this, unless the request asks for usage
        count = _number((record.get("timings") or {}).get("predicted_n"))
    shared = None if any(reply.prompt_ids for _, reply in replies) else _ids_at(record, "prompt_token_ids")
    for _, reply in replies:
        reply.prompt_ids = reply.prompt_ids or shared
    return LoggedResponse(replies, count, str(record.get("id")), is_chunk, prompt_ids=shared)


def _from_llama_server(record: dict[str, Any]) -> LoggedResponse:
    """Reads llama-server's `/completion`. A chunk names only the last of the tokens that wrote its text."""
    reply = LoggedReply(False, _text(record["content"]))
    is_chunk, count = record.get("stop") is False, _number(record.get("tokens_predicted"))
    if is_chunk and (count == 0 or "prompt_progress" in record):
        return LoggedResponse([], is_chunk=True)
    ids, items = _ids_at(record, "tokens"), record.get("completion_probabilities")
    if items:
        _list_tokens(reply, [{"token": item.get("content"), **item} for item in items])  # the older key
    if is_chunk and ids and len(ids) == 1:
        reply.entries = reply.entries or [_entry(reply.text, token=ids[0])]
    elif ids:
        reply.ids = ids
    if not is_chunk:
        reply.finish = _LLAMA_SERVER_FINISH.get(record.get("stop_type", ""), "unstated")
    could_be_chunk = None if not reply.text else False
    stream = ("llama-server", _number(record.get("index")))
    return LoggedResponse([(0, reply)], count, stream, is_chunk or could_be_chunk, counts_up=is_chunk)


def _from_ollama(record: dict[str, Any]) -> LoggedResponse:
    reply = _from_message(record.get("message") or {**record, "content": record["response"]})
    reply.is_chat = "message" in record
    reply.finish = record.get("done_reason") or ("unstated" if record["done"] else None)
    replies = [(0, _list_tokens(reply, record.get("logprobs")))]
    stream = ("ollama", str(record.get("model")))
    count, is_chunk = _number(record.get("eval_count")), None if record["done"] else True
    return LoggedResponse(replies, count, stream, is_chunk, ids_option="logprobs")


def _from_sglang(record: dict[str, Any]) -> LoggedResponse:
    """Reads SGLang's `/generate`. A chunk holds all so far or, by a server's option, only what is new."""
    meta = record["meta_info"]
    count, finish = _number(meta.get("completion_tokens")), meta.get("finish_reason")
    reply = LoggedReply(False, _text(record.get("text")), finish=finish["type"] if finish else None)
    reply.ids = _ids_at(record, "output_ids")
    if reply.ids is None and meta.get("output_token_logprobs"):
        reply.ids = checked_ids([entry[1] for entry in meta["output_token_logprobs"]], "the logprobs' ids")
    restates = count is not None and len(reply.ids or ()) >= count
    if reply.ids and count:  # some versions begin with the last ids of the prompt
        reply.ids = reply.ids[-count:]
    stream = ("sglang", str(meta.get("id")))
    is_chunk = None if finish else True
    return LoggedResponse(
        [(0, reply)], count, stream, is_chunk, restates=restates, ids_option="return_logprob"
    )


def read_response(record: object) -> LoggedResponse:
    """Raises ValueError if the record is not a server's response, or is malformed."""
    if isinstance(record, dict) and "custom_id" in record and isinstance(record.get("response"), dict):
        record = record["response"].get("body")  # a line of a batch's output
    if isinstance(record, dict):
        try:
            if "meta_info" in record:
                return _from_sglang(record)
            if isinstance(record.get("choices"), list):
                return _from_openai(record)
            if "content" in record and record.keys() & {"tokens", "tokens_predicted", "stop"}:
                return _from_llama_server(record)
            if "done" in record and record.keys() & {"response", "message"}:
                return _from_ollama(record)
        except (AttributeError, TypeError, LookupError, OverflowError) as error:
            raise ValueError("the response's choices or tokens are malformed") from error
        if "error" in record:
            raise ValueError("this is a server's error, not a reply")
    raise ValueError("expected an array of ids, an object with ids, or a server's response")
