"""The body of `POST /v1/responses`, which is answered as a chat."""

from typing import Any, Literal

import pydantic
from pydantic import BaseModel, Field

from canonical_llama._formats.bodies import Body, Expansion
from canonical_llama._formats.fields import RESPONSES_REFUSED, RESPONSES_STATE, check_idle
from canonical_llama._formats.messages import ChatFields, Effort, Listed, TemplateFields, known_as, validated
from canonical_llama._formats.responses_input import (
    KEEPS_NO_STATE,
    FunctionTool,
    InputItem,
    ToolChoice,
    chat_messages,
    chat_tools,
)
from canonical_llama._formats.responses_output import ResponsesWriter
from canonical_llama._native.host import Model
from canonical_llama._requests.request import Json, Refusal


class _ReasoningOptions(BaseModel):
    """No summary is written, since a reply has the whole thought."""

    effort: Effort | None = None
    mode: Literal["standard"] | None = None


class _TextOptions(BaseModel):
    """`verbosity` is a hint for OpenAI's own models, which openai-agents sends unasked. It is ignored."""

    format: dict[str, Any] | None = None


class ResponsesBody(Body, TemplateFields):
    input: str | Listed[InputItem]
    instructions: str | None = None
    tools: Listed[FunctionTool] = Field([])
    tool_choice: ToolChoice = "auto"
    text: _TextOptions = _TextOptions()
    reasoning: _ReasoningOptions = _ReasoningOptions()
    max_tokens: int | None = known_as("max_output_tokens", "max_tokens", ge=-1, description="-1 is no limit.")
    include: Listed[str] = Field([], description="Logprobs are refused, and the rest adds nothing.")
    metadata: dict[str, Any] = Field({}, description="The reply repeats it.")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_what_is_lacking(cls, body: Any) -> Any:
        if isinstance(body, dict):
            for name in RESPONSES_STATE:
                if body.get(name):
                    raise Refusal(f"{name} is not supported: {KEEPS_NO_STATE}", name)
            check_idle(body, RESPONSES_REFUSED)
        return body

    def _constraints(self) -> Json:
        return super()._constraints() | {"text.format": self.text.format}

    def _variants(self, variables: Json) -> list[Json]:
        if "message.output_text.logprobs" in self.include:
            raise Refusal("include: logprobs are only to be had from /v1/chat/completions", "include")
        if not (messages := chat_messages(self.instructions, self.input)):
            raise Refusal("input must have at least one message", "input")
        fields = {name: getattr(self, name) for name in TemplateFields.model_fields}
        fields |= {"messages": messages, "reasoning_effort": self.reasoning.effort}
        chat = validated(ChatFields, fields | chat_tools(self.tools, self.tool_choice))
        chat.check_for_server()
        return [{"source": chat.chat(variables)}]

    def writer(self, model: Model, expansion: Expansion, window: int) -> ResponsesWriter:
        request, _ = expansion[0]
        repeated = {"instructions", "tools", "tool_choice", "parallel_tool_calls", "metadata"}
        settings = self.model_dump(include=repeated) | {
            "model": self.model or model.llm.model_path,
            "max_output_tokens": request.max_tokens,
            "temperature": request.sampling.temperature,
            "top_p": request.sampling.top_p,
            "text": {"format": self.text.format or {"type": "text"}},
            "reasoning": {"effort": self.reasoning.effort, "summary": None},
            "previous_response_id": None,
            "store": False,
            "truncation": "disabled",
        }
        return ResponsesWriter(settings, lambda text: len(model.llm.tokenize(text.encode(), False, False)))
