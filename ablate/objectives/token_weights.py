"""Weights on tokens that depend on the whole step, such as on a quantile. Each function returns [P, G, T] bool."""

from collections.abc import Callable

import torch
from torch import Tensor

from ablate.objectives.batch import Rollout
from ablate.objectives.parts import ObjectiveConfig

TIE = 1e-5  # completions that begin alike have equal entropies there, which rounding must not tell apart


def top_entropy(rollout: Rollout, trained: Tensor, config: ObjectiveConfig) -> Tensor:
    """Keep the tokens whose entropy is among the highest of the `trained` ones."""
    assert rollout.entropy is not None
    return rollout.entropy >= rollout.entropy[trained].quantile(1 - config.top_entropy_share) * (1 - TIE)


def clip_cov(rollout: Rollout, trained: Tensor, config: ObjectiveConfig) -> Tensor:
    """Drop a random few of the tokens at which the advantage and log π_old vary together strongly."""
    assert rollout.advantages is not None
    assert rollout.old_logprobs is not None
    advantages, logprobs = rollout.advantages.expand_as(trained), rollout.old_logprobs
    covariance = (advantages - advantages[trained].mean()) * (logprobs - logprobs[trained].mean())
    eligible = trained & (covariance > config.clip_cov_low) & (covariance < config.clip_cov_high)
    draws = torch.rand(trained.shape, generator=rollout.generator, dtype=torch.float64)
    count = max(int(config.clip_cov_share * int(trained.sum())), 1)
    return ~(eligible & (draws <= draws.masked_fill(~eligible, 1.0).flatten().kthvalue(count).values))


TOKEN_SELECTIONS: dict[str, Callable[[Rollout, Tensor, ObjectiveConfig], Tensor]] = {
    "top_entropy": top_entropy,
    "clip_cov": clip_cov,
}
