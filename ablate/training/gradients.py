"""The gradients of several objectives on one batch, at the same weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ablate.training.update import Minibatch, Updater

SAME = 1e-4  # a smaller relative difference is rounding, in fp32


@dataclass(frozen=True)
class Likeness:
    """Of a second gradient to a first. None where one of them is 0."""

    cosine: float | None
    norm_ratio: float | None

    @property
    def is_parallel(self) -> bool:
        return self.cosine is not None and 2 * (1 - self.cosine) < SAME**2

    @property
    def is_same(self) -> bool:
        return self.is_parallel and abs((self.norm_ratio or 0) - 1) < SAME


def gradient(updater: Updater, minibatch: Minibatch, step: int) -> Tensor:
    """As one vector on the CPU, before its norm is clipped."""
    updater.backward(minibatch, step)
    return torch.cat([each.grad.flatten().cpu() for each in updater.policy.parameters if each.grad is not None])


def likeness(first: Tensor, second: Tensor) -> Likeness:
    products = sum(_products([a, b]) for a, b in zip(first.split(2**22), second.split(2**22), strict=True))
    (own, shared), (_, other) = torch.as_tensor(products).tolist()
    if not own or not other:
        return Likeness(None, None)
    return Likeness(min(shared / (own * other) ** 0.5, 1.0), (other / own) ** 0.5)


def _products(pieces: Sequence[Tensor]) -> Tensor:
    """In float64, since a cosine near 1 has its news in the last digits."""
    both = torch.stack(list(pieces)).double()
    return both @ both.T
