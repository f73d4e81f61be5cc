"""`canonical-llama measure`: its statistics, its trials and its command."""

import itertools
import json
import random
from collections import Counter
from itertools import islice

import jsonschema
import numpy as np
import pytest
from common.chains import DEFAULTS, UNTRUNCATED
from scipy import stats
from support import files
from support.command import run

from canonical_llama._cli.measure import _show
from canonical_llama._measuring import cases, schedule, trials
from canonical_llama._measuring.findings import (
    MEASURES,
    Finding,
    difference_interval,
    findings,
    ratio_interval,
)
from canonical_llama._native import host


def found(trial, count):
    return {each.name: each for each in findings(itertools.chain.from_iterable(islice(trial, count)))}


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 9, 30])
def test_a_ratios_interval_is_students(count):
    logs = np.random.default_rng(count).normal(-1, 0.2, count)
    _, span = ratio_interval([(2, 2 * ratio) for ratio in np.exp(logs)])
    assert span == pytest.approx(np.exp(stats.ttest_1samp(logs, 0).confidence_interval()), rel=0.01)


def test_a_differences_interval_covers_the_truth():
    rng, kinds = random.Random(0), [(0, 1), (1, 0), (1, 1)]
    spans = [difference_interval(rng.choices(kinds, [0.2, 0.05, 0.75], k=40)) for _ in range(1000)]
    assert 930 <= sum(low <= 0.15 <= high for low, high in spans) <= 985


@pytest.mark.parametrize(
    ("name", "pairs", "verdict"),
    [
        ("cut_lines", [(0, 1)] * 12 + [(0, 0)] * 68, "gain"),
        ("cut_lines", [(0, 1)] * 2 + [(0, 0)] * 4, "too few to tell"),
        ("names_sample", [(1, 0)] * 12 + [(1, 1)] * 28, "loss"),
        ("splits", [(1, 0)] * 12 + [(0, 0)] * 28, "gain"),
        ("splits", [(0, 0)] * 6, "too few to tell"),
        ("splits", [(0, 0)] * 24, "no gain"),
        ("record_seconds", [(6, 1)], "too few to tell"),
        ("record_seconds", [(6, 2), (6, 2), (6, 35)], "too few to tell"),
        ("record_seconds", [(6, 2), (6, 2.2), (7, 2)], "gain"),
        ("record_seconds", [(6, 5.9), (6, 5.9), (6, 5.9)], "no gain"),
        ("device_tokens", [(1, 1), (1, 0)], "failed"),
    ],
)
def test_verdicts(name, pairs, verdict):
    assert [each.verdict for each in findings((name, *pair) for pair in pairs)] == [verdict]


def test_records_are_validated_as_jsonschema_does():
    record = next(cases.orders()).record
    changes = [
        {},
        {"quantity": 0},
        {"quantity": 41},
        {"quantity": True},
        {"item": "x"},
        {"name": 1},
        {"x": 1},
    ]
    for value in (*({**record, **change} for change in changes), {}, [], None):
        assert cases.fits_order_schema(value) == jsonschema.Draft202012Validator(cases.ORDER_SCHEMA).is_valid(
            value
        )


def test_a_slower_model_runs_fewer_cases(monkeypatch):
    def counts(seconds_a_case):
        now = [0]

        def trial(_bench):
            while True:
                now[0] += seconds_a_case
                yield []

        monkeypatch.setattr(schedule, "_PLAN", {trial: ("a", 1), lambda bench: trial(bench): ("b", 2)})
        bench = trials.Bench(None, {}, clock=lambda: now[0])
        return Counter(name for name, _ in schedule.run_for(bench, 60, is_offloaded=False))

    monkeypatch.setattr(trials, "warm_up", lambda _bench: None)
    assert [counts(1), counts(10), counts(500)] == [{"a": 20, "b": 40}, {"a": 2, "b": 4}, {"a": 1, "b": 1}]


def test_healing_finishes_a_line_and_the_control_does_not(smollm, monkeypatch):
    monkeypatch.setattr(
        cases, "cut_lines", lambda: [cases.Line("def area(width, height):\n    return width * hei", "ght")]
    )
    for is_control in (False, True):
        bench = trials.Bench(smollm, DEFAULTS, is_control=is_control)
        assert list(trials.cut_lines(bench)) == [[("cut_lines", False, not is_control)]]


def test_splits_are_found_on_the_stock_side_alone(tiny):
    splits = found(trials.free_text(trials.Bench(tiny, UNTRUNCATED)), 3)["splits"]
    assert (splits.cases, splits.attached) == (24, 0)
    assert splits.stock > 3


@pytest.mark.skipif(not host.supports_device_sampling(), reason="this host cannot sample on the device")
def test_the_device_is_checked_against_the_host_path(tiny):
    results = found(trials.device(trials.Bench(tiny, DEFAULTS)), 2)
    assert (results["device_tokens"].verdict, results["device_seconds"].cases) == ("passed", 2)


def test_prompts_as_people_save_them(tmp_path):
    messages = [{"role": "user", "content": "c"}]
    lines = [
        "a b ",
        "",
        json.dumps({"prompt": "b"}),
        json.dumps({"custom_id": "1", "body": {"messages": messages}}),
    ]
    (tmp_path / "prompts").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    expected = {1: {"prompt": "a b "}, 3: {"prompt": "b"}, 4: {"messages": messages}}
    assert cases.read_prompts(tmp_path / "prompts", as_chat=False) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "holds no prompts"),
        ("a".encode("utf-16"), "not UTF-8"),
        (b'a\n{"prompt": ', "line 2: it begins with {"),
        (b'{"text": "a"}', "line 1: expected a text"),
    ],
)
def test_bad_prompts_are_named(tmp_path, data, cause):
    (tmp_path / "prompts").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        cases.read_prompts(tmp_path / "prompts", as_chat=False)


def measure(*arguments):
    return run("measure", "-m", files.tiny_model("gpt-2"), "--threads", 1, "--seconds", 0, *arguments)


def test_the_control_finds_no_gain_and_its_json_holds_none_of_the_users_text(tmp_path, capsys):
    (tmp_path / "prompts").write_text("my secret plan\n")
    result = measure("--json", "--control", "--prompts", tmp_path / "prompts")
    report = json.loads(result.stdout)
    assert (result.returncode, report["own_prompts"]) == (0, 1)
    assert "CPU" in report["backend"]
    assert "secret" not in result.stdout
    assert str(tmp_path.name) not in result.stdout
    assert files.tiny_model("gpt-2").parent.name not in result.stdout
    for each in report["findings"]:
        assert each["stock"] == each["attached"] or MEASURES[each["name"]].unit == "ms"
    _show(report, [Finding(**each) for each in report["findings"]])
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    for title in (each.title for name, each in MEASURES.items() if not name.startswith("device")):
        assert any(line.startswith(title) and line.endswith("too few to tell") for line in lines), title


def test_a_prompt_that_does_not_fit_is_refused_at_once(tmp_path):
    (tmp_path / "prompts").write_text("a\n" + "word " * 5000)
    result = measure("--prompts", tmp_path / "prompts")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "line 2: 5,001 tokens leave no room" in result.stderr


def test_a_change_that_rounds_to_nothing_has_no_sign():
    finding = Finding("splits", 1000, 5, 4, -0.001, (-0.004, 0.1), "no gain")
    assert finding.cells()[2] == "0% (0% to +10%)"
