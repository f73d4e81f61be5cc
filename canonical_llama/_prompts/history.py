"""Puts a chat's messages, thoughts and tools into the form that its template can show."""

import contextlib
import json

from canonical_llama._prompts.dialect import ID, NAME, Arguments, CallForm, Dialect, first_tag
from canonical_llama._prompts.shield import Shield
from canonical_llama._requests.request import Json, Refusal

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
    heads = [form.openings[0], *[form.between or ""] * len(calls)]
    texts = (
        head.replace(ID, "a1b2c3d4e").replace(NAME, name) + arguments
        for head, (name, arguments) in zip(heads, calls, strict=False)
    )
    return "".join(texts) + max(form.closings, key=len)


def _with_thought(dialect: Dialect, shield: Shield, message: Json) -> Json:
    """A thought that a client left at the start of the content counts too."""
    opener, closer = dialect.thought or ("", "")
    if opener and message["content"].startswith(opening := shield.over(opener.strip())):
        thought, found, rest = (
            message["content"].removeprefix(opening).partition(shield.over(first_tag(closer)))
        )
        message = (
            {"reasoning_content": thought.strip()} | message | {"content": rest.lstrip()}
            if found
            else message
        )
    if not (opener and (thought := message.get("reasoning_content"))):
        return message
    if not dialect.thought_key:
        return (
            message
            if message.get("tool_calls") and dialect.renders_calls
            else message | {"content": opener + thought + closer + message["content"]}
        )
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


def shown(dialect: Dialect, shield: Shield, messages: list[Json], tools: list[Json]) -> list[Json]:
    """`tools` are those that the template will not show itself."""
    result: list[Json] = []
    names, follows_result = dict[str, str](), False
    for given in messages:
        if not isinstance(given["content"], str):
            raise Refusal("this model cannot render images or audio: it reads text only", "messages")
        message, role = shield.over(given), given["role"]
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        message = _with_thought(dialect, shield, message) if role == "assistant" else message
        if role == "tool" and (name := message.get("name") or names.get(message.get("tool_call_id", ""))):
            message["name"] = name
        if is_plain_result := role == "tool" and not dialect.renders_calls:
            text = f"Result of {message.get('name', 'the call')}: {message['content']}{_AFTER_RESULTS}"
            message = {"role": "user", "content": text}
        if follows_result and message["role"] == "user":  # many templates insist that roles alternate
            result[-1]["content"] = (
                f"{result[-1]['content'].removesuffix(_AFTER_RESULTS)}\n{message['content']}"
            )
        else:
            result += _with_calls(dialect, shield, message, given) if message.get("tool_calls") else [message]
        follows_result = is_plain_result
    if tools and dialect.calls:
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in shield.over(tools))
        example = _written(dialect.calls, [("tool_name", '{"parameter": "value"}')]).strip()
        text, first = _TOOLS.format(tools=listed, example=example), result[0] if result else {}
        if first.get("role") == "system":
            first["content"] += f"\n\n{text}"
        elif first and not dialect.takes_system:
            first["content"] = f"{text}\n\n{first['content']}"
        else:
            result.insert(0, {"role": "system", "content": f"You are a helpful assistant. {text}"})
    return result
