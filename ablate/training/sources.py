"""Where a step's samples come from: the policy's rollouts, or the data set's solutions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch

from ablate.config.schema import PromptConfig
from ablate.engines.interface import Engine, Request, Sampling
from ablate.models.codec import Codec
from ablate.objectives.advantages import advantages, select
from ablate.objectives.parts import Parts
from ablate.seeds import derive_seed, uniform
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Reply, prompt_for
from ablate.tasks.rewards import Rewarder
from ablate.training.samples import Group, Sample


class Source(Protocol):
    def groups(self, problems: Sequence[Problem], step: int) -> list[Group]:
        """A group for each problem, with each sample's advantage and whether it is selected."""
        ...


@dataclass(frozen=True)
class Solutions:
    codec: Codec
    prompt: PromptConfig

    def groups(self, problems: Sequence[Problem], step: int) -> list[Group]:
        return [[self.sample(problem, place)] for place, problem in enumerate(problems)]

    def sample(self, problem: Problem, place: int = 0) -> Sample:
        text = FORMATS[self.prompt.format].write(problem.reasoning, problem.gold)
        prompt = self.codec.encode_prompt(prompt_for(problem, self.prompt))
        return Sample(problem, place, prompt, self.codec.encode_solution(text), text)


@dataclass(frozen=True)
class Rollouts:
    codec: Codec
    prompt: PromptConfig
    engine: Engine
    sampling: Sampling
    group_size: int
    rewarder: Rewarder
    parts: Parts
    seed: int

    def groups(self, problems: Sequence[Problem], step: int) -> list[Group]:
        asked = [prompt_for(problem, self.prompt) for problem in problems]
        prompts = [self.codec.encode_prompt(prompt) for prompt in asked]
        requests = [
            Request(prompt, tuple(derive_seed(self.seed, "rollout", step, place, i) for i in range(self.group_size)))
            for place, prompt in enumerate(prompts)
        ]
        generated = self.engine.generate(requests, self.sampling)
        completions = [(place, completion) for place, group in enumerate(generated) for completion in group]
        replies = [
            Reply(problems[place], asked[place], self.codec.decode(each.tokens), each.tokens, each.truncated)
            for place, each in completions
        ]
        groups: list[Group] = [[] for _ in problems]
        for (place, each), reply, reward in zip(completions, replies, self.rewarder(replies, step), strict=True):
            groups[place].append(
                Sample(
                    reply.problem, place, prompts[place], each.tokens, reply.text, each.truncated, each.logprobs, reward
                )
            )
        return weigh(groups, self.parts, self.seed, step)


def weigh(groups: Sequence[Group], parts: Parts, seed: int, step: int) -> list[Group]:
    """Give each rewarded sample its advantage, and mark those that the objective selects."""
    earned = [[sample.reward for sample in group if sample.reward] for group in groups]
    rewards = torch.tensor([[reward.total for reward in group] for group in earned], dtype=torch.float64)
    correct = torch.tensor([[reward.correct for reward in group] for group in earned])
    draws = torch.tensor([[uniform(seed, "ties", step, s.group, i) for i, s in enumerate(group)] for group in groups])
    advantage, selected = advantages(parts, rewards).tolist(), select(parts, rewards, correct, draws).tolist()
    return [
        [replace(sample, advantage=advantage[p][i], selected=selected[p][i]) for i, sample in enumerate(group)]
        for p, group in enumerate(groups)
    ]
