"""The one way from a request to its prompt."""

from collections.abc import Sequence
from dataclasses import replace

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._checking.tables import Tables
from canonical_llama._grammars.grammar import relaxations
from canonical_llama._native.host import Ids, Model
from canonical_llama._prompts import chat, infill, raw
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._requests.request import Chat, Editing, Gap, PromptTooLong, Refusal, Request


def _given(model: Model, request: Request, window: int) -> Prompt:
    source, tables = request.source, Tables.of(model)
    if isinstance(source, Editing):
        return infill.prompt_for(model, source, window, request.max_tokens)
    if isinstance(source, str):
        return Prompt(raw.of_text(model, source, window), was_text=True)
    if not isinstance(source, Gap):
        assert not isinstance(source, Chat)
        return Prompt(raw.admitted(tables, request.options, source))
    if not raw.can_fill_in(model):
        raise Refusal("this model cannot use a suffix: it has no fill-in-the-middle tokens", "suffix")
    raw.check_length(tables, source.suffix, window)
    if is_text := isinstance(source.prefix, str):
        raw.check_length(tables, source.prefix, window)
        prefix = raw.plain(model, source.prefix)
    else:
        prefix = raw.admitted(tables, request.options, source.prefix)
    prompt = raw.around_gap(model, prefix, raw.suffix_ids(model, source.suffix))
    return replace(prompt, was_text=prompt.was_text and is_text)


def relaxed_notes(grammar: LlamaGrammar | None) -> list[tuple[str, str]]:
    return [("schema_relaxed", detail) for detail in (relaxations(grammar) if grammar else ())]


def render(model: Model, request: Request, window: int, cached: Ids | Sequence[int] = ()) -> Prompt:
    """`window` is the size of the context. `cached` is its ids, which matter if they stand for images."""
    if isinstance(request.source, Chat):
        prompt = chat.prompt_for(model, request.source, request.grammar, window)
    else:
        prompt = replace(_given(model, request, window), grammar=request.grammar)
    ids, fixed = raw.checked(model, prompt.ids, cached)
    if len(ids) >= window:
        raise PromptTooLong(len(ids), window)
    relaxed = [note for grammar in (prompt.grammar, *prompt.tool_grammars) for note in relaxed_notes(grammar)]
    return replace(prompt, ids=ids, fixed=fixed, notes=prompt.notes + relaxed)
