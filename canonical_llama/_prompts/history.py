"""Puts a chat's messages, thoughts and tools into the form that its template can show."""

import contextlib
import copy
import json
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import groupby

from pydantic_core import from_json

from canonical_llama._prompts.shield import Shield
from canonical_llama._replies.calls import NAME_AND_ARGUMENTS
from canonical_llama._replies.dialect import Dialect
from canonical_llama._replies.markers import first_tag
from canonical_llama._replies.probe import Arguments
from canonical_llama._requests.request import Chat, Json, Refusal

TEXT_ONLY = "this model cannot render images or audio: it reads text only"
_TOOLS = """You can call these tools:
<tools>
{tools}
</tools>

If you need a tool, reply in this form:
{example}
If you need none, or already have its result, answer in plain text."""
# A small model tends to make its last call again, and once it has, to go on doing so.
_AFTER_RESULTS = "Now write your answer in full sentences, unless a step is still missing."
_AFTER_REPEATED_RESULTS = "You already had this result. Now explain the answer in a sentence."
_AFTER_LAST_RESULTS = "Answer in full sentences, from what this result tells us."  # if no call may follow


def open_thought(dialect: Dialect, message: Json) -> str | None:
    """Returns the thought so far if the message ends inside it, and otherwise None."""
    (opener, closer), content = dialect.thought, message["content"]
    if not opener or not isinstance(content, str):
        return None
    if content.startswith(opener.strip()) and first_tag(closer) not in content:
        return content.removeprefix(opener.strip()).lstrip()
    return None if content else message.get("reasoning_content") or None


def _with_thought(dialect: Dialect, shield: Shield, message: Json) -> Json:
    """Puts a message's thought where the template looks for it. A client may have left it in the content."""
    if not dialect.thought.opener:
        return message
    opener, closer = dialect.thought
    opening, closing = shield.over([opener.strip(), first_tag(closer)])
    thought, is_closed, rest = message["content"].removeprefix(opening).partition(closing)
    if is_closed and message["content"].startswith(opening):
        message = {"reasoning_content": thought.strip()} | message | {"content": rest.lstrip()}
    if not (thought := message.get("reasoning_content")):
        return message
    if not dialect.thought_key:
        has_room = not (message.get("tool_calls") and dialect.renders_calls)
        return message | {"content": opener + thought + closer + message["content"]} if has_room else message
    if message.get("tool_calls") and dialect.answer.opener:  # Such a turn has no room for an answer.
        return message | {dialect.thought_key: f"{thought}\n{message['content']}".strip(), "content": ""}
    return message | {dialect.thought_key: thought}


def _members_so_far(arguments: str) -> Json:
    """Returns what can be read of arguments that `max_tokens` has cut off, or that are no object at all."""
    with contextlib.suppress(ValueError):
        if isinstance(members := from_json(arguments, allow_partial="trailing-strings"), dict):
            return members
    return {}


def _with_calls(dialect: Dialect, shield: Shield, message: Json, given: Json) -> list[Json]:
    functions, content = [call["function"] for call in message["tool_calls"]], message["content"]
    for function, call in zip(functions, given["tool_calls"], strict=True):
        arguments = call["function"]["arguments"] or "{}"
        try:
            members = shield.over(dict(json.loads(arguments).items()))
        except (ValueError, AttributeError):
            if not (dialect.calls and dialect.calls.notation):  # A template that writes JSON shows the text.
                continue
            members = shield.over(_members_so_far(arguments))
        # pydantic-ai drops the spaces that a model copies from our example. The cache needs them back.
        text = function["arguments"] if dialect.renders_calls else json.dumps(members, ensure_ascii=False)
        function["arguments"] = Arguments(members, text or "{}")
    if dialect.calls and not dialect.renders_calls:
        calls = dialect.calls.written([(each["name"], str(each["arguments"])) for each in functions])
        return [{"role": "assistant", "content": f"{content}\n{calls}" if content else calls}]
    if dialect.no_content is not None:
        return [message]
    calls_alone = message | {"content": None}
    return [{"role": "assistant", "content": content}, calls_alone] if content else [calls_alone]


def _one_call_at_a_time(messages: list[Json]) -> Iterator[Json]:
    """Puts each call just before its result, for a template that would lose all calls but the first."""
    pending, speaker = dict[str, Json](), Json()
    for at, message in enumerate(messages):
        calls = message.get("tool_calls", ())
        answered = {each.get("tool_call_id") for each in messages[at + 1 : at + 1 + len(calls)]}
        if len(calls) == len(answered) > 1 and answered == {call["id"] for call in calls}:
            pending, speaker = {call["id"]: call for call in calls}, message
            continue
        if call := pending.pop(message.get("tool_call_id", ""), None):
            yield speaker | {"tool_calls": [call]}
            speaker = {"role": "assistant", "content": ""}
        yield message


def _with_results_alone(messages: list[Json]) -> list[Json]:
    """Leaves each call out, and names it in its result. A model that may not call would imitate a call."""
    kept, names = list[Json](), dict[str, str]()
    for message in messages:
        for call in message.get("tool_calls", ()):
            names[call["id"]] = "{name}({arguments})".format_map(call["function"])
        if message.get("tool_call_id") in names:
            kept.append(message | {"name": names[message["tool_call_id"]]})
        elif not message.get("tool_calls"):
            kept.append(message)
        elif message["content"]:
            kept.append({key: value for key, value in message.items() if key != "tool_calls"})
    return kept


def completed(chat: Chat) -> Chat:
    """Fills in what OpenAI's form leaves optional and some templates insist on."""

    def plain_id(given: str) -> str:  # Mistral's templates need nine letters or digits.
        return given if len(given) == 9 and given.isalnum() else sha256(given.encode()).hexdigest()[:9]

    messages, tools = copy.deepcopy((chat.messages, chat.tools))
    for message in messages:
        message.setdefault("reasoning_content", "")
        for holder, key in [
            (message, "tool_call_id"),
            *((call, "id") for call in message.get("tool_calls", ())),
        ]:
            holder |= {key: plain_id(holder[key])} if key in holder else {}
    for tool in tools:
        tool["function"].setdefault("description", "")
    return replace(chat, messages=messages, tools=tools)


def alternating(chat: Chat) -> Chat:
    """Joins neighbouring messages of one speaker. A late system message is taken for the user's."""
    messages: list[Json] = []
    for given in chat.messages:
        has_begun = any(earlier["role"] != "system" for earlier in messages)
        message = given | {"role": "user"} if given["role"] == "system" and has_begun else given
        last = messages[-1] if messages else {}
        is_text = all(isinstance(each.get("content"), str) for each in (last, message))
        if is_text and last["role"] == message["role"] != "tool" and not last.get("tool_calls"):
            content = "\n\n".join(filter(None, (last["content"], message["content"])))
            messages[-1] = last | message | {"content": content}
        else:
            messages.append(message)
    return replace(chat, messages=messages)


def _with_named_results(messages: list[Json]) -> Iterator[Json]:
    """OpenAI's form gives a result only the id of its call, and templates print the tool's name."""
    names: dict[str, str] = {}
    for message in messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        name = message["role"] == "tool" and names.get(message.get("tool_call_id", ""))
        yield message | {"name": message.get("name") or name} if name else message


def _with_results_as_users(messages: list[Json], *, may_call: bool) -> list[Json]:
    """Has the user report the results, for a template that has no role for them.

    They join any user's message beside them, since many templates insist that roles alternate.
    """
    kept: list[Json] = []
    arguments, seen = dict[str, str](), set[tuple[str | None, str]]()  # `seen` since the user last spoke
    for is_users_turn, group in groupby(messages, lambda message: message["role"] in ("user", "tool")):
        turn = list(group)
        if not (is_users_turn and any(message["role"] == "tool" for message in turn)):
            calls = [call for message in turn for call in message.get("tool_calls", ())]
            arguments |= {call["id"]: call["function"]["arguments"] for call in calls}
            kept, seen = kept + turn, set() if is_users_turn else seen
            continue
        lines, has_news = [], False
        for message in turn:
            if message["role"] == "user":
                lines.append(message["content"])
                seen = set()
            else:
                lines.append(f"Result of {message.get('name', 'the call')}: {message['content']}")
                result = (arguments.get(message.get("tool_call_id", "")), lines[-1])
                has_news |= result not in seen
                seen.add(result)
        if turn[-1]["role"] == "tool":
            reminder = _AFTER_RESULTS if has_news else _AFTER_REPEATED_RESULTS
            lines += ["", reminder if may_call else _AFTER_LAST_RESULTS]
        kept.append({"role": "user", "content": "\n".join(lines)})
    return kept


def shown(dialect: Dialect, shield: Shield, chat: Chat, tools: list[Json]) -> list[Json]:
    """Returns the messages for the template. `tools` are described in them, since it would not show them."""
    messages, may_call = list(chat.messages), bool(chat.functions)
    if not all(isinstance(message["content"], str) for message in messages):
        raise Refusal(TEXT_ONLY, "messages")
    if any(each.get("tool_calls") for each in messages) and dialect.calls and not dialect.calls.between:
        messages = list(_one_call_at_a_time(messages))
    messages = list(_with_named_results(messages))
    if not dialect.renders_calls:
        messages = _with_results_as_users(
            messages if may_call else _with_results_alone(messages), may_call=may_call
        )
    result: list[Json] = []
    for given in messages:
        message = shield.over(given)
        message = _with_thought(dialect, shield, message) if given["role"] == "assistant" else message
        result += _with_calls(dialect, shield, message, given) if message.get("tool_calls") else [message]
    if tools:
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in shield.over(tools))
        text = _TOOLS.format(tools=listed, example=(dialect.calls or NAME_AND_ARGUMENTS).example())
        if result and result[0]["role"] == "system":
            result[0]["content"] += f"\n\n{text}"
        else:
            result.insert(0, {"role": "system", "content": f"You are a helpful assistant. {text}"})
    if not dialect.takes_system and [each["role"] for each in result[:2]] == ["system", "user"]:
        result[:2] = [result[1] | {"content": f"{result[0]['content']}\n\n{result[1]['content']}"}]
    return result
