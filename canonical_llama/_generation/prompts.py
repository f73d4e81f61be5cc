"""From what a caller gives to the ids that the model reads."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from canonical_llama._checking.position import Position, shared_prefix
from canonical_llama._checking.tables import Tables
from canonical_llama._checking.vocabulary import canonicalize
from canonical_llama._generation.settings import Options
from canonical_llama._native.compat import api
from canonical_llama._native.host import Ids, Model

Tokenize = Callable[..., list[int]]


class PromptTooLong(ValueError):
    def __init__(self, count: int | str, window: int) -> None:
        super().__init__(f"Requested tokens ({count}) exceed context window of {window}")  # the host's words
        self.count, self.window = count, window


@dataclass
class Prompt:
    ids: list[int]
    was_text: bool  # and ends with it, so that healing is expected
    fixed: int = 0  # leading ids that hold images
    ends_with_marker: bool = False  # of a gap to fill in
    notes: list[tuple[str, str]] = field(default_factory=list)  # exceptions, as kind and detail


def admitted(tables: Tables, options: Options, ids: Sequence[int], earlier: Sequence[int] = ()) -> list[int]:
    """Apply the `prompts` policy to ids that the caller supplied."""
    if options.prompts == "keep":
        return list(ids)
    checked, position = tables.ids(ids), Position(tables, options.flags)
    position.feed(earlier)
    if options.prompts == "canonicalize":
        return canonicalize(position, checked)
    viable = position.follow(checked)
    if viable < len(checked) or not position.can_end():
        raise ValueError(f"the prompt's ids are not canonical, at index {min(viable, len(checked) - 1)}")
    return checked


def checked(model: Model, ids: list[int], cached: Ids | Sequence[int] = ()) -> tuple[list[int], int]:
    """The prompt, and its length up to the last id that only an image position in the cache can hold."""
    tables = Tables.of(model)
    if not ids and model.llm.token_bos() < 0:
        raise ValueError("the prompt is empty, and this model has no BOS token to start from")
    ids = ids or [model.llm.token_bos()]
    shared = 0 if min(ids) >= 0 and max(ids) < tables.size else shared_prefix(cached, ids)
    fixed = 1 + max((at for at in range(shared) if not 0 <= ids[at] < tables.size), default=-1)
    return ids[:shared] + tables.ids(ids[shared:]), fixed


def opening(model: Model) -> list[int]:
    bos = model.llm.token_bos()
    return [bos] if api.llama_vocab_get_add_bos(model.vocab) and bos >= 0 else []


def of_text(model: Model, tokenize: Tokenize, text: str) -> list[int]:
    """As the host's completions have it."""
    separator = api.llama_vocab_sep(model.vocab)
    closing = (
        [separator] if separator >= 0 else [model.llm.token_eos()] * api.llama_vocab_get_add_eos(model.vocab)
    )
    ids = opening(model) + (tokenize(text.encode(), add_bos=False, special=True) if text else []) + closing
    if ids[:2] == [model.llm.token_bos()] * 2:
        message = "Detected duplicate leading BOS in prompt, which will likely make the reply worse"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return ids


def can_fill_in(model: Model) -> bool:
    return bool(min(api.llama_vocab_fim_pre(model.vocab), api.llama_vocab_fim_suf(model.vocab)) >= 0)


SUFFIX_IGNORED = ("suffix_ignored", "this model has no fill-in-the-middle tokens, so it saw the prefix alone")


def suffix_ids(model: Model, tokenize: Tokenize, suffix: str) -> list[int]:
    """Without the space that SentencePiece would add, since the suffix goes on from the gap."""
    if not Tables.of(model).adds_space:
        return tokenize(suffix.encode(), add_bos=False, special=False)
    lead = tokenize(b"\n", add_bos=False, special=False)
    ids = tokenize(b"\n" + suffix.encode(), add_bos=False, special=False)
    return ids[len(lead) :] if ids[: len(lead)] == lead else tokenize(suffix.encode(), False, False)


def around_gap(model: Model, prefix: list[int], suffix: list[int], before: Sequence[int] = ()) -> Prompt:
    """In the vocabulary's own markers. Where it has none for the middle, the prefix comes last."""
    vocab = model.vocab
    prefix, suffix = [api.llama_vocab_fim_pre(vocab), *prefix], [api.llama_vocab_fim_suf(vocab), *suffix]
    middle, start = api.llama_vocab_fim_mid(vocab), [*opening(model), *before]
    if middle < 0:
        return Prompt(start + suffix + prefix, was_text=True)
    parts = suffix + prefix if model.llm.spm_infill else prefix + suffix
    return Prompt([*start, *parts, middle], was_text=False, ends_with_marker=True)
