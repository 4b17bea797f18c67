"""Per-token estimates of KL(π ‖ π_ref), from d = log π_ref − log π. [B, T] → [B, T]."""

from collections.abc import Callable

import torch
from torch import Tensor


def k3(d: Tensor) -> Tensor:
    """exp(d) − d − 1. expm1 keeps the digits that exp would lose near d = 0, where training starts."""
    return torch.expm1(d) - d


def k2(d: Tensor) -> Tensor:
    """d² / 2."""
    return d.square() / 2


ESTIMATORS: dict[str, Callable[[Tensor], Tensor]] = {"k3": k3, "k2": k2}
