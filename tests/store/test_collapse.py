"""Finding and dating a collapse. collapses.json holds real runs of the tiny model, with 8 prompts in a step."""

import json
from pathlib import Path

import numpy as np
import pytest

from ablate.store.collapse import Collapse, find_collapse
from ablate.store.health import TRAINING_CUT_OFF, TRAINING_ERRORS, health

REAL = json.loads(Path(__file__).with_name("collapses.json").read_text())


def steps(**metrics):
    return [dict(zip(metrics, values, strict=True)) for values in zip(*metrics.values(), strict=True)]


@pytest.mark.parametrize(
    ("name", "onset", "sign"),
    [
        ("a rate that rises", 7, "KL"),
        ("rambling", 9, "KL"),
        ("shortening", 13, "KL"),
        ("slow shortening", 9, "length"),
        ("divergence", 5, "KL"),
    ],
)
def test_a_real_collapse_is_dated_within_two_steps(name, onset, sign):
    found = find_collapse(steps(**REAL[name]), 8, diverged=name == "divergence")
    assert abs(found.onset - onset) <= 2
    assert found.first_sign == sign


@pytest.mark.parametrize("prompts", [1, 2, 8, 24])
def test_the_noise_of_batches_is_no_collapse_even_if_a_prompts_samples_all_agree(prompts):
    random = np.random.default_rng(prompts)
    for level in (0.02, 0.1, 0.3, 0.5, 0.9):
        for count in (2, 3, 5, 10, 20, 75) * 4:
            accuracy = (random.binomial(prompts, level, count) / prompts).tolist()
            assert find_collapse(steps(accuracy=accuracy, reward=accuracy), prompts) is None, accuracy


@pytest.mark.parametrize(
    "metrics",
    [
        {"accuracy": [0.6] * 20, "reward": [0.6] * 20, "length": np.geomspace(300, 30, 20)},
        {"accuracy": [0.6] * 20, "reward": [0.6] * 20, "kl": [0.01] * 10 + [50] + [0.01] * 9},
        {"accuracy": [0.6] * 20, "reward": [5] * 10 + [0.6] * 10},
        {"accuracy": [0.9] * 8 + [0] * 8 + [0.9] * 4, "reward": [1] * 8 + [0] * 8 + [1] * 4},
        {"reward": [0.9] + [0.2] * 19},
        {"loss": [1.2, 1.5, 0.9, 1.4, 1.1, 1.3]},
    ],
    ids=["shortens", "spikes", "has its reward rescaled", "recovers", "starts lucky", "has a noisy loss"],
)
def test_a_run_that_ends_well_has_not_collapsed(metrics):
    assert find_collapse(steps(**metrics), 16) is None


@pytest.mark.parametrize(
    ("early", "expected"),
    [
        ({}, Collapse(21, "reward")),
        ({"grad_norm": [1] * 17 + [40] + [1] * 12}, Collapse(18, "gradient norm")),
        ({"entropy": [0.8] * 18 + [0.1] * 12}, Collapse(19, "entropy")),
        ({"truncated_share": [0] * 19 + [0.6] * 11}, Collapse(20, "length")),
        ({"length": [200] * 12 + [180, 160, 140, 120, 100, 80, 60, 40] + [20] * 10}, Collapse(13, "length")),
        ({"length": [200] * 4 + [50] * 26}, Collapse(21, "reward")),
        ({"kl": [0.01] * 5 + [9] + [0.01] * 24}, Collapse(21, "reward")),
    ],
)
def test_the_onset_is_the_first_sign_that_leads_up_to_the_fall(early, expected):
    fall = [0.6] * 20 + [0.0] * 10
    assert find_collapse(steps(accuracy=fall, reward=fall, **early), 16) == expected


def test_two_steps_show_a_collapse_if_the_policy_is_broken_too():
    fall = {"accuracy": [0.6, 0.0], "reward": [0.7, 0.0]}
    assert find_collapse(steps(**fall), 8) is None
    assert find_collapse(steps(**fall, entropy=[0.1, 3.0]), 8) == Collapse(2, "entropy")


def test_without_any_right_answer_the_reward_decides():
    found = find_collapse(steps(accuracy=[0] * 15, reward=[-0.1] * 10 + [-2] * 5), 16)
    assert found == Collapse(11, "reward")


def test_without_rollouts_the_loss_decides():
    assert find_collapse(steps(loss=[0.3, 0.2, 0.2, 0.2, 4, 3, 3, 3]), 8) == Collapse(5, "loss")


@pytest.mark.parametrize(("errors", "faults"), [(0, ()), (20, (TRAINING_ERRORS,))])
def test_a_collapse_accounts_for_cut_off_answers_and_not_for_grader_errors(errors, faults):
    fall, more = [0.6] * 3 + [0.0] * 9, {"tokens": [640] * 12, "length": [10] * 12, "grader_errors": [errors] * 12}
    rows = steps(accuracy=fall, reward=fall, truncated_share=[0] * 3 + [1] * 9, **more)
    assert health(rows, {"train.prompts_per_step": 8}, [{"n": 10, "truncated": 10}], False).faults == faults


def test_a_run_that_is_cut_off_from_the_start_has_a_fault_and_no_collapse():
    rows = steps(accuracy=[0.1] * 12, reward=[0.1] * 12, truncated_share=[0.8] * 12, tokens=[64] * 12)
    found = health(rows, {"train.prompts_per_step": 8}, [], False)
    assert found.collapse is None
    assert found.faults == (TRAINING_CUT_OFF,)


IDENTITY = {"train.prompts_per_step": 4, "train.max_new_tokens": 48, "train.temperature": 1.0}
CALM = steps(accuracy=[0.5, 0.8, 0.7], reward=[0.5, 0.8, 0.7], kl=[0.0, 0.0, 0.0])
SPIKING = steps(accuracy=[0.6, 0.7, 0.8], reward=[0.6, 0.7, 0.8], kl=[0.07, 0.27, 378])


def entry(**changes):
    return {"benchmark": "toy", "accuracy": 0.06, "n": 32, "temperature": 1.0, "max_new_tokens": 48, **changes}


@pytest.mark.parametrize(
    ("rows", "evaluation", "expected"),
    [
        (CALM, entry(), Collapse(3, "accuracy")),
        (SPIKING, entry(temperature=0, truncated=30), Collapse(3, "KL")),
        (SPIKING, entry(benchmark="mine", truncated=30), Collapse(3, "KL")),
        (CALM, entry(accuracy=0.4), None),
        (CALM, entry(temperature=0), None),
        (SPIKING, entry(benchmark="aime24"), None),
        (SPIKING, entry(max_new_tokens=8, truncated=30), None),
    ],
    ids=["falls", "breaks", "rambles", "falls less", "is greedy", "has harder problems", "has too little room"],
)
def test_a_collapse_in_the_last_update_shows_in_the_test(rows, evaluation, expected):
    found = health(rows, IDENTITY, [evaluation], diverged=False, data="toy")
    assert found.collapse == expected
    assert bool(found.faults) == (evaluation["max_new_tokens"] == 8)


@pytest.mark.parametrize(("first", "last"), [(0.5, 1.0), (0.2, 0.3)])
def test_rambling_is_no_collapse_where_cut_off_answers_are_judged_correct(first, last):
    rows = steps(
        accuracy=[first, first, last, last], reward=[first, first, last, last], truncated_share=[0, 0, 0.6, 0.9]
    )
    evaluation = {"benchmark": "file", "n": 100, "accuracy": last, "truncated": 90, "max_new_tokens": 48}
    found = health(rows, IDENTITY, [evaluation], diverged=False, data="file")
    assert found.summary == "was mostly cut off in evaluation"


def test_a_small_loss_that_grows_fivefold_is_a_collapse():
    assert find_collapse(steps(loss=[0.02, 0.01, 0.23, 0.1]), 8) == Collapse(3, "loss")
    assert find_collapse(steps(loss=[0.01, 0.03, 0.05, 0.06]), 8) is None
