"""From a step's samples to new weights: passes, minibatches and the optimiser."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from ablate.config.schema import TrainConfig
from ablate.objectives.batch import Denominators
from ablate.objectives.objective import Objective
from ablate.rollouts.samples import Group, Sample
from ablate.system import signals
from ablate.system.errors import AblateError, LostProcessError, NotFiniteError
from ablate.training.logprob_mismatch import Guard
from ablate.training.passes import Passes, with_logprobs
from ablate.training.policy import Policy


@dataclass(frozen=True)
class Minibatch:
    """The samples of one optimiser update, without those that cannot matter."""

    samples: list[Sample]
    denominators: Denominators


class Updater:
    def __init__(self, policy: Policy, objective: Objective, config: TrainConfig, passes: Passes, guard: Guard) -> None:
        self.policy, self.objective, self.config, self.passes, self.guard = policy, objective, config, passes, guard
        self.optimizer = torch.optim.AdamW(policy.parameters, weight_decay=config.weight_decay, fused=True)

    def update(self, groups: Sequence[Group], step: int, learning_rate: float) -> dict[str, float]:
        """Take all optimiser updates of one step, or none if it is interrupted. Returns the means of their metrics.

        From the last update on, signals are held until the caller has recorded the step and releases them.
        """
        updates = self.prepare(groups) * self.config.updates_per_rollout
        before = {name: each.to("cpu", copy=True) for name, each in self.state().items()} if len(updates) > 1 else None
        values, is_empty = defaultdict(list), not any(each.denominators.sequences for each in updates)
        try:
            for number, minibatch in enumerate(updates, 1):
                metrics = self.backward(minibatch, step)
                if number == len(updates):
                    signals.hold()
                metrics["grad_norm"] = self.apply_gradient(learning_rate)
                if minibatch.denominators.sequences or is_empty:  # an empty one's zeros would thin the means out
                    for name, value in metrics.items():
                        values[name].append(value)
        except (signals.Interrupted, LostProcessError):
            if before:
                with signals.winding_down():
                    self.restore(before)
            raise
        return {name: (sum if name == "memory_retries" else fmean)(values[name]) for name in values}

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

    def prepare(self, groups: Sequence[Group]) -> list[Minibatch]:
        """Cut the step up, and fix log π_old and log π_ref before any weight moves."""
        count, minibatches = self.config.minibatches, []
        if self.objective.parts.selection == "mixed":  # refills take the places of the groups that are dropped
            groups = [group for group in groups if group[0].selected]
        for index in range(count):
            selected = [sample for group in groups[index::count] for sample in group if sample.selected]
            tokens = sum(len(sample.completion) for sample in selected)
            samples = [s for s in selected if s.completion and self.objective.can_matter(s.largest_advantage)]
            goes_off_policy = count * self.config.updates_per_rollout > 1
            samples = with_logprobs(samples, self.passes, old=goes_off_policy, ref=self.objective.needs_reference)
            minibatches.append(Minibatch(samples, Denominators(len(selected), tokens, self.config.max_new_tokens)))
        return minibatches

    def backward(self, minibatch: Minibatch, step: int) -> dict[str, float]:
        """Leave the gradient of one update in the adapter's `.grad`."""
        totals = self.passes.backward(minibatch.samples, minibatch.denominators, step)
        metrics = dict.fromkeys(["loss", *self.objective.metric_names], 0.0) | dict(totals.metrics)
        if totals.gap.tokens:
            metrics["logprob_gap"] = totals.gap.mean
            self.guard.check(totals.gap, self.config.temperature, f"At step {step}")
        return metrics | ({"memory_retries": totals.memory_retries} if totals.memory_retries else {})

    def apply_gradient(self, learning_rate: float) -> float:
        """One optimiser update, also if the gradient is 0. Returns the gradient's norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self.policy.parameters, self.config.max_grad_norm or math.inf).item()
        if not math.isfinite(norm):
            raise NotFiniteError("The gradient")
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm
