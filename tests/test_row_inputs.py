"""The input of `choose` and `extract`, as people save it."""

import datetime
import json

import openpyxl
import pytest
from support.rows import CLEAN, ROWS, choose, saved, write

from canonical_llama._rows import table


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", CLEAN),
        ("bom.csv", "\ufeff" + saved(ROWS, ";")),
        ("titled.csv", "Text\nExport, March;;\n\n" + saved(ROWS, ";")),
        ("gaps.csv", CLEAN.replace("\n2,", "\n\n \n2,").replace("why,", "why") + "\n"),
        ("tabs.tsv", saved(ROWS, "\t")),
        ("dated.csv", "Export, March 3, 2024\n\n" + CLEAN),
        ("tabs.txt", saved(ROWS, "\t")),
        ("hinted.csv", "sep=;\r\n" + saved(ROWS, ";")),
        ("lines.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("array.json", json.dumps(ROWS, indent=2)),
    ],
)
def test_a_file_as_people_save_it_is_read_as_a_clean_one(tmp_path, name, text):
    assert table.read(write(tmp_path / name, text)).rows == ROWS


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
        table.read(tmp_path / "rows.csv")


def test_a_json_list_that_is_cut_short_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"not JSON.*line 3"):
        table.read(write(tmp_path / "rows.json", '[\n{"text": "a"},\n{"text": "b"}'))


@pytest.mark.parametrize("columns", [[], ["text"]])
@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("id,channel,body\n1,mail,Hi\n2,text,Ho\n3,mail,Hu\n", 1),
        ("Export\nid,channel,body\n1,mail,Hi\n2,text,Ho\n", 2),
        ("Export\n\nid,channel,body\n\n2,text,Ho\n", 3),
        ("Export\nchannel,body\nmail,Hi\ntext,Ho\n", 2),
        ("Export\nchannel,body\ntext,Hi\ntext,Ho\n", 2),
        ("Export\nmessage\nHi\ntext\nHo\n", 1),
    ],
)
def test_a_row_that_says_text_is_not_taken_for_the_header(tmp_path, text, line, columns):
    with pytest.raises(ValueError, match=f"line {line} looks like the header, but only line"):
        table.read(write(tmp_path / "rows.csv", text), columns)


def test_a_title_is_left_out_with_a_note(tmp_path):
    read = table.read(write(tmp_path / "rows.csv", "Saved,Monday\nid,text\n1,Hi\n"), ["text"])
    assert read.rows == [{"id": "1", "text": "Hi"}]
    assert read.notes == ["the header is line 2, and what is above it is left out"]


def test_a_text_that_says_text_is_a_row(tmp_path):
    lines = ["Hello", "call, text, or write", "text", "Bye"]
    assert table.read(write(tmp_path / "rows.csv", "\n".join(["text", *lines]))).rows == [
        {"text": x} for x in lines
    ]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Best phone ever', "It is fine", 'the screen is 6"'],
        ['"Best phone ever', "It is fine"],
        ['"Best" is too much', '"Fine"'],
    ],
)
@pytest.mark.parametrize("form", ["{id}\t{text}", "{text}\t{id}"])
def test_each_line_of_a_tsv_with_stray_quotes_is_a_row(tmp_path, form, texts):
    rows = [{"id": str(number), "text": text} for number, text in enumerate(texts)]
    lines = [form.format(**row) for row in [{"id": "id", "text": "text"}, *rows]]
    assert table.read(write(tmp_path / "rows.tsv", "\n".join(lines))).rows == rows


def test_a_tsv_of_one_column_whose_quotes_have_two_readings_is_refused(tmp_path):
    with pytest.raises(ValueError, match="lines 2 to 4 may be one quoted text"):
        table.read(write(tmp_path / "rows.tsv", 'text\n"Best phone\nFine\nthe screen is 6"\n'))


def test_a_quoted_cell_of_a_tsv_may_hold_tabs_and_lines(tmp_path):
    rows = [{"id": "1", "text": "a\tb\nc\td"}, {"id": "2", "text": "e\n\nf"}]
    assert table.read(write(tmp_path / "rows.tsv", saved(rows, "\t"))).rows == rows


def test_several_columns_make_one_text(tmp_path):
    read = table.read(
        write(tmp_path / "rows.csv", "Subject,id,body\nHi,1,Ho\n,2,Hu\n,3,\n"), ["subject", "body"]
    )
    assert list(map(read.text_of, read.rows)) == ["Subject: Hi\nbody: Ho", "body: Hu", ""]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_when_it_is_named(tmp_path, encoding):
    (tmp_path / "rows.csv").write_bytes(CLEAN.encode(encoding))
    assert table.read(tmp_path / "rows.csv", encoding=encoding).rows == ROWS
    with pytest.raises(ValueError, match="unknown encoding: latin-0"):
        table.read(tmp_path / "rows.csv", encoding="latin-0")


def test_a_workbook_is_read_and_its_texts_do_not_become_formulas(tmp_path):
    book, source, output = openpyxl.Workbook(), tmp_path / "rows.xlsx", tmp_path / "out.csv"
    sheet = book.create_sheet("Tickets")
    for row in (
        ["March"],
        [],
        ["id", "Text", "day", "sum"],
        [7, "+1 for José", datetime.date(2027, 3, 5), -1.5],
    ):
        sheet.append(row)
    book.save(source)
    assert "only the sheet 'Tickets' is read" in choose(source, output).stderr
    assert output.read_bytes().startswith(
        "\ufeffid,Text,day,sum,label,probability,error\r\n7,'+1 for José,2027-03-05,-1.5,".encode()
    )
    with pytest.raises(ValueError, match="no sheet has a header with 'body'"):
        table.read(source, ["body"])
    with pytest.raises(ValueError, match=r"rows\.xlsx: it is not a workbook"):
        table.read(write(source, CLEAN))
