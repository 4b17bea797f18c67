"""The per-token quantity that is maximised, with ρ = π / π_old.

Each function returns it [B, T], and with it the tokens on which a clip or a cap acted, if it has one.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.objectives.batch import Batch
from ablate.objectives.parts import ObjectiveConfig


class Clipped(NamedTuple):
    """Where a clip or a cap acted, and the ratio that it acted on. Both are [B, T]."""

    tokens: Tensor
    ratio: Tensor


Gain = tuple[Tensor, Clipped | None]


def log_prob(batch: Batch, config: ObjectiveConfig) -> Gain:
    """A·log π."""
    return batch.advantages * batch.logprobs, None


def ratio(batch: Batch, config: ObjectiveConfig) -> Gain:
    """ρA."""
    return batch.log_ratio.exp() * batch.advantages, None


def clipped_ratio(batch: Batch, config: ObjectiveConfig) -> Gain:
    """min(ρA, clip(ρ)A)."""
    return _clipped(batch.log_ratio.exp(), batch, config)


def sequence_ratio(batch: Batch, config: ObjectiveConfig) -> Gain:
    """min(sA, clip(s)A), with the completion's s = exp(mean log ρ). Each token carries its share of s's gradient."""
    mean = batch.log_ratio.where(batch.mask, 0.0).sum(dim=1, keepdim=True) / batch.mask.sum(dim=1, keepdim=True).clamp(
        min=1
    )
    return _clipped((mean.detach() + (batch.logprobs - batch.logprobs.detach())).exp(), batch, config)


def capped_weight(batch: Batch, config: ObjectiveConfig) -> tuple[Tensor, Clipped]:
    """min(ρ, cap)·A·log π, with no gradient through ρ."""
    weight = batch.log_ratio.detach().exp()
    capped = (weight > config.ratio_cap) & (batch.advantages != 0)
    return weight.clamp(max=config.ratio_cap) * batch.advantages * batch.logprobs, Clipped(capped, weight)


def masked_weight(batch: Batch, config: ObjectiveConfig) -> Gain:
    """`capped_weight`, but 0 where a token's probability has already moved by more than δ in the direction of A."""
    moved = batch.logprobs.detach().exp() - batch.old_logprobs.exp()
    masked = torch.where(batch.advantages > 0, moved, -moved) > config.probability_margin
    gain, capped = capped_weight(batch, config)
    return gain.masked_fill(masked, 0.0), Clipped((masked & (batch.advantages != 0)) | capped.tokens, capped.ratio)


def soft_gate(batch: Batch, config: ObjectiveConfig) -> Gain:
    """A·(4/τ)·sigmoid(τ(ρ − 1)), whose slope is that of ρA at ρ = 1 and fades on both sides."""
    tau = torch.where(batch.advantages > 0, config.tau_positive, config.tau_negative)
    return batch.advantages * 4 / tau * torch.sigmoid(tau * batch.log_ratio.expm1()), None


def _clipped(ratio: Tensor, batch: Batch, config: ObjectiveConfig) -> Gain:
    free = ratio * batch.advantages
    clipped = ratio.clamp(1 - config.clip_low, 1 + config.clip_high) * batch.advantages
    gain, is_clipped = torch.minimum(free, clipped), clipped < free
    if config.dual_clip is None:
        return gain, Clipped(is_clipped, ratio)
    is_floored = (batch.advantages < 0) & (ratio > config.dual_clip)
    return torch.where(is_floored, config.dual_clip * batch.advantages, gain), Clipped(is_clipped | is_floored, ratio)


SURROGATES: dict[str, Callable[[Batch, ObjectiveConfig], Gain]] = {
    each.__name__: each
    for each in (clipped_ratio, sequence_ratio, capped_weight, soft_gate, masked_weight, ratio, log_prob)
}
BOUNDED = ("clipped_ratio", "sequence_ratio", "capped_weight", "masked_weight")
