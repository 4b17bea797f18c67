"""The loss and the metrics of an update, which its micro-batches and so its ranks add up."""

from collections import Counter
from dataclasses import dataclass, field

from torch import Tensor

from ablate.models.transfer import to_floats
from ablate.objectives.batch import Batch, Loss
from ablate.training.logprob_mismatch import LogprobMismatch, distances


@dataclass
class Sums:
    """One rank's totals."""

    metrics: Counter[str] = field(default_factory=Counter)
    mismatch: LogprobMismatch = field(default_factory=LogprobMismatch)


class RunningSums:
    """Each micro-batch's shares, which stay on the device until `read`. The host prepares the next one meanwhile."""

    def __init__(self) -> None:
        self._shares: list[tuple[str, Tensor]] = []
        self._distances: list[Tensor] = []  # to the policy and to the reference, in turn
        self._sampled_tokens = 0

    def add(self, loss: Loss, batch: Batch, tokens: int) -> None:
        self._shares += [(name, share.detach()) for name, share in {"loss": loss.value, **loss.metrics}.items()]
        if batch.sampler_logprobs is not None:
            self._distances += distances(batch.sampler_logprobs, batch.old_logprobs, batch.ref_logprobs)
            self._sampled_tokens += tokens

    def read(self) -> Sums:
        values, metrics = to_floats([*(share for _, share in self._shares), *self._distances]), Counter[str]()
        for (name, _), value in zip(self._shares, values, strict=False):
            metrics.update({name: value})
        gaps, mismatch = values[len(self._shares) :], LogprobMismatch(self._sampled_tokens)
        for to_policy, to_reference in zip(gaps[::2], gaps[1::2], strict=True):
            mismatch += LogprobMismatch(0, to_policy, to_reference)
        return Sums(metrics, mismatch)
