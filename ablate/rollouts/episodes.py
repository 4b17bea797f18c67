"""What an environment hands to training or to an evaluation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import TypeVar

from ablate.models.tokenizer import Tokens
from ablate.rollouts.rewards import Reward
from ablate.tasks.conversations import Conversation
from ablate.tasks.problems import Problem

TokenValues = tuple[float, ...]  # one for each token of a completion, and 0 at those outside its loss mask

T = TypeVar("T")


@dataclass(frozen=True)
class Episode:
    """One attempt at a problem. A data set's solution is one too, without a reward or a sampler."""

    problem: Problem
    group: int  # the index of its prompt in the step
    prompt: Tokens
    completion: Tokens  # all that follows the prompt
    text: str
    truncated: bool = False
    loss_mask: tuple[bool, ...] | None = None  # which of the completion's tokens the policy sampled; None is all
    sampler_logprobs: TokenValues | None = None
    reward: Reward | None = None
    scores: Mapping[str, TokenValues] = field(default_factory=dict)  # by name, from `training/scorers.py`
    conversation: Conversation | None = None  # in an environment with several turns

    @property
    def length(self) -> int:
        """The number of tokens that the policy sampled, which are those that can be trained on."""
        return len(self.completion) if self.loss_mask is None else sum(self.loss_mask)

    @property
    def has_void_turn(self) -> bool:
        return self.conversation is not None and self.conversation.has_void_turn

    @property
    def is_scored(self) -> bool:
        """Whether it has a known reward."""
        return self.reward is not None and self.reward.is_scored

    def masked(self, values: Iterable[float]) -> TokenValues:
        """Return one value for each token of the completion, with 0 outside the loss mask."""
        if self.loss_mask is None:
            return tuple(values)
        return tuple(value if is_sampled else 0.0 for value, is_sampled in zip(values, self.loss_mask, strict=True))

    def sampled(self, values: Iterable[float]) -> TokenValues:
        """Return those of the completion's values that belong to tokens which the policy sampled."""
        return tuple(values if self.loss_mask is None else compress(values, self.loss_mask))


Group = list[Episode]  # the episodes of one problem
EpisodeT = TypeVar("EpisodeT", bound=Episode)


def flattened(groups: Iterable[Iterable[T]]) -> list[T]:
    return [member for group in groups for member in group]


def regrouped(members: Iterable[T], like: Iterable[Sequence[object]]) -> list[list[T]]:
    """Undo `flattened`: cut the members into groups of the same sizes as `like`."""
    remaining = iter(members)
    return [[next(remaining) for _ in group] for group in like]
