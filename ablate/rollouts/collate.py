"""From samples to the tensors that an objective reads."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ablate.config.metric_names import REWARD_PARTS
from ablate.config.schema import Config
from ablate.models.logprobs import Scores
from ablate.models.transfer import to_device
from ablate.objectives.advantages import select
from ablate.objectives.batch import Batch, Denominators, Rollout
from ablate.objectives.objective import Objective
from ablate.rollouts.samples import Group, Logprobs, Sample
from ablate.system.seeds import derive_seed, uniform


def collate_rollout(
    groups: Sequence[Group], objective: Objective, config: Config, step: int, max_groups: int | None
) -> Rollout:
    """Return a whole step's rewarded groups, with the objective's selection, as an advantage reads them."""

    def table(read: Callable[[Any], Any], dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.tensor([[read(sample) for sample in group] for group in groups], dtype=dtype)

    def part(name: str) -> Tensor:
        return table(lambda each: each.reward.parts[name])

    def applies(name: str) -> Tensor:
        return table(lambda sample: name not in sample.reward.absent, torch.bool)

    def by_token(name: str) -> Tensor:
        return table(lambda each: _pad(getattr(each, name), width))

    rewards, correct = table(lambda each: each.reward.total), table(lambda each: each.reward.correct, torch.bool)
    lengths = table(lambda each: len(each.completion), torch.long)
    draws = [[uniform(config.seed, "ties", step, s.group, i) for i, s in enumerate(group)] for group in groups]
    width, first, needs = int(lengths.max()), groups[0][0].reward, objective.rollout_needs
    names = list(first.parts) if first else []
    return Rollout(
        rewards=rewards,
        reward_parts={name: part(name) for name in names},
        correct=correct,
        lengths=lengths,
        truncated=table(lambda each: each.truncated, torch.bool),
        selected=select(objective.config, rewards, correct, torch.tensor(draws), max_groups),
        log_ratios=by_token("old_logprobs") - by_token("ref_logprobs") if "reference" in needs else None,
        token_limit=config.train.max_new_tokens,
        step=step,
        entropy=by_token("entropy") if "entropy" in needs else None,
        old_logprobs=by_token("old_logprobs") if "logprobs" in needs else None,
        reward_weights=dict(zip(names[len(REWARD_PARTS) :], config.reward.weights or (), strict=False)),
        generator=torch.Generator().manual_seed(derive_seed(config.seed, "objective", step)),
        reward_applies={name: applies(name) for name in names},
    )


def collate_batch(samples: Sequence[Sample], scores: Scores, denominators: Denominators, step: int) -> Batch:
    """Return a micro-batch, with the policy's scores of it, as a loss reads it."""
    width, rewards = scores.mask.shape[1], [sample.reward.parts for sample in samples if sample.reward]
    by_token = {
        "old": [sample.old_logprobs for sample in samples],
        "ref": [sample.ref_logprobs for sample in samples],
        "sampler": [sample.sampler_logprobs for sample in samples],
        "advantages": [sample.token_advantages for sample in samples],
        "weights": [sample.token_weights for sample in samples],
    }
    values: dict[str, list[Any]] = {"advantages": [[sample.advantage] for sample in samples]}
    for name, rows in by_token.items():
        if known := [_pad(row, width) for row in rows if row is not None]:
            values[name] = known
    names = list(rewards[0]) if rewards else []
    values |= {f"reward {name}": [parts[name] for parts in rewards] for name in names}
    values["groups"] = [sample.group for sample in samples]
    on_host = [torch.tensor(each, dtype=scores.logprobs.dtype) for each in values.values()]
    tensors = dict(zip(values, to_device(on_host, scores.logprobs.device), strict=True))
    return Batch(
        logprobs=scores.logprobs,
        old_logprobs=tensors.get("old", scores.logprobs.detach()),
        ref_logprobs=tensors.get("ref"),
        sampler_logprobs=tensors.get("sampler"),
        entropy=scores.entropy,
        mask=scores.mask,
        advantages=tensors["advantages"],
        groups=tensors["groups"].long(),
        rewards={name: tensors[f"reward {name}"] for name in names},
        step=step,
        denominators=denominators,
        token_weights=tensors.get("weights"),
    )


def _pad(row: Logprobs, width: int) -> Logprobs:
    return row + (0.0,) * (width - len(row))
