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
    parts: ObjectiveConfig
    own_advantage: Callable[[Rollout], Tensor] | None = None
    own_surrogate: Callable[[Batch], Tensor] | None = None
    own_loss: Callable[[Batch], Loss] | None = None

    @cached_property
    def _active(self) -> dict[str, Any]:
        return active_parts(self.parts)

    @property
    def needs_entropy(self) -> bool:
        return "entropy" in self._active.get("needs", ())

    @property
    def needs_reference(self) -> bool:
        return bool(self._active.get("kl_coef")) or "reference" in self._active.get("needs", ())

    @property
    def advantage_needs_reference(self) -> bool:
        return self.needs_reference if self.own_advantage else self.needs_reference and self.parts.kl_in != "loss"

    @property
    def metric_names(self) -> list[str]:
        """The metrics that exist for this objective, even in a step whose samples all skip the forward pass."""
        exists = {
            "clipped_share": self._active.get("surrogate") in BOUNDED,
            "capped_share": self._active.get("importance_cap") is not None,
            "kl": self.needs_reference and not self.own_loss,
        }
        return [name for name in exists if exists[name]]

    def can_matter(self, advantage: float) -> bool:
        """False if a sample adds exactly 0 to the loss, its gradient and its metrics, whatever the policy."""
        return bool(advantage or self.needs_reference or self.needs_entropy or self.own_surrogate or self.own_loss)

    def advantages(self, rollout: Rollout) -> Tensor:
        """[P, G, 1], or [P, G, T]."""
        return self.own_advantage(rollout) if self.own_advantage else advantages(self.parts, rollout)

    def loss(self, batch: Batch) -> Loss:
        if self.own_loss:
            return self.own_loss(batch)
        parts, metrics = self.parts, {}
        gain, bounded = (
            (self.own_surrogate(batch), None) if self.own_surrogate else SURROGATES[parts.surrogate](batch, parts)
        )
        if bounded is not None:
            metrics["clipped_share"] = token_mean(bounded.float(), batch)
        if parts.importance_cap is not None and batch.sampler_logprobs is not None:
            ratio = (batch.old_logprobs - batch.sampler_logprobs).exp()
            gain = gain * ratio.clamp(max=parts.importance_cap)
            capped = (ratio > parts.importance_cap) & (batch.advantages != 0)
            metrics["capped_share"] = token_mean(capped.float(), batch)
        if batch.ref_logprobs is not None:
            kl = ESTIMATORS[self._active.get("kl_estimator", "k3")](batch.ref_logprobs - batch.logprobs)
            metrics["kl"] = token_mean(kl.detach(), batch)
            if parts.kl_coef and parts.kl_in == "loss":
                gain = gain - parts.kl_coef * kl
        return Loss(-AGGREGATIONS[parts.aggregation](gain, batch), metrics)
