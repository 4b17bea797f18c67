from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ablate.objectives.advantages import advantages as of_a_rollout
from ablate.objectives.advantages import select
from ablate.objectives.aggregation import AGGREGATIONS
from ablate.objectives.batch import Rollout
from ablate.objectives.kl import ESTIMATORS
from ablate.objectives.parts import PARTS, ObjectiveConfig
from ablate.objectives.surrogates import SURROGATES


def advantages(parts, rewards):
    ones = torch.ones_like(rewards, dtype=torch.bool)
    return of_a_rollout(parts, Rollout(rewards, {}, rewards > 2, ones.long(), ~ones, ones, None, 10, 1))[..., 0]


@given(
    reward=st.floats(-10, 10) | st.sampled_from([0.1, 1.1]),
    size=st.integers(2, 17),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    parts=st.sampled_from(
        [
            ObjectiveConfig(),
            ObjectiveConfig(scale="none"),
            ObjectiveConfig(baseline="none"),
            ObjectiveConfig(std_epsilon=0.0),
            ObjectiveConfig(baseline="others_mean"),
        ]
    ),
)
def test_equal_rewards_give_exactly_zero_advantage(reward, size, dtype, parts):
    rewards = torch.tensor([[reward] * size, [1.0] + [0.0] * (size - 1)], dtype=dtype)
    equal, spread = advantages(parts, rewards).tolist()
    assert equal == [0.0] * size
    assert spread[0] > 0


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (ObjectiveConfig(std_epsilon=0.0), [-1, 0, 1]),
        (ObjectiveConfig(std_epsilon=0.0, std_correction=0), [-(1.5**0.5), 0, 1.5**0.5]),
        (ObjectiveConfig(std_epsilon=2.0, negatives="zero"), [0, 0, 0.5]),
        (ObjectiveConfig(scale="none"), [-2, 0, 2]),
        (ObjectiveConfig(baseline="none", std_epsilon=0.0), [0.5, 1.5, 2.5]),
        (ObjectiveConfig(baseline="none", scale="none"), [1, 3, 5]),
        (ObjectiveConfig(baseline="others_mean", scale="none"), [-3, 0, 3]),
        (ObjectiveConfig(baseline="batch_mean", scale="batch_std", std_epsilon=0.0, negatives="only"), [-1, 0, 0]),
        (ObjectiveConfig(weight="sign", baseline="none", scale="none"), [-1, 1, 1]),
        (ObjectiveConfig(weight="one"), [1, 1, 1]),
    ],
)
def test_each_part_does_its_one_thing(parts, expected):
    assert advantages(parts, torch.tensor([[1.0, 3.0, 5.0]]))[0].tolist() == pytest.approx(expected)


def test_ties_among_the_best_are_drawn_evenly():
    rewards = torch.tensor([[1.1, 0.1, 1.1, 1.1]]).expand(900, 4)
    draws = torch.rand(900, 4, generator=torch.Generator().manual_seed(0))
    selected = select(ObjectiveConfig(selection="best"), rewards, rewards > 1, draws)
    assert selected.sum(dim=1).unique().tolist() == [1]
    wins = Counter(selected.nonzero()[:, 1].tolist())
    assert set(wins) == {0, 2, 3}
    assert min(wins.values()) > 250


@pytest.mark.parametrize(("selection", "expected"), [("best", [[0, 1], [1, 0]]), ("best_correct", [[0, 0], [1, 0]])])
def test_a_group_without_a_right_answer_is_trained_on_unless_asked_otherwise(selection, expected):
    rewards = torch.tensor([[0.0, 0.1], [1.0, 0.1]])
    assert (
        select(ObjectiveConfig(selection=selection), rewards, rewards >= 1, torch.zeros(2, 2)).int().tolist()
        == expected
    )


def test_every_choice_has_its_function():
    assert tuple(AGGREGATIONS) == tuple(PARTS["aggregation"].choices)
    assert tuple(SURROGATES) == tuple(PARTS["surrogate"].choices)
    assert tuple(ESTIMATORS) == tuple(PARTS["kl_estimator"].choices)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_kl_estimator_averages_to_the_true_kl_of_near_policies(name):
    policy, reference = torch.tensor([0.5, 0.3, 0.2]), torch.tensor([0.48, 0.33, 0.19])
    estimate = (policy * ESTIMATORS[name](reference.log() - policy.log(), torch.zeros(3))).sum()
    assert estimate.item() == pytest.approx((policy * (policy / reference).log()).sum().item(), rel=0.03)
