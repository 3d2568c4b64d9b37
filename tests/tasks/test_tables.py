import csv
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hijack_audit import InputError, tables
from hijack_audit.tables import read_table, tidy, write_csv

COLUMNS = {"id": ["id"], "question": ["question", "problem"]}
ROWS = [["007", "Tea, or; coffee?"], ["NA", "Two\nlines"]]


def read(tmp_path, name, content, **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, COLUMNS, **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,question\n007,"Tea, or; coffee?"\nNA,"Two\nlines"\n'),
        ("a.csv", '\ufeffID;Problem\r\n007;"Tea, or; coffee?"\r\n;\r\nNA;"Two\r\nlines"'),
        ("a.tsv", 'id\tquestion\t\n007\tTea, or; coffee?\t\n\nNA\t"Two\nlines"\n'),
        ("a.CSV", 'My 5" sheet, v2\n\nquestion, id\n"Tea, or; coffee?", 007\nquestion, id\n"Two\nlines", NA'),
        (
            "a.jsonl",
            '{"id": "007", "question": "Tea, or; coffee?"}\n\n{"ID": "NA", "question": "Two\\nlines"}',
        ),
        (
            "a.json",
            '[{"id": "007", "question": "Tea, or; coffee?"}, {"id": "NA", "question": "Two\\nlines"}]',
        ),
        ("a.json", '{"id": ["007", "NA"], "question": ["Tea, or; coffee?", "Two\\nlines"]}'),
        ("a.json", pd.DataFrame(ROWS, columns=["id", "question"]).to_json()),
        ("a.json", pd.DataFrame(ROWS, columns=["id", "question"]).to_json(orient="table")),
        ("a.parquet", pd.DataFrame(ROWS, columns=["id", "question"]).set_index("id").to_parquet()),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name, content):
    assert read(tmp_path, name, content).to_numpy().tolist() == ROWS


def test_rows_carry_their_line_number(tmp_path):
    table = read(tmp_path, "a.csv", 'Title\nid,question\n1,"a\nb"\n\n2,c\n')
    assert (table.index.name, list(table.index)) == ("line", [3, 6])


def test_a_blank_neither_becomes_zero_nor_turns_integers_into_floats(tmp_path):
    table = read(tmp_path, "a.jsonl", '{"id": 1, "question": "a"}\n{"id": null, "question": "b"}')
    assert list(table.id) == ["1", ""]
    frame = pd.DataFrame({"id": [1, None], "question": ["a", "b"]})
    assert list(tidy(frame, COLUMNS).id) == ["1", ""]


def test_a_csv_file_is_read_without_pandas(tmp_path):
    (tmp_path / "a.csv").write_text("id\n7")
    code = (
        "import sys; from hijack_audit.tables import read_columns\n"
        "assert read_columns('a.csv', {'id': []}).columns == {'id': ['7']} and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


def test_an_optional_column_may_be_absent(tmp_path):
    assert list(read(tmp_path, "a.csv", "question\nWhy?", optional=["id"]).columns) == ["question"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id;text\n1;a", "no question column.*'id', 'text'"),
        ("a.csv", "id,question,Question\n1,a,b", "two columns named 'question'"),
        ("a.csv", "id,question\n1,a\n2,1,234", "line 3: 3 cells under 2 headers"),
        ("a.csv", 'id,question\n1,"a\n2,b', "line 2.*quotation marks"),
        ("a.csv", "id,question\n1,é".encode("latin-1"), "not UTF-8"),
        ("a.jsonl", '{"id": 1}\n{"id": ', "not valid JSON.*line 2"),
        ("a.json", "[1, 2]", "record 1 is no object"),
        ("a.parquet", "id,question", "not a readable Parquet"),
        ("a.xlsx", "PK", "Save the sheet as CSV"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize("name", ["big.csv", "big.jsonl", "big.parquet"])
def test_a_file_over_the_limit_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(tables.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 256 MiB"):
        read_table(tmp_path / name, COLUMNS)


def test_formulas_stay_text_in_a_spreadsheet(tmp_path):
    questions = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "-7", "plain"]
    path = write_csv(pd.DataFrame({"id": range(6), "question": questions}), tmp_path / "a.csv")
    cells = [row["question"] for row in csv.DictReader(path.read_text().splitlines())]
    assert cells == ["'=1+1", "'@SUM(A1)", "'+A1", "'-2+3", "-7", "plain"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("=@+-'\",;\t\n 1aé", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_what_is_written_reads_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    write_csv(pd.DataFrame({"id": texts, "question": texts}), path)
    assert read_table(path, COLUMNS).to_numpy().tolist() == [[text, text] for text in texts]
