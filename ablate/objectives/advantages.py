"""From a group's rewards to the samples that are trained on and the advantage A of each."""

import torch
from torch import Tensor

from ablate.objectives.parts import Parts


def equal_rewards(rewards: Tensor) -> Tensor:
    """Which groups have no spread. [P, G] → [P] bool."""
    return (rewards == rewards[:, :1]).all(dim=1)


def advantages(parts: Parts, rewards: Tensor) -> Tensor:
    """Aᵢ = (rᵢ − mean r) / std r within each group, or as much of it as `parts` keeps. [P, G] → [P, G]."""
    if parts.weight == "one":
        return torch.ones_like(rewards)
    advantage = rewards
    if parts.baseline == "group_mean":
        advantage = advantage - rewards.mean(dim=1, keepdim=True)
    if parts.scale == "group_std":
        advantage = advantage / (rewards.std(dim=1, keepdim=True, correction=parts.std_correction) + parts.std_epsilon)
    if parts.baseline == "group_mean" or parts.scale == "group_std":
        # Eight times 0.1 leaves a rounding residue, which dividing by a std near 0 would blow up.
        advantage = advantage.masked_fill(equal_rewards(rewards)[:, None], 0.0)
    if parts.negatives == "zero":
        advantage = advantage.clamp(min=0.0)
    return advantage


def select(parts: Parts, rewards: Tensor, correct: Tensor, draws: Tensor) -> Tensor:
    """Which samples are trained on. The others leave the denominators too, unlike a sample whose advantage is 0.

    `rewards`, `correct` (bool) and `draws` (uniform in [0, 1), to break ties) are [P, G]. Returns [P, G] bool.
    """
    if parts.selection == "all":
        return torch.ones_like(correct)
    eligible = correct if parts.selection == "best_correct" else torch.ones_like(correct)
    rewards = rewards.masked_fill(~eligible, -torch.inf)
    best = rewards == rewards.amax(dim=1, keepdim=True)
    priority = draws if parts.ties == "random" else torch.zeros_like(draws)
    winner = priority.masked_fill(~best, -1.0).argmax(dim=1, keepdim=True)  # argmax takes the first of equals
    return torch.zeros_like(correct).scatter(1, winner, True) & eligible
