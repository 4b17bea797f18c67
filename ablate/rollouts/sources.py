"""Where a step's samples come from: the policy's rollouts, or the data set's solutions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ablate.config.metric_names import MACHINE_METRICS
from ablate.config.schema import Config, PromptConfig
from ablate.engines.interface import Engine, Request, Sampling
from ablate.models.tokenizer import ChatTokenizer
from ablate.objectives.advantages import is_mixed
from ablate.objectives.batch import Rollout
from ablate.objectives.objective import Objective
from ablate.objectives.parts import active_parts
from ablate.plugins.trainer_state import TrainerState
from ablate.rollouts.collate import collate_rollout
from ablate.rollouts.rewards import Rewarder
from ablate.rollouts.samples import Group, Sample
from ablate.system.distributed import World
from ablate.system.seeds import derive_seed
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Reply, prompt_for
from ablate.tasks.stops import StopSetting, cut, stop_for


@dataclass(frozen=True)
class Solutions:
    """The data set's own solutions, for supervised fine-tuning."""

    tokenizer: ChatTokenizer
    prompt: PromptConfig

    def groups(self, problems: Sequence[Problem]) -> list[Group]:
        """Return a group of one sample for each problem."""
        return [[self.sample(problem, index)] for index, problem in enumerate(problems)]

    def sample(self, problem: Problem, group: int = 0) -> Sample:
        prompt = self.tokenizer.encode_prompt(prompt_for(problem, self.prompt))
        text = FORMATS[self.prompt.format].write(problem.reasoning, problem.gold, self.tokenizer.opening(prompt))
        return Sample(problem, group, prompt, self.tokenizer.encode_solution(text), text)


@dataclass(frozen=True)
class AdvantageEstimator:
    """Gives each rewarded sample its advantage, and marks those that the objective selects."""

    objective: Objective
    config: Config
    with_logprobs: Callable[..., list[Sample]]  # the trainer's, for what reads more than rewards
    world: World

    def __call__(self, groups: Sequence[Group], step: int, max_groups: int | None = None) -> list[Group]:
        """Return the groups with their advantages. Dynamic sampling selects `max_groups` of them at most."""
        if needs := self.objective.rollout_needs:
            samples, old = [each for group in groups for each in group], bool(needs - {"entropy"})
            scored = iter(self.with_logprobs(samples, old, "reference" in needs, "entropy" in needs))
            groups = [[next(scored) for _ in group] for group in groups]
        rollout = collate_rollout(groups, self.objective, self.config, step, max_groups)
        advantages, weights = self.world.from_main(lambda: self._compute(rollout))
        return [
            [sample.with_advantage(*each) for sample, *each in zip(*rows, strict=True)]
            for rows in zip(groups, advantages, rollout.selected.tolist(), weights, strict=True)
        ]

    def _compute(self, rollout: Rollout) -> tuple[list[Any], list[Any]]:
        advantages = self.objective.advantages(rollout)
        listed, weights = advantages.tolist(), self.objective.token_weights(replace(rollout, advantages=advantages))
        return listed, [[None] * len(group) for group in listed] if weights is None else weights.tolist()


@dataclass(frozen=True)
class Rollouts:
    """The policy's own completions. Each stage returns the same groups on every rank."""

    config: Config
    tokenizer: ChatTokenizer
    engine: Engine
    rewarder: Rewarder
    estimate_advantages: AdvantageEstimator
    problems: Sequence[Problem]  # dynamic sampling draws from these, so that all objectives share one schedule
    world: World
    history: Sequence[Mapping[str, Any]] = ()  # the metrics of the finished steps, which the caller keeps up to date
    stop: StopSetting = None

    def generate(self, problems: Sequence[Problem], step: int, first: int = 0) -> list[Group]:
        """Sample a group of completions for each problem. `first` is the index of the first group in the step."""
        config, train, tokenizer = self.config, self.config.train, self.tokenizer
        requests = []
        for index, problem in enumerate(problems, first):
            prompt = prompt_for(problem, config.prompt)
            seeds = tuple(derive_seed(config.seed, "rollout", step, index, place) for place in range(train.group_size))
            requests.append(Request(tokenizer.encode_prompt(prompt), seeds, stop_for(prompt, self.stop)))
        generated = self.engine.generate(requests, Sampling(train.temperature, train.max_new_tokens))
        return [
            [
                Sample(
                    problem=problem,
                    group=index,
                    prompt=request.prompt,
                    completion=completion.tokens,
                    text=cut(tokenizer.decode(completion.tokens), request.stop),
                    truncated=completion.truncated,
                    sampler_logprobs=completion.logprobs,
                    policy_version=self.engine.policy_version,
                )
                for completion in group
            ]
            for index, (problem, request, group) in enumerate(zip(problems, requests, generated, strict=True), first)
        ]

    def reward(self, groups: Sequence[Group], step: int) -> list[Group]:
        """Give each sample its reward. Rank 0 computes all of them, so a user's function sees whole groups."""
        replies = []
        for group in groups:
            prompt, opening = prompt_for(group[0].problem, self.config.prompt), self.tokenizer.opening(group[0].prompt)
            for index, each in enumerate(group):
                seed = derive_seed(self.config.seed, "reward", step, each.group, index)
                replies.append(Reply(each.problem, prompt, each.text, each.completion, each.truncated, opening, seed))
        state = trainer_state(self.config, len(self.problems), step, self.history)
        rewards = iter(self.world.from_main(lambda: self.rewarder(replies, state, len(groups[0]))))
        return [[replace(sample, reward=next(rewards)) for sample in group] for group in groups]

    def resample(self, groups: Sequence[Group], step: int) -> list[Group]:
        """Add rounds of new problems, up to `max_rounds`, until enough groups have both right and wrong answers."""
        groups, wanted, seed = list(groups), len(groups), self.config.seed
        for _ in range(active_parts(self.config.objective).get("max_rounds", 1) - 1):
            correct = torch.tensor([[each.reward.correct for each in group if each.reward] for group in groups])
            scored = torch.tensor([[sample.is_scored for sample in group] for group in groups])
            if is_mixed(correct, scored).sum() >= wanted:
                break
            indices = range(len(groups), len(groups) + wanted)
            more = [self.problems[derive_seed(seed, "refill", step, index) % len(self.problems)] for index in indices]
            groups += self.reward(self.generate(more, step, first=len(groups)), step)
        return groups


def trainer_state(config: Config, problems: int, step: int, history: Sequence[Mapping[str, Any]] = ()) -> TrainerState:
    """Return what a user's function is told at `step`. Timings are left out, so that a resumed run is told the same."""
    train, steps = config.train, config.train.steps or step
    hidden = MACHINE_METRICS if config.reward.control == "none" else (*MACHINE_METRICS, "accuracy")
    steps_per_epoch = math.ceil(problems / train.prompts_per_step)
    return TrainerState(
        global_step=step - 1,
        max_steps=steps,
        epoch=(step - 1) / steps_per_epoch,
        num_train_epochs=math.ceil(steps / steps_per_epoch),
        train_batch_size=train.prompts_per_step * train.group_size,
        num_input_tokens_seen=sum(row["tokens"] for row in history),
        log_history=[{k: v for k, v in row.items() if v is not None and k not in hidden} for row in history],
    )
