"""Files as training sets are really published: with bad rows, splits, lists of answers and other columns."""

import gzip
import tracemalloc

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from ablate.grading.judging import judge
from ablate.tasks.prompts import Prompt, Reply
from tests.tasks.readers.files import pairs, read, refusal, write

SUMS = [{"question": f"{n}+{n}?", "answer": str(2 * n)} for n in range(1, 6)]


def test_a_solution_with_two_boxes_has_both_as_its_gold(tmp_path):
    rows = [{"question": "Solve.", "solution": "The roots are $\\boxed{2}$ and $\\boxed{7}$."}]
    assert pairs(write(tmp_path / "a.jsonl", rows)) == [("Solve.", "2, 7")]


@pytest.mark.parametrize("header", ["(A),(B),(C),(D)", "A.,B.,C.,D.", "a),b),c),d)"])
def test_option_columns_may_have_brackets(tmp_path, header):
    (problem,) = read(write(tmp_path / "a.csv", f"question,{header},answer\nWhich is odd?,2,4,5,6,C\n"))
    assert (problem.kind, problem.gold) == ("choice", "C")
    assert "C. 5" in problem.question


def test_the_numbers_that_a_question_was_made_from_are_no_options(tmp_path):
    text = 'question,a,b,c,d,answer\n"Add 3, 1, 4 and -7.",3,1,4,-7,1\n"Add 6, 2, 0 and 9.",6,2,0,9,17\n'
    assert pairs(write(tmp_path / "a.csv", text)) == [("Add 3, 1, 4 and -7.", "1"), ("Add 6, 2, 0 and 9.", "17")]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_any_of_a_list_of_answers_is_right(tmp_path, name):
    rows = [{"question": "A?", "answer": ["7"]}, {"question": "B?", "answer": ["12", "a dozen", "12\n"]}]
    first, second = read(write(tmp_path / name, rows))
    asked = [(first, "7"), (second, "12"), (second, "\\text{a dozen}"), (second, "7")]
    replies = [Reply(problem, Prompt(None, "?"), f"\\boxed{{{answer}}}") for problem, answer in asked]
    assert [verdict.correct for verdict in judge(replies, None)] == [True, True, True, False]


def test_a_list_in_pythons_notation_is_read_and_an_interval_is_left_alone(tmp_path):
    text = "question,answer\nA?,['5']\nB?,\"[1, 2]\"\n"
    assert pairs(write(tmp_path / "a.csv", text)) == [("A?", "5"), ("B?", "[1, 2]")]


def test_a_superscript_in_a_workbook_is_an_exponent(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    book.active.append([CellRichText("5", TextBlock(InlineFont(vertAlign="superscript"), "2")), 25])
    book.save(tmp_path / "a.xlsx")
    assert pairs(tmp_path / "a.xlsx") == [("5^2", "25")]


def test_bad_rows_are_all_counted_and_can_be_skipped(tmp_path, capsys):
    rows = [SUMS[0], {"question": "$2 \times 3$?", "answer": "6"}, SUMS[1], {"question": "4+4?", "answer": ""}]
    file = write(tmp_path / "a.jsonl", rows)
    file.write_text(file.read_text() + '{"question": "cut\n')
    assert "3 of the 5 rows cannot be used" in refusal(file)
    assert "data.bad_rows=skip" in refusal(file)
    assert pairs(file, bad_rows="skip") == [("1+1?", "2"), ("2+2?", "4")]
    assert "3 of the 5 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [{"from": "user", "value": "2+2?"}], "final_answer": "4"},
        {"conversations": [{"from": "human", "value": "2+2?"}, {"from": "gpt", "value": "So \\boxed{4}."}]},
        {
            "messages": [
                {"role": "user", "content": "2+2?"},
                {"role": "assistant", "content": "<think>\\boxed{5}? No.</think>\n<answer>4</answer>"},
            ]
        },
    ],
)
def test_chats_in_other_forms_are_read(tmp_path, row):
    assert pairs(write(tmp_path / "a.json", [row])) == [("2+2?", "4")]


def test_a_compressed_file_is_measured_before_it_is_held_in_memory(tmp_path):
    block = gzip.compress(b"\n" * 2**26, compresslevel=1)
    file = write(tmp_path / "a.jsonl.gz", block * 35)
    tracemalloc.start()
    message = refusal(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "the limit of 2 GB" in message
    assert peak < 2**28


def test_check_names_ignored_columns_and_counts_repeats(command, tmp_path):
    write(tmp_path / "a.jsonl", [row | {"topic": "sums", "source": "book"} for row in SUMS[:3] * 4])
    out = command("check", "model=tiny", "objective=base", "eval=file", "eval.path=a.jsonl").out
    assert "ignored, except by functions of your own: topic, source" in out
    assert "9 are repeats, which leaves 3 distinct problems" in out


@pytest.mark.parametrize("answers", [["1", "4"], ["x = 1", "x = 4"], [1, 4], ["\\sqrt{2}", "-\\sqrt{2}"]])
def test_different_values_in_a_list_are_alternatives_only_if_the_column_says_so(tmp_path, answers, capsys):
    assert "If all are needed" in refusal(write(tmp_path / "a.jsonl", [{"question": "Solve.", "answer": answers}]))
    (problem,) = read(write(tmp_path / "a.jsonl", [{"question": "Solve.", "accepted_answers": answers}]))
    assert [problem.gold, *problem.other_golds] == list(map(str, answers))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("answers", [["0.75", "3/4"], ["\\frac{1}{3}", "0.33"], ["Apollo 11", "Apollo XI"]])
def test_spellings_of_one_answer_are_alternatives(tmp_path, answers):
    (problem,) = read(write(tmp_path / "a.jsonl", [{"question": "Which?", "answer": answers}]))
    assert [problem.gold, *problem.other_golds] == answers


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_list_of_turns_is_one_problem(tmp_path, name):
    chats = [
        [{"from": "human", "value": f"{n}+4?"}, {"from": "assistant", "ground_truth": {"value": str(n + 4)}}]
        for n in range(3)
    ]
    assert pairs(write(tmp_path / name, chats)) == [("0+4?", "4"), ("1+4?", "5"), ("2+4?", "6")]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_latex_that_lost_its_backslash_is_refused_in_any_format(tmp_path, name):
    file = write(tmp_path / name, [{"question": "What is $2 \times 3$?", "answer": "6"}])
    assert "a control character for the \\t of \\times" in refusal(file)
