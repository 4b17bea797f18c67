"""The parts put together: maximise ⟨ surrogate − β·KL ⟩. A user's function may stand in for a part, or for the loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from ablate.objectives.advantages import advantages
from ablate.objectives.aggregation import AGGREGATIONS, token_mean
from ablate.objectives.batch import Batch, Loss, Rollout
from ablate.objectives.kl import ESTIMATORS
from ablate.objectives.parts import ObjectiveConfig, active_parts
from ablate.objectives.surrogates import BOUNDED, SURROGATES


@dataclass(frozen=True)
class Objective:
    """A config with the user's functions that it names: everything that decides advantages and the loss."""

    config: ObjectiveConfig
    advantage_function: Callable[[Rollout], Tensor] | None = None
    surrogate_function: Callable[[Batch], Tensor] | None = None
    loss_function: Callable[[Batch], Loss] | None = None

    @cached_property
    def _active(self) -> dict[str, Any]:
        return active_parts(self.config)

    @property
    def needs_entropy(self) -> bool:
        return "entropy" in self._active.get("needs", ())

    @property
    def needs_reference(self) -> bool:
        return bool(self._active.get("kl_coef")) or "reference" in self._active.get("needs", ())

    @property
    def advantage_needs_reference(self) -> bool:
        return self.needs_reference if self.advantage_function else self.needs_reference and self.config.kl_in != "loss"

    @property
    def metric_names(self) -> list[str]:
        """The metrics that exist for this objective, even in a step whose samples all skip the forward pass."""
        exists = {
            "clipped_share": self._active.get("surrogate") in BOUNDED,
            "capped_share": self._active.get("importance_cap") is not None,
            "kl": self.needs_reference and not self.loss_function,
        }
        return [name for name in exists if exists[name]]

    def can_matter(self, advantage: float) -> bool:
        """Return False if a sample adds exactly 0 to the loss, its gradient and its metrics, whatever the policy."""
        return bool(
            advantage or self.needs_reference or self.needs_entropy or self.surrogate_function or self.loss_function
        )

    def advantages(self, rollout: Rollout) -> Tensor:
        """Return the advantages [P, G, 1], or [P, G, T] where they differ by token."""
        return self.advantage_function(rollout) if self.advantage_function else advantages(self.config, rollout)

    def loss(self, batch: Batch) -> Loss:
        """Return a micro-batch's share of the loss and of its metrics."""
        if self.loss_function:
            return self.loss_function(batch)
        config, metrics = self.config, {}
        gain, bounded = (
            (self.surrogate_function(batch), None)
            if self.surrogate_function
            else SURROGATES[config.surrogate](batch, config)
        )
        if bounded is not None:
            metrics["clipped_share"] = token_mean(bounded.float(), batch)
        if config.importance_cap is not None and batch.sampler_logprobs is not None:
            ratio = (batch.old_logprobs - batch.sampler_logprobs).exp()
            gain = gain * ratio.clamp(max=config.importance_cap)
            capped = (ratio > config.importance_cap) & (batch.advantages != 0)
            metrics["capped_share"] = token_mean(capped.float(), batch)
        if batch.ref_logprobs is not None:
            kl = ESTIMATORS[self._active.get("kl_estimator", "k3")](batch.ref_logprobs - batch.logprobs)
            metrics["kl"] = token_mean(kl.detach(), batch)
            if config.kl_coef and config.kl_in == "loss":
                gain = gain - config.kl_coef * kl
        return Loss(-AGGREGATIONS[config.aggregation](gain, batch), metrics)
