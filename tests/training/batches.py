"""A policy that has moved off its start, and rewarded samples to train it on."""

import random
from dataclasses import replace
from unittest.mock import patch

import torch

from ablate.models.source import resolve
from ablate.models.trainable import make_trainable
from ablate.objectives.objective import Objective
from ablate.rollouts.rewards import Reward
from ablate.rollouts.samples import Sample
from ablate.rollouts.sources import AdvantageEstimator, Solutions
from ablate.system.distributed import World
from ablate.tasks.problems import Problem
from ablate.training.loop import train
from ablate.training.metrics import update_metrics
from ablate.training.schedule import Schedule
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
    return Trainer(trainable, objective or Objective(config.objective), config, world or World())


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


def with_advantages(groups, config, trainer=None):
    """An advantage that reads the KL needs the trainer."""
    objective, with_logprobs = (
        (trainer.objective, trainer.with_logprobs) if trainer else (Objective(config.objective), None)
    )
    return AdvantageEstimator(objective, config, with_logprobs, World())(groups, step=1)


def take_step(trainer, groups, step, learning_rate):
    """One step of the real loop on these groups. Returns the metrics of its updates."""

    class Given(Solutions):
        def groups(self, problems):
            return groups

    schedule = Schedule(
        [None], replace(trainer.config, learning_rate=learning_rate, warmup_steps=0, schedule="constant"), step, 0
    )
    with patch("ablate.training.loop.step_report", lambda *given: update_metrics(*given[3:5])):
        (metrics,) = train(trainer, Given(None, None), schedule, first=step)
    return metrics


def take_gradient(parameters):
    """The accumulated gradient as one vector. It is cleared."""
    flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
    for parameter in parameters:
        parameter.grad = None
    return flat


def gradient(trainer, groups):
    """The metrics and the gradient of one on-policy update."""
    minibatch = trainer.minibatches(groups)[0]
    return trainer.forward_backward(minibatch, step=1), take_gradient(trainer.parameters)
