import json
import os
from pathlib import Path

import pytest

from ablate.grading import GRADER_VERSION
from ablate.system.files import read_jsonl
from tests.support import ablate_process


def rows_of(outcome):
    assert outcome.code == 0, outcome.err
    return [json.loads(line) for line in outcome.out.split("\n") if line]


def test_the_rows_come_back_whole_with_their_verdicts(tmp_path):
    rows = [
        {"gold": 18, "response": "It is 18.\u2028", "note": [1.5, None, "\ud83d"]},
        {"gold": "AC", "response": "【答案】A、C", "correct": False},
        {"gold": "18", "response": "It is 18", "finish_reason": "length"},
        {"gold": "9 * 2 = 18", "response": "\\boxed{2 * 9}", "kind": "countdown"},
        {"gold": "18", "response": None},
    ]
    (tmp_path / "rows.jsonl").write_text("\r\n\r\n".join(map(json.dumps, rows)), encoding="utf-16")
    outcome = ablate_process(tmp_path, "grade", "rows.jsonl", PYTHONIOENCODING="ascii", PYTHONPROFILEIMPORTTIME="1")
    graded = rows_of(outcome)
    assert [row["correct"] for row in graded] == [True, True, False, True, False]
    assert graded[0] == rows[0] | {
        "correct": True,
        "extracted": "18",
        "rule": "last_number",
        "failure": None,
        "grader_version": GRADER_VERSION,
    }
    assert "5 rows: 3 correct (60.0%), 2 wrong (2 of them with no answer found), 0 time-outs, 0 errors" in outcome.err
    assert " torch\n" not in outcome.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"gold": "1", "resp', ["line 2", "not valid JSON"]),
        ("[1]", ["line 2", "not a JSON object"]),
        ('{"gold": "1"}', ["line 2", "no response"]),
        ('{"gold": ["1"], "response": "1"}', ["line 2", "gold must be text"]),
        ('{"gold": "1", "response": "1", "kind": "code"}', ["line 2", "math, choice"]),
        ('{"gold": 2, "response": "C", "kind": "choice"}', ["line 2", "letters"]),
        ('{"gold": 24, "response": "4 * 6", "kind": "countdown"}', ["line 2", "must be a solution"]),
    ],
)
def test_a_bad_row_is_refused_before_any_is_written(command, tmp_path, line, words):
    (tmp_path / "rows.jsonl").write_text(f'{{"gold": "1", "response": "1"}}\n{line}\n')
    outcome = command("grade", "rows.jsonl")
    outcome.assert_refused("rows.jsonl", *words)
    assert outcome.out == ""


# In the rows listed, the published verdict is wrong: the model did not give the gold answer.
@pytest.mark.parametrize(
    ("name", "wrong_labels"),
    [("gsm8k", []), ("math", []), ("gaokao_choice", [118, 182]), ("reported", []), ("found", []), ("open", [])],
)
def test_the_grader_agrees_with_published_verdicts(command, name, wrong_labels):
    if not (folder := os.environ.get("ABLATE_TEST_VERDICTS")):
        pytest.skip("needs ABLATE_TEST_VERDICTS, a folder of model outputs with published verdicts")
    file = Path(folder) / f"{name}.jsonl"
    graded = rows_of(command("grade", str(file)))
    assert len(graded) == len(read_jsonl(file))
    assert [index for index, row in enumerate(graded) if row["correct"] != row["label"]] == wrong_labels
