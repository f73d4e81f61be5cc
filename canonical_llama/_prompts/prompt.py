"""A rendered request."""

from dataclasses import dataclass, field

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._replies.walk import ReplyShape


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    was_text: bool = False  # whether it ends in the caller's text, which may then be healed
    fixed: int = 0  # leading ids that hold images
    ends_with_marker: bool = False  # whether it ends in a fill-in-the-middle token
    is_truncated: bool = False
    grammar: LlamaGrammar | None = None  # of the answer
    tool_grammars: list[LlamaGrammar] = field(default_factory=list)  # for arguments, also in `shape`
    shape: ReplyShape | None = None  # None if the reply can have no thought or call
    stops: list[bytes] = field(default_factory=list)  # the chat format's own
    notes: list[tuple[str, str]] = field(default_factory=list)  # exceptions, as kind and detail
