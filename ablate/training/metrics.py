"""What a step's samples show: its statistics, and a few of them to read."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ablate.rollouts.rewards import REWARD_PARTS
from ablate.rollouts.samples import Group

# Every line of metrics.jsonl has these. One that does not exist for the objective is null, never 0.
METRICS = (
    "step",
    "reward",
    *(f"reward_{part}" for part in REWARD_PARTS),
    "length",
    "truncated_share",
    "equal_reward_share",
    "selected_share",
    "grader_timeouts",
    "grader_errors",
    "entropy",
    "kl",
    "clipped_share",
    "capped_share",
    "logprob_gap",
    "loss",
    "grad_norm",
    "learning_rate",
    "memory_retries",
    "tokens",
    "seconds",
    "tokens_per_second",
)


def rollout_metrics(groups: Sequence[Group]) -> dict[str, float]:
    """Over all rollouts, before any selection, so that they mean the same for every objective."""
    samples = [sample for group in groups for sample in group]
    rewards = [sample.reward for sample in samples if sample.reward]
    if not rewards:
        return {}
    return {
        "reward": fmean(reward.total for reward in rewards),
        **{f"reward_{part}": fmean(reward.parts[part] for reward in rewards) for part in rewards[0].parts},
        "length": fmean(len(sample.completion) for sample in samples),
        "truncated_share": fmean(sample.truncated for sample in samples),
        "equal_reward_share": fmean(len({s.reward.total for s in group if s.reward}) == 1 for group in groups),
        "selected_share": fmean(sample.selected for sample in samples),
        "grader_timeouts": sum(reward.failure == "timeout" for reward in rewards),
        "grader_errors": sum(reward.failure == "error" for reward in rewards),
        # −log π of a sampled token is an unbiased estimate of the entropy there. The trainer's exact figure would cover
        # only the samples that it runs, which differ between objectives.
        "entropy": -fmean(logprob for sample in samples for logprob in sample.sampler_logprobs or ()),
    }


def sample_rows(groups: Sequence[Group], step: int, count: int) -> list[dict[str, Any]]:
    """The first samples of the step, whatever their reward, so that they are a fair view."""
    return [
        {
            "step": step,
            "id": sample.problem.id,
            "question": sample.problem.question,
            "gold": sample.problem.gold,
            "response": sample.text,
            "tokens": len(sample.completion),
            "truncated": sample.truncated,
            "reward": sample.reward.total if sample.reward else None,
            "advantage": sample.advantage,
            "selected": sample.selected,
        }
        for sample in [sample for group in groups for sample in group][:count]
    ]
