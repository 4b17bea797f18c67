"""The per-token quantity that is maximised. Each function returns [B, T]."""

import torch
from torch import Tensor

from ablate.objectives.batch import Batch


def log_prob(batch: Batch) -> Tensor:
    """A·log π."""
    return batch.advantages * batch.logprobs


def clipped_ratio(batch: Batch, clip_low: float, clip_high: float) -> tuple[Tensor, Tensor]:
    """min(ρA, clip(ρ)A) with ρ = π / π_old, and the tokens whose gradient the clip cut off."""
    ratio = torch.exp(batch.logprobs - batch.old_logprobs)
    free = ratio * batch.advantages
    clipped = ratio.clamp(1 - clip_low, 1 + clip_high) * batch.advantages
    return torch.minimum(free, clipped), clipped < free
