"""`choose`: what holds for any model, on tiny ones, and what a real one answers."""

import contextlib
import enum
import gc
import itertools
import math
import weakref
from typing import Literal

import llama_cpp
import numpy as np
import pytest
from support import files
from support.architectures import opened
from support.schemas import record
from support.tasks import finished

import canonical_llama as cl
from canonical_llama._answers import tree
from canonical_llama._answers.choosing import Chooser
from canonical_llama._answers.prefix import FewShotPrompt
from canonical_llama._cache.pool import Pool
from canonical_llama._generation.driver import Plan
from canonical_llama._generation.scheduler import Scheduler
from canonical_llama._native.host import Model

LABELS = ["billing", "delivery", "other"]


# ---- Weighing ----


@pytest.mark.parametrize("slots", [1, 8])
@pytest.mark.parametrize("architecture", ["llama", "mamba", "lfm2", "window"])
def test_without_pruning_each_value_weighs_what_score_gives(architecture, slots, monkeypatch):
    monkeypatch.setattr(tree, "REACH", math.inf)
    values = [" blue cheese.", " blue.", " Blue.", " blue cheese dip.", " 青い空。", " 青。"]
    with opened(architecture) as llm:
        context = (
            FewShotPrompt(Model(llm), [("Name a colour.", [])])
            .context("The sky is blue. " * 8)
            .writing("It:")
        )
        scores = finished(llm, Plan(tree.Tree(context, values).weigh(context)), slots)
        assert len(context.ids) > files.WINDOW
        expected = [cl.score(llm, value, context=context.ids).logprob for value in values]
    assert scores.tolist() == pytest.approx(expected, abs=0.1)


def test_a_removed_job_leaves_nothing_in_the_scheduler(tiny):
    with contextlib.closing(Pool(Model(tiny), 2, 256, 256)) as pool:
        scheduler, chooser = Scheduler(pool), Chooser(pool.model, dict.fromkeys(LABELS), capacity=256)
        first, second = chooser.job("One"), chooser.job("Two")
        scheduler.add(first)
        scheduler.add(second)
        scheduler.advance()
        scheduler.remove(first)
        while scheduler:
            scheduler.advance()
    assert not first.is_done
    assert second.result.probabilities == pytest.approx(
        cl.choose(tiny, "Two", LABELS).probabilities, abs=0.02
    )


# ---- Choosing ----


class Colour(enum.Enum):
    RED = "red"
    DARK_BLUE = 2


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (Colour, [Colour.RED, Colour.DARK_BLUE]),
        (Literal["a", 1], ["a", 1]),
        ({"a": "The first", "b": None}, ["a", "b"]),
        (["only"], ["only"]),
        (["a_b", "a b", "a\nb", "", 'a" b', "a"], ["a_b", "a b", "a\nb", "", 'a" b', "a"]),
        (["請求", "配送", "配送の遅れ"], ["請求", "配送", "配送の遅れ"]),
        ([f"code {number}" for number in range(500)], [f"code {number}" for number in range(500)]),
    ],
    ids=["enum", "literal", "dict", "one", "alike", "japanese", "500"],
)
def test_each_label_has_a_probability(tiny_spm, labels, expected):
    answer = cl.choose(tiny_spm, "Some text", labels, examples=[("More text", expected[-1])])
    assert list(answer.probabilities) == expected
    assert sum(answer.probabilities.values()) == pytest.approx(1)
    assert answer.probability == answer.probabilities[answer.value] == max(answer.probabilities.values())


def test_a_label_is_weighed_whole(smollm):
    answers = cl.choose(smollm, ["The sky is blue", "I ate some cheese"], ["blue cheese", "Blue"])
    assert [answer.value for answer in answers] == ["Blue", "blue cheese"]


def test_a_row_gets_what_it_gets_alone_however_common_its_label(tiny):
    texts = [f"Parcel {number} is late" if number % 10 else f"I paid {number} twice" for number in range(100)]
    together = list(cl.choose(tiny, texts, LABELS))
    for text, answer in list(zip(texts, together, strict=True))[::5]:
        assert answer.probabilities == pytest.approx(cl.choose(tiny, text, LABELS).probabilities, abs=0.02)


@pytest.mark.parametrize("model", ["tiny", "hybrid"])
def test_the_prompt_is_evaluated_once_and_texts_share_passes(model, request, passes):
    llm = request.getfixturevalue(model)
    [rare] = llm.tokenize(b" zebra", add_bos=False)[-1:]
    texts = [f"Row {number} says this" for number in range(40)]
    assert len(list(cl.choose(llm, texts, LABELS, instruction="Mind the zebra"))) == 40
    assert sum(each.count(rare) for each in passes) <= 2
    assert len(passes) < (40 if model == "tiny" else 80)


def test_a_loop_of_single_calls_prepares_once_and_does_not_keep_the_llama_alive(passes):
    llm = llama_cpp.Llama(str(files.tiny_model("gpt-2")), n_threads=1, n_threads_batch=1, verbose=False)
    cl.choose(llm, "One", LABELS)
    first = sum(map(len, passes))
    cl.choose(llm, "Two", LABELS)
    assert sum(map(len, passes)) - first < first / 3
    alive = weakref.ref(llm)
    del llm
    gc.collect()
    assert alive() is None


def test_closing_the_llama_between_two_answers_is_an_error():
    with opened("llama") as llm:
        answers = cl.choose(llm, ["Text"] * 300, LABELS)
        next(answers)
    with pytest.raises(ValueError, match="closed"):
        list(answers)


def test_labels_and_examples_may_come_from_numpy(tiny):
    answer = cl.choose(tiny, "Text", np.array([1, 5]), examples={"Bad": np.int64(1)})
    assert list(answer.probabilities) == [1, 5]
    examples = np.array([["Two", {"count": np.int64(2)}], ["Some", {"count": math.nan}]], dtype=object)
    schema = record(count={"enum": [1, 2, None]})
    assert cl.extract(tiny, "Text", schema, examples=examples).value["count"] in (1, 2, None)


def test_a_blank_text_makes_no_label_likelier(tiny):
    assert cl.choose(tiny, " ", LABELS).probabilities == pytest.approx(dict.fromkeys(LABELS, 1 / 3))


def test_texts_are_read_lazily(tiny):
    numbers = itertools.count()
    answers = cl.choose(tiny, (f"Row {number}" for number in numbers), LABELS)
    assert len(list(itertools.islice(answers, 3))) == 3
    assert next(numbers) < 100


def test_a_bad_text_fails_alone(tiny):
    long = "word " * 600
    answers = list(cl.choose(tiny, ["Fine", long, None, "\ud800", "", "Fine"], LABELS))
    assert [answer.error is None for answer in answers] == [True, False, False, False, True, True]
    assert "the context has 512" in str(answers[1].error)
    with pytest.raises(ValueError, match="the context has 512"):
        cl.choose(tiny, long, LABELS)


def test_answers_under_way_come_before_the_error_of_the_iterable(tiny):
    def texts():
        yield from "ab"
        raise OSError("the disk")

    answers = cl.choose(tiny, texts(), LABELS)
    assert [next(answers).error, next(answers).error] == [None, None]
    with pytest.raises(OSError, match="the disk"):
        next(answers)


def test_a_marker_in_a_text_a_label_or_a_quotation_stays_text(tiny, passes):
    marker = "<|endoftext|>"
    cl.choose(tiny, f"a {marker}", [marker, "b"], instruction=marker, examples=[(marker, marker)])
    answer = cl.extract(
        tiny, marker, record(parts={"type": "array", "items": {"type": "string"}, "minItems": 2})
    )
    assert len(answer.value["parts"]) >= 2
    ours = sum(each.count(tiny.token_eos()) for each in passes)
    passes.clear()
    cl.choose(tiny, "a c", ["c", "b"], instruction="c", examples=[("c", "c")])
    cl.extract(tiny, "c d", record(parts={"type": "array", "items": {"type": "string"}, "minItems": 2}))
    assert ours == sum(each.count(tiny.token_eos()) for each in passes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda llm: cl.choose(llm, [], "a,b"), "not one string"),
        (lambda llm: cl.choose(llm, {"text": ["a"]}, LABELS), "one column of them, not dict"),
        (lambda llm: cl.choose(llm, [], ["a", math.nan]), "labels is NaN"),
        (lambda llm: cl.choose(llm, [], []), "from 1 to 5,000 labels"),
        (lambda llm: cl.choose(llm, [], LABELS, examples=[("a", "b")]), "label 'b', which is not among"),
        (lambda llm: cl.choose(llm, [], LABELS, instruction="word " * 600), "leaves no room"),
    ],
)
def test_a_mistake_in_the_arguments_is_raised_at_the_call(tiny, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(tiny)


def test_long_texts_are_each_evaluated_once(passes):
    texts = [f"Row {number} has a zebra." + " the cat sat" * 130 for number in range(12)]
    with opened("llama", n_ctx=512, n_batch=512) as llm:
        rare = llm.tokenize(b" zebra", add_bos=False)[-1]
        assert not any(answer.error for answer in cl.choose(llm, texts, LABELS))
    assert sum(each.count(rare) for each in passes) == 12
