"""Prompts that come as text or ids, with no template."""

from collections.abc import Sequence

from canonical_llama._checking.position import Position, shared_prefix
from canonical_llama._checking.tables import Tables
from canonical_llama._checking.vocabulary import canonicalize
from canonical_llama._native.compat import api
from canonical_llama._native.host import Ids, Model
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._requests.request import PromptTooLong
from canonical_llama._requests.settings import Options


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
    """Returns the valid ids, and how many leading ones are fixed because a cached image is among them."""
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


def opened(model: Model, ids: list[int]) -> list[int]:
    """Puts a BOS first, if the model needs one and it is not there."""
    bos = opening(model)
    return ids if ids[:1] == bos else bos + ids


def check_length(tables: Tables, text: str, window: int) -> None:
    """Refuses a text that cannot fit before it is tokenized, since megabytes would take minutes."""
    if len(text) > 16 * window and len(text) > window * (longest := max(map(len, tables.pieces))):
        raise PromptTooLong(f"over {len(text) // longest}", window)


def plain(model: Model, text: str) -> list[int]:
    return list(model.llm.tokenize(text.encode(), add_bos=False, special=False)) if text else []


def of_text(model: Model, text: str, window: int) -> list[int]:
    """As in llama-server, special tokens are parsed, and BOS and EOS are added if the file asks for them."""
    check_length(Tables.of(model), text, window)
    ids = opened(model, model.llm.tokenize(text.encode(), add_bos=False, special=True) if text else [])
    return [*ids, model.llm.token_eos()] if api.llama_vocab_get_add_eos(model.vocab) else ids


def can_fill_in(model: Model) -> bool:
    return bool(min(api.llama_vocab_fim_pre(model.vocab), api.llama_vocab_fim_suf(model.vocab)) >= 0)


def suffix_ids(model: Model, suffix: str) -> list[int]:
    """Tokenizes without the space that SentencePiece would add, since the suffix goes on from the gap."""
    lead = plain(model, "\n") if Tables.of(model).adds_space else []
    ids = plain(model, f"\n{suffix}" if lead else suffix)
    return ids[len(lead) :] if ids[: len(lead)] == lead else plain(model, suffix)


def around_gap(model: Model, prefix: list[int], suffix: list[int], before: Sequence[int] = ()) -> Prompt:
    """Makes a fill-in-the-middle prompt. If there is no token for the middle, the prefix comes last."""
    vocab = model.vocab
    prefix, suffix = [api.llama_vocab_fim_pre(vocab), *prefix], [api.llama_vocab_fim_suf(vocab), *suffix]
    middle, start = api.llama_vocab_fim_mid(vocab), [*opening(model), *before]
    if middle < 0:
        return Prompt(start + suffix + prefix, was_text=True)
    parts = suffix + prefix if model.llm.spm_infill else prefix + suffix
    return Prompt([*start, *parts, middle], ends_with_marker=True)
