"""A reply that nothing could score is left out of everything that training computes."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

from ablate.grading import Grade
from ablate.objectives.objective import Objective
from ablate.objectives.parts import ObjectiveConfig
from ablate.plugins.trainer_state import TrainerState
from ablate.rollouts import rewards
from ablate.rollouts.rewards import Reward, Rewarder
from ablate.system.distributed import World
from ablate.system.files import read_jsonl
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from ablate.training.method import Method
from ablate.training.metrics import rollout_metrics
from ablate.training.samples import Sample
from tests.support import BRIEF, compose
from tests.training.batches import (
    gradient,
    make_groups,
    make_trainer,
    with_advantages,
)

# It would be the best of its group, the only right one and the longest, if it counted.
UNSCORED = Reward({"all": 9.0}, correct=True, is_scored=False)
TOTALS = [[0.1, 1.1, 0.0], [0.1, 0.1, 0.1], [0.0, 0.1, 0.0], [1.0, 0.0, 1.1]]
OBJECTIVES = Path(__file__).parents[2] / "conf/objective"
PRESETS = sorted(file.stem for file in OBJECTIVES.glob("*.yaml"))


@pytest.fixture(scope="module")
def config():
    return compose()


@pytest.mark.parametrize(
    ("weights", "value", "failure", "is_scored"),
    [
        ({}, None, None, True),
        ({"correct": 0, "format": 0}, None, None, False),
        ({"correct": 0, "format": 0}, 0.0, None, True),
        ({"correct": 0, "format": 0, "own": 0}, None, None, True),
        ({}, math.nan, None, False),
        ({"own": 0}, math.nan, None, True),
        ({}, 1.0, "timeout", True),
        ({}, 1.0, "error", False),
        ({"correct": 0}, 1.0, "error", True),
        ({"correct": 0, "reads_correctness": True}, 1.0, "error", False),
        ({"control": "random"}, 1.0, "error", True),
        ({"control": "flipped"}, 1.0, "error", False),
    ],
)
def test_which_replies_are_scored(config, monkeypatch, weights, value, failure, is_scored):
    def own(*arguments):
        return [value]

    own.name, weights = "own", dict(weights)
    functions, reads_correctness = ((own, weights.pop("own", 1)),), weights.pop("reads_correctness", False)
    monkeypatch.setattr(rewards, "judge", lambda *arguments: [Grade(False, failure=failure)])
    rewarder = Rewarder(replace(config.reward, **weights), FORMATS["boxed"], functions, None, reads_correctness)
    (reward,) = rewarder([Reply(Problem("0", "1+1?", "2"), Prompt(None, ""), "3")], TrainerState())
    assert reward.is_scored == is_scored


def read_preset(name):
    parts = yaml.safe_load((OBJECTIVES / f"{name}.yaml").read_text())
    parents = [read_preset(parent) for parent in parts.pop("defaults", []) if (OBJECTIVES / f"{parent}.yaml").exists()]
    return {key: value for preset in (*parents, parts) for key, value in preset.items()}


def with_unscored(groups):
    """Each group with an unscored sample in another place, and then a group of nothing else."""
    extended = []
    for index, group in enumerate(groups):
        unscored = replace(group[0], completion=(7,) * 14, reward=UNSCORED)
        extended.append([*group[:index], unscored, *group[index:]])
    return [*extended, [replace(unscored, group=len(groups))] * len(extended[0])]


def made_up_scores(samples, wanted):
    rows = [tuple(-token / 100 for token in sample.completion) for sample in samples]
    entropies = [tuple(-value for value in row) for row in rows]
    return {"logprobs": rows, "reference": [row[::-1] for row in rows], "entropy": entropies} | {
        "teacher": [tuple(2 * value for value in row) for row in rows],
        "values": entropies,
    }


def trained_on(groups, objective, config):
    estimated = Method(objective, config, [made_up_scores], World()).samples(groups, step=1)
    samples = [sample for group in estimated for sample in group]
    for sample in samples:
        assert sample.is_scored or (sample.selected, sample.largest_advantage) == (False, 0)
    return [
        [sample.selected, *(sample.token_advantages or [sample.advantage]), *(sample.token_weights or ())]
        for sample in samples
        if sample.is_scored
    ]


def assert_unscored_change_nothing(objective, config):
    groups = make_groups(config, TOTALS)
    expected = trained_on(groups, objective, config)
    assert trained_on(with_unscored(groups), objective, config) == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize("preset", [name for name in PRESETS if name not in ("base", "sft")])
def test_no_objective_is_changed_by_unscored_samples(config, preset):
    without_draws = {"ties": "first", "clip_cov_share": 1.0}  # a draw goes by a sample's place
    parts = ObjectiveConfig(**read_preset(preset) | without_draws)
    assert_unscored_change_nothing(Objective(parts), config)


def z_score(rollout):
    centred = rollout.rewards - rollout.rewards.mean(1, keepdim=True)
    return (centred / (rollout.rewards.std(1, keepdim=True) + 1e-4))[..., None]


def by_token(rollout):
    return (rollout.reward_parts["all"] - rollout.lengths.double().mean())[..., None] * rollout.mask


def above_the_median(rollout):
    return (rollout.entropy >= rollout.entropy[rollout.mask].median()).double() * rollout.advantages.abs()


@pytest.mark.parametrize("advantage", [z_score, by_token])
def test_nor_is_a_users_function(config, advantage):
    parts = ObjectiveConfig(advantage_function="own", token_weight_function="own", needs=["entropy"])
    assert_unscored_change_nothing(Objective(parts, advantage, token_weight_function=above_the_median), config)


def groups_with(totals):
    def sample(group, total):
        reward = UNSCORED if total is None else Reward({"all": total}, total >= 1)
        return Sample(
            Problem("id", "question", "gold"), group, (1,), (2, 3), "", sampler_logprobs=(-1.0, -1.0), reward=reward
        )

    return [[sample(group, total) for total in row] for group, row in enumerate(totals)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (Objective(ObjectiveConfig()), [0, 0.707, -0.707, 1, 0, -1]),
        (Objective(ObjectiveConfig(), z_score), [0, 0.707, -0.707, 1, 0, -1]),
        (Objective(ObjectiveConfig(baseline="others_mean", scale="none")), [0, 1, -1, 1.5, 0, -1.5]),
        (Objective(ObjectiveConfig(baseline="none", scale="none")), [-1, 1, 0, 2, 1, 0]),
    ],
)
def test_groups_with_any_number_of_scored_samples(config, objective, expected):
    groups = groups_with([[None] * 3, [None, -1.0, None], [1.0, None, 0.0], [2.0, 1.0, 0.0]])
    assert [row[1] for row in trained_on(groups, objective, config)] == pytest.approx(expected, abs=1e-3)
    assert trained_on(groups[:1], objective, config) == []


def test_the_reward_metrics_leave_them_out_and_count_them():
    groups = groups_with([[None, None], [None, -1.0], [-1.0, -4.0]])
    metrics = rollout_metrics(groups)
    assert metrics["unscored_rollouts"] == 3
    assert metrics["reward"] == metrics["reward_all"] == -2
    assert metrics["equal_reward_share"] == 0.5
    assert rollout_metrics(groups[:1])["reward"] is None


@pytest.mark.parametrize("preset", ["grpo", "dapo"])
def test_they_leave_the_loss_with_its_kl_and_its_denominators(random_models, preset):
    config = compose(f"objective={preset}", "model.lora.rank=4")
    trainer, groups = make_trainer(random_models["llama"], config), make_groups(config, TOTALS)
    _, expected = gradient(trainer, groups)
    assert expected.norm() > 0
    torch.testing.assert_close(gradient(trainer, with_advantages(with_unscored(groups), config))[1], expected)


def test_a_judge_that_fails_gives_no_advantage_and_refills_go_on_through_an_outage(ablate, tmp_path):
    (tmp_path / "own.py").write_text(
        "def cost(seeds):\n    return [None if seed % 4 == 0 else -1.0 for seed in seeds]\n"
        "def judge(seeds):\n    return [seed % 2 or None for seed in seeds]\n"
    )
    cell = ablate(*BRIEF, "eval=none", "reward.correct=0", "reward.format=0", "reward.functions=[own.py:cost]").cell
    samples, steps = read_jsonl(cell / "samples.jsonl"), read_jsonl(cell / "metrics.jsonl")
    assert {(row["reward"], row["advantage"], row["selected"]) for row in samples} == {(-1, 0, True), (None, 0, False)}
    assert {row["reward"] for row in steps} == {-1}

    refills = "objective=dapo", "objective.max_rounds=2", "train.steps=1", "reward.verifier=own.py:judge"
    assert ablate(*BRIEF, "eval=none", *refills, "output_dir=refills").code == 0
    (refilled,) = read_jsonl(next(tmp_path.glob("refills/*/metrics.jsonl")))
    assert refilled["unscored_rollouts"] == refilled["grader_errors"] > 0
    assert refilled["accuracy"] == 1
    assert refilled["selected_share"] == 0
    assert round(refilled["tokens"] / refilled["length"]) == 2 * round(steps[0]["tokens"] / steps[0]["length"])
