"""Forward and backward passes over any number of samples, in micro-batches that fit the memory."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from ablate.config.schema import TrainConfig
from ablate.errors import NotFiniteError
from ablate.models.device import is_out_of_memory
from ablate.objectives.batch import Batch, Denominators
from ablate.objectives.objective import Objective
from ablate.progress import warn
from ablate.training.policy import Policy
from ablate.training.samples import Logprobs, Sample

# A CPU gains no speed from larger micro-batches, and their activations fragment the heap to several times their size.
MICRO_BATCH_TOKENS = {"cpu": 512, "cuda": 8192}

T = TypeVar("T")


@dataclass
class Totals:
    """Sums over micro-batches, and so over processes too."""

    metrics: Counter[str] = field(default_factory=Counter)
    gap: float = 0.0  # Σ |log π_old − the sampler's log π|
    sampled_tokens: int = 0
    memory_retries: int = 0  # since the last backward pass

    def add(self, other: "Totals") -> None:
        self.metrics.update(other.metrics)
        self.gap += other.gap
        self.sampled_tokens += other.sampled_tokens
        self.memory_retries += other.memory_retries


class Passes(Protocol):
    def logprobs(self, samples: Sequence[Sample], of_reference: bool) -> list[Logprobs]:
        """Of each completion, under π or π_ref."""
        ...

    def backward(self, samples: Sequence[Sample], denominators: Denominators, step: int) -> Totals:
        """Leave the gradient of the samples' loss in the adapter's `.grad`, which is None if there is none."""
        ...


class LocalPasses:
    def __init__(self, policy: Policy, objective: Objective, config: TrainConfig) -> None:
        self.policy, self._objective, self._temperature = policy, objective, config.temperature
        self._budget = config.micro_batch_tokens or MICRO_BATCH_TOKENS[policy.model.device.type]
        self._retries = 0

    @torch.no_grad()
    def logprobs(self, samples: Sequence[Sample], of_reference: bool) -> list[Logprobs]:
        def attempt(micro_batches: list[list[int]]) -> list[Logprobs]:
            found: dict[int, list[float]] = {}
            for places in micro_batches:
                rows = self.policy.score([samples[place] for place in places], self._temperature).logprobs
                found |= dict(zip(places, rows.tolist(), strict=True))
            return [tuple(found[place][: len(sample.completion)]) for place, sample in enumerate(samples)]

        with self.policy.as_reference() if of_reference else nullcontext():
            return self._within_memory(attempt, samples)

    def backward(self, samples: Sequence[Sample], denominators: Denominators, step: int) -> Totals:
        def attempt(micro_batches: list[list[int]]) -> Totals:
            for parameter in self.policy.parameters:
                parameter.grad = None
            totals = Totals()
            for places in micro_batches:
                totals.add(self._accumulate(self._batch([samples[place] for place in places], denominators, step)))
            return totals

        totals = self._within_memory(attempt, samples)
        totals.memory_retries, self._retries = self._retries, 0
        return totals

    def _within_memory(self, attempt: Callable[[list[list[int]]], T], samples: Sequence[Sample]) -> T:
        """Out of memory halves the budget, for good, and starts again. The denominators keep the gradient the same."""
        while True:
            micro_batches = list(_split(samples, self._budget))
            try:
                return attempt(micro_batches)
            except RuntimeError as error:
                sizes = [_size([samples[place] for place in places]) for places in micro_batches if len(places) > 1]
                if not is_out_of_memory(error) or not sizes:
                    raise
            gc.collect()  # outside the handler, whose traceback holds the activations
            torch.cuda.empty_cache()
            self._budget, self._retries = max(sizes) // 2, self._retries + 1
            warn(f"out of memory. Trying again with train.micro_batch_tokens={self._budget}.")

    def _accumulate(self, batch: Batch) -> Totals:
        loss = self._objective.loss(batch)
        if not loss.value.isfinite():
            raise NotFiniteError(f"The loss at step {batch.step}")
        loss.value.backward()
        totals = Totals(Counter({name: share.item() for name, share in {"loss": loss.value, **loss.metrics}.items()}))
        if batch.sampler_logprobs is not None:
            totals.gap = (batch.old_logprobs - batch.sampler_logprobs).abs().sum().item()
            totals.sampled_tokens = int(batch.mask.sum())
        return totals

    def _batch(self, samples: Sequence[Sample], denominators: Denominators, step: int) -> Batch:
        scores = self.policy.score(samples, self._temperature, self._objective.needs_entropy)
        tensor, width = scores.logprobs.new_tensor, scores.mask.shape[1]

        def padded(rows: list[Logprobs | None]) -> Tensor | None:
            known = [row + (0.0,) * (width - len(row)) for row in rows if row is not None]
            return tensor(known) if known else None

        old = padded([sample.old_logprobs for sample in samples])
        rewards = [sample.reward.parts for sample in samples if sample.reward]
        return Batch(
            logprobs=scores.logprobs,
            old_logprobs=scores.logprobs.detach() if old is None else old,
            ref_logprobs=padded([sample.ref_logprobs for sample in samples]),
            sampler_logprobs=padded([sample.sampler_logprobs for sample in samples]),
            entropy=scores.entropy,
            mask=scores.mask,
            advantages=tensor([[sample.advantage] for sample in samples]),
            groups=tensor([sample.group for sample in samples], dtype=torch.long),
            rewards={name: tensor([parts[name] for parts in rewards]) for name in (rewards[0] if rewards else ())},
            step=step,
            denominators=denominators,
        )


def _size(samples: Sequence[Sample]) -> int:
    return len(samples) * max(len(sample.prompt) + len(sample.completion) for sample in samples)


def _split(samples: Sequence[Sample], budget: int) -> Iterator[list[int]]:
    """Places of samples of like length: at most `budget` tokens at a time, padding included, and at least one."""
    ordered = sorted(range(len(samples)), key=lambda place: _size([samples[place]]), reverse=True)
    while ordered:
        rows = max(budget // _size([samples[ordered[0]]]), 1)
        yield ordered[:rows]
        ordered = ordered[rows:]
