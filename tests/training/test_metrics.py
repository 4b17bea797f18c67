import pytest

from ablate.rollouts.rewards import Reward
from ablate.training.metrics import rollout_metrics
from ablate.training.samples import Sample


def sample(length, formatted, correct, failure=None, **rest):
    reward = Reward({"format": 0.1 * formatted, "correct": 1.0 * correct}, correct, failure, truly_correct=correct)
    return Sample(None, 0, (1,), (2,) * length, "", sampler_logprobs=(-length,) * length, reward=reward, **rest)


def test_means_cover_all_rollouts_whether_selected_or_not():
    groups = [
        [sample(1, True, True), sample(4, False, False, truncated=True, selected=False)],
        [sample(2, True, False, "timeout"), sample(3, True, False, selected=False)],
    ]
    assert rollout_metrics(groups) == pytest.approx(
        {
            "reward": 1.3 / 4,
            "reward_format": 0.3 / 4,
            "reward_correct": 1 / 4,
            "accuracy": 1 / 4,
            "length": 2.5,
            "truncated_share": 1 / 4,
            "equal_reward_share": 1 / 2,
            "selected_share": 2 / 4,
            "advantage_share": 0.5,
            "unscored_rollouts": 0,
            "nan_rewards": 0,
            "grader_timeouts": 1,
            "grader_errors": 0,
            "entropy": (1 + 16 + 4 + 9) / 10,
        }
    )
