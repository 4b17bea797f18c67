"""The loss and the metrics of an update, which its micro-batches and so its ranks add up."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ablate.models.transfer import to_floats
from ablate.objectives.batch import Batch, Loss
from ablate.rollouts.episodes import Episode, TokenValues, flattened
from ablate.training.logprob_mismatch import LogprobMismatch, distances
from ablate.training.scorers import LAGGED_LOGPROBS, OLD_LOGPROBS, REFERENCE_LOGPROBS

LARGEST_LOG_WEIGHT = 300  # its square still fits float64


@dataclass
class Sums:
    """One rank's totals."""

    metrics: Counter[str] = field(default_factory=Counter)
    mismatch: LogprobMismatch = field(default_factory=LogprobMismatch)
    weights: tuple[float, ...] = (0.0, 0.0, 0.0)  # the count, the sum and the sum of squares of w = π / π_sampler
    largest_log_ratio: float | None = None  # of log π − log π_old, if any sampled token was trained on


class RunningSums:
    """Each micro-batch's shares, which stay on the device until `read`. The host prepares the next one meanwhile."""

    def __init__(self, weight_level: str | None = None) -> None:
        self._weight_level = weight_level  # "token" or "sequence", if the effective sample size is wanted
        self._shares: list[tuple[str, Tensor]] = []
        self._distances: list[Tensor] = []  # to the policy and to the reference, in turn
        self._weights: list[Tensor] = []
        self._largest_log_ratios: list[Tensor] = []
        self._sampled_tokens = 0

    def add(self, loss: Loss, batch: Batch, samples: Sequence[Episode]) -> None:
        self._shares += [(name, share.detach()) for name, share in {"loss": loss.value, **loss.metrics}.items()]
        if batch.sampler_logprobs is None:
            return
        self._sampled_tokens += sum(sample.length for sample in samples)
        if OLD_LOGPROBS in samples[0].scores:  # without them, π_old is π itself
            self._largest_log_ratios.append(batch.log_ratio.detach().masked_fill(~batch.mask, -math.inf).max())
        if LAGGED_LOGPROBS in samples[0].scores:
            sampler = _joined([sample.sampler_logprobs or () for sample in samples])
            lagged = _joined([sample.scores[LAGGED_LOGPROBS] for sample in samples])
            reference = _joined([sample.scores.get(REFERENCE_LOGPROBS, ()) for sample in samples])
            self._distances += distances(sampler, lagged, reference if len(reference) else None)
        else:
            self._distances += distances(batch.sampler_logprobs, batch.old_logprobs, batch.ref_logprobs)
        if self._weight_level:
            log_weights, counted = (batch.logprobs.detach() - batch.sampler_logprobs).double(), batch.mask
            if self._weight_level == "sequence":
                log_weights, counted = log_weights.sum(dim=1), counted[:, 0]
            weights = log_weights.clamp(-LARGEST_LOG_WEIGHT, LARGEST_LOG_WEIGHT).exp() * counted
            self._weights.append(torch.stack([counted.sum(), weights.sum(), weights.square().sum()]))

    def read(self) -> Sums:
        values, metrics = to_floats([*(share for _, share in self._shares), *self._distances]), Counter[str]()
        for (name, _), value in zip(self._shares, values, strict=False):
            metrics.update({name: value})
        gaps, mismatch = values[len(self._shares) :], LogprobMismatch(self._sampled_tokens)
        for to_policy, to_reference in zip(gaps[::2], gaps[1::2], strict=True):
            mismatch += LogprobMismatch(0, to_policy, to_reference)
        sums = Sums(metrics, mismatch)
        if self._weights:
            sums.weights = tuple(torch.stack(self._weights).sum(dim=0).tolist())
        if self._sampled_tokens:
            sums.largest_log_ratio = max(to_floats(self._largest_log_ratios), default=0.0)
        return sums


def over_ranks(ranks: Sequence[Sums]) -> tuple[dict[str, float], LogprobMismatch]:
    """Return an update's metrics and its mismatch."""
    metrics = {"loss": 0.0}
    for sums in ranks:
        for name, value in sums.metrics.items():
            metrics[name] = metrics.get(name, 0) + value
    count, total, squares = map(sum, zip(*(sums.weights for sums in ranks), strict=True))
    if count:
        metrics["effective_sample_size"] = (total / count) ** 2 / (squares / count)
    log_ratios = [sums.largest_log_ratio for sums in ranks if sums.largest_log_ratio is not None]
    if log_ratios:
        metrics["max_ratio"] = math.exp(min(max(log_ratios), LARGEST_LOG_WEIGHT))
    return metrics, sum((sums.mismatch for sums in ranks), LogprobMismatch())


def _joined(rows: Sequence[TokenValues]) -> Tensor:
    return torch.tensor(flattened(rows))
