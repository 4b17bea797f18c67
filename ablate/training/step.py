"""One training step, from its problems to its report. Every objective takes this one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from ablate.config.schema import Config
from ablate.engines.interface import Completion, Request, Sampling
from ablate.plugins.trainer_state import trainer_state
from ablate.rollouts.environments import Environment, Task
from ablate.rollouts.episodes import Group
from ablate.rollouts.rewards import Reward, Rewarder
from ablate.system import signals
from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Reply, prompt_for
from ablate.tasks.stops import StopSetting, stop_for
from ablate.training.checkpoints import TRAINER, Stateful
from ablate.training.lag import LaggedWeights
from ablate.training.method import Method
from ablate.training.metrics import StepReport, step_report
from ablate.training.schedule import Schedule
from ablate.training.trainer import Trainer


@dataclass(frozen=True)
class Training:
    """The parts that take a cell's steps. Each stage gives the same result on every rank."""

    config: Config
    schedule: Schedule
    environment: Environment
    generate: Callable[[list[Request], Sampling], list[list[Completion]]]  # from the trainer's present weights
    rewarder: Rewarder
    method: Method
    trainer: Trainer
    lag: LaggedWeights
    stop: StopSetting = None
    history: list[dict[str, Any]] = field(default_factory=list)  # the metrics of the finished steps

    @property
    def checkpointed_parts(self) -> dict[str, Stateful]:
        """The parts with state. All else follows from the number of the step."""
        return {TRAINER: self.trainer, "lag": self.lag}

    def take_step(self, step: int, record: Callable[[StepReport], None] = lambda report: None) -> StepReport:
        """Take a step, and pass its report to `record`.

        A signal may come anywhere. The trainer is then left with the weights of the last step that was recorded.
        """
        started = perf_counter()
        schedule, method, trainer = self.schedule, self.method, self.trainer

        with self.lag.sampling_policy():
            groups = self.roll_out(schedule.problems_at(step), step)
            while method.wants_refill(groups):  # DAPO's dynamic sampling
                refills = schedule.refills_at(step, first_group=len(groups))
                groups = groups + self.roll_out(refills, step, first_group=len(groups))
            groups = method.score_as_sampled(groups)

        samples = method.samples(groups, step)  # selection, advantages and token weights
        updates = method.updates(samples, step)  # minibatches, denominators, π_old and π_ref

        loss, learning_rate, results = method.objective.loss, schedule.learning_rate_at(step), []
        with trainer.all_or_nothing(len(updates)):
            for update in updates[:-1]:
                results.append(trainer.forward_backward(update, loss) | trainer.optim_step(learning_rate))
            metrics = trainer.forward_backward(updates[-1], loss)
            with signals.deferred():  # the last update and the step's record happen together
                results.append(metrics | trainer.optim_step(learning_rate))
                report = step_report(
                    samples,
                    updates,
                    results,
                    loss_metrics=method.objective.metric_names,
                    learning_rate=learning_rate,
                    seconds=perf_counter() - started,
                    logged_samples=self.config.train.logged_samples,
                )
                self.history.append(report.metrics)
                record(report)
        return report

    def roll_out(self, problems: Sequence[Problem], step: int, first_group: int = 0) -> list[Group]:
        """Return a group of episodes for each problem. `first_group` is the index of the first of them in the step."""
        train = self.config.train
        sampling = Sampling(train.temperature, train.max_new_tokens)

        def reward(replies: list[Reply]) -> list[Reward]:
            """Rank 0 computes all rewards, so that a user's function sees whole groups."""
            return self.trainer.world.from_main(lambda: self._rewards(replies, step))

        tasks = [self._task(problem, step, group) for group, problem in enumerate(problems, first_group)]
        return self.environment.run(tasks, lambda requests: self.generate(requests, sampling), reward)

    def _rewards(self, replies: list[Reply], step: int) -> list[Reward]:
        state = trainer_state(self.config, len(self.schedule.problems), step, self.history)
        return self.rewarder(replies, state, self.config.train.group_size)

    def _task(self, problem: Problem, step: int, group: int) -> Task:
        seed, places = self.config.seed, range(self.config.train.group_size)
        prompt = prompt_for(problem, self.config.prompt)
        return Task(
            problem=problem,
            prompt=prompt,
            group=group,
            sampling_seeds=tuple(derive_seed(seed, "rollout", step, group, place) for place in places),
            judging_seeds=tuple(derive_seed(seed, "reward", step, group, place) for place in places),
            stop=stop_for(prompt, self.stop),
        )
