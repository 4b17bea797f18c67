"""Forward and backward passes over any number of samples, in micro-batches that fit the memory."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from ablate.config.schema import TrainConfig
from ablate.models.allocator import return_freed_memory
from ablate.models.device import is_out_of_memory
from ablate.models.logprobs import Scores
from ablate.objectives.batch import Batch, Denominators
from ablate.objectives.objective import Objective
from ablate.rollouts.samples import Logprobs, Sample
from ablate.system.errors import NotFiniteError
from ablate.system.progress import warn
from ablate.training.logprob_mismatch import Gap
from ablate.training.micro_batches import MICRO_BATCH_TOKENS, MicroBatch, split, tokens
from ablate.training.policy import Policy

T = TypeVar("T")


@dataclass
class Totals:
    """Sums over micro-batches, and so over processes too."""

    metrics: Counter[str] = field(default_factory=Counter)
    gap: Gap = field(default_factory=Gap)
    memory_retries: int = 0  # since the last backward pass

    def add(self, other: "Totals") -> None:
        self.metrics.update(other.metrics)
        self.gap += other.gap
        self.memory_retries += other.memory_retries


class Passes(Protocol):
    def logprobs(self, samples: Sequence[Sample], of_reference: bool) -> list[Logprobs]:
        """Of each completion, under π or π_ref."""
        ...

    def backward(self, samples: Sequence[Sample], denominators: Denominators, step: int) -> Totals:
        """Leave the gradient of the samples' loss in the adapter's `.grad`."""
        ...


def with_logprobs(samples: Sequence[Sample], passes: Passes, old: bool, ref: bool) -> list[Sample]:
    """With log π_old and log π_ref, where they are wanted and still lack."""
    if old and any(sample.old_logprobs is None for sample in samples):
        rows = passes.logprobs(samples, of_reference=False)
        samples = [replace(sample, old_logprobs=row) for sample, row in zip(samples, rows, strict=True)]
    if ref and any(sample.ref_logprobs is None for sample in samples):
        rows = passes.logprobs(samples, of_reference=True)
        samples = [replace(sample, ref_logprobs=row) for sample, row in zip(samples, rows, strict=True)]
    return list(samples)


class LocalPasses:
    def __init__(self, policy: Policy, objective: Objective, config: TrainConfig) -> None:
        self.policy, self._objective, self._temperature = policy, objective, config.temperature
        self._budget = config.micro_batch_tokens or MICRO_BATCH_TOKENS[policy.model.device.type]
        self._retries = 0

    @torch.no_grad()
    def logprobs(self, samples: Sequence[Sample], of_reference: bool) -> list[Logprobs]:
        def attempt(micro_batches: list[MicroBatch]) -> list[Logprobs]:
            found: dict[int, list[float]] = {}
            for micro, scores in self._scored(micro_batches, of_reference):
                found |= dict(zip(micro.places, scores.logprobs.tolist(), strict=True))
            return [tuple(found[place][: len(sample.completion)]) for place, sample in enumerate(samples)]

        return self._within_memory(attempt, samples)

    def backward(self, samples: Sequence[Sample], denominators: Denominators, step: int) -> Totals:
        def attempt(micro_batches: list[MicroBatch]) -> Totals:
            for parameter in self.policy.parameters:
                parameter.grad = torch.zeros_like(parameter)  # now, and not among the activations
            totals = Totals()
            for micro, scores in self._scored(micro_batches, with_entropy=self._objective.needs_entropy):
                totals.add(self._accumulate(_batch(micro.samples, scores, denominators, step)))
            return totals

        totals = self._within_memory(attempt, samples)
        totals.memory_retries, self._retries = self._retries, 0
        return totals

    def _scored(
        self, micro_batches: Sequence[MicroBatch], of_reference: bool = False, with_entropy: bool = False
    ) -> Iterator[tuple[MicroBatch, Scores]]:
        """The caller takes each backward pass. A shared prompt's own follows the last of its micro-batches."""
        return_freed_memory(self.policy.model)
        for prompt, run in groupby(micro_batches, lambda micro: micro.shared_prompt):
            shared = self.policy.shared(prompt, of_reference) if prompt else None
            for micro in run:
                yield micro, self.policy.score(micro.samples, self._temperature, with_entropy, of_reference, shared)
            if shared:
                shared.backward()

    def _within_memory(self, attempt: Callable[[list[MicroBatch]], T], samples: Sequence[Sample]) -> T:
        """Out of memory halves the budget, for good, and starts again. The denominators keep the gradient the same."""
        while True:
            micro_batches = split(samples, self._budget, self.policy.is_packed)
            try:
                return attempt(micro_batches)
            except RuntimeError as error:
                sizes = [
                    tokens(micro.samples, self.policy.is_packed) for micro in micro_batches if len(micro.samples) > 1
                ]
                if not is_out_of_memory(error) or not (sizes or self.policy.start_recomputing()):
                    raise
            gc.collect()  # outside the handler, whose traceback holds the activations
            torch.cuda.empty_cache()
            self._budget, self._retries = max(sizes, default=2) // 2, self._retries + 1
            change = f"micro_batch_tokens={self._budget}" if sizes else "gradient_checkpointing=true"
            warn(f"out of memory. Trying again with train.{change}.")

    def _accumulate(self, batch: Batch) -> Totals:
        loss = self._objective.loss(batch)
        if not loss.value.isfinite():
            raise NotFiniteError(f"The loss at step {batch.step}")
        loss.value.backward()
        totals = Totals(Counter({name: share.item() for name, share in {"loss": loss.value, **loss.metrics}.items()}))
        if batch.sampler_logprobs is not None:
            totals.gap = Gap.of(int(batch.mask.sum()), batch.sampler_logprobs, batch.old_logprobs, batch.ref_logprobs)
        return totals


def _batch(samples: Sequence[Sample], scores: Scores, denominators: Denominators, step: int) -> Batch:
    tensor, width = scores.logprobs.new_tensor, scores.mask.shape[1]

    def padded(rows: list[Logprobs | None]) -> Tensor | None:
        known = [row + (0.0,) * (width - len(row)) for row in rows if row is not None]
        return tensor(known) if known else None

    old = padded([sample.old_logprobs for sample in samples])
    by_token = padded([sample.token_advantages for sample in samples])
    rewards = [sample.reward.parts for sample in samples if sample.reward]
    return Batch(
        logprobs=scores.logprobs,
        old_logprobs=scores.logprobs.detach() if old is None else old,
        ref_logprobs=padded([sample.ref_logprobs for sample in samples]),
        sampler_logprobs=padded([sample.sampler_logprobs for sample in samples]),
        entropy=scores.entropy,
        mask=scores.mask,
        advantages=tensor([[sample.advantage] for sample in samples]) if by_token is None else by_token,
        groups=tensor([sample.group for sample in samples], dtype=torch.long),
        rewards={name: tensor([parts[name] for parts in rewards]) for name in (rewards[0] if rewards else ())},
        step=step,
        denominators=denominators,
    )
