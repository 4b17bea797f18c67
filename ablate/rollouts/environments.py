"""Environments turn problems into episodes, for training and for evaluation alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ablate.engines.interface import Completion, Request
from ablate.models.tokenizer import ChatTokenizer
from ablate.rollouts.episodes import Episode, Group, flattened, regrouped
from ablate.rollouts.rewards import Reward
from ablate.tasks.formats import AnswerFormat
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from ablate.tasks.stops import Stop, cut

Generate = Callable[[list[Request]], list[list[Completion]]]
RewardReplies = Callable[[list[Reply]], list[Reward]]


@dataclass(frozen=True)
class Task:
    """A problem as it is put to the policy, with the seeds of each episode that is wanted."""

    problem: Problem
    prompt: Prompt
    group: int = 0
    sampling_seeds: tuple[int, ...] = ()
    judging_seeds: tuple[int, ...] = ()  # for a user's reward or verifier
    stop: Stop | None = None


class Environment(Protocol):
    """What a step asks of the place that its episodes come from."""

    def run(self, tasks: Sequence[Task], generate: Generate, reward: RewardReplies) -> list[Group]:
        """Return a group of finished episodes for each task."""
        ...


@dataclass(frozen=True)
class SingleTurn:
    """The policy replies once to each prompt."""

    tokenizer: ChatTokenizer

    def run(self, tasks: Sequence[Task], generate: Generate, reward: RewardReplies) -> list[Group]:
        groups = self.play(tasks, generate)
        rewarded = zip(flattened(groups), reward(self.replies(tasks, groups)), strict=True)
        return regrouped((replace(episode, reward=earned) for episode, earned in rewarded), like=groups)

    def answer(self, tasks: Sequence[Task], generate: Generate) -> list[Reply]:
        """Return the policy's replies, for an evaluation."""
        return self.replies(tasks, self.play(tasks, generate))

    def play(self, tasks: Sequence[Task], generate: Generate) -> list[Group]:
        """Return each task's episodes, without their rewards."""
        requests = [
            Request(self.tokenizer.encode_prompt(task.prompt), task.sampling_seeds, task.stop) for task in tasks
        ]
        groups = []
        for task, request, completions in zip(tasks, requests, generate(requests), strict=True):
            groups.append([self._episode(task, request, completion) for completion in completions])
        return groups

    def replies(self, tasks: Sequence[Task], groups: Sequence[Group]) -> list[Reply]:
        """Return the episodes as the grader and a user's functions read them."""
        replies = []
        for task, group in zip(tasks, groups, strict=True):
            opening = self.tokenizer.opening(group[0].prompt)
            for episode, seed in zip(group, task.judging_seeds, strict=True):
                reply = Reply(
                    problem=task.problem,
                    prompt=task.prompt,
                    text=episode.text,
                    tokens=episode.completion,
                    truncated=episode.truncated,
                    opening=opening,
                    seed=seed,
                )
                replies.append(reply)
        return replies

    def _episode(self, task: Task, request: Request, completion: Completion) -> Episode:
        return Episode(
            problem=task.problem,
            group=task.group,
            prompt=request.prompt,
            completion=completion.tokens,
            text=cut(self.tokenizer.decode(completion.tokens), task.stop),
            truncated=completion.truncated,
            sampler_logprobs=completion.logprobs,
        )


@dataclass(frozen=True)
class Solutions:
    """The data set's own solutions stand in for the policy's replies, for supervised fine-tuning."""

    tokenizer: ChatTokenizer
    answer_format: AnswerFormat

    def run(self, tasks: Sequence[Task], generate: Generate, reward: RewardReplies) -> list[Group]:
        return [[self.episode(task)] for task in tasks]

    def episode(self, task: Task) -> Episode:
        problem, prompt = task.problem, self.tokenizer.encode_prompt(task.prompt)
        text = self.answer_format.write(problem.reasoning, problem.gold, self.tokenizer.opening(prompt))
        return Episode(problem, task.group, prompt, completion=self.tokenizer.encode_solution(text), text=text)
