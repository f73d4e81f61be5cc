"""What is asked of the model for one choice of a reply."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._requests.settings import Options, Sampling

Json = dict[str, Any]
Stop = str | Iterable[str] | None


class Refusal(ValueError):
    """The request cannot be honoured, because of `field`."""

    def __init__(self, message: str, field: str | None = None, code: str | None = None, status: int = 400):
        super().__init__(message)
        self.field, self.code, self.status = field, code, status


class PromptTooLong(ValueError):
    def __init__(self, count: int | str, window: int) -> None:
        # These are llama-cpp-python's words.
        super().__init__(f"Requested tokens ({count}) exceed context window of {window}")
        self.count, self.window = count, window


@dataclass(frozen=True)
class Chat:
    """Messages and tools are in OpenAI's form, as templates expect them."""

    messages: Sequence[Json]
    tools: Sequence[Json] = ()
    tool_choice: str | Json | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)  # for the template
    continues: bool = False  # whether the last message is left open
    parallel_calls: bool = True
    effort: str | None = None  # of thinking
    budget: int | None = None  # tokens that a thought may take

    @property
    def functions(self) -> dict[str, Json]:
        """Those that the model may call."""
        listed = {tool["function"]["name"]: tool["function"] for tool in self.tools}
        if isinstance(self.tool_choice, dict):
            name = self.tool_choice["function"]["name"]
            return {name: listed[name]} if name in listed else {}
        return {} if self.tool_choice == "none" else listed

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in (None, "none", "auto")


@dataclass(frozen=True)
class Gap:
    """A place to fill in."""

    prefix: str | Sequence[int]
    suffix: str


@dataclass(frozen=True)
class Editing:
    """A gap at an editor's cursor. What does not fit the context is left out."""

    prefix: str
    suffix: str
    files: Sequence[tuple[str, str]]  # names and texts, the newest last


@dataclass(frozen=True)
class Request:
    source: str | Sequence[int] | Chat | Gap | Editing
    options: Options = field(default_factory=Options)
    sampling: Sampling = field(default_factory=Sampling)
    grammar: LlamaGrammar | None = None
    max_tokens: int | None = None  # 0 only reads the prompt
    stop: Stop = None
    stop_ids: Collection[int] = ()
    seed: int | None = None
    logprobs: int | None = None  # how many rivals to list
    echo: bool = False
    stream: bool = False
    least_indent: int = 0  # a line that is indented less ends the text
    most_seconds: float = 0  # after so long, a line's end ends the text
    prediction: str | None = None  # a text that the reply is expected to resemble, such as the file to edit
    is_withdrawn: Callable[[], bool] = bool  # asked between passes, where a request has the context to itself


def stop_strings(stop: Stop) -> list[bytes]:
    return [str.encode(text) for text in ([stop] if isinstance(stop, str) else stop or ()) if text]
