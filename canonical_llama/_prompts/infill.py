"""The prompt of `/infill`: what stands around the cursor, and other files, cut down to fit the context."""

from dataclasses import replace
from functools import partial

from canonical_llama._native.compat import api
from canonical_llama._native.host import Model
from canonical_llama._prompts import raw
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._requests.request import Editing

_SUFFIX_IGNORED = "this model has no fill-in-the-middle tokens, so it saw the prefix alone"
_STRIDE = 64  # So many tokens are dropped at a time, so that most keystrokes leave the cached start alone.
_MARKERS = 16  # tokens that are kept free for the markers and the current file's name
_MOST_CHARACTERS = 16  # for each token of room. Text beyond that could not fit, and is not tokenized.


def _ending(ids: list[int], room: int) -> list[int]:
    stride = max(min(_STRIDE, room // 2), 1)
    return ids[-(-max(len(ids) - room, 0) // stride) * stride :]


def prompt_for(model: Model, editing: Editing, window: int, max_tokens: int | None) -> Prompt:
    room = max(window - _MARKERS - min(max_tokens or window, window // 4), 1)
    most, tokens = room * _MOST_CHARACTERS, partial(raw.plain, model)
    fills_in = bool(editing.suffix) and raw.can_fill_in(model)
    separator = api.llama_vocab_fim_sep(model.vocab) if fills_in else -1
    whole_suffix = raw.suffix_ids(model, editing.suffix[:most]) if fills_in else []
    suffix, prefix = whole_suffix[: room // 4], editing.prefix[-most:]
    room -= len(suffix)
    whole_prefix = tokens(prefix)

    def tokens_of(file: tuple[str, str]) -> list[int]:
        name, text = file[0][:most], file[1][:most]
        return [separator, *tokens(f"{name}\n{text}")] if separator >= 0 else tokens(f"{text}\n\n")

    kept, left = 0, room - len(whole_prefix)
    for file in reversed(editing.files):
        if (left := left - len(tokens_of(file))) < 0:
            break
        kept += 1
    extra = editing.files[len(editing.files) - kept :]
    truncated = len(suffix) < len(whole_suffix) or len(whole_prefix) > room or kept < len(editing.files)
    plain = "".join(f"{text[:most]}\n\n" for _, text in extra)
    if not fills_in:
        ids = raw.opening(model) + _ending(tokens(plain + prefix) if plain else whole_prefix, room)
        notes = [("suffix_ignored", _SUFFIX_IGNORED)] if editing.suffix else []
        return Prompt(ids, was_text=True, is_truncated=truncated, notes=notes)
    before = tokens(plain)
    if separator >= 0:  # the form that Qwen's and StarCoder's repositories were trained in
        repository = api.llama_vocab_fim_rep(model.vocab)
        before = [repository, *tokens("myproject\n")] if repository >= 0 else []
        before += [token for file in [*extra, ("filename", "")] for token in tokens_of(file)]
    return replace(raw.around_gap(model, _ending(whole_prefix, room), suffix, before), is_truncated=truncated)
