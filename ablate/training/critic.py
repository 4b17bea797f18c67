"""A critic: a second copy of the model that learns, at each token, the return that is still to come."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear

from ablate.config.schema import Config, TrainConfig
from ablate.models.loading import load_model
from ablate.models.source import ModelSource
from ablate.models.trainable import Trainable, make_trainable
from ablate.objectives.batch import Denominators
from ablate.objectives.gae import value_loss
from ablate.rollouts.episodes import Episode, TokenValues, flattened
from ablate.system.distributed import World
from ablate.training.metrics import update_metrics
from ablate.training.minibatches import minibatches_of
from ablate.training.samples import Sample, Update
from ablate.training.scorers import OLD_LOGPROBS, VALUE_TARGETS, VALUES
from ablate.training.trainer import Trainer


class Critic:
    """It starts from the untrained model, with a head of zeros, and is trained with LoRA or in full as the policy is.

    Every rank holds all of it, also where the policy is sharded. It is loaded at its first use.
    """

    def __init__(self, source: ModelSource, policy: Trainer) -> None:
        self._source, self._policy = source, policy

    def __call__(self, episodes: Sequence[Episode], wanted: Set[str]) -> Mapping[str, Sequence[TokenValues]]:
        """Score each token with the value of the text before it."""
        return {VALUES: self.trainer.forward(episodes, temperature=1.0)[0]} if VALUES in wanted else {}

    @cached_property
    def trainer(self) -> Trainer:
        config, like = self._policy.config, self._policy.model
        model = load_model(self._source, like.dtype).to(like.device)
        return value_trainer(make_trainable(model, self._source, config.model, config.seed), config, self._policy.world)

    def release(self) -> None:
        """Free the model."""
        vars(self).pop("trainer", None)

    @contextmanager
    def updating(
        self, groups: Sequence[Sequence[Sample]], config: Config, step: int
    ) -> Iterator[Callable[[], dict[str, Any]]]:
        """Fit the values to the step's targets, as `Trainer.updating` does. The last call returns the metrics."""
        self.trainer.configure(_with_own_optimizer(config.train))
        updates, loss = value_updates(groups, config, step), partial(value_loss, clip=config.objective.value_clip)
        with self.trainer.updating(updates, loss, [config.train.critic_learning_rate] * len(updates)) as finish:
            yield lambda: _metrics(flattened(groups), updates, finish())

    def state_dict(self) -> dict[str, Tensor]:
        return self.trainer.state_dict()

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self.trainer.load_state_dict(tensors)


def value_trainer(trainable: Trainable, config: Config, world: World) -> Trainer:
    """Return a trainer whose scores are values. The model's own head is left out, unless it is its embedding too."""
    model = trainable.model
    own_head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    unused = {id(weight) for weight in own_head.parameters()} - {id(weight) for weight in embedding.parameters()}
    body = {
        name: weight
        for name, weight in trainable.named_parameters.items()
        if id(model.get_parameter(name)) not in unused
    }
    head = torch.nn.utils.skip_init(Linear, own_head.weight.shape[1], 1).to(model.device)
    for weight in head.parameters():
        torch.nn.init.zeros_(weight)
    return Trainer(
        trainable,
        replace(config, train=_with_own_optimizer(config.train)),
        world,
        parameters={**body, **dict(head.named_parameters("value_head"))},
        head=lambda hidden: head(hidden.float())[:, 0],
    )


def value_updates(groups: Sequence[Sequence[Sample]], config: Config, step: int) -> list[Update]:
    """Return as many updates as the policy takes. They hold every scored sample, since selection would bias V."""
    train, updates = config.train, []
    for minibatch in minibatches_of(groups, config, step):
        samples = [_for_the_critic(sample) for sample in minibatch if sample.is_scored]
        denominators = Denominators(len(samples), sum(sample.length for sample in samples), train.max_new_tokens)
        updates.append(Update(samples=samples, denominators=denominators, step=step, temperature=1.0))
    return updates * train.updates_per_rollout


def _for_the_critic(sample: Sample) -> Sample:
    """Put the values and their targets where `value_loss` reads them."""
    return replace(
        sample,
        sampler_logprobs=None,
        scores={OLD_LOGPROBS: sample.scores[VALUES]},
        token_advantages=sample.scores[VALUE_TARGETS],
        token_weights=None,
    )


def _with_own_optimizer(train: TrainConfig) -> TrainConfig:
    """Return AdamW with its usual settings, so that a sweep over the policy's optimiser leaves the critic alone."""
    usual = TrainConfig()
    return replace(
        train,
        optimizer="adamw",
        adam_beta1=usual.adam_beta1,
        adam_beta2=usual.adam_beta2,
        adam_epsilon=usual.adam_epsilon,
    )


def _metrics(
    samples: Sequence[Sample], updates: Sequence[Update], results: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    means = update_metrics(updates, results, loss_metrics=["clipped_share"])
    scored = [sample for sample in samples if sample.is_scored]
    targets = torch.tensor(flattened(sample.sampled(sample.scores[VALUE_TARGETS]) for sample in scored))
    values = torch.tensor(flattened(sample.sampled(sample.scores[VALUES]) for sample in scored))
    targets_vary = len(targets) > 1 and targets.var() > 1e-10
    return {
        "value_loss": means["loss"],
        "value_clipped_share": means["clipped_share"],
        "explained_variance": float(1 - (targets - values).var() / targets.var()) if targets_vary else None,
        "critic_grad_norm": means["grad_norm"],
        "critic_tokens": sum(sample.length for sample in samples)
        + sum(update.denominators.tokens for update in updates),
    }
