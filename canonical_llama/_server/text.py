"""One choice of a text completion."""

from collections.abc import Generator
from typing import Any

from llama_cpp import StoppingCriteriaList

from canonical_llama._server import logprobs, schemas
from canonical_llama._server.bodies import CompletionRequest
from canonical_llama._server.model import Model


def complete(
    model: Model, body: CompletionRequest, prompt: Any, seed: int | None
) -> Generator[Any, None, None]:
    """The chunks of a stream, or else the one response."""
    arguments = model.arguments(body, seed) | {"prompt": prompt, "suffix": body.suffix, "echo": body.echo}
    arguments.setdefault("grammar", schemas.grammar_for(body.response_format))
    if not isinstance(prompt, str):
        model.tables.ids(prompt)
    if body.stream:
        yield from model.llm.create_completion(**arguments)
        return
    only_echo = body.echo and arguments["max_tokens"] == 0  # to the host, 0 is no limit
    scoring = body.echo and body.logprobs is not None
    if only_echo:
        arguments["stopping_criteria"] = StoppingCriteriaList([lambda _ids, _logits: True])
    with model.choosing(**{"boundary": "joint"} if only_echo or scoring else {}):
        response = model.llm.create_completion(**arguments)
    choice = response["choices"][0]
    if only_echo:
        choice["finish_reason"] = "length"
    if scoring:
        scores = logprobs.PromptScores(model, choice, body.logprobs or 0)
        scores.mend(lists_every_id=not isinstance(prompt, str), goes_on=not only_echo)
    yield response
