"""From a line of OpenAI's batch input to requests for a `Llama`, and from their results to its reply."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from llama_cpp import Llama
from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._generation.batch import Result
from canonical_llama._generation.chats import grammar_of_format
from canonical_llama._generation.completion import Json
from canonical_llama._generation.prompts import PromptTooLong
from canonical_llama._logs.lines import MAX_LINE
from canonical_llama._openai import choices, messages

ID_PREFIX = "batch_req_cl_"

_ROUTES = {"/v1/chat/completions": "messages", "/v1/completions": "prompt"}
_NUMBER = (int, float)
_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "typical_p", "mirostat_tau", "mirostat_eta"), _NUMBER),
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "repeat_penalty"), _NUMBER),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "top_k", "seed", "mirostat_mode", "n"), int),
    **{"model": str, "stop": (str, list), "logit_bias": dict, "grammar": str, "response_format": dict},
    **{"logprobs": int, "return_token_ids": bool},
}
_FIELDS_BY_ROUTE: dict[str, dict[str, Any]] = {
    "messages": _FIELDS
    | {"messages": list, "tools": list, "functions": list, "top_logprobs": int}
    | {"tool_choice": (str, dict), "function_call": (str, dict)},
    "prompt": _FIELDS | {"prompt": (str, list), "suffix": str, "echo": bool},
}


@dataclass
class Line:
    number: int
    id: str  # follows from the content, so that a later run knows the reply to be this line's
    custom_id: Any = None
    record: Any = None
    problem: str | None = None


def read(raw_lines: Iterable[bytes | None]) -> Iterator[Line]:
    first_lines: dict[str | int, int] = {}
    repeats: Counter[bytes] = Counter()
    for number, raw in enumerate(raw_lines, 1):
        content = (raw or b"").removeprefix(b"\xef\xbb\xbf").strip()
        if raw is not None and not content:
            continue
        line = Line(number, "")
        try:
            if raw is None:
                raise ValueError(f"it is longer than {MAX_LINE >> 20} MiB")
            line.record = json.loads(content)
            content = json.dumps(line.record).encode()
            line.custom_id = line.record.get("custom_id") if isinstance(line.record, dict) else None
            if not isinstance(line.custom_id, str | int):
                line.custom_id = None
                raise ValueError("it must be an object with a custom_id, which is a string")
            if (first := first_lines.setdefault(line.custom_id, number)) != number:
                raise ValueError(f"its custom_id is that of line {first}")
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            line.problem = f"it is not JSON in UTF-8: {str(error).partition(': line 1')[0]}"
        except ValueError as error:
            line.problem = str(error)
        digest = hashlib.sha256(content).digest()[:12]
        repeats[digest] += 1
        line.id = f"{ID_PREFIX}{digest.hex()}_{repeats[digest]}"
        yield line


def _fields(record: Json) -> Json:
    """As on the server, null is the default and an unknown field is ignored."""
    body = record.get("body")
    if not isinstance(body, dict):
        raise ValueError("it needs a body, which is an object")
    if record.get("method", "POST") != "POST":
        raise ValueError("its method must be POST")
    needed = (
        _ROUTES.get(str(record["url"])) if "url" in record else "messages" if "messages" in body else "prompt"
    )
    if not needed:
        raise ValueError(f"its url must be {' or '.join(_ROUTES)}")
    if body.get(needed) is None or body[needed] == []:
        raise ValueError(f"its body needs {needed}")
    if body.get("stream"):
        raise ValueError("a request in a batch cannot be streamed")
    kinds = _FIELDS_BY_ROUTE[needed]
    fields = {name: value for name, value in body.items() if name in kinds and value is not None}
    for name, value in fields.items():
        if not isinstance(value, kinds[name]):
            raise ValueError(f"{name} cannot be {json.dumps(value)[:40]}")
    return fields


class Answer:
    """A line's reply, as its choices come in."""

    def __init__(self, line: Line, llm: Llama) -> None:
        self.line, self.requests = line, list[Json]()
        self._results: dict[int, Result] = {}
        self._error: Exception | None = ValueError(line.problem) if line.problem else None
        try:
            self.requests = [] if self._error else self._translate(_fields(line.record), llm)
        except (ValueError, TypeError, LookupError) as error:
            self._error = error

    def _translate(self, given: Json, llm: Llama) -> list[Json]:
        self._n, self._lists_ids = given.pop("n", 1), given.pop("return_token_ids", False)
        if not 1 <= self._n <= choices.MOST_CHOICES:
            raise ValueError(f"n must be from 1 to {choices.MOST_CHOICES}")
        if "max_completion_tokens" in given:
            given["max_tokens"] = given.pop("max_completion_tokens")
        if "grammar" in given:
            given["grammar"] = LlamaGrammar.from_string(given["grammar"], verbose=False)
        if "messages" in given:
            given["messages"] = messages.for_template(list(map(messages.simplified, given["messages"])), llm)
            given |= {
                name: list(map(messages.with_parameters, given[name]))
                for name in given.keys() & {"tools", "functions"}
            }
            variants: list[Json] = [{"top_logprobs": given.get("top_logprobs", 0)}]
        else:
            given.setdefault("grammar", grammar_of_format(given.pop("response_format", None)))
            variants = [{"prompt": prompt} for prompt in choices.prompts_in(given["prompt"], self._n)]
        seeds = choices.seeds(given.get("seed"), self._n)
        return [given | variant | {"seed": seed} for variant in variants for seed in seeds]

    def take(self, index: int, result: Result) -> None:
        self._results[index], self._error = result, self._error or result.error

    @property
    def is_complete(self) -> bool:
        return len(self._results) == len(self.requests)

    def _choice(self, index: int) -> Json:
        result = self._results[index]
        [response] = choices.name_calls([result.response])
        choice, report = response["choices"][0] | {"index": index}, result.report
        assert report
        choices.add_bytes(choice.get("logprobs") or {})
        if choice["finish_reason"] == "tool_calls" and report.end_token is None:  # half a call
            choice["finish_reason"] = "length"
        if self._lists_ids:
            ending = [] if report.end_token is None else [report.end_token]
            choice |= {"prompt_token_ids": report.prompt_ids, "token_ids": [*report.ids, *ending]}
        return dict(choice, canonical=choices.verdict(report))

    def output(self) -> Json:
        line, error = self.line, self._error
        if error:
            code = "context_length_exceeded" if isinstance(error, PromptTooLong) else "invalid_request"
            cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            failure = {"code": code, "message": f"line {line.number}: {cause}", "line": line.number}
            return {"id": line.id, "custom_id": line.custom_id, "response": None, "error": failure}
        results = [self._results[index] for index in range(len(self.requests))]
        counts = [choices.Counts.of(each.response, each.report) for each in results if each.report]
        body = results[0].response | {
            "choices": list(map(self._choice, range(len(results)))),
            "usage": choices.usage([counts[at : at + self._n] for at in range(0, len(counts), self._n)]),
        }
        response = {"status_code": 200, "request_id": body["id"], "body": body}
        return {"id": line.id, "custom_id": line.custom_id, "response": response, "error": None}
