"""One training step, from its problems to its report. Every objective takes this one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from torch import Tensor

from ablate.config.annealing import annealed_metric
from ablate.config.schema import TrainConfig
from ablate.config.timeline import Timeline
from ablate.engines.interface import Completion, Request, Sampling
from ablate.plugins.trainer_state import trainer_state
from ablate.rollouts.environments import Task
from ablate.rollouts.episodes import Group, flattened
from ablate.rollouts.rewards import Reward
from ablate.system import signals
from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Reply, prompt_for
from ablate.tasks.stops import stop_for
from ablate.training.carried import Snapshots, Unsharded
from ablate.training.checkpoints import TRAINER, Stateful, restore
from ablate.training.lag import LaggedWeights
from ablate.training.metrics import StepReport, step_report
from ablate.training.reference import Reference
from ablate.training.stage import StageParts
from ablate.training.teachers import teacher_metrics
from ablate.training.trainer import Trainer


@dataclass(frozen=True)
class Training:
    """The parts that take a cell's steps. Each gives the same result on every rank."""

    timeline: Timeline
    stages: Sequence[StageParts]
    generate: Callable[[list[Request], Sampling], list[list[Completion]]]  # from the trainer's present weights
    trainer: Trainer
    reference: Reference
    lag: LaggedWeights
    history: list[dict[str, Any]] = field(default_factory=list)  # the metrics of the finished steps
    snapshots: Snapshots = field(default_factory=Snapshots)

    @property
    def checkpointed_parts(self) -> dict[str, Stateful]:
        """The parts with state, after the last finished step. All else follows from the number of the step."""
        return self._parts_with_state(self.stage_at(max(len(self.history), 1)))

    def restore(self, step: int, tensors: Mapping[str, Tensor]) -> None:
        """Take the state of the checkpoint that was written after a step."""
        stage = self.stage_at(step)
        self.trainer.restart_optimizer(stage.config.train)
        restore(self._parts_with_state(stage), tensors)
        for name, part in stage.carried.remembering.items():
            part.restore(self.snapshots.by_name.get(name, b""))

    def stage_at(self, step: int) -> StageParts:
        """Return the parts of a step's stage, with that step's values of the annealed settings."""
        stage = next(stage for stage in reversed(self.stages) if stage.schedule.first_step <= step)
        return stage.with_annealed(self.timeline.stage_at(step).annealed_at(step))

    def take_step(self, step: int, record: Callable[[StepReport], None] = lambda report: None) -> StepReport:
        """Take a step, and pass its report to `record`.

        A signal may come anywhere. The checkpointed parts are then left as the last recorded step left them.
        """
        started, planned, stage = perf_counter(), self.timeline.stage_at(step), self.stage_at(step)
        method, critic = stage.method, stage.carried.critic
        self.stage_at(max(step - 1, 1)).carried.leave_for(stage.carried)
        self._prepare(stage.config.train, planned.restart_at(step))

        with self.lag.sampling_policy(stage.config.train):
            groups = self.roll_out(stage.draw(step), step)
            while method.wants_refill(groups):  # DAPO's dynamic sampling
                refills = stage.draw(step, first_group=len(groups))
                groups = groups + self.roll_out(refills, step, first_group=len(groups))
            groups = method.score_as_sampled(groups)

        samples = method.samples(groups, step)  # selection, advantages and token weights
        updates = method.updates(samples, step)  # minibatches, denominators, π_old and π_ref
        of_the_sampler = stage.observe(samples, step)
        snapshots = stage.snapshots()

        rates = planned.learning_rates_at(step)
        with (
            critic.updating(samples, stage.config, step) if critic else nullcontext(dict) as finish_critic,
            self.trainer.updating(updates, method.objective.loss, rates) as finish,
            signals.deferred(),  # the last updates and the step's record happen together
        ):
            results, of_the_critic = finish(), finish_critic()
            self.snapshots.by_name = snapshots
            report = step_report(
                samples,
                updates,
                results,
                loss_metrics=method.objective.metric_names,
                learning_rate=rates[-1],
                seconds=perf_counter() - started,
                logged_samples=stage.config.train.logged_samples,
                of_other_parts=of_the_sampler | of_the_critic | teacher_metrics(flattened(samples)),
            )
            report.metrics.update({annealed_metric(key): value for key, value in planned.annealed_at(step).items()})
            self.history.append(report.metrics)
            record(report)
        return report

    def roll_out(self, problems: Sequence[Problem], step: int, first_group: int = 0) -> list[Group]:
        """Return a group of episodes for each problem. `first_group` is the index of the first of them in the step."""
        stage = self.stage_at(step)
        sampling = Sampling(stage.config.train.temperature, stage.config.train.max_new_tokens)

        def reward(replies: list[Reply]) -> list[Reward]:
            """Rank 0 computes all rewards, so that a user's function sees whole groups."""
            return self.trainer.world.from_main(lambda: self._rewards(stage, replies, step))

        tasks = [_task(stage, problem, step, group) for group, problem in enumerate(problems, first_group)]
        return stage.environment.run(tasks, lambda requests: self.generate(requests, sampling), reward)

    def _parts_with_state(self, stage: StageParts) -> dict[str, Stateful]:
        parts: dict[str, Stateful] = {TRAINER: self.trainer, "reference": self.reference, "lag": self.lag}
        parts["state"] = Unsharded(self.snapshots, self.trainer)
        return parts | ({"critic": Unsharded(stage.carried.critic, self.trainer)} if stage.carried.critic else {})

    def _prepare(self, train: TrainConfig, restart: Sequence[str]) -> None:
        """Give the trainer a step's settings. A signal cannot save a restart: the step before it has a checkpoint."""
        if "optimizer" in restart:
            self.trainer.restart_optimizer(train)
        if "reference" in restart:
            self.reference.restart()
        self.trainer.configure(train)

    def _rewards(self, stage: StageParts, replies: list[Reply], step: int) -> list[Reward]:
        steps = self.timeline.stage_at(step).planned_end
        state = trainer_state(stage.config, len(stage.schedule.problems), step, self.history, steps)
        return stage.rewarder(replies, state, stage.config.train.group_size)


def _task(stage: StageParts, problem: Problem, step: int, group: int) -> Task:
    seed, places = stage.config.seed, range(stage.config.train.group_size)
    prompt = prompt_for(problem, stage.config.prompt)
    return Task(
        problem=problem,
        prompt=prompt,
        group=group,
        sampling_seeds=tuple(derive_seed(seed, "rollout", step, group, place) for place in places),
        judging_seeds=tuple(derive_seed(seed, "reward", step, group, place) for place in places),
        stop=stop_for(prompt, stage.stop),
    )
