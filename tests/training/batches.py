"""A policy that has moved off its start, and rewarded samples to train it on."""

import random
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import torch

from ablate.config.timeline import Timeline
from ablate.models.source import resolve
from ablate.models.trainable import make_trainable
from ablate.objectives.objective import Objective
from ablate.rollouts.rewards import Reward
from ablate.system.distributed import World
from ablate.tasks.problems import Problem
from ablate.training.lag import LaggedWeights
from ablate.training.method import Method
from ablate.training.metrics import update_metrics
from ablate.training.reference import Reference
from ablate.training.samples import Sample
from ablate.training.schedule import Schedule
from ablate.training.scorers import PolicyScorer, ReferenceScorer
from ablate.training.stage import StageParts
from ablate.training.step import Training
from ablate.training.trainer import Trainer
from tests.support import open_model

# Three groups: one with a single best sample, one with equal rewards, one with no right answer.
REWARDS = [[0.1, 1.1, 0.0, 1.0], [0.1, 0.1, 0.1, 0.1], [0.0, 0.0, 0.1, 0.0]]


def make_trainer(folder, config, objective=None, device="cpu", dtype=torch.float32, world=None):
    """At LoRA's start B = 0, which leaves the gradients of A, the KL and the clip idle. So B is moved."""
    trainable = make_trainable(open_model(folder, dtype).to(device), resolve(str(folder), None), config.model, 0)
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in trainable.named_parameters.values():
            parameter += 0.03 * torch.randn(parameter.shape, generator=generator).to(device)
    trainable.refresh()
    return with_method(Trainer(trainable, config, world or World()), config, objective)


def with_method(trainer, config, objective=None):
    """The helpers below find the method of a test's trainer under `.method`."""
    temperature = config.train.temperature
    scorers = PolicyScorer(trainer, temperature), ReferenceScorer(Reference(trainer), temperature)
    trainer.method = Method(objective or Objective(config.objective), config, scorers, trainer.world)
    return trainer


def make_groups(config, rewards=REWARDS, seed=0, trainer=None):
    """Random tokens of uneven lengths. Token 0, which also pads and ends, may stand anywhere."""
    rng = random.Random(seed)

    def tokens():
        return tuple(rng.choice([0, rng.randrange(257), rng.randrange(257)]) for _ in range(rng.randint(1, 12)))

    problem, groups = Problem("id", "question", "gold", "reasoning"), []
    for place, row in enumerate(rewards):
        prompt = tokens()
        groups.append(
            [Sample(problem, place, prompt, tokens(), "", reward=Reward({"all": r}, correct=r >= 1)) for r in row]
        )
    if config.objective.source == "solutions":
        return [[Sample(problem, s.group, s.prompt, s.completion, "")] for group in groups for s in group]
    return with_advantages(groups, config, trainer)


def with_masked_turns(groups):
    """The same samples as several turns: some tokens after the first were inserted, and were not sampled."""
    rng = random.Random(0)

    def masked(sample):
        return replace(sample, loss_mask=(True, *(rng.random() < 0.6 for _ in sample.completion[1:])))

    return [list(map(masked, group)) for group in groups]


def with_advantages(groups, config, trainer=None):
    """An advantage that reads the KL needs the trainer."""
    method = trainer.method if trainer else Method(Objective(config.objective), config, (), World())
    return method.samples(groups, step=1)


def updates_of(trainer, groups):
    return trainer.method.updates(groups, step=1)


def backward(trainer, update):
    return trainer.forward_backward(update, trainer.method.objective.loss)


def logprobs_of(trainer, samples, reference=False):
    return trainer.forward(samples, trainer.method.config.train.temperature, reference=reference)[0]


def take_step(trainer, groups, step, learning_rate):
    """One real step on these samples, which have their advantages. Returns the metrics of its updates."""

    class OfGivenSamples(Method):
        def wants_refill(self, groups):
            return False

        def samples(self, groups, step):
            return groups

    def report(groups, updates, results, loss_metrics, **_):
        return SimpleNamespace(metrics=update_metrics(updates, results, loss_metrics))

    config = trainer.method.config
    rate = {"train.learning_rate": learning_rate, "train.warmup_steps": 0, "train.schedule": "constant"}
    rate |= {
        "train.minibatches": config.train.minibatches,
        "train.updates_per_rollout": config.train.updates_per_rollout,
    }
    stage = StageParts(
        config=replace(config, train=replace(config.train, rollout_lag=0)),
        schedule=Schedule([Problem("id", "question", "gold")], config.train.prompts_per_step, seed=0),
        environment=SimpleNamespace(run=lambda *_: groups),
        rewarder=None,
        method_for=lambda _: OfGivenSamples(**vars(trainer.method)),
    )
    training = Training(
        timeline=Timeline.of({**rate, "train.steps": step}),
        stages=[stage],
        generate=None,
        trainer=trainer,
        reference=Reference(trainer),
        lag=LaggedWeights(trainer),
    )
    with patch("ablate.training.step.step_report", report):
        return training.take_step(step).metrics


def take_gradient(parameters):
    """The accumulated gradient as one vector. It is cleared."""
    flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
    for parameter in parameters:
        parameter.grad = None
    return flat


def gradient(trainer, groups):
    """The metrics and the gradient of one on-policy update."""
    return backward(trainer, updates_of(trainer, groups)[0]), take_gradient(trainer.parameters)
