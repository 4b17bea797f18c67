"""A critic's part in PPO: generalised advantage estimation, and the clipped loss on its values."""

import torch
from torch import Tensor

from ablate.objectives.aggregation import token_mean
from ablate.objectives.batch import Batch, Loss


def generalised_advantages(returns: Tensor, values: Tensor, mask: Tensor, gamma: float, lambda_: float) -> Tensor:
    """Aₜ = δₜ + γλAₜ₊₁ with δₜ = rₜ + γVₜ₊₁ − Vₜ, where t + 1 is the next sampled token. [..., T], 0 off the mask.

    `returns` holds the undiscounted reward from each token on, so rₜ is its fall from one sampled token to the next.
    One return for the whole completion, [..., 1], thus puts the reward on its last sampled token.
    """
    returns, advantages = returns.expand_as(values), torch.zeros_like(values)
    next_return = next_value = next_advantage = torch.zeros_like(values[..., 0])
    for position in reversed(range(values.shape[-1])):
        is_sampled, own_return, value = mask[..., position], returns[..., position], values[..., position]
        delta = own_return - next_return + gamma * next_value - value
        advantage = delta + gamma * lambda_ * next_advantage
        advantages[..., position] = advantage.where(is_sampled, 0.0)
        next_return = own_return.where(is_sampled, next_return)
        next_value = value.where(is_sampled, next_value)
        next_advantage = advantage.where(is_sampled, next_advantage)
    return advantages


def value_loss(batch: Batch, clip: float | None) -> Loss:
    """½·max((V − R)², (clip(V, V_old ± clip) − R)²), as a mean over the update's tokens.

    A critic's batch has V in the place of log π, V_old in that of log π_old, and the targets R in that of A.
    """
    values, old_values, targets = batch.logprobs, batch.old_logprobs, batch.advantages
    bounded = values if clip is None else values.clamp(old_values - clip, old_values + clip)
    free_error, bounded_error = (values - targets).square(), (bounded - targets).square()
    clipped_share = token_mean((bounded_error > free_error).float(), batch)
    return Loss(token_mean(torch.maximum(free_error, bounded_error), batch) / 2, {"clipped_share": clipped_share})
