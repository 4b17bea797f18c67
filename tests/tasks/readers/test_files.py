import gzip
import subprocess
import sys
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ablate.tasks.problems import Message, Problem
from ablate.tasks.readers import table
from tests.tasks.readers.files import pairs, read, refusal, write

EXTENSIONS = ["jsonl", "json", "csv", "tsv", "parquet", "xlsx"]
ROWS = [
    {"Question": ' Say "Bond\'s number",\r\nin café style; now ', "ANSWER": "007", "solution": "It is well known."},
    {"Question": "", "ANSWER": "", "solution": ""},
    {"Question": "Half?", "ANSWER": "1/2", "solution": ""},
    {"Question": "Sodium?", "ANSWER": "NA", "solution": "From natrium, in Latin."},
]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_every_format_gives_the_same_problems(tmp_path, extension):
    problems = read(write(tmp_path / f"a.{extension}", ROWS))
    assert [replace(problem, columns={}) for problem in problems] == [
        Problem("0", 'Say "Bond\'s number",\nin café style; now', "007", "It is well known."),
        Problem("1", "Half?", "1/2"),
        Problem("2", "Sodium?", "NA", "From natrium, in Latin."),
    ]
    assert problems[0].columns == {"ANSWER": "007", "solution": "It is well known."}


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_numbers_are_text_without_a_false_point_or_exponent(tmp_path, extension):
    rows = [{"id": 7, "question": "a", "answer": 18}, {"id": 9, "question": "b", "answer": -1.5}]
    assert [(p.id, p.gold) for p in read(write(tmp_path / f"a.{extension}", rows))] == [("7", "18"), ("9", "-1.5")]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_verls_layout_is_read_from_every_format(tmp_path, extension):
    row = {
        "data_source": "mine",
        "prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2+2?"}],
        "reward_model": {"style": "rule", "ground_truth": "4"},
        "extra_info": {"question": "Two and two?", "answer": "Add.\n#### 4"},
    }
    path = write(tmp_path / f"a.{extension}", [row])
    (problem,) = read(path)
    assert (problem.question, problem.gold) == ("2+2?", "4")
    assert problem.chat == (Message("system", "Be brief."), Message("user", "2+2?"))
    assert list(problem.columns) == ["data_source", "reward_model", "extra_info"]
    (problem,) = read(path, question_column="extra_info.question", solution_column="Extra_Info.Answer")
    assert (problem.question, problem.gold, problem.reasoning, problem.chat) == ("Two and two?", "4", "Add.", ())


def test_parquet_columns_become_plain_json_values(tmp_path):
    columns = {
        "question": ["a"],
        "answer": pa.array([0.00001], pa.float32()),
        "day": [date(2024, 1, 2)],
        "price": [Decimal("1.50")],
        "scores": [[1.0, float("nan")]],
        "blob": [b"\xff"],
        "counts": pa.array([[("x", 1)]], pa.map_(pa.string(), pa.int64())),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    (problem,) = read(tmp_path / "a.parquet")
    assert problem.gold == "0.00001"
    assert list(problem.columns.values()) == [0.00001, "2024-01-02", 1.5, [1.0, None], None, {"x": 1}]


@pytest.mark.parametrize("extension", ["jsonl", "json", "parquet", "xlsx"])
def test_a_truncated_file_is_refused(tmp_path, extension):
    path = write(tmp_path / f"a.{extension}", ROWS)
    assert "again" in refusal(write(path, path.read_bytes()[:-20]))


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_an_empty_file_is_refused(tmp_path, extension):
    assert refusal(write(tmp_path / f"a.{extension}", "")).endswith(f"a.{extension} is empty.")


@pytest.mark.parametrize(
    ("real", "named", "message"),
    [
        ("xlsx", "csv", "looks like a .xlsx file"),
        ("parquet", "jsonl", "looks like a .parquet file"),
        ("jsonl", "csv", "looks like a .jsonl file"),
        ("csv", "json", "name a table .csv"),
        ("csv", "xlsx", "is not a workbook"),
        ("csv", "ods", "not in a known format"),
    ],
)
def test_a_wrong_extension_is_named(tmp_path, real, named, message):
    assert message in refusal(write(tmp_path / f"a.{real}", ROWS).rename(tmp_path / f"a.{named}"))


def test_a_gzipped_file_in_the_home_folder_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    packed = gzip.compress(b"question,answer\na,1\n")
    write(tmp_path / "a.CSV.gz", packed)
    assert pairs("~/a.CSV.gz") == [("a", "1")]
    assert "cannot be read" in refusal(write(tmp_path / "a.csv.gz", packed[:-5]))


@pytest.mark.parametrize("setting", ["split", "subset", "sheet"])
@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_a_selection_that_cannot_apply_is_not_ignored(tmp_path, extension, setting):
    assert f"Remove eval.{setting}" in refusal(write(tmp_path / f"a.{extension}", ROWS), "eval", **{setting: "x"})


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 2), ("MAX_BYTES", 100)])
def test_the_size_limits_are_enforced(tmp_path, monkeypatch, extension, limit, value):
    monkeypatch.setattr(table, limit, value)
    assert "more than the limit" in refusal(write(tmp_path / f"a.{extension}", ROWS))


def test_importing_the_readers_loads_no_heavy_library():
    heavy = "{'datasets', 'pyarrow', 'openpyxl', 'torch'}"
    code = f"import sys, ablate.tasks.readers; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
