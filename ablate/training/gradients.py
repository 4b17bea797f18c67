"""The gradients of several objectives on one batch, at the same weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ablate.training.samples import Update
from ablate.training.trainer import LossFunction, Trainer

SAME = 1e-4  # a smaller relative difference is rounding, in fp32


@dataclass(frozen=True)
class Similarity:
    """How a second gradient compares with a first. The values are None if either is 0."""

    cosine: float | None
    norm_ratio: float | None

    @property
    def is_parallel(self) -> bool:
        return self.cosine is not None and 2 * (1 - self.cosine) < SAME**2

    @property
    def is_same(self) -> bool:
        return self.is_parallel and abs((self.norm_ratio or 0) - 1) < SAME


def gradient(trainer: Trainer, update: Update, loss: LossFunction) -> Tensor:
    """Return an update's gradient as one vector on the CPU, before its norm is clipped."""
    trainer.forward_backward(update, loss)
    return torch.cat([each.grad.flatten().cpu() for each in trainer.parameters if each.grad is not None])


def similarity(first: Tensor, second: Tensor) -> Similarity:
    products = sum(_products([a, b]) for a, b in zip(first.split(2**22), second.split(2**22), strict=True))
    (own, shared), (_, other) = torch.as_tensor(products).tolist()
    if not own or not other:
        return Similarity(None, None)
    return Similarity(min(shared / (own * other) ** 0.5, 1.0), (other / own) ** 0.5)


def _products(pieces: Sequence[Tensor]) -> Tensor:
    """Return all dot products of the pieces, in float64, since a cosine near 1 differs in the last digits."""
    both = torch.stack(list(pieces)).double()
    return both @ both.T
