"""How the model is asked for one label: as a category, as yes or no, or as a rating.

A small model answers a question far better if that stands right before its answer, and if it has seen
other questions answered in the same way. So yes or no, and a rating, come after a made-up lesson.
"""

from collections.abc import Sequence
from typing import NamedTuple

from canonical_llama._answers.calibration import BLANK
from canonical_llama._answers.labels import LabelSet, quoted
from canonical_llama._answers.notation import shown
from canonical_llama._answers.prefix import Lesson

CATEGORY_KEY = "Category:"
_YES_OR_NO = ({"yes", "no"}, {"true", "false"})
_LEAST_LEVELS, _MOST_LEVELS = 3, 11
_MOST_REPEATED = 200  # characters of a question

_YES_OR_NO_LESSON: Lesson = (
    "Answer questions about each text with Yes or No.",
    [
        (
            "The train left ten minutes late, but we still made it.",
            "Is it about travel? Yes\nDid they miss the meeting? No\n"
            "The writer is angry. No\nWas there a delay? Yes",
        ),
        (
            "The soup was cold and the waiter ignored us.",
            "Did they enjoy the meal? No\nThe guest is unhappy. Yes\n"
            "Is it a complaint? Yes\nIs it about travel? No",
        ),
        (
            "Lovely work, thank you! Could you send me the invoice?",
            "Is it a complaint? No\nDoes it ask for a document? Yes\n"
            "Was there a delay? No\nIs the writer pleased? Yes",
        ),
    ],
)
_MEAL, _URGENCY, _MOOD = "How good was the meal", "How urgent is it", "How pleased is the writer"
_RATED: dict[str, dict[str, float]] = {  # Each rating is a share of the way up the scale.
    "The food was fine, nothing special.": {_MEAL: 0.5, _URGENCY: 0},
    "Cold, greasy and inedible. Call me at once!": {_URGENCY: 1, _MEAL: 0},
    "Tasty, and I would come again.": {_MOOD: 0.75, _MEAL: 0.75},
    "Rather bland. Please answer this week.": {_MEAL: 0.25, _URGENCY: 0.5, _MOOD: 0.25},
    "The best dinner I have had in years!": {_URGENCY: 0, _MOOD: 1},
}


class Question(NamedTuple):
    task: str
    key: str
    """The answer begins with this, and goes on with one of the `spellings`."""
    spellings: Sequence[str]
    lessons: Sequence[Lesson] = ()
    neutral_texts: Sequence[str] = ()
    """Together they favour no label, so they show which one the model prefers whatever the text."""
    is_about_categories: bool = False
    """Only then does a label's name resemble its texts."""


def _levels(labels: LabelSet) -> list[int]:
    """Return the labels in order if they are a scale of bare whole numbers, and otherwise nothing."""
    if any(labels.descriptions) or not all(name.removeprefix("-").isdecimal() for name in labels.names):
        return []
    levels = sorted(map(int, labels.names))
    is_scale = _LEAST_LEVELS <= len(levels) <= _MOST_LEVELS and len(set(levels)) == levels[-1] - levels[0] + 1
    return levels if is_scale and levels[0] <= 1 else []


def _rating_lesson(low: int, high: int) -> Lesson:
    def line(what: str, share: float) -> str:
        return f"{what}, from {low} to {high}? Rating: {low + round(share * (high - low))}."

    return "Rate each text.", [
        (text, "\n".join(map(line, each, each.values()))) for text, each in _RATED.items()
    ]


def question_for(labels: LabelSet, instruction: str | None) -> Question:
    folded = [name.casefold() for name in labels.names]
    if instruction and len(labels) == 2 and set(folded) in _YES_OR_NO:
        answers = ["Yes" if name in ("yes", "true") else "No" for name in folded]
        meanings = (
            f"{answer}: {about}" for answer, about in zip(answers, labels.descriptions, strict=True) if about
        )
        # A blank text leans to no, and texts that repeat the question lean to yes, so both are used.
        neutral = [BLANK, *(f"{shown(instruction)[-_MOST_REPEATED:]} {answer}." for answer in answers)]
        return Question(
            "\n".join(meanings),
            shown(instruction),
            [f" {each}" for each in answers],
            [_YES_OR_NO_LESSON],
            neutral,
        )
    if levels := _levels(labels):
        asked = shown(instruction or f"Rate the text from {levels[0]} to {levels[-1]}.")
        lesson = _rating_lesson(levels[0], levels[-1])
        return Question("", f"{asked} Rating:", [f" {name}." for name in labels.names], [lesson])
    task = (instruction or "Classify the text.") + labels.listing("categories")
    return Question(
        task,
        CATEGORY_KEY,
        [f" {quoted(name)}" for name in labels.names],
        neutral_texts=[BLANK],
        is_about_categories=True,
    )
