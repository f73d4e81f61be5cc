"""How `choose` learns from examples, weighs tags, and asks for yes or no and for ratings."""

import itertools
import math
import random

import numpy as np
import pytest
import scipy.optimize
from support.tasks import finished

import canonical_llama as cl
from canonical_llama._answers import head, learning, tree
from canonical_llama._answers.calibration import softmax
from canonical_llama._answers.choosing import Chooser
from canonical_llama._answers.fitting import fit_weights
from canonical_llama._answers.labels import LabelSet, described
from canonical_llama._answers.prefix import Branch, FewShotPrompt
from canonical_llama._answers.questions import question_for
from canonical_llama._generation.driver import Plan
from canonical_llama._native.host import Model

# The labels' names say nothing of their texts, so only examples can teach them.
WORDS = {"north": ["parcel", "courier"], "south": ["invoice", "refund"], "west": ["password", "username"]}
FILLERS = ["my", "the", "about", "again", "today", "please", "your", "last", "new", "this"]


def text_about(labels, rng):
    words = [*rng.sample(FILLERS, 3), *(rng.choice(WORDS[label]) for label in labels)]
    return " ".join([*rng.sample(words, len(words)), str(rng.randrange(10**6))])


def labelled(count, seed):
    rng = random.Random(seed)
    return [(text_about([label], rng), label) for label in rng.choices(list(WORDS), k=count)]


# ---- Examples ----


def test_examples_teach_even_a_random_model_and_a_row_costs_no_more(tiny, passes):
    texts, right = zip(*labelled(30, seed=1), strict=True)

    def answers_and_tokens(count):
        cl.choose(tiny, "This prepares it.", list(WORDS), examples=labelled(count, seed=0))
        passes.clear()
        answers = [cl.choose(tiny, text, list(WORDS), examples=labelled(count, seed=0)) for text in texts]
        return answers, sum(map(len, passes))

    (_, with_few), (answers, with_many) = answers_and_tokens(8), answers_and_tokens(100)
    assert tuple(answer.value for answer in answers) == right
    assert np.mean([answer.probability for answer in answers]) > 0.9
    assert with_many <= with_few


def test_examples_that_say_nothing_make_the_answers_unsure(tiny):
    rng = random.Random(0)
    examples = [(text, rng.choice(list(WORDS))) for text, _ in labelled(100, seed=0)]
    answers = cl.choose(tiny, [text for text, _ in labelled(20, seed=1)], list(WORDS), examples=examples)
    assert np.mean([answer.probability for answer in answers]) < 0.55


def test_5000_examples_are_all_used(tiny, monkeypatch):
    """The model's part is scripted, since it would take long to read so many."""
    monkeypatch.setattr(head, "_WIDTH", 256)
    monkeypatch.setattr(head, "FEATURE_COUNT", 512)

    def read(_learner, texts, feature_map):
        yield []
        return np.array([feature_map(text, np.zeros(tiny.n_vocab(), np.float32)) for text in texts])

    monkeypatch.setattr(learning.Learner, "_read", read)
    monkeypatch.setattr(learning, "_MOST_HELD_OUT", 20)
    examples = [*labelled(4990, seed=0), *((f"zebra quagga {number}", "east") for number in range(10))]
    texts = ["the courier again", "zebra quagga"]
    answers = cl.choose(tiny, texts, [*WORDS, "east"], examples=examples)
    assert [answer.value for answer in answers] == ["north", "east"]


def test_too_many_examples_are_refused_at_the_call(tiny):
    with pytest.raises(ValueError, match="25,000 examples, not 25,001"):
        cl.choose(tiny, [], list(WORDS), examples=[("Text", "west")] * 25_001)


def test_a_text_among_the_examples_gets_its_last_label_even_if_it_is_too_long_to_read(tiny):
    long = "word " * 600
    examples = [("One  text", "north"), (long, "south"), *labelled(12, seed=0), ("One text", "west")]
    one, too_long, other = cl.choose(tiny, [" One text\n", long, "Other"], list(WORDS), examples=examples)
    assert (one.value, one.probabilities) == ("west", {"north": 0, "south": 0, "west": 1})
    assert (too_long.value, too_long.probability, other.error) == ("south", 1, None)


def test_the_head_is_the_same_with_more_texts_than_features(monkeypatch):
    monkeypatch.setattr(head, "_WIDTH", 16)
    monkeypatch.setattr(head, "FEATURE_COUNT", 32)
    rng = np.random.default_rng(0)
    feature_map, logprobs = head.FeatureMap(rng.normal(size=50), has_examples=True), rng.normal(size=50)
    features, labels = rng.normal(size=(32, 32)).astype(np.float16), [[at % 3] for at in range(32)]
    few = head.Head(feature_map, features, labels, 4).scores("Some text", logprobs)
    # A text that is its label's mean changes neither that mean nor the scatter around it.
    mean = features[::3].mean(axis=0, keepdims=True)
    many = head.Head(feature_map, np.vstack([features, mean]), [*labels, [0]], 4).scores(
        "Some text", logprobs
    )
    assert many == pytest.approx(few, abs=0.05)
    assert few[3] == 0 and np.abs(few[:3]).max() > 0.1


def test_the_fitted_weights_are_the_likeliest():
    rng, start = np.random.default_rng(0), np.array([1.0, 13.0, -2.0])
    signals = rng.normal(size=(200, 4, 3))
    right = [rng.choice(4, p=row) for row in softmax(signals @ [2.0, 0.1, -1.0])]

    def loss(log_factors):
        probabilities = softmax(signals @ (start * np.exp(log_factors)))
        return log_factors @ log_factors / 2 - np.log(probabilities[range(200), right]).sum()

    best = start * np.exp(scipy.optimize.minimize(loss, [0, -3, 0]).x)
    assert fit_weights(signals, right, start) == pytest.approx(best, rel=0.01)


# ---- The labels' order and spelling ----


@pytest.mark.parametrize("multiple", [False, True])
def test_any_order_of_the_labels_gives_the_same_answer(tiny, multiple):
    text = "My package never came and tracking is stuck."
    orders = list(itertools.permutations(["delivery", "account", "billing"]))
    answers = [cl.choose(tiny, text, order, multiple=multiple) for order in orders]
    assert [tuple(answer.probabilities) for answer in answers] == orders
    assert all(answer.probabilities == answers[0].probabilities for answer in answers)


def test_a_value_that_gains_only_after_a_long_shared_beginning_is_not_pruned(tiny, monkeypatch):
    """The logits are scripted: the beginning is unlikely, and then the text singles out a rare ending."""
    prompt, values = FewShotPrompt(Model(tiny), [("", [])]), [" no.", " a b c red.", " a b c blue."]
    blank, asked = prompt.context("N/A"), prompt.context("A text")
    scripts = {
        tuple(blank.ids): {" no": -1, " a": -1, " red": -7},
        tuple(asked.ids): {" no": -1, " a": -6, " blue": -7},
    }

    def scripted(prefix, ids, take):
        [script] = (each for start, each in scripts.items() if tuple(prefix.ids[: len(start)]) == start)
        logprobs = np.zeros(tiny.n_vocab(), np.float32)
        for piece, logprob in script.items():
            logprobs[tiny.tokenize(piece.encode(), add_bos=False)] = logprob
        return Branch(prefix, ids, lambda count, _: take(count, logprobs))

    def probabilities():
        values_tree = tree.Tree(blank, values)
        finished(tiny, Plan(values_tree.learn_prior(blank)))
        return softmax(finished(tiny, Plan(values_tree.weigh(asked))))

    monkeypatch.setattr(tree, "Branch", scripted)
    pruned = probabilities()
    monkeypatch.setattr(tree, "REACH", math.inf)
    assert pruned == pytest.approx(probabilities(), abs=0.01)
    assert pruned[1] > 0.5


def test_a_chooser_may_be_prepared_by_several_jobs_at_once(tiny):
    chooser = Chooser(Model(tiny), dict.fromkeys(WORDS), capacity=256)
    jobs = [chooser.job("south") for _ in range(3)]
    finished(tiny, Plan(each for each in [jobs]))
    assert [job.result.value for job in jobs] == ["south"] * 3


# ---- Tags ----


def test_a_real_model_gives_only_the_tags_that_apply(smollm):
    texts = ["I paid by card", "Half in cash and the rest by bank transfer.", "Thanks, goodbye!", " "]
    answers = list(cl.choose(smollm, texts, ["transfer", "card", "cash", "cheque"], multiple=True))
    assert [answer.value for answer in answers] == [["card"], ["transfer", "cash"], [], []]
    for answer in answers:
        each = answer.probabilities.values()
        assert answer.probability == pytest.approx(math.prod(max(share, 1 - share) for share in each))
    assert sum(answers[1].probabilities.values()) > 1.5


def test_examples_teach_tags(tiny):
    rng = random.Random(0)
    rows = [
        (text_about(tags, rng), tags) for tags in (sorted(rng.sample(list(WORDS), n % 3)) for n in range(90))
    ]
    texts, right = zip(*rows[70:], strict=True)
    answers = list(cl.choose(tiny, [*texts, rows[2][0]], list(WORDS), examples=rows[:70], multiple=True))
    assert sum(answer.value == tags for answer, tags in zip(answers, right, strict=False)) >= 17
    assert (answers[-1].value, answers[-1].probability) == (rows[2][1], 1)


@pytest.mark.parametrize(
    "labels", [["only"], ["chess", "+", "配送"], [f"code {n}" for n in range(101)]], ids=len
)
def test_each_tag_has_a_probability(tiny_spm, labels):
    examples = [("One", labels[0]), ("Two", None), ("Three", set(labels[:2]))]
    answer = cl.choose(tiny_spm, "Some text", labels, examples=examples, multiple=True)
    assert list(answer.probabilities) == labels
    assert answer.value == [tag for tag in labels if answer.probabilities[tag] > 0.5]


def test_a_list_of_labels_in_an_example_needs_multiple(tiny):
    with pytest.raises(ValueError, match="for several labels, use multiple"):
        cl.choose(tiny, [], list(WORDS), examples=[("Text", ["north"])])


# ---- Yes or no, and ratings ----


def test_a_real_model_answers_yes_or_no(smollm):
    text, question = "Please refund the duplicate charge.", "Does it ask for a refund?"
    assert cl.choose(smollm, text, [False, True], instruction=question).value is True


@pytest.mark.parametrize(
    ("labels", "instruction", "written"),
    [
        (["TRUE", "False"], "Is it\nlate?", "Is it late? No"),
        (["yes", "no"], None, 'Category: "no"'),
        (["5", "4", "3", "2", "1"], "How good?", "How good? Rating: 1."),
        (range(11), None, "Rate the text from 0 to 10. Rating: 0."),
        ([2020, 2021, 2022], "Which year?", 'Category: "2020"'),
        ({1: "Bills", 2: "Post", 3: "Other"}, None, 'Category: "1"'),
    ],
)
def test_the_labels_tell_the_kind_of_question(labels, instruction, written):
    question = question_for(LabelSet(described(labels)), instruction)
    assert question.key + question.spellings[0] == written


@pytest.mark.parametrize("multiple", [False, True])
def test_a_marker_in_a_question_or_a_tag_stays_text(tiny, passes, multiple):
    def markers(word):
        passes.clear()
        labels = [word, "other"] if multiple else ["yes", "no"]
        cl.choose(tiny, "Some text", labels, instruction=f"Is it {word}?", multiple=multiple)
        return sum(each.count(tiny.token_eos()) for each in passes)

    assert markers("<|endoftext|>") == markers("plain")
