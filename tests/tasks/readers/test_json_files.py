import json

import pytest

from tests.tasks.readers.files import pairs, read, refusal, write

A, B = {"question": "a", "answer": "1"}, {"question": "b", "answer": "2"}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([A, None, {}, B]),
        f"\n{json.dumps(A)}\r\n\r\n{json.dumps(B, indent=2)}",
        json.dumps({"version": 1, "problems": [A, B]}),
        json.dumps({"test": [B], "train": [A, B]}),
        json.dumps({"first": A, "second": B}),
        json.dumps({"question": ["a", "b"], "answer": ["1", "2"]}),
        json.dumps({"question": {"0": "a", "1": "b"}, "answer": {"0": "1", "1": "2"}}),
        json.dumps({"columns": ["question", "answer"], "index": [0, 1], "data": [["a", "1"], ["b", "2"]]}),
        json.dumps([A, {"Question": "b", "Answer": "2"}]),
    ],
)
def test_the_usual_layouts_read_alike(tmp_path, text):
    assert pairs(write(tmp_path / "a.json", text)) == [("a", "1"), ("b", "2")]


def test_a_gold_keeps_its_spelling_and_columns_keep_their_types(tmp_path):
    text = (
        '{"question": "a\u2028\\ud83d\\ude00 \\\\frac", "answer": 1.50, "tests": [1, 2.5, " x\\n"], "score": NaN}\n'
        '{"question": "b", "answer": 0, "hard": true}'
    )
    first, second = read(write(tmp_path / "a.jsonl", text))
    assert (first.question, first.gold, second.gold) == ("a\u2028😀 \\frac", "1.50", "0")
    assert first.columns == {"answer": 1.5, "tests": [1, 2.5, " x\n"], "score": None, "hard": None}
    assert second.columns == {"answer": 0, "tests": None, "score": None, "hard": True}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"question": "b", "answer": 2', "line 3: this is not valid JSON"),
        ('{"question": "b', "line 3: this is not valid JSON"),
        ('{"question": "\\sqrt 4", "answer": 2}', "Double each backslash"),
        ('{"question": "b", "answer": "\\frac{1}{2}"}', "line 3: JSON reads \\f in \\frac"),
        ('{"question": "\\ud83d", "answer": 2}', "line 3: \\ud83d is half of a character"),
        ('{"question": "b", "answer": 2, "answer": 3}', "line 3: the key 'answer' appears twice"),
        ('{"question": "b {", "more": {}, "answer": NaN}', "line 3: the answer is empty"),
        ('{"question": "b", "answer": [1, 2]}', "line 3, column 'answer': it holds a list"),
        ('{"question": "b", "answer": "1,5"}', "line 3, column 'answer': the comma"),
        ('"b"', "line 3: a problem must be an object"),
        ("[" * 5000, "line 3: this"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_line_is_named(tmp_path, line, message):
    assert message in refusal(write(tmp_path / "a.jsonl", f"{json.dumps(A)}\n\n{line}\n{json.dumps(B)}\n"))


def test_an_item_of_an_indented_list_is_named_by_its_number(tmp_path):
    assert "a.json, item 2: the question is empty" in refusal(write(tmp_path / "a.json", [A, {"answer": "2"}]))


def test_a_decimal_point_elsewhere_shows_that_a_comma_is_a_list(tmp_path):
    rows = [{"question": "a", "answer": "3,5"}, {"question": "b", "answer": "0.5"}]
    assert pairs(write(tmp_path / "a.jsonl", rows)) == [("a", "3,5"), ("b", "0.5")]
