"""From logits to tokens. A sample's random numbers come from its own seed, so its neighbours cannot affect it."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ablate.system.errors import NotFiniteError

BLOCK = 128  # tokens


def uniform_draws(seed: int, count: int) -> NDArray[np.float64]:
    """Return a completion's uniform random numbers, one for each token."""
    return np.random.default_rng(seed).random(count)


def sample_tokens(logits: Tensor, draws: Tensor, temperature: float, top_p: float = 1.0) -> tuple[Tensor, Tensor]:
    """Sample a token for each row of `logits` [B, vocabulary], and return them with their log-probabilities.

    `draws` [B] are uniform in [0, 1). This overwrites `logits`, and is quick in either of their layouts. It never waits
    for a GPU: a row with a NaN gets some token and a log-probability of NaN, for `check_finite` to find.
    """
    if spare := -logits.shape[1] % BLOCK:
        logits = torch.nn.functional.pad(logits, (0, spare), value=-torch.inf)
    blocks = logits.unflatten(1, (-1, BLOCK))
    tops = torch.amax(blocks, dim=2, out=torch.empty_like(blocks[:, :, 0]))  # in the same layout: 30 times as fast
    logits -= tops.amax(dim=1, keepdim=True)
    if temperature not in (0, 1):
        logits /= temperature
    logits.exp_()  # in proportion to the probabilities
    if top_p < 1 and temperature:
        _keep_nucleus(logits, top_p)
    sums = torch.sum(blocks, dim=2, out=torch.empty_like(tops))
    # First the block, then the token within it: a running sum over the whole vocabulary is slow.
    rows = torch.arange(len(logits), device=logits.device)
    if temperature == 0:
        block = tops.argmax(dim=1)
        index = blocks[rows, block].argmax(dim=1)
    else:
        block, rest = _inverse_cdf(sums, draws)
        index, _ = _inverse_cdf(blocks[rows, block], rest)
    return index.add(block, alpha=BLOCK), (blocks[rows, block, index] / sums.sum(dim=1)).log()


def check_finite(logprobs: Iterable[float]) -> None:
    if math.isnan(sum(logprobs)):
        raise NotFiniteError("The model's output")


def _keep_nucleus(weights: Tensor, top_p: float) -> None:
    """Set all weights to 0 but the fewest largest ones that hold `top_p` of their row. A whole sort would be slow."""
    wanted, count = top_p * weights.sum(dim=1, keepdim=True, dtype=torch.float64), BLOCK
    while True:
        largest = weights.topk(count).values
        short = largest.cumsum(dim=1, dtype=torch.float64) < wanted
        if count == weights.shape[1] or not short[:, -1].any():
            break
        count = min(16 * count, weights.shape[1])
    weights.masked_fill_(weights < largest.gather(1, short.sum(dim=1, keepdim=True).clamp(max=count - 1)), 0.0)


def _inverse_cdf(weights: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Return the index at which `draws` [B] fall in the CDF of `weights` [B, K], and how far into it they fall."""
    cumulative = weights.cumsum(dim=1, dtype=torch.float64).contiguous()  # fp32 would swallow the rarest tokens
    target = draws[:, None] * cumulative[:, -1:]
    index = torch.searchsorted(cumulative, target, right=True).clamp_(max=weights.shape[1] - 1)  # in case of a NaN
    rest = 1 - (cumulative.gather(1, index) - target) / weights.gather(1, index)
    return index[:, 0], rest[:, 0].clamp(0, 1 - 1e-12)
