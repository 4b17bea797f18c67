import math
from dataclasses import replace
from statistics import stdev

import pytest

from ablate.rollouts.rewards import Reward
from ablate.tasks.problems import Problem
from ablate.training.metrics import rollout_metrics, sample_rows, update_metrics
from ablate.training.samples import Sample
from ablate.training.scorers import OLD_LOGPROBS
from ablate.training.sums import Sums, over_ranks
from tests.support import compose
from tests.training.batches import backward, logprobs_of, make_groups, make_trainer, updates_of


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
            "reward_std": stdev([1.1, 0, 0.1, 0.1]),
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


def test_a_reward_called_std_is_logged_beside_the_rewards_std():
    group = [replace(sample(1, True, True), reward=Reward({"std": value}, True)) for value in (1.0, 5.0)]
    metrics = rollout_metrics([group])
    assert metrics["reward_std"] == pytest.approx(stdev([1, 5]))
    assert metrics["logged_reward_std"] == 3


@pytest.mark.parametrize(("count", "expected"), [(2, "a0 b0"), (4, "a0 a1 b0 c0"), (9, "a0 a1 b0 b1 c0 c1")])
def test_logged_samples_take_turns_among_the_prompts(count, expected):
    groups = [[Sample(Problem(name, "", ""), 0, (), (), f"{name}{place}") for place in range(2)] for name in "abc"]
    assert [row["response"] for row in sample_rows(groups, step=1, count=count)] == expected.split()


@pytest.mark.parametrize("micro_batch_tokens", [20, 4096])
def test_the_clipped_shares_and_the_largest_ratio_are_those_of_the_tokens(random_models, micro_batch_tokens):
    config = compose("model.lora.rank=4", f"train.micro_batch_tokens={micro_batch_tokens}", "engine.max_logprob_gap=9")
    trainer = make_trainer(random_models["qwen2"], config)
    (update,) = updates_of(trainer, make_groups(config))
    samples, tokens = [], []
    for index, (own, logprobs) in enumerate(zip(update.samples, logprobs_of(trainer, update.samples), strict=True)):
        log_ratios = [0.5 * math.sin(index + 3 * place) for place in range(len(logprobs))]
        old = tuple(logprob - log_ratio for logprob, log_ratio in zip(logprobs, log_ratios, strict=True))
        samples.append(replace(own, sampler_logprobs=old, scores={**own.scores, OLD_LOGPROBS: old}))
        tokens += [(math.exp(log_ratio), own.advantage) for log_ratio in log_ratios]
    metrics = backward(trainer, replace(update, samples=samples))
    below = sum(ratio < 0.8 and advantage < 0 for ratio, advantage in tokens) / len(tokens)
    above = sum(ratio > 1.2 and advantage > 0 for ratio, advantage in tokens) / len(tokens)
    assert 0 < above < below
    assert metrics["clipped_low_share"] == pytest.approx(below)
    assert metrics["clipped_high_share"] == pytest.approx(above)
    assert metrics["clipped_share"] == pytest.approx(below + above)
    assert metrics["max_ratio"] == pytest.approx(max(ratio for ratio, _ in tokens), rel=1e-4)


def test_the_largest_ratio_is_a_maximum_over_ranks_and_updates(random_models):
    ranks = [Sums(largest_log_ratio=math.log(2)), Sums(), Sums(largest_log_ratio=math.log(3))]
    assert over_ranks(ranks)[0]["max_ratio"] == pytest.approx(3)
    config = compose("model.lora.rank=4", "train.updates_per_rollout=2")
    updates = updates_of(make_trainer(random_models["qwen2"], config), make_groups(config))
    assert update_metrics(updates, [{"max_ratio": 3.0}, {"max_ratio": 2.0}], ()) == {"max_ratio": 3}
