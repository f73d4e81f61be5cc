"""A llama-server on loopback, and what is measured with it."""

import contextlib
import http.client
import itertools
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common.prompts import SYLLABLES

PATIENCE = 600  # seconds
UNTRUNCATED = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


def through_run(*options: object) -> list[str]:
    return [sys.executable, "-m", "canonical_llama", "run", *map(str, options), "--"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log_path: Path

    def log(self) -> str:
        return self.log_path.read_text(encoding="utf-8", errors="replace")

    def said(self) -> list[str]:
        """The preloaded library's lines."""
        return [
            line.split("canonical-llama: ")[1]
            for line in self.log().splitlines()
            if "canonical-llama: " in line
        ]

    @contextlib.contextmanager
    def request(self, route: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as link:
            if body is None:
                link.request("GET", route)
            else:
                link.request("POST", route, json.dumps(body), {"Content-Type": "application/json"})
            with link.getresponse() as response:
                yield response

    @contextlib.contextmanager
    def _accepted(self, route: str, body: object) -> Iterator[http.client.HTTPResponse]:
        with self.request(route, body) as response:
            if response.status != 200:
                raise RuntimeError(f"{route} answered {response.status}: {response.read()!r}")
            yield response

    def post(self, route: str, **body: object) -> Any:
        with self._accepted(route, body) as response:
            return json.load(response)

    def stream(self, route: str, **body: object) -> Iterator[Any]:
        with self._accepted(route, {**body, "stream": True}) as response:
            yield from (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))

    def encode(self, text: str) -> list[int]:
        return list(self.post("/tokenize", content=text)["tokens"])

    def is_canonical(self, ids: list[int]) -> bool:
        """By the server's own tokenizer, but for a last character or run of spaces that a limit has cut."""
        for end in range(len(ids), max(len(ids) - 4, 0), -1):
            text = self.post("/detokenize", tokens=ids[:end])["content"]
            if not text.endswith("\ufffd"):
                break
        if self.encode(text) == ids[:end]:
            return True
        return text[-1:].isspace() and self.encode(text + "a")[:end] == ids[:end]

    def continuation(self, prompt: str, **settings: object) -> list[int]:
        """The ids of prompt and output."""
        ids = self.encode(prompt)
        return ids + list(self.post("/completion", prompt=ids, return_tokens=True, **settings)["tokens"])

    def evaluated_again(self, questions: Sequence[str], seed: int) -> Iterator[tuple[int, int, bool]]:
        """For each later turn of a chat: the cached tokens that it evaluated again, how many the reply
        before it had cached, and whether the length limit cut that reply."""
        messages, before = [], None
        for turn, question in enumerate(questions):
            messages.append({"role": "user", "content": question})
            length = 32 if turn + 1 < len(questions) else 1
            reply = self.post(
                "/v1/chat/completions",
                messages=messages,
                max_tokens=length,
                seed=10 * seed + turn,
                **UNTRUNCATED,
            )
            if before:
                reused = reply["usage"]["prompt_tokens"] - reply["timings"]["prompt_n"]
                usage = before["usage"]  # its last token was never evaluated
                cut = before["choices"][0]["finish_reason"] == "length"
                yield max(usage["total_tokens"] - 1 - reused, 0), usage["completion_tokens"] - 1, cut
            messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
            before = reply

    def names_copied(self, count: int) -> int:
        """How many made-up names the model writes back in lower case."""
        triples = list(itertools.permutations(SYLLABLES, 3))
        names = ["".join(triples[at * 1237 % len(triples)][: 2 + at % 2]) for at in range(count)]
        examples = "".join(
            f"UPPER: {word.upper()}\nlower: {word}\n" for word in ("hello", "window", "tarvok")
        )
        settings = {"temperature": 0, "n_predict": 10, "stop": ["\n"]}
        return sum(
            self.post("/completion", prompt=f"{examples}UPPER: {name.upper()}\nlower:", **settings)["content"]
            == f" {name}"
            for name in names
        )

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(
                f"llama-server ended with status {self.process.returncode}:\n{self.log()[-4000:]}"
            )
        with contextlib.suppress(ConnectionError), self.request("/health") as response:
            return response.status != 503  # while it loads its model
        return False


@contextlib.contextmanager
def running(command: Sequence[object], **settings: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def serving(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    port, deadline = free_port(), time.monotonic() + PATIENCE
    command = [*command, "--host", "127.0.0.1", "--port", port]
    with (
        tempfile.NamedTemporaryFile() as log,
        running(command, stdout=log, stderr=log, env=environment) as process,
    ):
        server = Server(process, port, Path(log.name))
        while not server.is_ready():
            if time.monotonic() > deadline:
                raise TimeoutError(f"llama-server did not start:\n{server.log()[-4000:]}")
            time.sleep(0.05)
        yield server
