"""The parts put together: maximise ⟨ surrogate − β·KL ⟩. A user's function may stand in for a part, or for the loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ablate.objectives.advantages import advantages
from ablate.objectives.aggregation import AGGREGATIONS, token_mean
from ablate.objectives.batch import Batch, Loss, Rollout
from ablate.objectives.kl import ESTIMATORS
from ablate.objectives.parts import ObjectiveConfig, active_parts, has_critic, reads_correctness
from ablate.objectives.surrogates import BOUNDED, SURROGATES, Clipped
from ablate.objectives.token_weights import TOKEN_SELECTIONS
from ablate.objectives.unscored import on_scored_samples

_CLIPPED_SHARES = ("clipped_share", "clipped_low_share", "clipped_high_share")


@dataclass(frozen=True)
class Objective:
    """A config with the user's functions that it names: everything that decides advantages and the loss."""

    config: ObjectiveConfig
    advantage_function: Callable[[Rollout], Tensor] | None = None
    surrogate_function: Callable[[Batch], tuple[Tensor, Mapping[str, Tensor]]] | None = None
    loss_function: Callable[[Batch], Loss] | None = None
    token_weight_function: Callable[[Rollout], Tensor] | None = None

    @cached_property
    def _active(self) -> dict[str, Any]:
        return active_parts(self.config)

    @property
    def needs_entropy(self) -> bool:
        """Whether the loss reads `Batch.entropy`."""
        is_asked = (self.surrogate_function or self.loss_function) and "entropy" in self._active.get("needs", ())
        return bool(is_asked or self._active.get("entropy_coef"))

    @property
    def needs_reference(self) -> bool:
        return bool(self._active.get("kl_coef")) or "reference" in self._active.get("needs", ())

    @cached_property
    def rollout_needs(self) -> set[str]:
        """What a `Rollout` must hold of entropy, logprobs, reference, teacher and values. Scorers find them."""
        needs = {"top_entropy": {"entropy"}, "clip_cov": {"logprobs"}}.get(self._active.get("tokens", "all"), set())
        if self.advantage_function or self.token_weight_function:
            needs |= set(self._active.get("needs", ()))
        if self.needs_reference and (self.advantage_function or self.config.kl_in != "loss"):
            needs.add("reference")
        if self._active.get("teacher_coef"):
            needs.add("teacher")
        if has_critic(self.config):
            needs.add("values")
        return needs

    @property
    def reads_correctness(self) -> bool:
        """Whether it may use which samples are correct, whatever the reward for that is."""
        return bool(reads_correctness(self._active) or self.advantage_function or self.token_weight_function)

    @property
    def corrects_sampler(self) -> bool:
        """Whether importance weights make up for the distance between π_old and the sampler."""
        return self._active.get("importance_cap") is not None

    @property
    def _weighs_tokens(self) -> bool:
        return bool(self.token_weight_function) or self._active.get("tokens", "all") != "all"

    @property
    def metric_names(self) -> list[str]:
        """The metrics that exist for this objective, even in a step whose samples all skip the forward pass."""
        exists = {
            **dict.fromkeys(_CLIPPED_SHARES, self._active.get("surrogate") in BOUNDED),
            "capped_share": self.corrects_sampler,
            "token_weight": self._weighs_tokens and not self.loss_function,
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
        if self.advantage_function:
            advantage = on_scored_samples(self.advantage_function, rollout)
        else:
            advantage = advantages(self.config, rollout)
        if not self._active.get("teacher_coef"):
            return advantage
        assert rollout.teacher_logprobs is not None
        assert rollout.sampler_logprobs is not None
        log_ratios = (rollout.teacher_logprobs - rollout.sampler_logprobs) * rollout.scored[..., None]
        return advantage + self.config.teacher_coef * log_ratios

    def token_weights(self, rollout: Rollout) -> Tensor | None:
        """Return the weights [P, G, T] on the surrogate, if there are any. The rollout has its advantages."""
        if not self._weighs_tokens:
            return None
        weights = rollout.mask.double()
        if self.token_weight_function:
            weights = weights * on_scored_samples(self.token_weight_function, rollout)
        samples = rollout.selected & ~rollout.truncated if self.config.mask_truncated else rollout.selected
        if self.config.mask_void and rollout.void is not None:
            samples = samples & ~rollout.void
        if (keep := TOKEN_SELECTIONS.get(self._active.get("tokens", "all"))) and samples.any():
            return weights * keep(rollout, rollout.mask & samples[..., None], self.config)
        return weights

    def loss(self, batch: Batch) -> Loss:
        """Return a micro-batch's share of the loss and of its metrics."""
        if self.loss_function:
            return self.loss_function(batch)
        config, (gain, metrics) = self.config, self._surrogate(batch)
        if batch.token_weights is not None:
            gain, metrics["token_weight"] = gain * batch.token_weights, token_mean(batch.token_weights, batch)
        if config.importance_cap is not None and batch.sampler_logprobs is not None:
            gaps = (batch.old_logprobs - batch.sampler_logprobs).where(batch.mask, 0.0)
            weight, is_over = _importance_weight(gaps, config)
            gain, metrics["capped_share"] = (
                gain * weight,
                token_mean((is_over & (batch.advantages != 0)).float(), batch),
            )
        if batch.ref_logprobs is not None:
            kl = ESTIMATORS[self._active.get("kl_estimator", "k3")](
                batch.ref_logprobs - batch.logprobs, batch.log_ratio
            )
            metrics["kl"] = token_mean(kl.detach(), batch)
            if config.kl_coef and config.kl_in == "loss":
                gain = gain - config.kl_coef * kl
        if config.entropy_coef and batch.entropy is not None:
            gain = gain + config.entropy_coef * batch.entropy
        return Loss(-AGGREGATIONS[config.aggregation](gain, batch), metrics)

    def _surrogate(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        if self.surrogate_function:
            gain, metrics = self.surrogate_function(batch)
            return gain, dict(metrics)
        gain, clipped = SURROGATES[self.config.surrogate](batch, self.config)
        return gain, {} if clipped is None else _clipped_shares(clipped, batch)


def _clipped_shares(clipped: Clipped, batch: Batch) -> dict[str, Tensor]:
    """Return the shares of tokens that were clipped: all of them, those with a ratio below 1, and the others."""
    below = clipped.tokens & (clipped.ratio < 1)
    counts = (torch.stack([clipped.tokens, below, clipped.tokens ^ below]) & batch.mask).sum(dim=(1, 2))
    return dict(zip(_CLIPPED_SHARES, counts / max(batch.denominators.tokens, 1), strict=True))


def _importance_weight(log_ratio: Tensor, config: ObjectiveConfig) -> tuple[Tensor, Tensor]:
    """Return w = π_old / π_sampler, truncated or masked at the cap, and where it is over the cap: [B, T] or [B, 1]."""
    cap = config.importance_cap or torch.inf
    ratio = (log_ratio if config.importance_level == "token" else log_ratio.sum(dim=1, keepdim=True)).exp()
    return ratio.masked_fill(ratio > cap, cap if config.importance_mode == "truncate" else 0.0), ratio > cap
