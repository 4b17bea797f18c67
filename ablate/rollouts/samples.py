"""What a step trains on."""

from dataclasses import dataclass

from ablate.models.tokenizer import Tokens
from ablate.rollouts.rewards import Reward
from ablate.tasks.problems import Problem

Logprobs = tuple[float, ...]  # one for each token of a completion


@dataclass(frozen=True)
class Sample:
    """A completion that the policy sampled, or a data set's solution, which has no reward and no sampler."""

    problem: Problem
    group: int  # the place of its prompt in the step
    prompt: Tokens
    completion: Tokens
    text: str
    truncated: bool = False
    sampler_logprobs: Logprobs | None = None
    reward: Reward | None = None
    selected: bool = True
    advantage: float = 1.0  # of its first token, and mostly of all
    token_advantages: tuple[float, ...] | None = None
    old_logprobs: Logprobs | None = None  # None while the weights are still those that sampled
    ref_logprobs: Logprobs | None = None

    @property
    def largest_advantage(self) -> float:
        return max(map(abs, self.token_advantages or [self.advantage]))


Group = list[Sample]
