"""What the trainer is given: episodes with their advantages, cut into optimiser updates."""

from dataclasses import dataclass

from ablate.objectives.batch import Denominators
from ablate.rollouts.episodes import Episode, TokenValues


@dataclass(frozen=True)
class Sample(Episode):
    """An episode with what the objective has made of it. By default it is imitated as it stands."""

    selected: bool = True
    advantage: float = 1.0  # of its first token, and mostly of all
    token_advantages: TokenValues | None = None
    token_weights: TokenValues | None = None

    @property
    def largest_advantage(self) -> float:
        return max(map(abs, self.token_advantages or [self.advantage]))


@dataclass(frozen=True)
class Update:
    """The samples of one optimiser update, without those that cannot matter, and how its passes are taken."""

    samples: list[Sample]
    denominators: Denominators
    step: int
    temperature: float
    with_entropy: bool = False  # whether the loss reads the policy's entropy
    weight_level: str | None = None  # "token" or "sequence", if the effective sample size is wanted
