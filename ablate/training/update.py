"""From a step's samples to new weights: passes, minibatches, micro-batches and the optimiser."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from ablate import interrupts
from ablate.config.schema import TrainConfig
from ablate.errors import AblateError, NotFiniteError
from ablate.objectives.batch import Batch, Denominators
from ablate.objectives.objective import Objective
from ablate.training.policy import Policy
from ablate.training.samples import Group, Sample

# A CPU gains no speed from larger micro-batches, and their activations fragment the heap to several times their size.
MICRO_BATCH_TOKENS = {"cpu": 512, "cuda": 8192}


@dataclass(frozen=True)
class MicroBatch:
    samples: list[Sample]
    old_logprobs: Tensor | None = None  # None while the weights are still those that sampled
    ref_logprobs: Tensor | None = None


@dataclass(frozen=True)
class Minibatch:
    """The samples of one optimiser update."""

    micro_batches: list[MicroBatch]
    denominators: Denominators


class Updater:
    def __init__(self, policy: Policy, objective: Objective, config: TrainConfig) -> None:
        self.policy, self.objective, self.config = policy, objective, config
        self.optimizer = torch.optim.AdamW(policy.parameters, weight_decay=config.weight_decay, fused=True)

    def update(self, groups: Sequence[Group], step: int, learning_rate: float) -> dict[str, float]:
        """Take all optimiser updates of one step, or none if it is interrupted. Returns the means of their metrics.

        From the last update on, signals are held until the caller has recorded the step and releases them.
        """
        updates = self.prepare(groups) * self.config.updates_per_rollout
        before = {name: each.to("cpu", copy=True) for name, each in self.state().items()} if len(updates) > 1 else None
        values = defaultdict(list)
        try:
            for number, minibatch in enumerate(updates, 1):
                metrics = self.backward(minibatch, step)
                if number == len(updates):
                    interrupts.hold()
                metrics["grad_norm"] = self.apply_gradient(learning_rate)
                for name, value in metrics.items():
                    values[name].append(value)
        except interrupts.Interrupted:
            if before:
                with interrupts.winding_down():
                    self.restore(before)
            raise
        return {name: fmean(values[name]) for name in values}

    def state(self) -> dict[str, Tensor]:
        """The adapter's weights and the optimiser's state. They are not copies."""
        tensors: dict[str, Tensor] = {}
        for name, parameter in self.policy.named_parameters.items():
            parts = {"weight": parameter.detach(), **self.optimizer.state.get(parameter, {})}
            tensors |= {f"{name}/{part}": tensor for part, tensor in parts.items()}
        return tensors

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        by_parameter: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            name, _, part = key.rpartition("/")
            by_parameter[name][part] = tensor
        if set(by_parameter) != set(self.policy.named_parameters):
            raise AblateError(
                "The checkpoint has other layers than the model. Go back to the versions in provenance.json."
            )
        for name, parameter in self.policy.named_parameters.items():
            parameter.copy_(by_parameter[name].pop("weight"))
        state = {
            place: by_parameter[name] for place, name in enumerate(self.policy.named_parameters) if by_parameter[name]
        }
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})

    @torch.no_grad()
    def prepare(self, groups: Sequence[Group]) -> list[Minibatch]:
        """Cut the step up, and fix log π_old and log π_ref before any weight moves."""
        count = self.config.minibatches
        several_updates = count * self.config.updates_per_rollout > 1
        budget = self.config.micro_batch_tokens or MICRO_BATCH_TOKENS[self.policy.model.device.type]
        minibatches = []
        for index in range(count):
            selected = [sample for group in groups[index::count] for sample in group if sample.selected]
            tokens = sum(len(sample.completion) for sample in selected)
            needed = [s for s in selected if s.completion and self.objective.can_matter(s.advantage)]
            micro_batches = [MicroBatch(samples) for samples in _split(needed, budget)]
            if several_updates:
                micro_batches = [replace(micro, old_logprobs=self._logprobs(micro)) for micro in micro_batches]
            if self.objective.needs_reference:
                with self.policy.as_reference():
                    micro_batches = [replace(micro, ref_logprobs=self._logprobs(micro)) for micro in micro_batches]
            denominators = Denominators(len(selected), tokens, self.config.max_new_tokens)
            minibatches.append(Minibatch(micro_batches, denominators))
        return minibatches

    def backward(self, minibatch: Minibatch, step: int) -> dict[str, float]:
        """Accumulate the gradient of one update in the adapter's `.grad`."""
        metrics = dict.fromkeys(["loss", *self.objective.metric_names], 0.0)
        gaps = []
        for micro in minibatch.micro_batches:
            batch = self._batch(micro, minibatch.denominators, step)
            loss = self.objective.loss(batch)
            if not loss.value.isfinite():
                raise NotFiniteError(f"The loss at step {step}")
            loss.value.backward()
            for name, share in {"loss": loss.value, **loss.metrics}.items():
                metrics[name] = metrics.get(name, 0.0) + share.item()
            if batch.sampler_logprobs is not None:
                gaps.append((batch.old_logprobs - batch.sampler_logprobs)[batch.mask].abs())
        if gaps:
            metrics["logprob_gap"] = torch.cat(gaps).mean().item()
        return metrics

    def apply_gradient(self, learning_rate: float) -> float:
        """One optimiser update. Returns the gradient's norm before clipping."""
        for parameter in self.policy.parameters:
            if parameter.grad is None:  # every sample was skipped: Adam must still see a gradient of 0
                parameter.grad = torch.zeros_like(parameter)
        norm = torch.nn.utils.clip_grad_norm_(self.policy.parameters, self.config.max_grad_norm or math.inf).item()
        if not math.isfinite(norm):
            raise NotFiniteError("The gradient")
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm

    def _logprobs(self, micro: MicroBatch) -> Tensor:
        return self.policy.score(micro.samples, self.config.temperature).logprobs

    def _batch(self, micro: MicroBatch, denominators: Denominators, step: int) -> Batch:
        samples = micro.samples
        scores = self.policy.score(samples, self.config.temperature, self.objective.needs_entropy)
        tensor, width = scores.logprobs.new_tensor, scores.mask.shape[1]
        sampled = [s.sampler_logprobs for s in samples if s.sampler_logprobs is not None]
        rewards = [sample.reward.parts for sample in samples if sample.reward]
        return Batch(
            logprobs=scores.logprobs,
            old_logprobs=scores.logprobs.detach() if micro.old_logprobs is None else micro.old_logprobs,
            ref_logprobs=micro.ref_logprobs,
            sampler_logprobs=tensor([row + (0.0,) * (width - len(row)) for row in sampled]) if sampled else None,
            entropy=scores.entropy,
            mask=scores.mask,
            advantages=tensor([[sample.advantage] for sample in samples]),
            groups=tensor([sample.group for sample in samples], dtype=torch.long),
            rewards={name: tensor([parts[name] for parts in rewards]) for name in (rewards[0] if rewards else ())},
            step=step,
            denominators=denominators,
        )


def _split(samples: Sequence[Sample], budget: int) -> Iterator[list[Sample]]:
    """Samples of like length, at most `budget` tokens at a time, padding included, and at least one sample."""
    ordered = sorted(samples, key=lambda sample: len(sample.prompt) + len(sample.completion), reverse=True)
    while ordered:
        rows = max(budget // (len(ordered[0].prompt) + len(ordered[0].completion)), 1)
        yield ordered[:rows]
        ordered = ordered[rows:]
