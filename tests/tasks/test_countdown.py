import operator
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablate.grading import grade
from ablate.tasks import countdown

GOLD = "(7 - 3) * 9 + 2 = 38"
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def test_every_puzzle_is_solvable_and_no_set_of_numbers_comes_twice():
    puzzles = [puzzle for split in countdown.SPLITS for puzzle in countdown.problems(split)]
    solved = [countdown.evaluate(puzzle.gold.partition("=")[0]) for puzzle in puzzles]
    assert len({tuple(numbers) for _, numbers in solved}) == len(puzzles) == 11_000
    for puzzle, (target, numbers) in zip(puzzles, solved, strict=True):
        assert puzzle.question.startswith(f"Make {target} from the numbers {', '.join(map(str, numbers))}.")
        assert puzzle.gold.endswith(f" = {target}")
        assert target in countdown.TARGETS


@pytest.mark.parametrize(
    "response",
    [
        r"\boxed{2 + 9 * (7 - 3)}",
        r"\boxed{9 \times \left(7 - 3\right) + 2 = 38}",
        r"\boxed{9(7 − 3) + 2}",
        "<answer>（７－３）×９＋２</answer>",
        "The answer is 2 - (3 - 7) * 9 = 38.",
    ],
)
def test_any_solution_is_right(response):
    assert grade(GOLD, response, kind="countdown").correct


@pytest.mark.parametrize(
    "answer",
    [
        "38",
        "(7 - 3) * 9",
        "(7 - 3) * 9 - 2 = 38",
        "(7 - 3) * 9 + 2 = 39",
        "(7 - 3) * 9 + 2 * 1",
        "(7 - 3) * 9 + 2 + 2 - 2",
        "(7 - 3) * 9 + 2.0",
        "(7 - 3) * 9 + 2 or 38",
        "(7 - 3) * 9 + 2, 1",
        "7 * 9 - 3 ** 2",
        "7 * 9 // 3 + 2",
        "9 / (7 - 3 - 2 - 2)",
        "29 + 7 + 3",
    ],
)
def test_anything_but_the_target_from_each_number_once_is_wrong(answer):
    verdict = grade(GOLD, f"\\boxed{{{answer}}}", kind="countdown")
    assert (verdict.correct, verdict.failure) == (False, None)


def test_the_arithmetic_is_exact():
    assert countdown.solves("8 / (3 - 8 / 3) = 24", r"\frac{8}{3 - \frac{8}{3}}")  # 23.99999999999999 in floats


def combine(left, sign, right):
    undefined = left[1] is None or right[1] is None or (sign == "/" and right[1] == 0)
    return (
        f"({left[0]} {sign} {right[0]})",
        None if undefined else OPERATORS[sign](left[1], right[1]),
        left[2] + right[2],
    )


terms = st.recursive(
    st.integers(0, 99).map(lambda number: (str(number), Fraction(number), [number])),
    lambda inner: st.builds(combine, inner, st.sampled_from("+-*/"), inner),
    max_leaves=8,
)


@given(terms)
def test_the_parser_gives_the_exact_value_and_the_numbers_of_any_expression(term):
    text, value, numbers = term
    assert countdown.evaluate(text) == (None if value is None else (value, sorted(numbers)))


@given(st.text("0123456789+-*/()[]{}.,=_ex\\ \n\0"))
def test_the_parser_refuses_all_but_arithmetic_without_raising(text):
    assert countdown.evaluate(text) is None or not set(text) & set(".=_e\0")
