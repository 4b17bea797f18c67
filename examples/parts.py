"""An advantage, a surrogate and a whole loss. conf/objective/ beside this file has an objective for each."""

import torch
from torch import Tensor

from ablate.objectives.aggregation import sequence_mean, token_mean
from ablate.objectives.batch import Batch, Rollout


def above_median(rollout: Rollout) -> Tensor:
    """[P, G]: +1 above the median reward of the group, and −1 below it."""
    return (rollout.rewards - rollout.rewards.quantile(0.5, dim=1, keepdim=True)).sign()


def soft_clip(batch: Batch, width: float) -> Tensor:
    """[B, T], to be maximised: the ratio levels off smoothly where GRPO's clip has a corner."""
    return batch.advantages * width * torch.tanh((batch.log_ratio.exp() - 1) / width)


def with_entropy_bonus(batch: Batch, bonus: float) -> tuple[Tensor, dict[str, Tensor]]:
    """This micro-batch's share of the loss and of each metric. ablate adds the shares up."""
    gain = batch.advantages * batch.logprobs + bonus * batch.entropy
    return -sequence_mean(gain, batch), {"exact_entropy": token_mean(batch.entropy, batch)}
