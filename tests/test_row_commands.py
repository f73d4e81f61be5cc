"""The commands `choose` and `extract`: their columns, `--examples` and `--truth`."""

import json

import pytest
import scipy.stats
from common.assets import open_llama
from support import files
from support.command import run
from support.rows import CLEAN, LABELS, ROWS, choose, command, rows_in, saved, write

import canonical_llama as cl
from canonical_llama._answers.fields import FieldSpec, read_fields
from canonical_llama._rows import grading, table
from canonical_llama._rows.cells import Layout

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


def test_what_could_be_a_formula_stays_text(tmp_path):
    source, output = write(tmp_path / "lines.txt", "=SUM(A1)\r\n\r\n+1\r\n@me\r\n"), tmp_path / "out.csv"
    fields = {"properties": {"=word": {"enum": ["-a", "=b"]}, "number": {"enum": [-1, -2]}}}
    schema = write(tmp_path / "schema.json", json.dumps(fields | {"required": list(fields["properties"])}))
    assert command("extract", source, "-o", output, "--schema", schema, "--ctx", 1024).exit_code == 0
    assert [row["text"] for row in rows_in(output)] == ["'=SUM(A1)", "'+1", "'@me"]
    assert all(row["'=word"] in ("'-a", "'=b") and row["number"] in ("-1", "-2") for row in rows_in(output))


def test_a_records_columns_and_its_examples(tmp_path):
    text = 'text,who,trip.paid,trip.nights,stops\nHi,Ann,TRUE,3,"[""Rome""]"\nHo,007,,,\n'
    source = table.read(write(tmp_path / "rows.csv", text))
    layout = Layout(read_fields(SCHEMA), "value", source.columns)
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
    assert grading.accuracy(layout, {0: cells}, {0: truth}) == "0.0% (0 of 1)"
    assert list(grading.by_field(layout, {0: cells}, {0: truth})) == [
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
    for line in printed[4:]:
        threshold, left, *_ = line.split()
        assert int(left) == sum(float(row["answer_probability"]) < float(threshold) for row in answered)
    assert len(printed) == 14
    plain = write(tmp_path / "plain.csv", saved(rows[2:], ","))
    without = choose(plain, tmp_path / "plain-out.csv", "--truth", "label").stdout.splitlines()[0]
    assert printed[2] == without.replace("Accuracy", "Accuracy without the examples")


@pytest.mark.parametrize(("right", "total"), [(0, 5), (1, 1), (10, 10), (45, 50), (18_000, 20_000)])
def test_a_threshold_has_the_exact_lower_bound_of_its_accuracy(right, total):
    layout = Layout(FieldSpec("closed", options=LABELS), "label", [])
    answers = {at: {"label": "other", "probability": "0,25", "error": ""} for at in range(total)}
    truths = {at: {(): "other" if at < right else "billing"} for at in range(total)}
    _, lowest, higher, *_ = grading.by_threshold(layout, answers, truths)
    exact = scipy.stats.binomtest(right, total, alternative="greater").proportion_ci(0.95).low
    assert lowest.endswith(f" {exact:.1%}") and higher.endswith("no rows")


def test_an_earlier_output_gives_its_corrections_as_examples_or_a_message(tmp_path):
    layout, path = Layout(FieldSpec("closed", options=LABELS), "label", []), tmp_path / "checked.csv"

    def examples(old):
        text = f"text,label,answer_label,answer_probability,answer_error\nHi,{old},billing,0.4,\n"
        return layout.examples(table.read(write(path, text)), ["label"])

    assert examples("") == examples("Billing") == [("Hi", "billing")]
    with pytest.raises(ValueError, match="both 'label' and 'answer_label', which differ in row 1"):
        examples("other")
    partly = table.read(write(path, "text,truth,label\nHi,other,other\nHo,,billing\n"))
    assert layout.examples(partly, ["truth"]) == [("Hi", "other"), ("Ho", "billing")]
    record = table.read(write(path, "text,answer_who,answer_who_probability\nHi,Ann,0.3\n"))
    assert Layout(read_fields(SCHEMA), "value", []).examples(record, []) == [("Hi", {"who": "Ann"})]


def test_a_row_of_empty_cells_keeps_its_place_and_is_no_error(tmp_path):
    source, output = write(tmp_path / "rows.csv", "id,text\n1,Hi\n,\n3,Ho\n"), tmp_path / "out.csv"
    assert "2 answers and 0 errors" in choose(source, output).stderr
    assert [(row["id"], row["label"] in LABELS) for row in rows_in(output)] == [
        ("1", True),
        ("", False),
        ("3", True),
    ]


def test_one_column_with_a_comma_in_a_text_comes_out_with_commas(tmp_path):
    choose(write(tmp_path / "rows.csv", "text\nHello, world\n"), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b'text,label,probability,error\r\n"Hello, world",')


def test_another_encoding_comes_out_as_excel_reads_utf8_and_back_in_as_examples(tmp_path):
    source, output = tmp_path / "rows.csv", tmp_path / "out.csv"
    source.write_bytes("subject;body\nGrüße;5 €\n".encode("cp1252"))
    more = ["--encoding", "cp1252", "--column", "subject", "--column", "body"]
    choose(source, output, *more)
    assert output.read_bytes().startswith("\ufeffsubject;body;label;probability;error\r\nGrüße;5 €;".encode())
    assert table.read(output, ["body"], "cp1252").rows[0]["body"] == "5 €"


def test_a_json_number_or_boolean_is_the_label_that_spells_it():
    layout = Layout(FieldSpec("closed", options=["1", "true", "False"]), "label", [])
    found = [layout.labelled({"gold": cell}, ["gold"]).get(()) for cell in (1, True, False, None)]
    assert found == ["1", "true", "False", None]


def test_a_list_that_is_not_json_is_refused_and_not_marked_wrong():
    with pytest.raises(ValueError, match="a list is written as JSON"):
        Layout(read_fields(SCHEMA), "value", []).labelled({"stops": "Rome; Oslo"}, ["stops"])


def test_examples_keep_nested_fields_and_those_that_are_not_graded(tmp_path):
    record = {"who": "Ann", "trip": {"paid": True, "nights": 3}, "stops": ["Rome"]}
    source = table.read(write(tmp_path / "rows.jsonl", json.dumps({"text": "Hi"} | record)))
    layout = Layout(read_fields(SCHEMA), "value", [])
    assert layout.examples(source, []) == layout.examples(source, ["who"]) == [("Hi", record)]
    assert layout.labelled(record, ["trip"]) == {("trip", "paid"): True, ("trip", "nights"): 3}
    with pytest.raises(ValueError, match="'gold' must be named as a field"):
        layout.labelled({"gold": {"name": "Ann"}}, ["gold"])


def test_a_partly_labelled_sheet_gives_its_labelled_rows_as_examples(tmp_path):
    layout, path = Layout(FieldSpec("closed", options=LABELS), "label", []), tmp_path / "rows.csv"
    source = table.read(write(path, "text,label\nHi,other\nHo,\n,billing\n"))
    assert layout.examples(source, []) == [("Hi", "other")]
    with pytest.raises(ValueError, match="no row of the examples"):
        layout.examples(table.read(write(path, "text,label\nHo,\n")), [])


def test_csv_is_not_written_under_the_name_of_a_workbook(tmp_path):
    with pytest.raises(ValueError, match=r"cannot write \.xlsx"):
        choose(write(tmp_path / "rows.csv", CLEAN), tmp_path / "out.xlsx")
    assert not (tmp_path / "out.xlsx").exists()


def test_multiple_writes_the_tags_and_a_probability_for_each(tmp_path):
    text = 'text,gold\nHi,"Other, billing"\nHo,none\nHa,\nHe,refund\n'
    source, output = write(tmp_path / "rows.csv", text), tmp_path / "out.csv"
    examples = write(tmp_path / "examples.csv", "text,label\nHi,other; billing\nHo,[]\nHa,\n")
    printed = choose(source, output, "--multiple", "--examples", examples, "--truth", "gold").stdout
    assert printed.startswith("Accuracy: 0.0% (0 of 1)") and "not offered, such as 'refund'" in printed
    first, second, third, _ = rows_in(output)
    assert list(first.values())[2:] == ['["billing", "other"]', "1.0", "0.0", "1.0", "1.0", ""]
    assert (second["label"], second["probability"]) == ("[]", "1.0")
    likely = [tag for tag in LABELS if float(third[f"{tag}_probability"]) > 0.5]
    assert json.loads(third["label"]) == likely and float(third["probability"]) < 1
    with pytest.raises(FileExistsError, match="--multiple"):
        choose(source, output)


@pytest.mark.parametrize("cell", ['["b, c", "a"]', ["A", "b, c"], 'a, "b, c"', '"b, c"\na'])
def test_tags_are_read_as_people_type_them_and_graded_in_any_order(cell):
    tags = ["a", "b, c", "d"]
    layout = Layout(FieldSpec("list", parts={0: FieldSpec("closed", options=tags)}), "label", [], tags)
    truth = layout.labelled({"gold": cell}, ["gold"])
    answers = [cl.Answer(value, 1.0, dict.fromkeys(tags, 0.5)) for value in (["a", "b, c"], ["a"], [])]
    cells = dict(enumerate(map(layout.cells, answers)))
    assert grading.accuracy(layout, cells, dict.fromkeys(cells, truth)) == "33.3% (1 of 3)"


def test_a_locale_may_be_added_for_the_rows_that_asked_for_one(tmp_path):
    fields = {"properties": {"day": {"type": "string", "format": "date"}}, "required": ["day"]}
    schema, output = write(tmp_path / "schema.json", json.dumps(fields)), tmp_path / "out.csv"
    arguments = ["extract", write(tmp_path / "rows.txt", "03/04/26\n"), "-o", output, "--schema", schema]
    assert command(*arguments).exit_code == 1
    assert "locale" in rows_in(output)[0]["error"]
    assert command(*arguments, "--locale", "en_GB").exit_code == 0
    assert rows_in(output)[0]["day"] == "2026-04-03"
    with pytest.raises(FileExistsError, match="another --locale"):
        command(*arguments, "--locale", "en_US")
