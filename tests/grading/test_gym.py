"""Answers to the real reasoning-gym's tasks count in any notation, and never as part of a hedge."""

import re
import warnings
from functools import cache

import pytest

from ablate.grading import Attempt, grade_all
from ablate.tasks import gym

# Each of their scorers skips text that it cannot parse, or takes one notation alone.
TASKS = (
    *("advanced_geometry", "chain_sum", "fraction_simplification", "game_of_life_halting", "gsm_symbolic", "kakurasu"),
    *("letter_jumble", "number_sorting", "polynomial_multiplication", "puzzle24", "spell_backward", "time_intervals"),
    "word_sorting",
)


@cache
def entries(task):
    with warnings.catch_warnings(action="ignore"):
        return list(gym.create(task, {}, size=8))


def verdicts(task, answers, index=0):
    entry = entries(task)[index]
    item = gym._literal((task, {}, entry))
    found = grade_all([Attempt(entry["answer"], rf"\boxed{{{answer}}}", item=item) for answer in answers])
    assert not any(verdict.failure for verdict in found)
    return {answer: verdict.correct for answer, verdict in zip(answers, found, strict=True)}


@pytest.mark.parametrize(
    ("task", "right", "wrong"),
    [
        ("lcm", ["2,646", "2{,}646", "2646.0", r"54 \times 49 = 2646"], ["26467", r"54 \times 49", "5292/2"]),
        ("simple_equations", ["x = 62"], ["x = 3 or x = 62", "x > 62"]),
        ("leg_counting", [r"500 \text{ legs}"], [r"500 \text{ or more}", "It is not 500"]),
        ("syllogism", ["yes", r"\textbf{Yes.}"], ["no", "yes or no"]),
        ("gsm_symbolic", [r"\$28,080"], ["28080 or 3", "-28080"]),
        ("dice", [r"\frac{823}{1575}"], ["1646/3150"]),
        ("power_function", [r"9.36 \times 10^{-18}"], ["0", r"9.36 \times 10^{-17}"]),
        ("prime_factorization", [r"433 \times 2", "2 * 433"], ["866"]),
        ("puzzle24", [r"9 + 5 \times 3 \times 1 = 24"], ["6 + 6 + 6 + 6", "24"]),
        ("simple_integration", [r"4X^3 - 5X^9 - \frac{2}{3}X^6 + C"], [r"4X^3 - 5X^9 + C"]),
        ("time_intervals", ["5", r"5 \text{ days}"], ["5 6"]),
    ],
)
def test_an_answer_counts_in_any_notation_and_its_look_alike_does_not(task, right, wrong):
    assert verdicts(task, [*right, *wrong]) == dict.fromkeys(right, True) | dict.fromkeys(wrong, False)


@pytest.mark.parametrize("task", TASKS)
def test_the_gold_is_right_and_no_hedge_with_it_is(task):
    golds = [entry["answer"] for entry in entries(task)]
    for index, gold in enumerate(golds):
        other = next(answer for answer in golds if answer != gold)
        hedges = [other, f"{other} or {gold}", f"not {gold}", *(gold + joint + other for joint in (" or ", ", ", "\n"))]
        assert verdicts(task, [gold, *hedges], index) == {gold: True} | dict.fromkeys(hedges, False)


def test_a_grid_may_be_a_matrix_and_keeps_its_rows():
    gold = entries("rotate_matrix")[1]["answer"]
    matrix = r"\begin{bmatrix}" + gold.replace(" ", " & ").replace("\n", r" \\ ") + r"\end{bmatrix}"
    assert list(verdicts("rotate_matrix", [matrix, gold.replace("\n", " ")], 1).values()) == [True, False]


def test_sorted_numbers_must_be_the_questions_own():
    numbers = re.findall(r"-?[\d.]+", entries("number_sorting")[0]["answer"])
    answers = ", ".join(numbers), str([str(float(number) + 0.9) for number in numbers]), ", ".join(numbers[::-1])
    assert list(verdicts("number_sorting", answers).values()) == [True, False, False]
