"""Writes replies as servers log them, and judges such logs."""

import json

from common.replies import verdicts_on

from support.loading import real_vocabulary


def lines(*records, prefix=""):
    return "".join(f"{prefix}{json.dumps(record)}\n" for record in records).encode()


def judged(log, name="gpt-2"):
    return [verdict.canonical for verdict in verdicts_on(real_vocabulary(name)[0], log)]


def entry(piece, **more):
    data = piece if isinstance(piece, bytes) else piece.encode()
    return {"token": data.decode(errors="ignore"), "bytes": list(data), **more}


def chat(text, entries, finish="length", count=None, **more):
    choice = {"message": {"content": text}, "logprobs": {"content": entries}, "finish_reason": finish, **more}
    return {"choices": [choice], **({"usage": {"completion_tokens": count}} if count else {})}


def completion(text, tokens, **more):
    return {"choices": [{"text": text, "logprobs": {"tokens": tokens}, "finish_reason": "length", **more}]}


def chunks(name, *pieces, index=0):
    def chunk(**choice):
        return {"id": name, "object": "chat.completion.chunk", "choices": [{"index": index, **choice}]}

    return [
        chunk(delta={"role": "assistant"}, finish_reason=None),
        *(chunk(delta={"content": p}, logprobs={"content": [entry(p)]}, finish_reason=None) for p in pieces),
        chunk(delta={}, finish_reason="length"),
    ]


SPLIT, WHOLE = chunks("a", "the", " west", "ern"), chunks("b", "the", " western", " world")
