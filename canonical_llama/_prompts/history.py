"""Puts a chat's messages, thoughts and tools into the form that its template can show."""

import contextlib
import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256

from canonical_llama._prompts.shield import Shield
from canonical_llama._replies.calls import NAME_AND_ARGUMENTS
from canonical_llama._replies.dialect import Dialect
from canonical_llama._replies.markers import first_tag
from canonical_llama._replies.probe import Arguments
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


def _with_calls(dialect: Dialect, shield: Shield, message: Json, given: Json) -> list[Json]:
    functions, content = [call["function"] for call in message["tool_calls"]], message["content"]
    if dialect.calls and not dialect.renders_calls:
        calls = dialect.calls.written([(function["name"], function["arguments"]) for function in functions])
        return [{"role": "assistant", "content": f"{content}\n{calls}" if content else calls}]
    for function, call in zip(functions, given["tool_calls"], strict=True):
        with contextlib.suppress(ValueError, AttributeError):  # They may have been cut off by max_tokens.
            members = shield.over(dict(json.loads(call["function"]["arguments"] or "{}").items()))
            function["arguments"] = Arguments(members, function["arguments"] or "{}")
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


def with_results_alone(messages: Sequence[Json]) -> list[Json]:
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


def shown(dialect: Dialect, shield: Shield, messages: list[Json], tools: list[Json]) -> list[Json]:
    """Returns the messages for the template. `tools` are described in them, since it would not show them."""
    result: list[Json] = []
    names, follows_result = dict[str, str](), False
    if any(each.get("tool_calls") for each in messages) and dialect.calls and not dialect.calls.between:
        messages = list(_one_call_at_a_time(messages))
    for given in messages:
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
        is_joined = follows_result or (is_plain_result and result and result[-1]["role"] == "user")
        if is_joined and message["role"] == "user":  # Many templates insist that roles alternate.
            earlier = result[-1]["content"].removesuffix(_AFTER_RESULTS)
            result[-1]["content"] = f"{earlier}\n{message['content']}"
        else:
            result += _with_calls(dialect, shield, message, given) if message.get("tool_calls") else [message]
        follows_result = is_plain_result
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
