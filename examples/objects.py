"""An advantage and a sampler that remember earlier steps. ablate checkpoints what their `state_dict` returns."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ablate.objectives.batch import Rollout


class MovingBaseline:
    """A = r − b, where b follows the mean reward of the steps so far."""

    def __init__(self, decay: float) -> None:
        self.decay = decay
        self.baseline: float | None = None

    def __call__(self, rollout: Rollout) -> Tensor:
        mean = rollout.rewards.mean().item()
        baseline = mean if self.baseline is None else self.baseline
        self.baseline = self.decay * baseline + (1 - self.decay) * mean
        return rollout.rewards - baseline

    def state_dict(self) -> dict[str, Any]:
        return {"baseline": self.baseline}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.baseline = state["baseline"]


class Curriculum:
    """Prefer the problems that were last solved about half of the time, since those teach the most."""

    def __init__(self, problems: Sequence[Any]) -> None:
        self.pass_rates = {problem.id: 0.5 for problem in problems}

    def next(self, count: int, generator: torch.Generator) -> list[str]:
        ids, rates = list(self.pass_rates), torch.tensor(list(self.pass_rates.values()))
        drawn = torch.multinomial(rates * (1 - rates) + 0.01, count, generator=generator)
        return [ids[index] for index in drawn.tolist()]

    def observe(self, rollout: Rollout) -> None:
        self.pass_rates.update(zip(rollout.problem_ids, rollout.correct.double().mean(dim=1).tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        return self.pass_rates

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pass_rates = state
