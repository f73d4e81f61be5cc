"""What `serve` and `batch` ask of the writer of a reply, in any format."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from canonical_llama._generation.output import Output
from canonical_llama._requests.request import Json


class ReplyWriter(Protocol):
    def whole(self, outputs: Sequence[Output]) -> Json | list[Json]:
        """Returns the reply that is not streamed, from the output of each choice."""

    def chunks(self, index: int, output: Output) -> Iterable[Json]:
        """Returns what a stream sends for the next part of one choice."""

    def last_chunks(self) -> Iterable[Json]:
        """Returns what a stream sends once all its choices have ended."""
        return ()

    def error_chunks(self, error: Json) -> Iterable[Json]:
        """Returns what a stream sends if it fails after it has begun. `error` is OpenAI's error object."""
        return [{"error": error}]
