"""The prompt of a chat."""

from collections.abc import Sequence
from dataclasses import replace

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._checking.tables import Tables
from canonical_llama._grammars.grammar import Constraint, for_schema
from canonical_llama._native.host import Model
from canonical_llama._prompts import history, raw
from canonical_llama._prompts.dialect import NAME, THINKING, CallForm, first_tag
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._prompts.replies import Reply
from canonical_llama._prompts.template import Template
from canonical_llama._requests.request import Chat, Json, Refusal

_OPEN_END = "\u2e30"  # follows a message that is continued, which also keeps a template from trimming it
_BUDGETS = {"minimal": 256, "low": 1024, "medium": 4096}  # where the template knows nothing of effort
# A call that must be made needs no marker by which to recognize it.
_ARGUMENTS_ALONE = CallForm(("",), None, ("",))
_NAME_AND_ARGUMENTS = CallForm((f'{{"name": "{NAME}", "arguments": ',), None, ("}",))


def _template(model: Model, chat: Chat) -> Template:
    if not (template := Template.of(model, with_tools=bool(chat.tools))):
        raise ValueError("this Llama has a chat handler of its own, which does not give its prompt; give ids")
    return template


def _form(template: Template, chat: Chat) -> CallForm:
    form, is_named = template.dialect.calls, isinstance(chat.tool_choice, dict)
    if is_named and not (form and template.dialect.renders_calls):
        return _ARGUMENTS_ALONE
    if not form and chat.functions and not chat.must_call:
        message = (
            "this model writes its calls in a form that is not recognized here. Name a tool in tool_choice, "
            "or use llama-server's parser with `canonical-llama run -- llama-server --jinja -m MODEL`"
        )
        raise Refusal(message, "tools")
    form = form or _NAME_AND_ARGUMENTS
    return form if chat.parallel_calls and not is_named else form._replace(between=None)


def _text(template: Template, chat: Chat, describes_tools: bool) -> tuple[str, str]:
    """And the stage of the reply at which it ends."""
    dialect, shield = template.dialect, template.shield
    described = list(chat.tools) if describes_tools and not dialect.shows_tools else []
    messages = history.shown(dialect, shield, list(chat.messages), described)
    variables: Json = {"tool_choice": chat.tool_choice}
    variables |= {"tools": chat.tools} if chat.tools and not described else {}
    if chat.effort or chat.budget is not None:
        thinks = chat.effort != "none" and chat.budget != 0
        variables |= THINKING[thinks] | ({"reasoning_effort": chat.effort} if thinks and chat.effort else {})
    if chat.continues:
        messages[-1]["content"] += _OPEN_END
    text = template.write(messages, **shield.over(variables | dict(chat.variables)))
    if chat.continues:
        if _OPEN_END not in text:
            raise Refusal("this model's chat format cannot continue a message", "continue_final_message")
        return text.rpartition(_OPEN_END)[0], "answering"
    opener, closer = dialect.thought or ("", "")
    if not opener or (text.rstrip().endswith(first_tag(closer)) and first_tag(closer) != dialect.answer[1]):
        return text, "thought"
    return text, "thinking" if text.rstrip().endswith(opener.strip()) else "start"


def _closed(template: Template, text: str, stage: str) -> str:
    opener, closer = template.dialect.thought or ("", "")
    if stage == "thinking":
        return text + closer
    is_optional = bool(template.dialect.answer[0]) or first_tag(opener) != opener.strip()
    return text + opener + closer if stage == "start" and not is_optional else text


def _ids(model: Model, template: Template, text: str, window: int) -> list[int]:
    raw.check_length(Tables.of(model), text, window)
    return raw.opened(model, template.shield.ids(model.llm.tokenize, text))


def prompt_for(model: Model, chat: Chat, grammar: LlamaGrammar | None, window: int) -> Prompt:
    template = _template(model, chat)
    dialect, form = template.dialect, _form(template, chat)
    functions = {name: for_schema(each["parameters"], "tools") for name, each in chat.functions.items()}
    grammar = None if chat.must_call else grammar
    text, stage = _text(template, chat, bool(functions) and form is not _ARGUMENTS_ALONE)
    budget = 0 if chat.effort == "none" else chat.budget
    if budget is None and "reasoning_effort" not in template.source:
        budget = _BUDGETS.get(chat.effort or "")
    if grammar and not isinstance(grammar, Constraint):  # llama.cpp's grammars govern a whole reply
        if functions:
            raise Refusal("a GBNF grammar cannot be combined with tools; give a schema", "grammar")
        text = _answer_begun(template, text, stage)
        return Prompt(_ids(model, template, text, window), True, grammar=grammar, stops=template.stops)
    if budget == 0 and stage in ("start", "thinking"):
        text, stage = _closed(template, text, stage), "thought"
    answer = grammar if isinstance(grammar, Constraint) else None
    prompt = Prompt(_ids(model, template, text, window), True, grammar=answer, stops=template.stops)
    if not (functions or stage in ("start", "thinking") or dialect.answer[0]):
        return prompt
    matchers = {name: each.matcher for name, each in functions.items()}
    shape = Reply(template, answer.matcher if answer else None, matchers, form, chat.must_call).shape(
        stage, budget
    )
    if not (answer or functions or (budget is not None and dialect.thought)):
        return replace(prompt, shape=shape)  # it only takes the reply apart
    relaxed = tuple(text for each in (answer, *functions.values()) if each for text in each.relaxed)
    whole = Constraint(shape, relaxed, answer.objection) if answer else Constraint(shape, relaxed)
    return replace(prompt, shape=shape, grammar=whole)


def _answer_begun(template: Template, text: str, stage: str) -> str:
    text = _closed(template, text, stage) if stage == "thinking" else text
    return text if stage == "answering" else text + template.dialect.answer[0]


def chat_ids(model: Model, messages: Sequence[Json]) -> list[int]:
    """Up to where the answer begins, so after any thought."""
    template = _template(model, chat := Chat(messages, effort="none"))
    return _ids(model, template, _answer_begun(template, *_text(template, chat, False)), 2**30)
