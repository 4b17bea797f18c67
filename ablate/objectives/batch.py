"""What the loop hands to an advantage and to a loss, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rollout:
    """A whole step's groups, on the CPU. Numbers are float64."""

    rewards: Tensor  # [P, G]; NaN where a sample is unscored. A user's function is shown no such sample
    reward_parts: Mapping[str, Tensor]  # [P, G] each; they add up to the rewards
    correct: Tensor  # [P, G] bool
    lengths: Tensor  # [P, G] in sampled tokens, with the end token
    truncated: Tensor  # [P, G] bool
    selected: Tensor  # [P, G] bool: which samples are trained on
    log_ratios: Tensor | None  # [P, G, T] log π_old − log π_ref, 0 beyond the end, if the objective needs it
    token_limit: int
    step: int
    entropy: Tensor | None = None  # [P, G, T] of the policy before this step's first update, with `needs: [entropy]`
    old_logprobs: Tensor | None = None  # [P, G, T] log π_old, with `needs: [logprobs]`
    advantages: Tensor | None = None  # [P, G, 1] or [P, G, T], for token weights; they follow the advantages
    reward_weights: Mapping[str, float] = field(default_factory=dict)  # of the parts that are a user's functions
    generator: torch.Generator = field(default_factory=torch.Generator)  # seeded by the cell's seed and the step
    reward_applies: Mapping[str, Tensor] = field(default_factory=dict)  # [P, G] bool: where a part was not None
    loss_mask: Tensor | None = None  # [P, G, T] bool, if completions hold tokens that were not sampled. Read `mask`
    problem_ids: tuple[str, ...] = ()  # [P], as in samples.jsonl
    completion_ids: Tensor | None = None  # [P, G, T] long, 0 beyond the end
    sampler_logprobs: Tensor | None = None  # [P, G, T] as the engine reported them
    token_rewards: Tensor | None = None  # [P, G, T]: the part of `rewards` that was given token by token, else 0
    teacher_logprobs: Tensor | None = None  # [P, G, T], with a teacher
    values: Tensor | None = None  # [P, G, T] the critic's value of the text before each token, with a critic
    # These three exist in an environment with several turns. K is the most turns that an episode has.
    turn_rewards: Tensor | None = None  # [P, G, K] the part of the reward that was paid after each turn
    turn_observations: Tensor | None = None  # [P, G, K] equal in a group where turns began alike; −1 beyond the end
    void: Tensor | None = None  # [P, G] bool: some turn has neither a tool call nor an answer

    @property
    def scored(self) -> Tensor:
        """Which samples have a reward: [P, G] bool."""
        return ~self.rewards.isnan()

    @property
    def mask(self) -> Tensor:
        """Which positions hold a token that the policy sampled: [P, G, T] bool."""
        if self.loss_mask is not None:
            return self.loss_mask
        return torch.arange(int(self.lengths.max())) < self.lengths[..., None]

    @property
    def turns(self) -> Tensor:
        """The turn of each sampled token, counted from 0, and −1 elsewhere: [P, G, T]."""
        mask = self.mask
        begins_turn = mask & ~torch.nn.functional.pad(mask, (1, -1))  # inserted tokens part any two turns
        return (begins_turn.cumsum(dim=2) - 1).where(mask, -1)


@dataclass(frozen=True)
class Denominators:
    """The divisors of a loss. They count a whole optimiser update, so that its micro-batches' losses add up."""

    sequences: int
    tokens: int
    token_limit: int
    group_tokens: tuple[int, ...] = ()  # by the index of a prompt in the step; 0 if the update has none of its tokens
    mean_tokens: float = 0.0  # the mean of `tokens` over the step's minibatches


@dataclass(frozen=True)
class Batch:
    """One micro-batch. Per-token tensors are fp32, cover completions only, and hold 0 where `mask` is false."""

    logprobs: Tensor  # [B, T] log π, with gradient
    old_logprobs: Tensor  # [B, T] log π_old: the trainer's own, at the weights that sampled
    ref_logprobs: Tensor | None  # [B, T] log π_ref, if the objective needs it
    sampler_logprobs: Tensor | None  # [B, T] as the engine reported them; solutions have none
    entropy: Tensor | None  # [B, T] with gradient, if the objective needs it
    mask: Tensor  # [B, T] bool: the tokens that the policy sampled
    advantages: Tensor  # [B, 1], or [B, T] where they differ by token
    groups: Tensor  # [B] the index of each sample's prompt in the step
    rewards: Mapping[str, Tensor]  # [B] for each part of the reward; solutions have none
    step: int
    denominators: Denominators
    token_weights: Tensor | None = None  # [B, T], if the objective has any
    completion_ids: Tensor | None = None  # [B, T] long. Unlike the others, it also holds the tokens that were inserted

    @property
    def log_ratio(self) -> Tensor:
        """log ρ = log π − log π_old: [B, T], with gradient."""
        return self.logprobs - self.old_logprobs


@dataclass(frozen=True)
class Loss:
    """A micro-batch's share of the update's loss and metrics. The loop adds the shares up."""

    value: Tensor  # a scalar, to be minimised
    metrics: Mapping[str, Tensor]  # scalars
