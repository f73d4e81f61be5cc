"""The prompt of `/infill`: what stands around the cursor, and other files, cut down to fit the context."""

from canonical_llama._generation import prompts
from canonical_llama._generation.prompts import Prompt
from canonical_llama._native.compat import api
from canonical_llama._server.bodies import Chunk, InfillRequest
from canonical_llama._server.choice import Choice

_STRIDE = 64  # tokens are dropped so many at a time, so that most keystrokes leave the cached start alone
_MARKERS = 16  # room for them, and for the current file's name
_MOST_CHARACTERS = 16  # a token; text beyond that could not fit, and is not tokenized


def _ending(ids: list[int], room: int) -> list[int]:
    stride = max(min(_STRIDE, room // 2), 1)
    return ids[-(-max(len(ids) - room, 0) // stride) * stride :]


def prompt_for(choice: Choice, body: InfillRequest) -> tuple[Prompt, bool]:
    """And whether anything was left out."""
    model, window = choice.model, choice.loaded.cache.capacity
    room = max(window - _MARKERS - min(body.n_predict if body.n_predict > 0 else window, window // 4), 1)
    most = room * _MOST_CHARACTERS

    def tokens(text: str) -> list[int]:
        ids: list[int] = model.llm.tokenize(text.encode(), add_bos=False, special=False) if text else []
        return ids

    fills_in = bool(body.input_suffix) and prompts.can_fill_in(model)
    separator = api.llama_vocab_fim_sep(model.vocab) if fills_in else -1
    whole_suffix = prompts.suffix_ids(model, model.llm.tokenize, body.input_suffix[:most]) if fills_in else []
    suffix, prefix = whole_suffix[: room // 4], (body.input_prefix + body.prompt)[-most:]
    room -= len(suffix)
    whole_prefix = tokens(prefix)

    def tokens_of(chunk: Chunk) -> list[int]:
        text = chunk.text[:most]
        return (
            [separator, *tokens(f"{chunk.filename[:most]}\n{text}")]
            if separator >= 0
            else tokens(f"{text}\n\n")
        )

    kept, left = 0, room - len(whole_prefix)
    for chunk in reversed(body.input_extra):  # the newest come last
        if (left := left - len(tokens_of(chunk))) < 0:
            break
        kept += 1
    extra = body.input_extra[len(body.input_extra) - kept :]
    truncated = len(suffix) < len(whole_suffix) or len(whole_prefix) > room or kept < len(body.input_extra)
    plain = "".join(f"{chunk.text[:most]}\n\n" for chunk in extra)
    if not fills_in:
        ids = prompts.opening(model) + _ending(tokens(plain + prefix) if plain else whole_prefix, room)
        notes = [prompts.SUFFIX_IGNORED] if body.input_suffix else []
        return Prompt(prompts.checked(model, ids)[0], was_text=True, notes=notes), truncated
    before = tokens(plain)
    if separator >= 0:  # the form that Qwen's and StarCoder's repositories were trained in
        repository = api.llama_vocab_fim_rep(model.vocab)
        before = [repository, *tokens("myproject\n")] if repository >= 0 else []
        before += [
            *(token for chunk in extra for token in tokens_of(chunk)),
            separator,
            *tokens("filename\n"),
        ]
    return prompts.around_gap(model, _ending(whole_prefix, room), suffix, before), truncated
