"""The output of `choose` and `extract`: resuming, and what a person has typed into it."""

import json

import pytest
from support import files
from support.rows import CLEAN, LABELS, ROWS, choose, command, rows_in, write

from canonical_llama._files import exclusive, fingerprint
from canonical_llama._rows import table
from canonical_llama._rows.output import OutputFile

ANSWER = {"label": 'é\n"', "probability": 0.25, "error": None}
FAILURE = {"label": None, "probability": None, "error": "-1 is too long, sorry"}


@pytest.fixture
def resume(tmp_path):
    """Opens an output for the three clean rows, with no model."""
    source = table.read(write(tmp_path / "rows.csv", CLEAN))
    return lambda path: OutputFile(path, source, list(ANSWER), {"model": "one"})


def finish(output, *answers):
    """Writes what is missing, and returns those rows."""
    rows = output.unanswered()
    with output.writing():
        for at in rows:
            output.write(at, answers[at] if answers else ANSWER)
    return rows


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.json"])
def test_an_output_that_is_torn_at_any_byte_is_completed(tmp_path, resume, name):
    path = tmp_path / name
    finish(resume(path))
    whole, done_again = path.read_bytes(), []
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size] + bytes(size % 2))
        done_again.append(len(finish(resume(path))))
        assert path.read_bytes().rstrip(b"\0\r\n") == whole.rstrip(b"\r\n")
    assert done_again == sorted(done_again, reverse=True) and set(done_again) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("name", "old", "new", "retried"),
    [
        ("out.csv", "why,,,,", "why,,billing,,", []),
        ("out.csv", "sorry", "sorry. Ask Ann", []),
        ("out.csv", "0.25,\r\n", "0.25,Ann says yes, Tom no\r\n", [1]),
        ("out.csv", "0.25,\r\n", "0.25\r\n", [1]),
        ("out.csv", '"é\n"""', '5"', [1]),
        ("out.csv", "id,text", '\ufeff"id","text"', [1]),
        ("out.jsonl", '"label": null', '"label": "billing"', []),
        ("out.jsonl", '"error": null', '"error": "check this"', [1]),
        ("out.json", '"label": null', '\n  "label": "billing"', []),
        ("out.json", "0.25", "1", [1]),
    ],
)
@pytest.mark.parametrize("ends_line", [True, False])
def test_edits_stay(tmp_path, resume, name, old, new, retried, ends_line):
    path, expected = tmp_path / name, tmp_path / f"expected-{name}"
    finish(resume(expected), ANSWER, ANSWER if retried else FAILURE, ANSWER)
    with (output := resume(path)).writing():
        output.write(0, ANSWER)
        output.write(1, FAILURE)
    text = path.read_bytes().decode()
    assert old in text
    write(path, (text if ends_line else text.rstrip()).replace(old, new, 1))
    assert finish(resume(path)) == [*retried, 2]
    assert path.read_bytes().decode() == expected.read_bytes().decode().replace(old, new, 1)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("out.csv", lambda text: text.replace('"é\n"""', '"5', 1)),
        ("out.csv", lambda text: text[: text.rindex('"é')] + "mine"),
        ("out.csv", lambda text: text + "Checked by Ann"),
        ("out.csv", lambda text: text.replace("error", "error,mine")),
        ("out.jsonl", lambda text: text.replace("0.25", "high", 1)),
        ("out.jsonl", lambda text: text.removesuffix("null}\n") + "mine}"),
        ("out.json", lambda text: text.replace("},", "}", 1)),
    ],
)
def test_an_edit_that_cannot_be_read_is_refused_and_stays(tmp_path, resume, name, edit):
    finish(resume(path := tmp_path / name), FAILURE, ANSWER, ANSWER)
    edited = write(path, edit(path.read_bytes().decode())).read_bytes()
    with pytest.raises(FileExistsError, match="left alone"):
        finish(resume(path))
    assert path.read_bytes() == edited


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("rows_before", [1, 2, 3])
def test_a_save_during_a_run_is_an_error_from_which_a_rerun_recovers(tmp_path, resume, in_place, rows_before):
    output = resume(path := tmp_path / "out.csv")
    with pytest.raises(FileExistsError, match="changed by another program"), output.writing():
        for at in range(3):
            output.write(at, ANSWER)
            if at == 0:
                edited = path.read_bytes().decode().replace("0.25,", "0.25,mine")
            if at + 1 == rows_before:
                write(path if in_place else tmp_path / "saved", edited).replace(path)
    assert path.read_bytes().decode() == edited
    assert finish(resume(path)) == [1, 2]
    assert [row["error"] for row in rows_in(path)] == ["mine", "", ""]


def test_a_save_before_the_first_answer_is_not_overwritten(tmp_path, resume):
    finish(resume(path := tmp_path / "out.csv"), ANSWER, FAILURE, ANSWER)
    output = resume(path)
    write(path, path.read_bytes().decode().replace("why,,,", "why,,mine,"))
    with pytest.raises(FileExistsError, match="changed by another program"):
        finish(output)
    assert rows_in(path)[1]["label"] == "mine"


def test_a_label_typed_into_a_failed_row_is_its_answer(tmp_path):
    source, output = write(tmp_path / "rows.csv", "id,text\n1,\n2,Hi\n"), tmp_path / "out.csv"
    assert choose(source, output).exit_code == 1
    edited = write(output, output.read_bytes().decode().replace("1,,,", "1,,other,")).read_bytes()
    assert choose(source, output).exit_code == 0
    assert output.read_bytes() == edited


def test_json_is_an_array(tmp_path):
    source, output = write(tmp_path / "rows.csv", CLEAN), tmp_path / "out.json"
    choose(source, output)
    write(output, json.dumps(json.loads(output.read_bytes())[:2], indent=2))
    assert "2 were there before" in choose(source, output).stderr
    assert [row["text"] for row in json.loads(output.read_bytes())] == [row["text"] for row in ROWS]


@pytest.mark.parametrize("damage", [b"", b'{"model": "o', b"[]", b"\xff\0"])
def test_a_damaged_run_file_is_named(tmp_path, resume, damage):
    finish(resume(tmp_path / "out.csv"))
    (tmp_path / ".out.csv.run").write_bytes(damage)
    with pytest.raises(FileExistsError, match=r"\.out\.csv\.run is damaged"):
        resume(tmp_path / "out.csv")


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


# ---- Files that release 0.4.0 wrote ----

LONG = "long " * 300
OLD_LABELS = {"--labels": "dbb863b72d61315c"}
OLD_RUN = {
    "--column": "1e1d0f251d3a76fa",
    "--instruction": "74234e98afe7498f",
    "--examples": "4f53cda18c2baa0c",
}


def old_output(path, text, run):
    model = {"model": fingerprint(files.tiny_model("gpt-2"))}
    write(path.with_name(f".{path.name}.run"), json.dumps(OLD_RUN | run | model))
    return write(path, text)


def test_an_old_csv_resumes_and_its_failed_rows_are_tried_again(tmp_path):
    source = write(tmp_path / "rows.csv", f"id,text\n1,Hello\n,\n2,{LONG}\n3,Bye\n")
    answered = "id,text,label,probability,error\r\n1,Hello,other,0.9658,\r\n"
    failed = f"2,{LONG},,,the text and its answer need 357 tokens; the context has 306\r\n"
    run = OLD_LABELS | {"--instruction": "e37bef5c141e0ad9", "--examples": "ccbd0d3eaa97d88a"}
    output = old_output(tmp_path / "out.csv", answered + failed + "3,By", run)
    examples = write(tmp_path / "examples.csv", "text,label\nRefund me,billing\n")
    assert choose(source, output, "--examples", examples, "--instruction", "Sort it.").exit_code == 0
    assert output.read_bytes().startswith(answered.encode())
    assert [(row["id"], row["label"] in LABELS) for row in rows_in(output)] == [(id, True) for id in "123"]


def test_an_old_csv_with_semicolons_goes_on_with_them(tmp_path):
    text = "text;label;probability;error\r\nHello, world;delivery;0.8596;\r\n"
    output = old_output(tmp_path / "out.csv", text, OLD_LABELS)
    assert choose(write(tmp_path / "rows.csv", "text\nHello, world\nBye\n"), output).exit_code == 0
    assert output.read_bytes().startswith(f"{text}Bye;".encode())


def test_old_json_lines_of_extract_go_on_as_lines(tmp_path):
    text = '{"text": "Hello, world", "paid": true, "paid_probability": 0.6846, '
    text += '"probability": 0.6846, "error": null}\n'
    output = old_output(tmp_path / "out.json", text, {"--schema": "a71a82e75c3afe40"})
    schema = write(
        tmp_path / "schema.json", '{"properties": {"paid": {"type": "boolean"}}, "required": ["paid"]}'
    )
    source = write(tmp_path / "rows.csv", "text\nHello, world\nBye\n")
    assert command("extract", source, "-o", output, "--schema", schema, "--ctx", 1024).exit_code == 0
    first, second = output.read_text().splitlines(keepends=True)
    assert (first, json.loads(second)["text"]) == (text, "Bye")


NO_TEXT = "the row has no text, or its line is not a JSON object"
RECORD = {
    "properties": {
        "who": {"type": "string"},
        "trip": {"properties": {"paid": {"type": "boolean"}}, "required": ["paid"]},
        "tags": {"type": "array", "items": {"enum": ["a", "b"]}},
    },
    "required": ["who", "trip"],
}
# Release 0.4.0 wrote each output, less its last row, and the digests, for these arguments and files.
OLD_RUNS = {
    "out.csv": (
        "choose rows.csv --column body --labels billing,other --examples examples.csv",
        {
            "rows.csv": '\ufeffid;Body;label\r\n1;"Grüße,\n""Ann""";billing\r\n'
            "2;;\r\n3;=1+1;other\r\n4;Bye;other\r\n",
            "examples.csv": "Body;label\nRefund me;Billing\n",
        },
        "\ufeffid;Body;label;answer_label;answer_probability;answer_error\r\n"
        f'1;"Grüße,\n""Ann""";billing;billing;0.9659;\r\n2;;;;;{NO_TEXT}\r\n3;=1+1;other;other;0.5306;\r\n',
        {"--labels": "51a6f289300b7fdd", "--column": "faaa4f6b40001667", "--examples": "ccbd0d3eaa97d88a"},
    ),
    "out.tsv": (
        "choose rows.tsv --column text --labels labels.json",
        {"rows.tsv": "id\ttext\n1\tHi, there\n2\tBye\n", "labels.json": '{"billing":"Bills","other":null}'},
        "id\ttext\tlabel\tprobability\terror\r\n1\tHi, there\tother\t0.9649\t\r\n",
        {"--labels": "fa17228864a482b0"},
    ),
    "out.jsonl": (
        "choose rows.jsonl --labels billing,other",
        {"rows.jsonl": '{"text":"Hi","n":1.5}\nnot json\n{"text":"Bye"}\n'},
        '{"text": "Hi", "n": 1.5, "label": "billing", "probability": 0.9999, "error": null}\n'
        f'{{"unreadable_line": "not json", "label": null, "probability": null, "error": "{NO_TEXT}"}}\n',
        {"--labels": "51a6f289300b7fdd"},
    ),
    "records.csv": (
        "extract rows.txt --schema schema.json --examples examples.csv --ctx 1024",
        {
            "rows.txt": "Hi\n=2\nBye\n",
            "schema.json": json.dumps(RECORD),
            "examples.csv": 'text,who,trip.paid,tags\nHi Ann,Ann,yes,"[""b"", ""a""]"\nHo Bo,Bo,no,\n',
        },
        "text,who,who_probability,trip.paid,trip.paid_probability,tags,tags_probability,probability,error\r\n"
        'Hi,,0.0001,false,0.5533,"[""a""]",0.4789,0.0,\r\n\'=2,2,0.0,true,0.4945,[],0.5941,0.0,\r\n',
        {"--schema": "8d2dc910a688eb0e", "--examples": "7752b6cc6bde07d2"},
    ),
}


@pytest.mark.parametrize("name", OLD_RUNS)
def test_what_the_last_release_wrote_resumes(tmp_path, monkeypatch, name):
    arguments, inputs, written, run = OLD_RUNS[name]
    monkeypatch.chdir(tmp_path)
    for file, text in inputs.items():
        write(tmp_path / file, text)
    output = old_output(tmp_path / name, written, run)
    assert command(*arguments.split(), "-o", name).exit_code == int(NO_TEXT in written)
    kept, added = output.read_bytes()[: len(written.encode())], output.read_bytes()[len(written.encode()) :]
    assert (kept.decode(), b"Bye" in added, added.count(b"\n")) == (written, True, 1)
