"""Credit for single turns: the discounted return from each, and GiGPO's comparison of turns that begin alike."""

import torch
from torch import Tensor

from ablate.objectives.batch import Rollout
from ablate.objectives.parts import ObjectiveConfig

TIE = 1e-9  # returns that are closer differ by rounding, which dividing by their std would blow up


def turn_returns(rewards: Tensor, rollout: Rollout, discount: float) -> Tensor:
    """Return R_k = r_k + discount·R_{k+1}: [P, G, K]. What `rewards` [P, G] holds beyond the turns' own comes last."""
    last = rollout.turns.amax(dim=2, keepdim=True).clamp(min=0)
    paid = rollout.turn_rewards
    if paid is None:
        paid = rewards.new_zeros(*rewards.shape, int(last.max()) + 1)
    returns = paid.scatter_add(2, last, rewards[..., None] - paid.sum(dim=2, keepdim=True))
    for turn in reversed(range(returns.shape[2] - 1)):
        returns[..., turn] += discount * returns[..., turn + 1]
    return returns


def by_token(by_turn: Tensor, rollout: Rollout) -> Tensor:
    """Give each sampled token its turn's value, and the others 0: [P, G, K] → [P, G, T]."""
    return by_turn.gather(2, rollout.turns.clamp(min=0)).where(rollout.mask, 0.0)


def among_same_observation(returns: Tensor, rollout: Rollout, config: ObjectiveConfig) -> Tensor:
    """Return each turn's z-score among its group's turns that began from the same observation: [P, G, K].

    A turn without a peer gets 0. Where the episode's advantage is not divided by a std, neither is this.
    """
    observations = rollout.turn_observations
    if observations is None:  # there is one turn, which begins from the group's prompt
        observations = torch.zeros_like(returns, dtype=torch.long)
    counted = (observations >= 0) & rollout.scored[..., None]
    advantages = torch.zeros_like(returns)
    for group, own in enumerate(counted):
        for observation in observations[group][own].unique():
            peers = own & (observations[group] == observation)
            advantages[group][peers] = _z_scores(returns[group][peers], config)
    return advantages


def _z_scores(values: Tensor, config: ObjectiveConfig) -> Tensor:
    if values.max() - values.min() <= TIE:
        return torch.zeros_like(values)
    centred = values - values.mean()
    if not config.scale.endswith("std"):
        return centred
    return centred / (values.std(correction=config.std_correction) + config.std_epsilon)
