"""The commands `choose` and `extract`: files as people save them, resuming, and `--truth`."""

import csv
import io
import json

import pytest
from common.assets import open_llama
from support import files
from support.command import run
from typer.testing import CliRunner

import canonical_llama as cl
from canonical_llama._answers import shapes
from canonical_llama._cli.app import app
from canonical_llama._files import exclusive
from canonical_llama._rows import grading, table
from canonical_llama._rows.cells import Layout
from canonical_llama._rows.output import OutputFile

LABELS = ["billing", "delivery", "other"]
CLEAN = 'id,text,note\n007,"Where is\r\nmy ""card"", José?",=A1\n2,I was charged twice; why,\n3,Hello, 1.50\n'
ROWS = [
    {"id": "007", "text": 'Where is\r\nmy "card", José?', "note": "=A1"},
    {"id": "2", "text": "I was charged twice; why", "note": ""},
    {"id": "3", "text": "Hello", "note": " 1.50"},
]
SCHEMA = {
    "type": "object",
    "properties": {
        "who": {"type": "string"},
        "trip": {
            "type": "object",
            "properties": {"paid": {"type": "boolean"}, "nights": {"type": "integer"}},
        },
        "stops": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["who"],
}


def saved(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


def write(path, text):
    path.write_bytes(text.encode())
    return path


def rows_in(path, separator=","):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), ""), delimiter=separator))


def command(*arguments, model="gpt-2"):
    """In this process, which is quicker. A refusal is raised."""
    settings = ["-m", files.tiny_model(model), "--threads", 1]
    return CliRunner().invoke(app, list(map(str, [*arguments, *settings])), catch_exceptions=False)


def choose(source, output, *more, **settings):
    return command("choose", source, "-o", output, "--labels", ", ".join(LABELS), *more, **settings)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", CLEAN),
        ("bom.csv", "\ufeff" + saved(ROWS, ";")),
        ("titled.csv", "Text\nExport, March;;\n\n" + saved(ROWS, ";")),
        ("gaps.csv", CLEAN.replace("\n2,", "\n\n,,\n2,").replace("why,", "why") + " ,,\n"),
        ("tabs.tsv", saved(ROWS, "\t")),
        ("dated.csv", "Export, March 3, 2024\n\n" + CLEAN),
        ("tabs.txt", saved(ROWS, "\t")),
        ("hinted.csv", "sep=;\r\n" + saved(ROWS, ";")),
        ("lines.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("array.json", json.dumps(ROWS, indent=2)),
    ],
)
def test_a_file_as_people_save_it_is_read_as_a_clean_one(tmp_path, name, text):
    assert table.read(write(tmp_path / name, text), None).rows == ROWS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"id,body\n1,a\n", "no header has a column 'text'.*id,body"),
        (b"id,text\n1,a, b\n", "line 2 has 3 cells"),
        (b'id,text\n1,a\n2,"b\n3,c\n', "line 3 has a stray quotation mark"),
        (b"text,text\na,b\n", "2 columns"),
        ("text\né".encode("cp1252"), "not UTF-8"),
        ("text\na".encode("utf-16"), "not UTF-8"),
        ("text\na".encode("utf-16-le"), "not UTF-8"),
        (b"\n", "empty"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, data, cause):
    (tmp_path / "rows.csv").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        table.read(tmp_path / "rows.csv", None)


def test_the_rows_come_out_unchanged_with_the_answers_of_cl_choose(tmp_path):
    source, output = write(tmp_path / "rows.csv", "\ufeff" + saved(ROWS, ";")), tmp_path / "out.csv"
    examples = write(tmp_path / "examples.csv", "text,Label\nRefund me,Billing\n")
    model = files.tiny_model("gpt-2")
    more = ["--instruction", "Sort it.", "--examples", examples, "--threads", 1, "-m", model]
    result = run("choose", source, "-o", output, "--column", "text", "--labels", ",".join(LABELS), *more)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert output.read_bytes().startswith(b"\xef\xbb\xbfid;text;note;label;probability;error\r\n007;")
    with open_llama(model, n_threads=1, n_threads_batch=1) as llm:
        for row, given in zip(rows_in(output, ";"), ROWS, strict=True):
            answer = cl.choose(
                llm, row["text"], LABELS, instruction="Sort it.", examples=[("Refund me", "billing")]
            )
            assert float(row.pop("probability")) == pytest.approx(answer.probability, abs=0.02)
            assert row == given | {"label": answer.value, "error": ""}


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_an_output_that_is_torn_at_any_byte_keeps_its_whole_rows(tmp_path, name):
    source, path = table.read(write(tmp_path / "rows.csv", CLEAN), None), tmp_path / name

    def finish():
        output = OutputFile(path, source, ["label"], {"model": "one"})
        kept = len(output.answers)
        with output.writing():
            for at in range(kept, len(ROWS)):
                output.write(at, {"label": 'é\n"'})
                ends.append(path.stat().st_size)
        return kept

    ends = []
    finish()
    whole, row_ends = path.read_bytes(), list(ends)
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size] + bytes(size % 2))
        assert finish() == sum(end <= size for end in row_ends)
        assert path.read_bytes() == whole


def test_a_failed_row_stops_no_other_and_is_tried_again_in_its_place(tmp_path):
    lines = [{"text": "one", "n": 1}, {"text": "long " * 300}, {"other": 1}, {"text": "two"}]
    source = write(tmp_path / "rows.jsonl", "\n".join(map(json.dumps, lines)) + "\n{broken\n")
    output = tmp_path / "out.jsonl"
    assert choose(source, output, "--ctx", 128).exit_code == 1
    first = list(map(json.loads, output.read_text().splitlines()))
    assert [row["label"] in LABELS for row in first] == [True, False, False, True, False]
    assert "the context has" in first[1]["error"] and first[4]["unreadable_line"] == "{broken"
    assert "3 answers and 2 errors" in choose(source, output).stderr
    second = list(map(json.loads, output.read_text().splitlines()))
    assert second[1]["label"] in LABELS and not second[1]["error"]
    assert second[:1] + second[2:] == first[:1] + first[2:]


def test_another_run_is_refused_and_changes_nothing(tmp_path):
    source, output = write(tmp_path / "rows.csv", CLEAN), tmp_path / "out.csv"
    choose(source, output)
    whole = output.read_bytes()
    edited = write(tmp_path / "edited.csv", CLEAN.replace("twice", "thrice"))
    for cause, attempt in {
        "another model": lambda: choose(source, output, model="llama-spm"),
        "another --instruction": lambda: choose(source, output, "--instruction", "Sort it."),
        "another --labels and --column": lambda: choose(source, output, "--labels", "a,b", "--column", "id"),
        "does not match the input at row 2": lambda: choose(edited, output),
        "not from this command": lambda: choose(source, edited),
        "is the input": lambda: choose(source, source),
    }.items():
        with pytest.raises(FileExistsError, match=cause):
            attempt()
    with exclusive(output), pytest.raises(FileExistsError, match="another run is writing"):
        choose(source, output)
    assert (output.read_bytes(), source.read_bytes()) == (whole, CLEAN.encode())
    assert "3 were there before" in choose(write(source, CLEAN + "4,More,\n"), output).stderr
    assert output.read_bytes().startswith(whole) and len(rows_in(output)) == 4


def test_what_could_be_a_formula_stays_text(tmp_path):
    source, output = write(tmp_path / "lines.txt", "=SUM(A1)\r\n\r\n+1\r\n@me\r\n"), tmp_path / "out.csv"
    fields = {"properties": {"=word": {"enum": ["-a", "=b"]}, "number": {"enum": [-1, -2]}}}
    schema = write(tmp_path / "schema.json", json.dumps(fields | {"required": list(fields["properties"])}))
    assert command("extract", source, "-o", output, "--schema", schema, "--ctx", 1024).exit_code == 0
    assert [row["text"] for row in rows_in(output)] == ["'=SUM(A1)", "'+1", "'@me"]
    assert all(row["'=word"] in ("'-a", "'=b") and row["number"] in ("-1", "-2") for row in rows_in(output))


def test_a_records_columns_and_its_examples(tmp_path):
    text = 'text,who,trip.paid,trip.nights,stops\nHi,Ann,TRUE,3,"[""Rome""]"\nHo,007,,,\n'
    source = table.read(write(tmp_path / "rows.csv", text), None)
    layout = Layout(shapes.read(SCHEMA, SCHEMA), "value", source.columns)
    assert layout.examples(source, []) == [
        ("Hi", {"who": "Ann", "trip": {"paid": True, "nights": 3}, "stops": ["Rome"]}),
        ("Ho", {"who": "007", "trip": {"paid": None, "nights": None}, "stops": None}),
    ]
    shares = {"who": 0.9, "trip": 0.8, "stops.0": 0.5, "stops.1": 0.4}
    fields = {path: cl.Field(None, share) for path, share in shares.items()}
    cells = layout.cells(cl.Answer({"who": "Ann", "stops": ["a", "b"]}, 0.1, fields=fields))
    assert list(cells)[:3] == ["answer_who", "answer_who_probability", "answer_trip.paid"]
    assert list(cells.values()) == ["Ann", 0.9, None, 0.8, None, 0.8, ["a", "b"], 0.2, 0.1, None]
    truth = layout.labelled({"gold": '{"who": " ann", "stops": ["A"]}'}, ["gold"])
    assert list(grading.report(layout, [cells], {0: truth}))[:5] == [
        "Accuracy: 0.0% (0 of 1)",
        *(f"  {name}: 100.0% (1 of 1)" for name in ("who", "trip.paid", "trip.nights")),
        "  stops: 0.0% (0 of 1)",
    ]


def test_truth_leaves_out_examples_and_rows_without_one(tmp_path):
    rows = [
        {"text": f"Word {n * 37}", "label": label}
        for n, label in enumerate([*LABELS * 2, "billing", "other", "refund", ""])
    ]
    source, output = write(tmp_path / "rows.csv", saved(rows, ",")), tmp_path / "out.csv"
    examples = write(tmp_path / "examples.csv", saved(rows[:2], ","))
    printed = choose(source, output, "--truth", "label", "--examples", examples).stdout.splitlines()
    answered = rows_in(output)
    right = sum(row["label"] == row["answer_label"] for row in answered[2:-1])
    assert printed[0] == f"Accuracy: {right / 7:.1%} ({right} of 7)"
    assert printed[1].endswith("not offered, such as 'refund'")
    for line in printed[3:]:
        threshold, left, *_ = line.split()
        assert int(left) == sum(float(row["answer_probability"]) < float(threshold) for row in answered)
    assert len(printed) == 13


def test_a_row_that_says_text_is_not_taken_for_the_header(tmp_path):
    path = write(tmp_path / "rows.csv", "id,channel,body\n1,mail,Hi\n2,text,Ho\n3,mail,Hu\n")
    with pytest.raises(ValueError, match="line 1 looks like the header, but only line 3"):
        table.read(path, None)
    assert table.read(write(path, "Saved,Monday\nid,text\n1,Hi\n"), "text").rows == [
        {"id": "1", "text": "Hi"}
    ]
    lines = ["Hello", "call, text, or write", "Bye"]
    assert table.read(write(path, "\n".join(["text", *lines])), None).rows == [{"text": x} for x in lines]


def test_a_json_list_that_is_cut_short_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"not JSON.*line 3"):
        table.read(write(tmp_path / "rows.json", '[\n{"text": "a"},\n{"text": "b"}'), None)


def test_a_json_number_or_boolean_is_the_label_that_spells_it():
    layout = Layout(shapes.Shape("closed", {}, options=["1", "true", "False"]), "label", [])
    found = [layout.labelled({"gold": cell}, ["gold"]).get(()) for cell in (1, True, False, None)]
    assert found == ["1", "true", "False", None]


def test_a_list_that_is_not_json_is_refused_and_not_marked_wrong():
    with pytest.raises(ValueError, match="a list is written as JSON"):
        Layout(shapes.read(SCHEMA, SCHEMA), "value", []).labelled({"stops": "Rome; Oslo"}, ["stops"])


def test_examples_keep_nested_fields_and_those_that_are_not_graded(tmp_path):
    record = {"who": "Ann", "trip": {"paid": True, "nights": 3}, "stops": ["Rome"]}
    source = table.read(write(tmp_path / "rows.jsonl", json.dumps({"text": "Hi"} | record)), None)
    layout = Layout(shapes.read(SCHEMA, SCHEMA), "value", [])
    assert layout.examples(source, []) == layout.examples(source, ["who"]) == [("Hi", record)]
    assert layout.labelled(record, ["trip"]) == {("trip", "paid"): True, ("trip", "nights"): 3}
    with pytest.raises(ValueError, match="'gold' must be named as a field"):
        layout.labelled({"gold": {"name": "Ann"}}, ["gold"])


def test_a_partly_labelled_sheet_gives_its_labelled_rows_as_examples(tmp_path):
    layout, path = Layout(shapes.Shape("closed", {}, options=LABELS), "label", []), tmp_path / "rows.csv"
    source = table.read(write(path, "text,label\nHi,other\nHo,\n,billing\n"), None)
    assert layout.examples(source, []) == [("Hi", "other")]
    with pytest.raises(ValueError, match="no row of the examples"):
        layout.examples(table.read(write(path, "text,label\nHo,\n"), None), [])


def test_csv_is_not_written_under_the_name_of_a_workbook(tmp_path):
    with pytest.raises(ValueError, match=r"cannot write \.xlsx"):
        choose(write(tmp_path / "rows.csv", CLEAN), tmp_path / "out.xlsx")
    assert not (tmp_path / "out.xlsx").exists()
