"""Weights on tokens that need the whole step. conf/objective/ beside this file has an objective for each."""

import torch
from torch import Tensor

from ablate.objectives.batch import Rollout


def uncertain_tokens(rollout: Rollout, share: float) -> Tensor:
    """[P, G, T]: keep this share of the step's tokens, those at which the policy's entropy is highest."""
    return rollout.entropy >= rollout.entropy[rollout.mask].quantile(1 - share)


def random_tokens(rollout: Rollout, share: float) -> Tensor:
    """[P, G, T]: keep as many tokens at random, which is the control for the function above."""
    return torch.rand(rollout.mask.shape, generator=rollout.generator) < share
