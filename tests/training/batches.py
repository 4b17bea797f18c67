"""A policy that has moved off its start, and rewarded samples to train it on."""

import random

import torch

from ablate.objectives.objective import Objective
from ablate.rollouts.advantages import Weigher
from ablate.rollouts.rewards import Reward
from ablate.rollouts.samples import Sample
from ablate.tasks.problems import Problem
from ablate.training.logprob_mismatch import Guard
from ablate.training.passes import LocalPasses
from ablate.training.policy import Policy
from ablate.training.update import Updater
from tests.support import open_model

# Three groups: one with a single best sample, one with equal rewards, one with no right answer.
REWARDS = [[0.1, 1.1, 0.0, 1.0], [0.1, 0.1, 0.1, 0.1], [0.0, 0.0, 0.1, 0.0]]


def make_updater(folder, config, objective=None, device="cpu", dtype=torch.float32):
    """At LoRA's start B = 0, which leaves the gradients of A, the KL and the clip idle. So B is moved."""
    policy = Policy(
        open_model(folder, dtype).to(device),
        config.model.lora,
        0,
        config.train.gradient_checkpointing,
        config.fast_paths,
    )
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in policy.parameters:
            parameter += 0.03 * torch.randn(parameter.shape, generator=generator).to(device)
    objective = objective or Objective(config.objective)
    passes = LocalPasses(policy, objective, config.train)
    return Updater(policy, objective, config.train, passes, Guard(dtype, config.engine.max_logprob_gap))


def make_groups(config, rewards=REWARDS, seed=0, updater=None):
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
    return weigh(groups, config, updater)


def weigh(groups, config, updater=None):
    """An advantage that reads the KL needs the updater."""
    objective, passes = (updater.objective, updater.passes) if updater else (Objective(config.objective), None)
    return Weigher(objective, 0, config.train.max_new_tokens, passes)(groups, step=1)


def take_gradient(parameters):
    """The accumulated gradient as one vector. It is cleared."""
    flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
    for parameter in parameters:
        parameter.grad = None
    return flat


def gradient(updater, groups):
    """The metrics and the gradient of one on-policy update."""
    (minibatch,) = updater.prepare(groups)
    return updater.backward(minibatch, step=1), take_gradient(updater.policy.parameters)
