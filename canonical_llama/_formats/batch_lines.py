"""The lines of OpenAI's batch input, and the lines that answer them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from canonical_llama._files import MAX_LINE
from canonical_llama._formats.bodies import Body, ChatBody, CompletionBody
from canonical_llama._formats.messages import validated
from canonical_llama._formats.responses import ResponsesBody
from canonical_llama._requests.request import Json, PromptTooLong

ID_PREFIX = "batch_req_cl_"

# Each route's body, and the field that it needs. A line without a url goes by that field.
_ROUTES: dict[str, tuple[type[Body], str]] = {
    "/v1/chat/completions": (ChatBody, "messages"),
    "/v1/responses": (ResponsesBody, "input"),
    "/v1/completions": (CompletionBody, "prompt"),
}


@dataclass
class BatchLine:
    number: int
    # These are hashes of the line, by which a later run recognizes its reply. The first is the one we write.
    # The second depends on the order of the keys, and is found in output files of format 1.
    ids: tuple[str, ...] = ()
    custom_id: Any = None
    record: Any = None
    problem: str | None = None

    def body(self) -> Body:
        if self.problem:
            raise ValueError(self.problem)
        record, body = self.record, self.record.get("body")
        if not isinstance(body, dict):
            raise ValueError("it needs a body, which is an object")
        if record.get("method", "POST") != "POST":
            raise ValueError("its method must be POST")
        implied = next((url for url, (_, needed) in _ROUTES.items() if needed in body), "/v1/completions")
        if (url := str(record.get("url", implied))) not in _ROUTES:
            raise ValueError(f"its url must be {' or '.join(_ROUTES)}")
        kind, needed = _ROUTES[url]
        if body.get(needed) in (None, []):
            raise ValueError(f"its body needs {needed}")
        if body.get("stream"):
            raise ValueError("a request in a batch cannot be streamed")
        return validated(kind, body)

    def answered(self, reply: Json, run: Json) -> Json:
        response = {"status_code": 200, "request_id": reply["id"], "body": reply, "run": run}
        return {"id": self.ids[0], "custom_id": self.custom_id, "response": response, "error": None}

    def failed(self, error: Exception) -> Json:
        code = "context_length_exceeded" if isinstance(error, PromptTooLong) else "invalid_request"
        cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        failure = {"code": code, "message": f"line {self.number}: {cause}", "line": self.number}
        return {"id": self.ids[0], "custom_id": self.custom_id, "response": None, "error": failure}


def read(raw_lines: Iterable[bytes | None]) -> Iterator[BatchLine]:
    first_lines: dict[str | int, int] = {}
    repeats: Counter[tuple[int, bytes]] = Counter()
    split = (each for raw in raw_lines for each in (raw.splitlines() if raw else [None]))  # at bare CRs too
    for number, raw in enumerate(split, 1):
        content = (raw or b"").removeprefix(b"\xef\xbb\xbf").strip()
        if raw is not None and not content:
            continue
        if not repeats and content.startswith(b"["):
            problem = "the input is a JSON array, and must have one request on each line"
            raise ValueError(f"{problem}; `jq -c '.[]'` converts it")
        line, forms = BatchLine(number), [content, content]
        try:
            if raw is None:
                raise ValueError(f"it is longer than {MAX_LINE >> 20} MiB")
            line.record = json.loads(content)
            forms = [json.dumps(line.record, sort_keys=is_sorted).encode() for is_sorted in (True, False)]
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
        repeats.update(digests := list(enumerate(hashlib.sha256(form).digest()[:12] for form in forms)))
        line.ids = tuple(f"{ID_PREFIX}{digest[1].hex()}_{repeats[digest]}" for digest in digests)
        yield line
