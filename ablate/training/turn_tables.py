"""What a `Rollout` holds about the turns of its episodes."""

from collections.abc import Sequence
from typing import Any

import torch

from ablate.rollouts.episodes import Episode, flattened
from ablate.tasks.conversations import Turn
from ablate.training.collate import padded


def turn_tables(groups: Sequence[Sequence[Episode]]) -> dict[str, Any]:
    """Return those fields of a `Rollout`, or none if the episodes have a single turn."""
    if not groups[0][0].conversation:
        return {}
    width = max(len(_turns(episode)) for episode in flattened(groups))
    rewards = [[padded(episode.reward.by_turn if episode.reward else (), width) for episode in g] for g in groups]
    return {
        "turn_rewards": torch.tensor(rewards, dtype=torch.float64),
        "turn_observations": torch.tensor([_observations(group, width) for group in groups]),
        "void": torch.tensor([[episode.has_void_turn for episode in group] for group in groups]),
    }


def _observations(group: Sequence[Episode], width: int) -> list[list[int]]:
    """Number a group's distinct observations, and return each episode's row of them."""
    numbers: dict[str, int] = {}
    rows = [[numbers.setdefault(turn.observation, len(numbers)) for turn in _turns(episode)] for episode in group]
    return [row + [-1] * (width - len(row)) for row in rows]


def _turns(episode: Episode) -> tuple[Turn, ...]:
    return episode.conversation.turns if episode.conversation else ()
