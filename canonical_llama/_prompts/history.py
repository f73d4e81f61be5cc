"""Puts a chat's messages, thoughts and tools into the form that its template can show."""

import contextlib
import copy
import json
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256

from canonical_llama._prompts.dialect import (
    ID,
    NAME,
    NAME_AND_ARGUMENTS,
    Arguments,
    CallForm,
    Dialect,
    first_tag,
)
from canonical_llama._prompts.shield import Shield
from canonical_llama._requests.request import Chat, Json, Refusal

TEXT_ONLY = "this model cannot render images or audio: it reads text only"
# SmolLM2-1.7B calls the same tool for ever under most other wordings.
_TOOLS = """You can call these tools:
<tools>
{tools}
</tools>

If you need a tool, reply in this form:
{example}
If you need none, or already have its result, answer in plain text."""
_AFTER_RESULTS = "\n\nReply in words if nothing is left to do."


def _written(form: CallForm, calls: list[tuple[str, str]]) -> str:
    heads = [form.openings[0], *form.between[:1] * len(calls)]
    texts = (
        head.replace(ID, "a1b2c3d4e").replace(NAME, name) + arguments
        for head, (name, arguments) in zip(heads, calls, strict=False)
    )
    return "".join(texts) + form.closings[0]


def open_thought(dialect: Dialect, message: Json) -> str | None:
    """The thought so far, if the message has not got beyond it."""
    (opener, closer), content = dialect.thought or ("", ""), message["content"]
    if not opener or not isinstance(content, str):
        return None
    if content.startswith(opener.strip()) and first_tag(closer) not in content:
        return content.removeprefix(opener.strip()).lstrip()
    return None if content else message.get("reasoning_content") or None


def _with_thought(dialect: Dialect, shield: Shield, message: Json) -> Json:
    """A thought that a client left at the start of the content counts too."""
    if not dialect.thought:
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
    if message.get("tool_calls") and dialect.answer[0]:  # such a turn has no room for an answer
        return message | {dialect.thought_key: f"{thought}\n{message['content']}".strip(), "content": ""}
    return message | {dialect.thought_key: thought}


def _with_calls(dialect: Dialect, shield: Shield, message: Json, given: Json) -> list[Json]:
    functions, content = [call["function"] for call in message["tool_calls"]], message["content"]
    if dialect.calls and not dialect.renders_calls:
        calls = _written(dialect.calls, [(function["name"], function["arguments"]) for function in functions])
        return [{"role": "assistant", "content": f"{content}\n{calls}" if content else calls}]
    for function, call in zip(functions, given["tool_calls"], strict=True):
        with contextlib.suppress(ValueError, AttributeError):  # not an object, as when max_tokens cut it off
            members = shield.over(dict(json.loads(call["function"]["arguments"] or "{}").items()))
            function["arguments"] = Arguments(members, function["arguments"] or "{}")
    if dialect.no_content is None:
        return [{"role": "assistant", "content": content}] * bool(content) + [message | {"content": None}]
    return [message]


def _one_call_at_a_time(messages: list[Json]) -> Iterator[Json]:
    """Each just before its result, for a template that would lose all calls but the first."""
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


def completed(chat: Chat) -> Chat:
    """With what OpenAI's form leaves open and some templates insist on."""

    def plain_id(given: str) -> str:  # as Mistral's are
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


def shown(dialect: Dialect, shield: Shield, messages: list[Json], tools: list[Json]) -> list[Json]:
    """`tools` are those that the template will not show itself."""
    result: list[Json] = []
    names, follows_result = dict[str, str](), False
    for given in _one_call_at_a_time(messages) if dialect.calls and not dialect.calls.between else messages:
        if not isinstance(given["content"], str):
            raise Refusal(TEXT_ONLY, "messages")
        message, role = shield.over(given), given["role"]
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        message = _with_thought(dialect, shield, message) if role == "assistant" else message
        if role == "tool" and (name := message.get("name") or names.get(message.get("tool_call_id", ""))):
            message["name"] = name
        if is_plain_result := role == "tool" and not dialect.renders_calls:
            text = f"Result of {message.get('name', 'the call')}: {message['content']}{_AFTER_RESULTS}"
            message = {"role": "user", "content": text}
        if follows_result and message["role"] == "user":  # many templates insist that roles alternate
            earlier = result[-1]["content"].removesuffix(_AFTER_RESULTS)
            result[-1]["content"] = f"{earlier}\n{message['content']}"
        else:
            result += _with_calls(dialect, shield, message, given) if message.get("tool_calls") else [message]
        follows_result = is_plain_result
    if tools:
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in shield.over(tools))
        example = _written(
            dialect.calls or NAME_AND_ARGUMENTS, [("tool_name", '{"parameter": "value"}')]
        ).strip()
        text = _TOOLS.format(tools=listed, example=example)
        if result and result[0]["role"] == "system":
            result[0]["content"] += f"\n\n{text}"
        else:
            result.insert(0, {"role": "system", "content": f"You are a helpful assistant. {text}"})
    if not dialect.takes_system and [each["role"] for each in result[:2]] == ["system", "user"]:
        result[:2] = [result[1] | {"content": f"{result[0]['content']}\n\n{result[1]['content']}"}]
    return result
