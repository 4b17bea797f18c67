"""What a step trains on."""

from dataclasses import dataclass, replace

from ablate.models.tokenizer import Tokens
from ablate.rollouts.rewards import Reward
from ablate.tasks.problems import Problem

Logprobs = tuple[float, ...]  # one for each token of a completion


@dataclass(frozen=True)
class Sample:
    """A completion that the policy sampled, or a data set's solution, which has no reward and no sampler."""

    problem: Problem
    group: int  # the index of its prompt in the step
    prompt: Tokens
    completion: Tokens
    text: str
    truncated: bool = False
    sampler_logprobs: Logprobs | None = None
    policy_version: int | None = None  # of the weights that drew it
    reward: Reward | None = None
    selected: bool = True
    advantage: float = 1.0  # of its first token, and mostly of all
    token_advantages: tuple[float, ...] | None = None
    token_weights: tuple[float, ...] | None = None
    old_logprobs: Logprobs | None = None  # None while the weights are still those of π_old
    ref_logprobs: Logprobs | None = None
    lagged_logprobs: Logprobs | None = None  # the trainer's own at the weights that sampled, if those lag behind
    entropy: tuple[float, ...] | None = None

    @property
    def is_scored(self) -> bool:
        return self.reward is not None and self.reward.is_scored

    @property
    def largest_advantage(self) -> float:
        return max(map(abs, self.token_advantages or [self.advantage]))

    def with_advantage(self, advantages: list[float], selected: bool, weights: list[float] | None = None) -> "Sample":
        """Return a copy with one advantage for all its tokens or one for each, and perhaps a weight for each."""
        by_token = tuple(advantages[: len(self.completion)]) if len(advantages) > 1 else None
        own = tuple(weights[: len(self.completion)]) if weights else None
        return replace(self, advantage=advantages[0], token_advantages=by_token, selected=selected, token_weights=own)


Group = list[Sample]
