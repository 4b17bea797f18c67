"""The gradients of several objectives, and those of accuracy and length, on shared batches at fixed weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray

from ablate.models.layers import norms_and_biases
from ablate.objectives.aggregation import sequence_sum
from ablate.objectives.batch import Batch, Denominators, Loss
from ablate.rollouts.episodes import Episode, Group, flattened, regrouped
from ablate.system.seeds import derive_seed
from ablate.training.gradients import gradient
from ablate.training.samples import Sample, Update
from ablate.training.scorers import REFERENCE_LOGPROBS, with_scores
from ablate.training.step import Training
from ablate.training.trainer import LossFunction

KEPT_WEIGHTS = 2**18  # of a larger model, a fixed random sample of this size stands for all

OUTCOMES: dict[str, Callable[[Episode], float]] = {
    "accuracy": lambda episode: 100.0 * bool(episode.reward and episode.reward.truly_correct),  # in points
    "length": lambda episode: episode.length,
}

Gradient = NDArray[np.float32]  # at the kept weights, pointing to where the objective or the outcome rises


@dataclass
class ObjectiveSamples:
    """One objective's gradients, clipped as in training. Each list has an entry for each batch."""

    sums: list[Gradient] = field(default_factory=list)  # over the step's minibatches
    mean_squares: list[Gradient] = field(default_factory=list)


class GradientSamples:
    """Takes batches as the steps after `last_step` would, and changes no weight.

    All of `trainings` have one trainer. At least one of them samples rollouts, and those that do sample alike.
    """

    def __init__(self, trainings: Mapping[str, Training], last_step: int) -> None:
        self._trainings, self._step = trainings, last_step
        self._sampling = next(training for training in trainings.values() if self._source(training) == "rollouts")
        self._trainer = self._sampling.trainer
        weights = sum(parameter.numel() for parameter in self._trainer.parameters)
        kept = np.random.default_rng(derive_seed("forecast")).choice(weights, min(weights, KEPT_WEIGHTS), replace=False)
        self._kept, self.weights_per_kept = torch.from_numpy(np.sort(kept)), weights / len(kept)
        self.objectives = {name: ObjectiveSamples() for name in trainings}
        self.outcomes: dict[str, list[Gradient]] = {name: [] for name in OUTCOMES}
        self.batches = self.rollouts = 0

    def add_batch(self) -> None:
        self._step, self.batches = self._step + 1, self.batches + 1
        rounds: dict[tuple[str, int], list[Group]] = {}
        groups = self._round(self._sampling, 0, rounds)
        temperature = self._sampling.stage_at(self._step).config.train.temperature
        for name, outcome in OUTCOMES.items():
            update = _policy_gradient_update(groups, outcome, self._step, temperature)
            self.outcomes[name].append(self._ascent(update, _policy_gradient_loss, max_norm=None))
        for name, training in self._trainings.items():
            stage, groups = training.stage_at(self._step), self._round(training, 0, rounds)
            method, train = stage.method, stage.config.train
            while method.wants_refill(groups):
                groups = groups + self._round(training, len(groups), rounds)
            updates = method.updates(method.samples(groups, self._step), self._step)
            first_epoch = updates[: len(updates) // train.updates_per_rollout]
            gradients = [self._ascent(update, method.objective.loss, train.max_grad_norm) for update in first_epoch]
            self.objectives[name].sums.append(np.sum(gradients, axis=0))
            self.objectives[name].mean_squares.append(np.mean(np.square(gradients), axis=0))

    def decay(self) -> Gradient:
        """Return how weight decay moves the kept weights in one update, at a rate of 1."""
        train, named = self._sampling.stages[-1].config.train, self._trainer.named_parameters
        if not train.weight_decay:
            return np.zeros(len(self._kept), np.float32)
        spared = set() if train.decay_norms_and_biases else norms_and_biases(self._trainer.model)
        decayed = torch.cat([weight.detach().flatten().cpu() * (name not in spared) for name, weight in named.items()])
        return (-train.weight_decay * decayed[self._kept].float()).numpy()

    def _round(self, training: Training, first_group: int, rounds: dict[tuple[str, int], list[Group]]) -> list[Group]:
        """Return the batch's episodes from `first_group` on. Objectives with one source share them, and their π_ref."""
        source, stage = self._source(training), training.stage_at(self._step)
        schedule = stage.schedule
        if (source, first_group) not in rounds:
            problems = schedule.refills_at(self._step, first_group) if first_group else schedule.problems_at(self._step)
            rounds[source, first_group] = groups = training.roll_out(problems, self._step, first_group)
            self.rollouts += len(flattened(groups)) if source == "rollouts" else 0
        if stage.method.objective.needs_reference:
            groups = rounds[source, first_group]
            scored = with_scores(flattened(groups), {REFERENCE_LOGPROBS}, stage.method.scorers)
            rounds[source, first_group] = regrouped(scored, like=groups)
        return rounds[source, first_group]

    def _source(self, training: Training) -> str:
        return training.stages[-1].config.objective.source

    def _ascent(self, update: Update, loss: LossFunction, max_norm: float | None) -> Gradient:
        whole = gradient(self._trainer, update, loss)
        norm = float(whole.norm())
        clipping = max_norm / norm if max_norm and norm > max_norm else 1.0
        return (-clipping * whole[self._kept].float()).numpy()


def _policy_gradient_update(
    groups: Sequence[Group], outcome: Callable[[Episode], float], step: int, temperature: float
) -> Update:
    """Return the update whose gradient estimates that of an outcome's mean without bias.

    An episode's baseline is the mean of the others in its group, or in the batch if it has none.
    """
    episodes, samples = flattened(groups), []
    for group in groups if len(groups[0]) > 1 else [episodes]:
        values = list(map(outcome, group))
        for episode, value in zip(group, values, strict=True):
            if episode.length and min(values) < max(values):
                advantage = (value - fmean(values)) * len(values) / (len(values) - 1)
                samples.append(Sample(**vars(episode), advantage=advantage))
    tokens = sum(episode.length for episode in episodes)
    return Update(samples, Denominators(sequences=len(episodes), tokens=tokens, token_limit=tokens), step, temperature)


def _policy_gradient_loss(batch: Batch) -> Loss:
    return Loss(-sequence_sum(batch.advantages * batch.logprobs, batch), {})
