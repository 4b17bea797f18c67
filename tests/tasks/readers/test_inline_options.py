import pytest

from ablate.grading.verdict import Attempt
from ablate.grading.worker import judge
from tests.tasks.readers.files import read, refusal, write

PRIME = "Which number is prime? A. 8 B. 9 C. 11 D. 15"


def problem_of(tmp_path, question, answer):
    (problem,) = read(write(tmp_path / "a.jsonl", [{"question": question, "answer": answer}]))
    return problem


def is_right(problem, reply):
    return judge(Attempt(problem.gold, reply, False, problem.kind, problem.other_golds)).correct


@pytest.mark.parametrize(
    ("question", "answer", "letter", "text"),
    [
        (PRIME, "C. 11", "C", "11"),
        (PRIME, "11", "C", "11"),
        ("What is half of 3?\nA. 1.5\nB. 2\nC. 6\nD. 0.5", "A. 1.5", "A", "1.5"),
        ("Which is the largest?\n(A) 1/3\n(B) 3/4\n(C) 2/5", "(B) 3/4", "B", "\\frac{3}{4}"),
        ("Which has three sides? A. square B. triangle C. circle", "Triangle", "B", "triangle"),
        ("Find x. $\\textbf{(A)}\\ 1\\qquad\\textbf{(B)}\\ 2\\qquad\\textbf{(C)}\\ 3$", "2", "B", "2"),
        ("Which is odd? a) 2, b) 5, c) 8", "b) 5", "B", "5"),
        ("哪个是质数？A．8 B．9 C．11", "C．11", "C", "11"),
    ],
)
def test_the_letter_and_the_text_of_the_right_option_are_both_right(tmp_path, question, answer, letter, text):
    problem = problem_of(tmp_path, question, answer)
    assert problem.kind == "choice"
    assert problem.gold == letter
    assert problem.question == question
    for right in (letter, text, f"{letter}. {text}"):
        assert is_right(problem, f"So it is \\boxed{{{right}}}.")
        assert is_right(problem, f"The answer is {right}")
    for wrong in ("D", "15", f"D. {text}", f"{letter} or D"):
        assert not is_right(problem, f"So it is \\boxed{{{wrong}}}.")


def test_a_boxed_text_outranks_a_letter_before_it(tmp_path):
    problem = problem_of(tmp_path, PRIME, "11")
    assert is_right(problem, "The answer is B. No, 3 divides 9. \\boxed{11}")
    assert not is_right(problem, "The answer is C. No: \\boxed{15}")


def test_a_text_that_could_pass_for_another_option_is_not_accepted(tmp_path):
    problem = problem_of(tmp_path, "Which is in lowest terms? A. 2/4 B. 1/2 C. 3/9", "B. 1/2")
    assert is_right(problem, "\\boxed{B}")
    assert not is_right(problem, "\\boxed{2/4}")


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("The scores are A: 5, B: 7. What is the higher score?", "7"),
        ("A square has side b. Find (a) its area and (b) its height.", "b"),
        ("Tom walks from A. He rests at B. How far is it, at 5 miles a leg?", "5"),
    ],
)
def test_labels_that_are_no_options_leave_the_problem_as_it_is(tmp_path, question, answer):
    problem = problem_of(tmp_path, question, answer)
    assert problem.kind == "math"
    assert problem.gold == answer


@pytest.mark.parametrize(("answer", "cause"), [("C. 9", "not what the question lists as option C"), (2, "positions")])
def test_an_answer_that_names_no_certain_option_is_refused(tmp_path, answer, cause):
    assert cause in refusal(write(tmp_path / "a.jsonl", [{"question": PRIME, "answer": answer}]))


def test_letters_whose_options_were_not_found_are_refused(tmp_path):
    file = write(tmp_path / "a.csv", "question,first,second,answer\nWhich is odd?,2,3,B\n")
    assert "If they are among first, second" in refusal(file)
