"""From a step's rewards to the samples that are trained on and the advantage A of each."""

import torch
from torch import Tensor

from ablate.objectives.batch import Rollout
from ablate.objectives.parts import ObjectiveConfig


def advantages(parts: ObjectiveConfig, rollout: Rollout) -> Tensor:
    """Aᵢ = (rᵢ − mean r) / std r, or what `parts` makes of it. [P, G, 1], or [P, G, T] where it differs by token."""
    if parts.weight == "one":
        return torch.ones_like(rollout.rewards)[..., None]
    returns = _returns(parts, rollout)
    advantage = returns
    for statistic in (parts.baseline, parts.scale):
        if statistic != "none":
            peers = _peers(returns, rollout) if statistic.startswith("batch") else returns[..., :1]
            # Eight times 0.1 leaves a rounding residue, which dividing by a std near 0 would blow up.
            are_equal = (peers == peers[:, :1]).all(dim=1, keepdim=True)
            advantage = _normalised(advantage, statistic, peers, parts).masked_fill(are_equal, 0.0)
    low, high = {"keep": (-torch.inf, None), "zero": (0.0, None), "only": (None, 0.0)}[parts.negatives]
    return advantage.clamp(low, high)


def _returns(parts: ObjectiveConfig, rollout: Rollout) -> Tensor:
    """The reward less its penalties."""
    rewards = rollout.rewards if parts.weight == "reward" else 2 * rollout.correct.to(rollout.rewards.dtype) - 1
    if parts.overlong_share:
        room = parts.overlong_share * rollout.token_limit
        rewards = rewards - (rollout.lengths.to(rewards.dtype) - (rollout.token_limit - room)).clamp(min=0) / room
    if parts.kl_in == "loss" or not parts.kl_coef:
        return rewards[..., None]
    assert rollout.log_ratios is not None
    from_here_on = rollout.log_ratios.flip(2).cumsum(dim=2).flip(2)
    return rewards[..., None] - parts.kl_coef * (from_here_on if parts.kl_in == "return" else from_here_on[..., :1])


def _peers(returns: Tensor, rollout: Rollout) -> Tensor:
    """The return of every token that is trained on, as one group: [1, tokens, 1]. If there are none, of any token."""
    counted = rollout.mask & rollout.selected[..., None] if rollout.selected.any() else rollout.mask
    return returns.expand_as(counted)[counted][None, :, None]


def _normalised(advantage: Tensor, statistic: str, peers: Tensor, parts: ObjectiveConfig) -> Tensor:
    if statistic.endswith("std"):
        return advantage / (peers.std(dim=1, keepdim=True, correction=parts.std_correction) + parts.std_epsilon)
    if statistic == "others_mean":
        return advantage - (peers.sum(dim=1, keepdim=True) - peers) / (peers.shape[1] - 1)
    return advantage - peers.mean(dim=1, keepdim=True)


def is_mixed(correct: Tensor) -> Tensor:
    """Which groups have both right and wrong answers. [P, G] → [P] bool."""
    return correct.any(dim=1) & ~correct.all(dim=1)


def select(
    parts: ObjectiveConfig, rewards: Tensor, correct: Tensor, draws: Tensor, most_groups: int | None = None
) -> Tensor:
    """Which samples are trained on. The others leave the denominators too, unlike a sample whose advantage is 0.

    `rewards`, `correct` (bool) and `draws` (uniform in [0, 1), to break ties) are [P, G]. Returns [P, G] bool.
    """
    if parts.selection == "mixed":
        mixed = is_mixed(correct)
        return (mixed & (mixed.cumsum(dim=0) <= (most_groups or len(mixed))))[:, None].expand_as(correct)
    eligible = correct if parts.selection.endswith("correct") else torch.ones_like(correct)
    if not parts.selection.startswith("best"):
        return eligible
    rewards = rewards.masked_fill(~eligible, -torch.inf)
    best = rewards == rewards.amax(dim=1, keepdim=True)
    priority = draws if parts.ties == "random" else torch.zeros_like(draws)
    winner = priority.masked_fill(~best, -1.0).argmax(dim=1, keepdim=True)  # argmax takes the first of equals
    return torch.zeros_like(correct).scatter(1, winner, True) & eligible
