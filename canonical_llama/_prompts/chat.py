"""The prompt of a chat."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._checking.tables import Tables
from canonical_llama._grammars.grammar import Constraint, for_schema
from canonical_llama._native.host import Model
from canonical_llama._prompts import history, raw
from canonical_llama._prompts.dialect import NAME_AND_ARGUMENTS, THINKING, CallForm, Dialect, first_tag
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._prompts.replies import Reply, Stage
from canonical_llama._prompts.template import Template
from canonical_llama._requests.request import Chat, Json, Refusal

INSTEAD_OF_AUTO = (
    "Name a tool in tool_choice, "
    "or use llama-server's parser with `canonical-llama run -- llama-server --jinja -m MODEL`"
)
_OPEN_END = "\u2e30"  # follows a message that is continued, which also keeps a template from trimming it
_BUDGETS = {"minimal": 256, "low": 1024, "medium": 4096}  # where the template knows nothing of effort
_ARGUMENTS_ALONE = CallForm(("",), (), ("",))


def _template(model: Model, chat: Chat) -> Template:
    """Beside a handler, which keeps its prompts to itself, the file's own template serves."""
    template = Template.of(model, with_tools=bool(chat.tools)) or Template.named(model, "chat_template")
    if not template:
        raise ValueError("this Llama has a chat handler of its own, and its model has no chat template")
    return template


def _form(template: Template, chat: Chat) -> CallForm:
    form, is_named = template.dialect.calls, isinstance(chat.tool_choice, dict)
    if is_named and not (form and template.dialect.renders_calls):
        return _ARGUMENTS_ALONE
    if not form and chat.functions and not chat.must_call:
        raise Refusal(f"the form of this model's calls is not recognized here. {INSTEAD_OF_AUTO}", "tools")
    form = form or NAME_AND_ARGUMENTS  # a call that must be made needs no marker
    return form if chat.parallel_calls and not is_named else form._replace(between=())


def _text(template: Template, chat: Chat, describes_tools: bool) -> tuple[str, Stage]:
    """And the stage of the reply at which it ends."""
    dialect, shield = template.dialect, template.shield
    opener, closer = dialect.thought or ("", "")
    if chat.continues and (thought := history.open_thought(dialect, chat.messages[-1])) is not None:
        variables: Json = {**chat.variables, **THINKING[True], "add_generation_prompt": True}
        earlier = replace(chat, messages=chat.messages[:-1], variables=variables, continues=False)
        text, stage = _text(template, earlier, describes_tools)
        return text + opener * (stage != "opened") + shield.over(thought), "thinking"
    described = list(chat.tools) if describes_tools else []
    messages = history.shown(dialect, shield, list(chat.messages), described)
    variables = {"tool_choice": chat.tool_choice}
    if chat.tools and (dialect.shows_tools or not described):
        variables["tools"] = [] if described else chat.tools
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
    if not opener or (text.rstrip().endswith(first_tag(closer)) and first_tag(closer) != dialect.answer[1]):
        return text, "thought"
    return text, "opened" if text.rstrip().endswith(opener.strip()) else "start"


def _best_text(template: Template, chat: Chat, needs_tools: bool) -> tuple[str, Stage]:
    """The chat as it came, or else completed, or else with its tools in our words."""
    describes_tools = needs_tools and not template.dialect.shows_tools
    with contextlib.suppress(Refusal):
        return _text(template, chat, describes_tools)
    with contextlib.suppress(Refusal):
        return _text(template, history.completed(chat), describes_tools)
    return _text(template, history.completed(chat), needs_tools)


def _closed(dialect: Dialect, text: str, stage: Stage) -> str:
    """With any thought behind it. An empty one is written, unless the reply's own markers can pass it by."""
    opener, closer = dialect.thought or ("", "")
    if stage in ("opened", "thinking"):
        return text + closer
    is_optional = bool(dialect.answer[0]) or first_tag(opener) != opener.strip()
    return text + opener + closer if stage == "start" and not is_optional else text


def _ids(model: Model, template: Template, text: str, window: int) -> list[int]:
    raw.check_length(Tables.of(model), text, window)
    return raw.opened(model, template.shield.ids(model.llm.tokenize, text))


def prompt_for(model: Model, chat: Chat, grammar: LlamaGrammar | None, window: int) -> Prompt:
    template = _template(model, chat)
    dialect, form = template.dialect, _form(template, chat)
    functions = {name: for_schema(each["parameters"], "tools") for name, each in chat.functions.items()}
    grammar = None if chat.must_call else grammar
    text, stage = _best_text(template, chat, bool(functions) and form is not _ARGUMENTS_ALONE)
    budget = 0 if chat.effort == "none" else chat.budget
    if budget is None and "reasoning_effort" not in template.source:
        budget = _BUDGETS.get(chat.effort or "")
    if grammar and not isinstance(grammar, Constraint):  # llama.cpp's grammars govern a whole reply
        if functions:
            raise Refusal("a GBNF grammar cannot be combined with tools; give a schema", "grammar")
        if stage != "answering":
            text = (text if stage == "start" else _closed(dialect, text, stage)) + dialect.answer[0]
        return Prompt(_ids(model, template, text, window), True, grammar=grammar, stops=template.stops)
    if budget == 0 and stage != "answering":
        text, stage = _closed(dialect, text, stage), "thought"
    answer = grammar if isinstance(grammar, Constraint) else None
    prompt = Prompt(_ids(model, template, text, window), True, grammar=answer, stops=template.stops)
    if stage in ("thought", "answering") and not (chat.tools or dialect.answer[0]):
        return prompt
    matchers = {name: each.matcher for name, each in functions.items()}
    reply = Reply(template, answer.matcher if answer else None, matchers, form, chat)
    shape = reply.shape(stage, budget)
    if not (answer or chat.tools or (budget is not None and dialect.thought)):
        return replace(prompt, shape=shape)  # it only takes the reply apart
    relaxed = tuple(text for each in (answer, *functions.values()) if each for text in each.relaxed)
    whole = Constraint(shape, relaxed, answer.objection) if answer else Constraint(shape, relaxed)
    return replace(prompt, shape=shape, grammar=whole)


def chat_ids(model: Model, messages: Sequence[Json]) -> list[int]:
    """Up to where the answer begins, so after any thought."""
    template = _template(model, chat := Chat(messages, effort="none"))
    dialect, (text, stage) = template.dialect, _best_text(template, chat, False)
    if not (stage == "start" and dialect.has_switch):  # which has turned thinking off
        text = _closed(dialect, text, stage)
    return _ids(model, template, text + dialect.answer[0], 2**30)
