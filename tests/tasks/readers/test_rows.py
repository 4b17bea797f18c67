import pytest

from ablate.tasks.problems import Message
from tests.tasks.readers.files import pairs, read, refusal, write

USER, REPLY = {"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "So \\boxed{4}."}
COLOURS = ["red", "green", "blue"]
ASKED = "Which?\nA. red\nB. green\nC. blue"


@pytest.fixture
def jsonl(tmp_path):
    return lambda *rows: write(tmp_path / "a.jsonl", list(rows))


@pytest.mark.parametrize(
    ("cells", "gold", "reasoning"),
    [
        ({"answer": "600*2=<<600*2=1200>>1200\n#### 1,200"}, "1200", "600*2=1200"),
        ({"answer": "Add.\n#### 4", "Final Answer": 4}, "4", "Add."),
        ({"answer": "$\\boxed{4}$"}, "4", ""),
        ({"ground_truth": ["4"]}, "4", ""),
        ({"gold": "0.5", "solution": "So \\boxed{\\frac12}."}, "0.5", "So \\boxed{\\frac12}."),
        ({"answer": "4", "solution": "Count."}, "4", "Count."),
        ({"answer": "4", "solution": "4"}, "4", ""),
        ({"solution": "\\boxed{3}, no: \\boxed{4}"}, "4", "\\boxed{3}, no: \\boxed{4}"),
        ({"solution": "#### Step 1\nSo \\boxed{4}."}, "4", "#### Step 1\nSo \\boxed{4}."),
        ({"solution": "Add.\n#### 4"}, "4", "Add."),
        ({"solution": "$x^2 + y^2 = 1$"}, "$x^2 + y^2 = 1$", ""),
        ({"completion": [REPLY]}, "4", "So \\boxed{4}."),
    ],
)
def test_the_gold_comes_from_the_answer_or_else_the_solution(jsonl, cells, gold, reasoning):
    (problem,) = read(jsonl({"problem": "2+2?", **cells}))
    assert (problem.gold, problem.reasoning, problem.columns) == (gold, reasoning, cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"solution": "Add them to get 4."}, "line 1: the solution has no \\boxed{}"),
        ({"solution": "2+2=4"}, "line 1: the solution has no \\boxed{}"),
        ({"answer": "We add the two numbers. " * 10}, "line 1, column 'answer': the answer is 50 words of prose"),
        ({"answer": "Half.\n#### 1,5"}, "the comma in '1,5'"),
        (
            {"answer": "4", "gold": "5"},
            "line 1: the columns 'answer' and 'gold' disagree ('4' and '5'). Set data.answer",
        ),
        ({"answer": "4", "prompt": "Solve 2+2?"}, "Set data.question_column"),
        ({"answer": "4", "context": "In base 3."}, "would not see the column 'context'"),
        ({"result": "4"}, "Set data.answer_column to one of: question, result."),
    ],
)
def test_an_unclear_row_is_refused(jsonl, cells, message):
    assert message in refusal(jsonl({"question": "2+2?", **cells}))


def test_named_columns_outrank_the_usual_ones(jsonl):
    path = jsonl({"question": "a", "prompt": "b", "answer": "1", "solution": "no solution"})
    assert pairs(path, question_column="Prompt", answer_column="solution") == [("b", "no solution")]
    assert "has no column 'text'. Set data.question_column" in refusal(path, question_column="text")


def test_a_users_own_verifier_needs_no_gold(jsonl):
    assert pairs(jsonl({"prompt": "a"}), needs_gold=False) == [("a", "")]
    path = jsonl({"prompt": "a", "answer": {"target": 3}}, {"prompt": "b"}, {"prompt": "c", "answer": "1,5"})
    assert pairs(path, needs_gold=False) == [("a", ""), ("b", ""), ("c", "1,5")]


@pytest.mark.parametrize(("ids", "expected"), [("xy", ["x", "y"]), ("xx", ["0", "1"]), (["x", ""], ["0", "1"])])
def test_ids_are_kept_only_if_they_tell_problems_apart(jsonl, ids, expected):
    assert [p.id for p in read(jsonl(*({"ID": id, "question": "a", "answer": 1} for id in ids)))] == expected


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [USER], "solution": "4"},
        {"prompt": [USER], "question": "2+2?", "answer": "4"},
        {"prompt": repr([USER]), "answer": "4"},
        {"prompt": [{**USER, "content": [{"type": "text", "text": "2+"}, {"type": "text", "text": "2?"}]}], "gold": 4},
        {"messages": [USER, REPLY]},
        {"messages": [{**USER, "content": [{"type": "text", "content": "2+2?"}]}, REPLY]},
    ],
)
def test_chats_are_read_in_trls_layouts(jsonl, row):
    (problem,) = read(jsonl(row))
    assert (problem.question, problem.gold, problem.chat) == ("2+2?", "4", (Message("user", "2+2?"),))


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([USER, REPLY], "ends with the assistant's message"),
        ([{"role": "user", "text": "2+2?"}], "not of chat messages"),
        ([{"role": "user", "content": [{"type": "image"}]}], "not text"),
        ('[{"role": "user", "content": "2+', "not valid JSON"),
    ],
)
def test_a_chat_that_cannot_be_asked_is_refused(jsonl, prompt, message):
    assert message in refusal(jsonl({"prompt": prompt, "answer": "4"}))


@pytest.mark.parametrize(
    "cells",
    [
        {"choices": COLOURS, "answer": "B"},
        {"choices": COLOURS, "answer": "green"},
        {"options": repr(COLOURS), "answer": "(b)"},
        {"options": ["A)red", "B)green", "C)blue"], "answer": "B) green"},
        {"options": {"B": "green", "A": "red", "C": "blue"}, "answer": "B"},
        {"choices": {"text": COLOURS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"A": "red", "B": "green", "C": "blue", "D": None, "answer": "B"},
        {"Option 1": "red", "Option 2": "green", "Option 3": "blue", "answer": "green"},
        {"question": ASKED, "choices": COLOURS, "answer": "B"},
        {"question": ASKED, "answer": "B"},
    ],
)
def test_options_are_lettered_however_they_are_stored(jsonl, cells):
    (problem,) = read(jsonl({"question": "Which?", **cells}))
    assert (problem.question, problem.gold, problem.kind) == (ASKED, "B", "choice")


def test_options_reach_a_chats_last_message(jsonl):
    (problem,) = read(jsonl({"prompt": [{"role": "user", "content": "Which?"}], "choices": COLOURS, "answer": "CA"}))
    assert (problem.chat, problem.gold) == ((Message("user", ASKED),), "A, C")


@pytest.mark.parametrize(("answers", "golds"), [([0, 2], ["A", "C"]), ([1, 3], ["A", "C"])])
def test_a_position_counts_from_where_the_data_prove(jsonl, answers, golds):
    assert [
        p.gold for p in read(jsonl(*({"question": "?", "choices": COLOURS, "answer": n} for n in answers)))
    ] == golds


@pytest.mark.parametrize(
    ("choices", "answers", "message"),
    [
        (COLOURS, [1, 2], "line 1: the answer '1' is B as a position from 0, but A as a position from 1"),
        (["3", "1", "2"], [3], "is A as an option's text, but C as a position from 1"),
        (COLOURS, [0, 3], "line 2: the answer '3' does not name one of the options"),
        (COLOURS, ["A", "D"], "line 2: the answer 'D' does not name"),
        ("['red' 'green']", ["A"], "the options are not a list"),
        (["red", "", "blue"], ["A"], "no empty one"),
    ],
)
def test_an_answer_that_names_no_certain_option_is_refused(jsonl, choices, answers, message):
    assert message in refusal(jsonl(*({"question": "?", "choices": choices, "answer": n} for n in answers)))


def test_operands_named_a_and_b_are_not_options(jsonl):
    assert pairs(jsonl({"question": "1*2?", "a": 1, "b": 2, "answer": 2})) == [("1*2?", "2")]
