"""Auditing files as people save them."""

import gzip
import json

import pytest
from common import assets
from common.replies import verdicts_on
from support.command import run
from support.loading import real_vocabulary
from support.logs import SPLIT, chat, entry, judged, lines

from canonical_llama._logs import lines as log_lines
from canonical_llama._logs.documents import Unreadable, values_in

LINES = ["[1169, 8830]", '{"ids": [1169, 7421, 1142]}', '{"ids": [1142], "prompt_ids": [7421]}']


def audit_of(tmp_path, data, *flags):
    (tmp_path / "in.jsonl").write_bytes(data)
    return run("audit", "-m", assets.vocabulary("gpt-2"), *flags, tmp_path / "in.jsonl")


def test_files_as_people_save_them(tmp_path):
    clean = audit_of(tmp_path, "\n".join(LINES).encode(), "--json")
    records = list(map(json.loads, clean.stdout.splitlines()))
    assert [(r["canonical"], r["first_divergence"], r["excess_tokens"]) for r in records] == [
        (True, None, 0),
        (False, 1, 1),
        (False, 0, 1),
    ]
    messy = audit_of(tmp_path, ("\r\n" + "\r\n \r\n".join(LINES) + "\r\n\r\n").encode("utf-8-sig"), "--json")
    assert (messy.returncode, messy.stdout, messy.stderr) == (1, clean.stdout, clean.stderr)


def test_bad_lines_are_named_and_the_rest_audited(tmp_path):
    bad = [b"{oops", b"[1, 999999]", b"[true]", b'{"choices": [7]}', b"\xff", b"[" * 100_000, b"7"]
    result = audit_of(tmp_path, b"\n".join([*bad, LINES[1].encode()]))
    assert result.returncode == 2
    assert [line.split(":")[0] for line in result.stderr.splitlines()[:-1]] == [
        f"line {n}" for n in range(1, 8)
    ]
    assert '" west" "ern"' in result.stdout


def test_standard_input():
    assert run("audit", "-m", assets.vocabulary("gpt-2"), "-", stdin=LINES[0]).returncode == 0


def test_a_line_past_the_limit_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(log_lines, "MAX_LINE", 8)
    (tmp_path / "in").write_bytes(b"[1]\n" + b"1" * 50 + b"\n[2]")
    with (tmp_path / "in").open("rb") as file:
        assert list(log_lines._lines(file)) == [b"[1]\n", None, b"[2]"]


RECORDS = [chat("the western", [entry("the"), entry(" western")]), {"ids": [1169, 7421, 1142]}, [64]]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        json.dumps(RECORDS, indent=0),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
        "[" + ",\n".join(map(json.dumps, RECORDS)) + "]",
        "".join(map(json.dumps, RECORDS)),
        "\n\n".join(json.dumps(record, indent="\t") for record in RECORDS).replace("\n", "\r\n"),
        "".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
)
def test_any_layout_of_json(text):
    assert judged(text.encode("utf-8-sig")) == [True, False, True]


def test_what_is_cut_off_takes_no_good_record_with_it():
    vocab = real_vocabulary("gpt-2")[0]
    for cut in (b'{"ids": [1,', b'{"ids": [1', b'{"ids', b'{\n  "ids": [\n    1'):
        first, *rest = verdicts_on(vocab, cut + b"\n" + lines(*RECORDS))
        assert first.cause.startswith("bad line 1:")
        assert [verdict.canonical for verdict in rest] == [True, False, True]
    (broken,) = verdicts_on(vocab, b'\n{\n  "ids": [\n    oops\n  ]\n}')
    assert broken.cause.startswith("bad line 4: not JSON at column 5")


def test_a_document_past_the_limit_is_refused_at_once():
    endless = (b"1," if number else b"[" for number in range(10**9))
    ((_, found),) = values_in(endless, 1 << 12)
    assert isinstance(found, Unreadable)
    assert "save one record a line" in found.reason


def test_gzip(tmp_path):
    result = audit_of(tmp_path, gzip.compress(lines(*SPLIT, *RECORDS)), "--json")
    found = [(each["record"], each["canonical"]) for each in map(json.loads, result.stdout.splitlines())]
    assert (result.returncode, found) == (1, [(1, False), (2, True), (3, False), (4, True)])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lines(*RECORDS).decode().encode("utf-16"), "is in UTF-16"),
        (lines(*RECORDS).decode().encode("utf-16-be"), "is in UTF-16"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n \n", "is empty"),
        (gzip.compress(lines(*RECORDS))[:20], "cut-off gzip"),
    ],
    ids=["utf-16", "utf-16-be", "empty", "blank", "gzip"],
)
def test_a_file_that_cannot_be_audited_gets_one_message(tmp_path, data, cause):
    result = audit_of(tmp_path, data, "--json")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr


def test_the_summary_counts_what_was_billed(tmp_path):
    split = chat("the western", [entry("the"), entry(" west"), entry("ern")], count=3)
    result = audit_of(tmp_path, lines(split, chat("a", [entry("a")], count=50), [64]), "--json")
    assert result.stderr.endswith(
        "; 53 tokens billed, 5 checked, +1 in excess; no usage in 1 of the records\n"
    )
    assert [json.loads(line)["billed"] for line in result.stdout.splitlines()] == [3, 50, None]
