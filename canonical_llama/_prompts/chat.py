"""The prompt of a chat."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from llama_cpp.llama_grammar import LlamaGrammar

from canonical_llama._checking.tables import Tables
from canonical_llama._grammars.grammar import Constraint, for_schema
from canonical_llama._native.host import Model
from canonical_llama._prompts import history, raw
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._prompts.template import Template
from canonical_llama._replies.calls import ARGUMENTS_ALONE, NAME_AND_ARGUMENTS, CallForm
from canonical_llama._replies.dialect import Dialect
from canonical_llama._replies.markers import first_tag
from canonical_llama._replies.probe import THINKING
from canonical_llama._replies.shape import ShapeBuilder, Stage
from canonical_llama._requests.request import Chat, Json, Refusal

INSTEAD_OF_AUTO = (
    "Name a tool in tool_choice, "
    "or use llama-server's parser with `canonical-llama run -- llama-server --jinja -m MODEL`"
)
_OPEN_END = "\u2e30"  # It marks the end of a continued message, and keeps a template from trimming it.
_BUDGETS = {"minimal": 256, "low": 1024, "medium": 4096}  # for templates that take no effort


def _template(model: Model, chat: Chat) -> Template:
    """A chat handler does not show its prompts, so a `Llama` that has one uses its file's template here."""
    template = Template.of(model, with_tools=bool(chat.tools)) or Template.named(model, "chat_template")
    if not template:
        raise ValueError("this Llama has a chat handler of its own, and its model has no chat template")
    return template


def _form(template: Template, chat: Chat) -> CallForm:
    if not chat.tools:
        return ARGUMENTS_ALONE  # It is never used, and a plain chat does not wait for calls to be learned.
    form, is_named = template.dialect.calls, isinstance(chat.tool_choice, dict)
    if is_named and not (form and template.dialect.renders_calls):
        return ARGUMENTS_ALONE
    if not form and chat.functions and not chat.must_call:
        raise Refusal(f"the form of this model's calls is not recognized here. {INSTEAD_OF_AUTO}", "tools")
    form = form or NAME_AND_ARGUMENTS  # A call that must be made needs no marker.
    return form if chat.parallel_calls and not is_named else form._replace(between=())


def _text(template: Template, chat: Chat, describes_tools: bool) -> tuple[str, Stage]:
    """Returns the prompt's text, and the stage of the reply at which that text ends."""
    dialect, shield = template.dialect, template.shield
    opener, closer = dialect.thought
    if chat.continues and (thought := history.open_thought(dialect, chat.messages[-1])) is not None:
        variables: Json = {**chat.variables, **THINKING[True], "add_generation_prompt": True}
        earlier = replace(chat, messages=chat.messages[:-1], variables=variables, continues=False)
        text, stage = _text(template, earlier, describes_tools)
        return (text if stage == "opened" else text + opener) + shield.over(thought), "thinking"
    described = list(chat.tools) if describes_tools else []
    messages = history.shown(dialect, shield, chat, described)
    variables = {"tool_choice": chat.tool_choice}
    if chat.tools and (dialect.shows_tools or not described):
        variables["tools"] = [] if described else chat.tools
    if chat.effort or chat.budget is not None:
        thinks = chat.effort != "none" and chat.budget != 0
        variables |= THINKING[thinks] | ({"reasoning_effort": chat.effort} if thinks and chat.effort else {})
    elif opener:  # As in llama-server, a model that can think does so unless it is told not to.
        variables["enable_thinking"] = True
    if chat.continues:
        messages[-1]["content"] += _OPEN_END
    text = template.write(messages, **shield.over(variables | dict(chat.variables)))
    if chat.continues:
        if _OPEN_END not in text:
            raise Refusal("this model's chat format cannot continue a message", "continue_final_message")
        return text.rpartition(_OPEN_END)[0], "answering"
    if not opener or (
        text.rstrip().endswith(first_tag(closer)) and first_tag(closer) != dialect.answer.closer
    ):
        return text, "thought"
    return text, "opened" if text.rstrip().endswith(opener.strip()) else "start"


def _best_text(template: Template, chat: Chat, needs_tools: bool) -> tuple[str, Stage]:
    """Renders the chat as it came, or else changes it more and more until the template takes it."""
    describes_tools = needs_tools and not template.dialect.shows_tools
    for change in (history.completed, history.alternating):
        with contextlib.suppress(Refusal):
            return _text(template, chat, describes_tools)
        chat = change(chat)
    with contextlib.suppress(Refusal):
        return _text(template, chat, describes_tools)
    return _text(template, chat, needs_tools)


def _closed(dialect: Dialect, text: str, stage: Stage) -> str:
    """Closes the prompt's thought. If none is open and the model needs one, an empty one is written."""
    opener, closer = dialect.thought
    if stage in ("opened", "thinking"):
        return text + closer
    is_optional = bool(dialect.answer.opener) or first_tag(opener) != opener.strip()
    return text + opener + closer if stage == "start" and not is_optional else text


def _ids(model: Model, template: Template, text: str, window: int) -> list[int]:
    raw.check_length(Tables.of(model), text, window)
    return raw.opened(model, template.shield.ids(model.llm.tokenize, text))


def _budget(template: Template, chat: Chat) -> int | None:
    if chat.effort == "none":
        return 0
    if chat.budget is None and "reasoning_effort" not in template.source:
        return _BUDGETS.get(chat.effort or "")
    return chat.budget


def _answer_at_once(
    model: Model, template: Template, chat: Chat, grammar: LlamaGrammar, window: int
) -> Prompt:
    """llama.cpp's grammars govern a whole reply, so it can have no thought or call."""
    if chat.functions:
        raise Refusal("a GBNF grammar cannot be combined with tools; give a schema", "grammar")
    dialect = template.dialect
    text, stage = _best_text(template, chat, needs_tools=False)
    if stage != "answering":
        text = (text if stage == "start" else _closed(dialect, text, stage)) + dialect.answer.opener
    return Prompt(_ids(model, template, text, window), True, grammar=grammar, stops=template.stops)


def prompt_for(model: Model, chat: Chat, grammar: LlamaGrammar | None, window: int) -> Prompt:
    template = _template(model, chat)
    dialect, form, budget = template.dialect, _form(template, chat), _budget(template, chat)
    answer = None if chat.must_call else grammar
    if answer is not None and not isinstance(answer, Constraint):
        return _answer_at_once(model, template, chat, answer, window)
    functions = {
        name: for_schema(form.ordered(each["parameters"]), "tools") for name, each in chat.functions.items()
    }
    text, stage = _best_text(template, chat, bool(functions) and form is not ARGUMENTS_ALONE)
    if budget == 0 and stage != "answering":
        text, stage = _closed(dialect, text, stage), "thought"
    prompt = Prompt(_ids(model, template, text, window), True, grammar=answer, stops=template.stops)
    if stage in ("thought", "answering") and not (chat.tools or dialect.answer.opener):
        return prompt
    matchers = {name: each.matcher for name, each in functions.items()}
    builder = ShapeBuilder(dialect, answer.matcher.clone() if answer else None, matchers, form, chat)
    return replace(prompt, shape=builder.shape(stage, budget), tool_grammars=[*functions.values()])


def chat_ids(model: Model, messages: Sequence[Json]) -> list[int]:
    """Returns the prompt's ids up to where the answer begins, which is after an empty thought."""
    template = _template(model, chat := Chat(messages, effort="none"))
    dialect, (text, stage) = template.dialect, _best_text(template, chat, needs_tools=False)
    if not (stage == "start" and dialect.has_thinking_switch):  # The switch has turned thinking off.
        text = _closed(dialect, text, stage)
    return _ids(model, template, text + dialect.answer.opener, 2**30)
