"""From a step's rewards to the samples that are trained on and the advantage A of each."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ablate.objectives.batch import Rollout
from ablate.objectives.gae import generalised_advantages
from ablate.objectives.parts import ObjectiveConfig
from ablate.objectives.turns import among_same_observation, by_token, turn_returns


def advantages(config: ObjectiveConfig, rollout: Rollout) -> Tensor:
    """Aᵢ = (rᵢ − mean r) / std r, or what `config` makes of it. [P, G, 1], or [P, G, T] where it differs by token."""
    scored = rollout.scored
    if config.weight in ("one", "zero") or not scored.any():
        return (scored & (config.weight == "one")).to(rollout.rewards.dtype)[..., None]
    returns = _returns(config, rollout)
    if config.baseline != "critic":
        advantage = _by_statistics(returns, (config.baseline, config.scale), returns, config, rollout)
    elif config.scale == "batch_std":  # PPO whitens the advantages themselves, over the step's tokens
        advantage = _by_the_critic(returns, config, rollout)
        of_tokens = replace(config, batch_unit="token")
        advantage = _by_statistics(advantage, ("batch_mean", "batch_std"), advantage, of_tokens, rollout)
    else:
        advantage = _by_statistics(_by_the_critic(returns, config, rollout), (config.scale,), returns, config, rollout)
    if config.weight == "reward" and config.turn_credit == "same_observation":
        from_each_turn = turn_returns(_rewards(config, rollout), rollout, config.turn_discount)
        by_turn = among_same_observation(from_each_turn, rollout, config)
        advantage = advantage + config.turn_weight * by_token(by_turn, rollout)
    low, high = {"keep": (-torch.inf, None), "zero": (0.0, None), "only": (None, 0.0)}[config.negatives]
    return advantage.clamp(low, high).masked_fill(~scored[..., None], 0.0)


def value_targets(config: ObjectiveConfig, rollout: Rollout) -> Tensor:
    """Return what the critic is to learn: its values plus their advantages, before any scaling. [P, G, T]."""
    assert rollout.values is not None
    return rollout.values + _by_the_critic(_returns(config, rollout), config, rollout)


def _by_the_critic(returns: Tensor, config: ObjectiveConfig, rollout: Rollout) -> Tensor:
    assert rollout.values is not None
    counted = rollout.mask & rollout.scored[..., None]
    return generalised_advantages(returns, rollout.values, counted, config.gae_gamma, config.gae_lambda)


def _by_statistics(
    advantage: Tensor, statistics: Sequence[str], of: Tensor, config: ObjectiveConfig, rollout: Rollout
) -> Tensor:
    """Subtract from the advantage, or divide it by, each of these statistics of the values `of`."""
    for statistic in statistics:
        if statistic.startswith("batch"):
            advantage = _normalised(advantage, statistic, _peers(of, rollout, config.batch_unit), config)
        elif statistic != "none":
            advantage = _normalised_in_groups(advantage, statistic, of[..., :1], rollout.scored, config)
    return advantage


def _returns(config: ObjectiveConfig, rollout: Rollout) -> Tensor:
    """Return what each token's advantage starts from: [P, G, 1], or [P, G, T] where it differs by token."""
    rewards = _rewards(config, rollout)
    returns = rewards[..., None]
    has_token_rewards = config.weight == "reward" and rollout.token_rewards is not None and rollout.token_rewards.any()
    token_rewards = rollout.token_rewards if has_token_rewards else None
    if config.weight == "reward" and config.turn_credit == "return":
        undiscounted = torch.zeros_like(rewards) if token_rewards is None else token_rewards.sum(dim=2)
        returns = by_token(turn_returns(rewards - undiscounted, rollout, config.turn_discount), rollout)
        returns = returns + undiscounted[..., None]
    if token_rewards is not None:
        returns = returns - pad(token_rewards.cumsum(dim=2), (1, -1))  # those of earlier tokens are no longer to come
    if config.kl_in == "loss" or not config.kl_coef:
        return returns
    assert rollout.log_ratios is not None
    from_here_on = rollout.log_ratios.where(rollout.mask, 0.0).flip(2).cumsum(dim=2).flip(2)
    return returns - config.kl_coef * (from_here_on if config.kl_in == "return" else from_here_on[..., :1])


def _rewards(config: ObjectiveConfig, rollout: Rollout) -> Tensor:
    """Return each sample's reward less its penalty for length: [P, G]."""
    rewards = rollout.rewards
    if config.weight == "sign":
        rewards = 2 * rollout.correct.to(rewards.dtype) - 1
    elif config.weight == "normalised_parts":
        rewards = torch.stack([_normalised_part(name, config, rollout) for name in rollout.reward_parts]).sum(dim=0)
    if config.overlong_share:
        room = config.overlong_share * rollout.token_limit
        rewards = rewards - (rollout.lengths.to(rewards.dtype) - (rollout.token_limit - room)).clamp(min=0) / room
    return rewards


def _normalised_part(name: str, config: ObjectiveConfig, rollout: Rollout) -> Tensor:
    """Return a part of the reward as its z-score within each group. A user's weight applies after that, as in TRL."""
    weight = rollout.reward_weights.get(name, 1.0)
    part = rollout.reward_parts[name] / (weight or 1.0)
    counted = rollout.scored & rollout.reward_applies.get(name, True)
    centred = _normalised_in_groups(part, "group_mean", part, counted, config)
    return weight * _normalised_in_groups(centred, "group_std", part, counted, config)


def _peers(returns: Tensor, rollout: Rollout, unit: str) -> Tensor:
    """Gather the returns of the selected tokens or sequences, or failing those the scored, as one group: [1, N, 1]."""
    mask, returns = (rollout.mask, returns) if unit == "token" else (rollout.mask[..., :1], returns[..., :1])
    counted = mask & (rollout.selected if rollout.selected.any() else rollout.scored)[..., None]
    return returns.expand_as(counted)[counted][None, :, None]


def _normalised_in_groups(
    advantage: Tensor, statistic: str, peers: Tensor, counted: Tensor, config: ObjectiveConfig
) -> Tensor:
    """Normalise each group among its `counted` [P, G] samples. The others get 0, and so does one without a peer."""
    result = _normalised(advantage, statistic, peers, config)
    for group in (~counted.all(dim=1)).nonzero()[:, 0]:
        own = counted[group]
        result[group] = 0.0
        if own.sum() > 1:
            result[group, own] = _normalised(advantage[group, own][None], statistic, peers[group, own][None], config)[0]
    return result


def _normalised(advantage: Tensor, statistic: str, peers: Tensor, config: ObjectiveConfig) -> Tensor:
    # Eight times 0.1 leaves a rounding residue, which dividing by a std near 0 would blow up.
    are_equal = (peers == peers[:, :1]).all(dim=1, keepdim=True)
    return _with_statistic(advantage, statistic, peers, config).masked_fill(are_equal, 0.0)


def _with_statistic(advantage: Tensor, statistic: str, peers: Tensor, config: ObjectiveConfig) -> Tensor:
    if statistic.endswith("std"):
        return advantage / (peers.std(dim=1, keepdim=True, correction=config.std_correction) + config.std_epsilon)
    if statistic == "mean_reward":  # a negative mean would turn the advantages over
        return advantage / (peers.mean(dim=1, keepdim=True).abs() + config.std_epsilon)
    if statistic == "others_mean":
        return advantage - (peers.sum(dim=1, keepdim=True) - peers) / (peers.shape[1] - 1)
    return advantage - peers.mean(dim=1, keepdim=True)


def is_mixed(correct: Tensor, scored: Tensor) -> Tensor:
    """Return which groups have both right and wrong answers among their scored samples. [P, G] → [P] bool."""
    return (correct & scored).any(dim=1) & (~correct & scored).any(dim=1)


def select(
    config: ObjectiveConfig, rewards: Tensor, correct: Tensor, draws: Tensor, max_groups: int | None = None
) -> Tensor:
    """Return which samples are trained on. The others leave the denominators too, unlike one whose advantage is 0.

    `rewards`, `correct` (bool) and `draws` (uniform in [0, 1), to break ties) are [P, G]. Returns [P, G] bool.
    A sample whose reward is NaN is unscored, and is neither selected nor compared with.
    """
    scored = ~rewards.isnan()
    if config.selection == "mixed":
        mixed = is_mixed(correct, scored)
        return (mixed & (mixed.cumsum(dim=0) <= (max_groups or len(mixed))))[:, None] & scored
    if config.selection == "varied":
        highest = rewards.masked_fill(~scored, -torch.inf).amax(dim=1, keepdim=True)
        return (rewards < highest).any(dim=1, keepdim=True) & scored
    eligible = correct & scored if config.selection.endswith("correct") else scored
    if not config.selection.startswith("best"):
        return eligible
    rewards = rewards.masked_fill(~eligible, -torch.inf)
    best = rewards == rewards.amax(dim=1, keepdim=True)
    priority = draws if config.ties == "random" else torch.zeros_like(draws)
    winner = priority.masked_fill(~best, -1.0).argmax(dim=1, keepdim=True)  # argmax takes the first of equals
    return torch.zeros_like(correct).scatter(1, winner, True) & eligible
