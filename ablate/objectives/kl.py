"""Per-token estimates of KL(π ‖ π_ref), from d = log π_ref − log π and from log ρ. [B, T] → [B, T]."""

from collections.abc import Callable

import torch
from torch import Tensor


def k3(d: Tensor, log_ratio: Tensor) -> Tensor:
    """exp(d) − d − 1. expm1 keeps the digits that exp would lose near d = 0, where training starts."""
    return torch.expm1(d) - d


def k3_capped(d: Tensor, log_ratio: Tensor) -> Tensor:
    """min(k3, 10), which is verl's k3. A token beyond the cap has no gradient. Bounding d keeps exp finite."""
    return k3(d.clamp(-20, 20), log_ratio).clamp(max=10)


def k2(d: Tensor, log_ratio: Tensor) -> Tensor:
    """d² / 2."""
    return d.square() / 2


def k1(d: Tensor, log_ratio: Tensor) -> Tensor:
    """−d. Its gradient is ∇log π, whose mean on policy is 0, so in a loss it pulls nowhere. verl's k1 is the same."""
    return -d


def k3_ratio(d: Tensor, log_ratio: Tensor) -> Tensor:
    """ρ·k3. The gradient through ρ makes it that of the KL itself, also on policy, where ρ = 1."""
    return log_ratio.exp() * k3(d, log_ratio)


ESTIMATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "k3": k3,
    "k2": k2,
    "k1": k1,
    "k3_ratio": k3_ratio,
    "k3_capped": k3_capped,
}
