"""An objective at work on episodes: which scores it needs, which episodes it trains on, and in which updates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ablate.config.metric_names import REWARD_PARTS
from ablate.config.schema import Config
from ablate.objectives.advantages import is_mixed, select, value_targets
from ablate.objectives.batch import Denominators, Rollout
from ablate.objectives.objective import Objective
from ablate.objectives.parts import active_parts
from ablate.rollouts.episodes import Episode, Group, flattened, regrouped
from ablate.system.distributed import World
from ablate.system.seeds import derive_seed, uniform
from ablate.training.collate import loss_mask, padded
from ablate.training.minibatches import minibatches_of
from ablate.training.samples import Sample, Update
from ablate.training.scorers import (
    ENTROPY,
    LAGGED_LOGPROBS,
    OLD_LOGPROBS,
    REFERENCE_LOGPROBS,
    TEACHER_LOGPROBS,
    VALUE_TARGETS,
    VALUES,
    Scorer,
    with_scores,
)
from ablate.training.turn_tables import turn_tables


@dataclass(frozen=True)
class Method:
    """Makes a step's updates from its episodes. Each score is computed only for the episodes that need it.

    π_old is the first value that an episode gets for it: at the weights that sampled, before the advantages, or
    before the first update. A step of one on-policy update needs none, since π_old is then the policy itself.
    """

    objective: Objective
    config: Config
    scorers: Sequence[Scorer]
    world: World

    def wants_refill(self, groups: Sequence[Group]) -> bool:
        """Return whether dynamic sampling lacks groups with both right and wrong answers, and has a round left."""
        wanted = self.config.train.prompts_per_step
        if len(groups) >= wanted * active_parts(self.objective.config).get("max_rounds", 1):
            return False
        correct = torch.tensor([[episode.reward.correct for episode in group if episode.reward] for group in groups])
        scored = torch.tensor([[episode.is_scored for episode in group] for group in groups])
        return bool(is_mixed(correct, scored).sum() < wanted)

    def score_as_sampled(self, groups: Sequence[Group]) -> list[Group]:
        """Under a lag, add the log-probabilities at the weights that sampled, while the trainer still holds those.

        They are π_old, unless importance weights correct for the sampler. Then π_old is the step's own policy.
        """
        if not self.config.train.rollout_lag:
            return list(groups)
        names = {LAGGED_LOGPROBS} if self.objective.corrects_sampler else {LAGGED_LOGPROBS, OLD_LOGPROBS}
        return regrouped(with_scores(flattened(groups), names, self.scorers), like=groups)

    def samples(self, groups: Sequence[Group], step: int) -> list[list[Sample]]:
        """Return the episodes with their advantages and their selection. Those without rewards are all imitated."""
        if groups[0][0].reward is None:
            return [[Sample(**vars(episode)) for episode in group] for group in groups]
        names = self.objective.rollout_needs
        if REFERENCE_LOGPROBS in names:  # an advantage reads log π_old − log π_ref
            names = names | {OLD_LOGPROBS}
        episodes = with_scores(flattened(groups), names, self.scorers)
        rollout = self.rollout(regrouped(episodes, like=groups), step)
        if rollout.values is not None:
            targets = value_targets(self.objective.config, rollout).flatten(0, 1).tolist()
            episodes = list(map(_with_value_targets, episodes, targets))
        advantages, weights = self.world.from_main(lambda: self._advantages_and_weights(rollout))
        selected = rollout.selected.flatten().tolist()
        return regrouped(map(_sample, episodes, selected, advantages, weights), like=groups)

    def updates(self, groups: Sequence[Sequence[Sample]], step: int) -> list[Update]:
        """Cut a step into its updates, in the order in which they are taken."""
        train = self.config.train
        if self.objective.config.selection in ("mixed", "varied"):  # these drop whole groups
            groups = [group for group in groups if any(sample.selected for sample in group)]
        updates = [self._update(minibatch, step) for minibatch in minibatches_of(groups, self.config, step)]
        mean_tokens = fmean(update.denominators.tokens for update in updates)
        return [
            replace(update, denominators=replace(update.denominators, mean_tokens=mean_tokens)) for update in updates
        ] * train.updates_per_rollout

    def _update(self, minibatch: Sequence[Sample], step: int) -> Update:
        objective, train = self.objective, self.config.train
        selected = [sample for sample in minibatch if sample.selected]
        counted = [sample for sample in selected if not (sample.truncated and objective.config.mask_truncated)]
        counted = [sample for sample in counted if not (objective.config.mask_void and sample.has_void_turn)]
        trained = [sample for sample in counted if sample.length and objective.can_matter(sample.largest_advantage)]

        group_tokens = [0] * max((sample.group + 1 for sample in counted), default=0)
        for sample in counted:
            group_tokens[sample.group] += sample.length
        denominators = Denominators(
            sequences=len(selected),
            tokens=sum(group_tokens),
            token_limit=train.max_new_tokens,
            group_tokens=tuple(group_tokens),
        )

        names = {REFERENCE_LOGPROBS} if objective.needs_reference else set()
        if train.updates_per_step > 1:
            names.add(OLD_LOGPROBS)
        return Update(
            samples=with_scores(trained, names, self.scorers),
            denominators=denominators,
            step=step,
            temperature=train.temperature,
            with_entropy=objective.needs_entropy,
            weight_level=self._weight_level,
        )

    @property
    def _weight_level(self) -> str | None:
        """The unit of the effective sample size, which is logged wherever samples may be off-policy."""
        if self.objective.corrects_sampler:
            return self.objective.config.importance_level
        return "token" if self.config.train.rollout_lag else None

    def _advantages_and_weights(self, rollout: Rollout) -> tuple[list[list[float]], list[list[float]]]:
        """Return a row of each for every episode. The rows of weights are empty if the objective has none."""
        advantages = self.objective.advantages(rollout)
        advantage_rows = advantages.flatten(0, 1).tolist()  # before a user's function can change them
        weights = self.objective.token_weights(replace(rollout, advantages=advantages))
        return advantage_rows, [[] for _ in advantage_rows] if weights is None else weights.flatten(0, 1).tolist()

    def rollout(self, groups: Sequence[Sequence[Episode]], step: int) -> Rollout:
        """Return a whole step's rewarded groups, with the objective's selection, as an advantage reads them."""
        config, needs, episodes = self.config, self.objective.rollout_needs, flattened(groups)
        rewards = [episode.reward for episode in episodes if episode.reward]
        width, part_names = max(len(episode.completion) for episode in episodes), list(rewards[0].parts)

        def table(values: list[Any], dtype: torch.dtype = torch.float64) -> Tensor:
            return torch.tensor(regrouped(values, like=groups), dtype=dtype)

        def by_token(name: str) -> Tensor:
            return table([padded(episode.scores[name], width) for episode in episodes])

        totals = table([reward.total for reward in rewards])
        correct = table([reward.correct for reward in rewards], torch.bool)
        draws = [
            [uniform(config.seed, "ties", step, episode.group, place) for place, episode in enumerate(group)]
            for group in groups
        ]
        has_masks = any(episode.loss_mask for episode in episodes)
        return Rollout(
            rewards=totals,
            reward_parts={name: table([reward.parts[name] for reward in rewards]) for name in part_names},
            correct=correct,
            lengths=table([episode.length for episode in episodes], torch.long),
            truncated=table([episode.truncated for episode in episodes], torch.bool),
            selected=select(self.objective.config, totals, correct, torch.tensor(draws), config.train.prompts_per_step),
            log_ratios=by_token(OLD_LOGPROBS) - by_token(REFERENCE_LOGPROBS) if REFERENCE_LOGPROBS in needs else None,
            token_limit=config.train.max_new_tokens,
            step=step,
            entropy=by_token(ENTROPY) if ENTROPY in needs else None,
            old_logprobs=by_token(OLD_LOGPROBS) if OLD_LOGPROBS in needs else None,
            reward_weights=dict(zip(part_names[len(REWARD_PARTS) :], config.reward.weights or (), strict=False)),
            generator=torch.Generator().manual_seed(derive_seed(config.seed, "objective", step)),
            reward_applies={
                name: table([name not in reward.absent for reward in rewards], torch.bool) for name in part_names
            },
            loss_mask=table([loss_mask(episode, width) for episode in episodes], torch.bool) if has_masks else None,
            problem_ids=tuple(group[0].problem.id for group in groups),
            completion_ids=table([padded(episode.completion, width) for episode in episodes]).long(),
            sampler_logprobs=table([padded(episode.sampler_logprobs or (), width) for episode in episodes]),
            token_rewards=table([padded(reward.by_token, width) for reward in rewards]),
            teacher_logprobs=by_token(TEACHER_LOGPROBS) if TEACHER_LOGPROBS in needs else None,
            values=by_token(VALUES) if VALUES in needs else None,
            **turn_tables(groups),
        )


def _with_value_targets(episode: Episode, targets: list[float]) -> Episode:
    return replace(episode, scores={**episode.scores, VALUE_TARGETS: tuple(targets[: len(episode.completion)])})


def _sample(episode: Episode, selected: bool, advantages: list[float], weights: list[float]) -> Sample:
    """Return the episode with one advantage for all its tokens or one for each, and perhaps a weight for each."""
    count = len(episode.completion)
    return replace(
        Sample(**vars(episode)),
        selected=selected,
        advantage=advantages[0],
        token_advantages=episode.masked(advantages[:count]) if len(advantages) > 1 else None,
        token_weights=episode.masked(weights[:count]) if weights else None,
    )
