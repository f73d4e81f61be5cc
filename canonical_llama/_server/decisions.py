"""`POST /v1/systemone`: typed questions about a state, each of which is one call of `choose`."""

import contextlib
import functools
import json
import weakref
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from canonical_llama._answers.answer import Answer
from canonical_llama._answers.choosing import Chooser, choose
from canonical_llama._answers.labels import MOST_LABELS
from canonical_llama._answers.prefix import TooLong
from canonical_llama._generation.driver import Plan, Steps
from canonical_llama._native.host import Model
from canonical_llama._requests.request import Json, Refusal
from canonical_llama._server.models import Loaded, Models
from canonical_llama._server.threads import list_in_thread
from canonical_llama._server.transport import Parts

MOST_QUESTIONS = 256
_LONGEST_NAME = 60  # characters; a level with a longer description is named by its number

_Content = str | dict[str, Any] | list[Any]
_Labels = tuple[tuple[str, str | None], ...]  # each with its description

# A question's first state also pays for learning its prior, so recent questions are kept.
_CHOOSERS: "weakref.WeakKeyDictionary[Loaded, Callable[..., Chooser]]" = weakref.WeakKeyDictionary()


def _text(content: _Content | None) -> str:
    return content or "" if isinstance(content, str | None) else json.dumps(content, ensure_ascii=False)


class _Choice(BaseModel):
    type: Literal["choice"]
    instructions: _Content | None = None
    criteria: Annotated[dict[str, _Content | None], Field(min_length=1, max_length=MOST_LABELS)]

    def labels(self) -> _Labels:
        return tuple((name, _text(meaning)) for name, meaning in self.criteria.items())

    def answer(self, probabilities: list[float]) -> Json:
        each, even = dict(zip(self.criteria, probabilities, strict=True)), 1 / len(probabilities)
        confidence = max((max(probabilities) - even) / (1 - even), 0) if even < 1 else 1.0
        return {"choice": max(each, key=each.__getitem__), "probabilities": each, "confidence": confidence}


class _Score(BaseModel):
    type: Literal["score"]
    instructions: _Content | None = None
    criteria: Annotated[list[_Content], Field(min_length=2, max_length=10)]

    def labels(self) -> _Labels:
        levels = list(map(_text, self.criteria))
        if len(set(levels)) == len(levels) and max(map(len, levels)) <= _LONGEST_NAME:
            return tuple((level, None) for level in levels)
        return tuple((str(number), level) for number, level in enumerate(levels))

    def answer(self, probabilities: list[float]) -> Json:
        levels, likeliest = range(len(probabilities)), probabilities.index(max(probabilities))
        spread = sum(probabilities[level] * abs(level - likeliest) for level in levels)
        even_spread = sum(abs(level - levels[-1] / 2) for level in levels) / len(levels)
        return {
            "score": sum(level * probabilities[level] for level in levels),
            "legend": dict(enumerate(self.criteria)),
            "probabilities": dict(enumerate(probabilities)),
            "confidence": max(1 - spread / even_spread, 0),
        }


class _Noul(BaseModel):
    type: Literal["noul"]
    instructions: _Content | None = None
    criteria: dict[Literal["true", "false"], _Content | None] | None = None

    def labels(self) -> _Labels:
        yes, no = (_text((self.criteria or {}).get(side)) for side in ("true", "false"))
        if not (self.instructions or yes or no):
            raise Refusal("a noul question needs instructions or criteria", "questions")
        return ("yes", yes), ("no", no)

    def answer(self, probabilities: list[float]) -> Json:
        return {"noul": probabilities[0]}


class DecisionBody(BaseModel):
    model: str | None = None
    state: _Content
    questions: Annotated[
        dict[str, Annotated[_Choice | _Score | _Noul, Field(discriminator="type")]],
        Field(min_length=1, max_length=MOST_QUESTIONS),
    ]
    files: Any = None
    images: Any = None
    assets: Any = None

    @property
    def has_media(self) -> bool:
        messages = self.state.get("messages") if isinstance(self.state, dict) else self.state
        return bool(self.files or self.images or self.assets) or any(
            isinstance(part, dict) and part.get("type") in ("image_url", "input_audio")
            for message in (messages if isinstance(messages, list) else ())
            if isinstance(message, dict) and isinstance(message.get("content"), list)
            for part in message["content"]
        )


class _Decided(NamedTuple):
    answer: Answer
    ending: bool = True


class _Deciding(Plan[_Decided]):
    """A chooser's job, in the form that the worker takes."""

    def __init__(self, job: Plan[Answer]) -> None:
        def steps() -> Steps[_Decided]:
            yield [job]
            return _Decided(job.result)

        super().__init__(steps())

    def outputs(self) -> list[_Decided]:
        if self.error:
            raise self.error
        return [self.result] if self.is_done else []


def _chooser(model: Model, capacity: int, labels: _Labels, instruction: str) -> Chooser:
    return Chooser(model, dict(labels), instruction, capacity=capacity)


def _tokens(chooser: Chooser, state: str) -> int:
    """The size of a question's prompt. It raises `TooLong` if that does not fit."""
    count, capacity = chooser.count_tokens(state), chooser.prompt.capacity
    if count >= capacity:
        raise TooLong(f"the state and a question need {count + 1:,} tokens; the context has {capacity:,}")
    return count


def _begin(loaded: Loaded, state: str, labels: _Labels, instruction: str, chooser: Chooser) -> Any:
    def in_a_context_of_its_own() -> Iterator[_Decided]:
        yield _Decided(choose(loaded.llm, state, dict(labels), instruction=instruction))

    return _Deciding(chooser.job(state)) if loaded.worker else in_a_context_of_its_own()


async def _answers(loaded: Loaded, body: DecisionBody) -> tuple[Json, int]:
    """Each question's answer, and the tokens of all their prompts."""
    state, questions = _text(body.state), list(body.questions.items())
    asked = [(question.labels(), _text(question.instructions)) for _, question in questions]
    make = functools.partial(_chooser, loaded.model, loaded.cache.capacity)
    recent = _CHOOSERS.setdefault(loaded, functools.lru_cache(MOST_QUESTIONS)(make))
    choosers = await list_in_thread(recent(*each) for each in asked)
    # The longest comes first, so that a state which is too long is tokenized only once.
    longest_first = sorted(range(len(asked)), key=lambda at: -len(str(asked[at])))
    tokens = sum(await list_in_thread(_tokens(choosers[at], state) for at in longest_first))
    beginnings = (
        functools.partial(_begin, loaded, state, *each, chooser)
        for each, chooser in zip(asked, choosers, strict=True)
    )
    answers: Json = dict.fromkeys(body.questions)
    async with contextlib.aclosing(loaded.outputs(beginnings)) as outputs:
        async for at, decided in outputs:
            name, question = questions[at]
            probabilities = list(decided.answer.probabilities.values())
            answers[name] = {"type": question.type, **question.answer(probabilities)}
    return answers, tokens


async def decide(models: Models, body: DecisionBody) -> Parts:
    if body.has_media:
        raise Refusal("this route reads text, and no images or audio", "files", status=501)
    async with models.using(body.model) as loaded:
        try:
            answers, tokens = await _answers(loaded, body)
        except TooLong as error:
            raise Refusal(str(error), "state", "max_tokens_exceeded") from None
    usage = {"input_tokens": tokens, "output_tokens": 0}
    yield {"model": body.model or loaded.llm.model_path, "answers": answers, "usage": usage}
