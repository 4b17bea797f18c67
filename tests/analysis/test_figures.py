import numpy as np
import pytest

from ablate.analysis.figures.countdown import shows_working
from tests.analysis.made_up import answers, cell, evaluate


def test_curves_are_running_means_of_ten_steps_for_each_seed(root, report):
    for seed in (0, 1):
        cell(root, seed=seed, curves={"reward": np.arange(1, 13) + seed, "length": [5] * 12})
    cell(root, "sft", curves={"loss": [1.0] * 12})
    (line,) = report().curves["m"]
    assert line.values["reward"][:, [0, 1, 9, 11]].tolist() == [[1, 1.5, 5.5, 7.5], [2, 2.5, 6.5, 8.5]]


def test_a_seed_that_is_still_training_does_not_bend_the_curve(root, report):
    for name, seed, steps in [("grpo", 0, 6), ("grpo", 1, 3), ("raft", 0, 3)]:
        cell(root, name, seed, settings={"train.steps": 6}, curves={"reward": [seed] * steps, "length": [5] * steps})
    assert [(line.label, line.values["reward"].tolist()) for line in report().curves["m"]] == [
        ("grpo (1 of 2 seeds)", [[0] * 6]),
        ("raft (unfinished)", [[0] * 3]),
    ]


def test_an_objective_keeps_its_colour_and_no_two_lines_look_alike(root, report):
    curves = {"reward": [1], "length": [1]}
    cell(root, "rgra", curves=curves)
    (alone,) = report().curves["m"]
    for name, settings in [("grpo", {}), ("rgra", {"train.learning_rate": 1}), ("mine", {"objective.kl_coef": 1})]:
        cell(root, name, settings=settings, curves=curves)
    assert [line.style.colour == alone.style.colour for line in report().curves["m"]] == [False, True, True, False]
    for rate in range(8):
        cell(root, "raft", settings={"train.learning_rate": rate}, curves=curves)
    assert len({line.style for line in report().curves["m"]}) == 12


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("7 - 3 = 4\n4 * 9 = 36\n\\boxed{(7 - 3) * 9}", True),
        (r"Try $7 \times 3 = 21$, no. Then \frac{9}{3} = 3.", True),
        ("<think>(7-3)=4, 4×9=36</think><answer>(7-3)*9</answer>", True),
        ("\\boxed{(7 - 3) * 9 = 36}", False),
        ("(7 - 3) * 9 = 36, so \\boxed{(7 - 3) * 9 = 36}", False),
        ("<think>Let me think hard about it.</think><answer>7 - 3 = 4, 4 * 9 = 36</answer>", False),
        ("", False),
    ],
)
def test_what_counts_as_working(response, expected):
    assert shows_working(response) == expected


def test_each_objective_answers_the_same_puzzle(root, report):
    for name, working in [("grpo", 3), ("raft", 0)]:
        rows = answers([1, 0, 0, 0], response=lambda index, n=working: "1+2=3, 3*4=12" if index < n else "\\boxed{1}")
        evaluate(cell(root, name), "countdown", rows)
    puzzle = report().countdown
    assert puzzle.question == "Question 0"
    assert [(each.response, each.working.values[""]) for each in puzzle.answers] == [
        ("1+2=3, 3*4=12", 75),
        ("\\boxed{1}", 0),
    ]
