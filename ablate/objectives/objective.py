"""The parts put together: maximise ⟨ surrogate − β·KL ⟩."""

from dataclasses import dataclass

from ablate.objectives import surrogates
from ablate.objectives.aggregation import AGGREGATIONS, token_mean
from ablate.objectives.batch import Batch, Loss
from ablate.objectives.kl import ESTIMATORS
from ablate.objectives.parts import Parts


@dataclass(frozen=True)
class Objective:
    parts: Parts
    needs_entropy: bool = False

    @property
    def needs_reference(self) -> bool:
        return self.parts.kl_coef > 0

    @property
    def metric_names(self) -> list[str]:
        """The metrics that exist for this objective, even in a step whose samples all skip the forward pass."""
        exists = {
            "clipped_share": self.parts.surrogate == "clipped_ratio",
            "capped_share": self.parts.importance_cap is not None and self.parts.source == "rollouts",
            "kl": self.needs_reference,
        }
        return [name for name in exists if exists[name]]

    def can_matter(self, advantage: float) -> bool:
        """False if a sample adds exactly 0 to the loss, its gradient and its metrics, whatever the policy."""
        return advantage != 0 or self.needs_reference or self.needs_entropy

    def loss(self, batch: Batch) -> Loss:
        parts, metrics = self.parts, {}
        if parts.surrogate == "clipped_ratio":
            gain, clipped = surrogates.clipped_ratio(batch, parts.clip_low, parts.clip_high)
            metrics["clipped_share"] = token_mean(clipped.float(), batch)
        else:
            gain = surrogates.log_prob(batch)
        if parts.importance_cap is not None and batch.sampler_logprobs is not None:
            ratio = (batch.old_logprobs - batch.sampler_logprobs).exp()
            gain = gain * ratio.clamp(max=parts.importance_cap)
            metrics["capped_share"] = token_mean(
                ((ratio > parts.importance_cap) & (batch.advantages != 0)).float(), batch
            )
        if self.needs_reference:
            assert batch.ref_logprobs is not None
            kl = ESTIMATORS[parts.kl_estimator](batch.ref_logprobs - batch.logprobs)
            gain = gain - parts.kl_coef * kl
            metrics["kl"] = token_mean(kl.detach(), batch)
        return Loss(-AGGREGATIONS[parts.aggregation](gain, batch), metrics)
