"""A rendered request."""

from dataclasses import dataclass, field

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._prompts.shape import Shape


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    was_text: bool = False  # and ends with it, so that healing is expected
    fixed: int = 0  # leading ids that hold images
    ends_with_marker: bool = False  # of a gap to fill in
    is_truncated: bool = False
    grammar: LlamaGrammar | None = None
    shape: Shape | None = None  # by which the reply is taken apart
    stops: list[bytes] = field(default_factory=list)  # the chat format's own
    notes: list[tuple[str, str]] = field(default_factory=list)  # exceptions, as kind and detail
