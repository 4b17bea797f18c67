"""Where a step's samples come from: the policy's rollouts, or the data set's solutions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from ablate.config.schema import PromptConfig
from ablate.engines.interface import Engine, Request, Sampling
from ablate.models.tokenizer import ChatTokenizer
from ablate.objectives.advantages import is_mixed
from ablate.objectives.parts import active_parts
from ablate.rollouts.advantages import Weigher
from ablate.rollouts.rewards import Rewarder
from ablate.rollouts.samples import Group, Sample
from ablate.system.seeds import derive_seed
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Reply, prompt_for


class Source(Protocol):
    def groups(self, problems: Sequence[Problem], step: int) -> list[Group]:
        """A group for each problem, with each sample's advantage and whether it is selected. Refills follow them."""
        ...


@dataclass(frozen=True)
class Solutions:
    tokenizer: ChatTokenizer
    prompt: PromptConfig

    def groups(self, problems: Sequence[Problem], step: int) -> list[Group]:
        return [[self.sample(problem, place)] for place, problem in enumerate(problems)]

    def sample(self, problem: Problem, place: int = 0) -> Sample:
        text = FORMATS[self.prompt.format].write(problem.reasoning, problem.gold)
        prompt = self.tokenizer.encode_prompt(prompt_for(problem, self.prompt))
        return Sample(problem, place, prompt, self.tokenizer.encode_solution(text), text)


@dataclass(frozen=True)
class Rollouts:
    tokenizer: ChatTokenizer
    prompt: PromptConfig
    engine: Engine
    sampling: Sampling
    group_size: int
    rewarder: Rewarder
    weigher: Weigher
    spare: Sequence[Problem]  # from which refills are drawn, apart from the schedule, which all objectives share
    seed: int

    def groups(self, problems: Sequence[Problem], step: int) -> list[Group]:
        groups, wanted = self.rewarded(problems, step), len(problems)
        for _ in range(active_parts(self.weigher.objective.parts).get("max_rounds", 1) - 1):
            correct = torch.tensor([[each.reward.correct for each in group if each.reward] for group in groups])
            if is_mixed(correct).sum() >= wanted:
                break
            places = range(len(groups), len(groups) + wanted)
            more = [self.spare[derive_seed(self.seed, "refill", step, place) % len(self.spare)] for place in places]
            groups += self.rewarded(more, step, first=len(groups))
        return self.weigher(groups, step, wanted)

    def rewarded(self, problems: Sequence[Problem], step: int, first: int = 0) -> list[Group]:
        """`first` is the place of the first problem in the step."""
        asked = [prompt_for(problem, self.prompt) for problem in problems]
        prompts = [self.tokenizer.encode_prompt(prompt) for prompt in asked]
        requests = [
            Request(prompt, tuple(derive_seed(self.seed, "rollout", step, place, i) for i in range(self.group_size)))
            for place, prompt in enumerate(prompts, first)
        ]
        generated = self.engine.generate(requests, self.sampling)
        completions = [(p, completion) for p, group in enumerate(generated) for completion in group]
        replies = [
            Reply(problems[p], asked[p], self.tokenizer.decode(each.tokens), each.tokens, each.truncated)
            for p, each in completions
        ]
        groups: list[Group] = [[] for _ in problems]
        for (p, each), reply, reward in zip(completions, replies, self.rewarder(replies, step), strict=True):
            groups[p].append(
                Sample(
                    problems[p], first + p, prompts[p], each.tokens, reply.text, each.truncated, each.logprobs, reward
                )
            )
        return groups
