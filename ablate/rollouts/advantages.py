"""Give each rewarded sample its advantage, and mark those that the objective selects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ablate.objectives.advantages import select
from ablate.objectives.batch import Rollout
from ablate.objectives.objective import Objective
from ablate.rollouts.samples import Group, Sample
from ablate.system.seeds import uniform
from ablate.training.passes import Passes, with_logprobs


@dataclass(frozen=True)
class Weigher:
    objective: Objective
    seed: int
    token_limit: int
    passes: Passes | None = None  # for an advantage that reads the KL

    def __call__(self, groups: Sequence[Group], step: int, most_groups: int | None = None) -> list[Group]:
        if self.objective.advantage_needs_reference:
            assert self.passes
            scored = iter(with_logprobs([each for group in groups for each in group], self.passes, old=True, ref=True))
            groups = [[next(scored) for _ in group] for group in groups]
        rollout = self._rollout(groups, step, most_groups)
        advantages, selected = self.objective.advantages(rollout).tolist(), rollout.selected.tolist()
        return [
            [_weighed(sample, advantages[p][i], selected[p][i]) for i, sample in enumerate(group)]
            for p, group in enumerate(groups)
        ]

    def _rollout(self, groups: Sequence[Group], step: int, most_groups: int | None) -> Rollout:
        def table(read: Callable[[Any], Any], dtype: torch.dtype = torch.float64) -> Tensor:
            return torch.tensor([[read(sample) for sample in group] for group in groups], dtype=dtype)

        def part(name: str) -> Tensor:
            return table(lambda each: each.reward.parts[name])

        def by_token(row: tuple[float, ...]) -> tuple[float, ...]:
            return row + (0.0,) * (longest - len(row))

        rewards, correct = table(lambda each: each.reward.total), table(lambda each: each.reward.correct, torch.bool)
        lengths = table(lambda each: len(each.completion), torch.long)
        draws = [[uniform(self.seed, "ties", step, s.group, i) for i, s in enumerate(group)] for group in groups]
        longest, first, log_ratios = int(lengths.max()), groups[0][0].reward, None
        if self.objective.advantage_needs_reference:
            log_ratios = table(lambda s: by_token(s.old_logprobs)) - table(lambda s: by_token(s.ref_logprobs))
        return Rollout(
            rewards=rewards,
            reward_parts={name: part(name) for name in (first.parts if first else ())},
            correct=correct,
            lengths=lengths,
            truncated=table(lambda each: each.truncated, torch.bool),
            selected=select(self.objective.parts, rewards, correct, torch.tensor(draws), most_groups),
            log_ratios=log_ratios,
            token_limit=self.token_limit,
            step=step,
        )


def _weighed(sample: Sample, advantages: list[float], selected: bool) -> Sample:
    by_token = tuple(advantages[: len(sample.completion)]) if len(advantages) > 1 else None
    return replace(sample, advantage=advantages[0], token_advantages=by_token, selected=selected)
