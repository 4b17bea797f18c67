"""The one training loop, which every objective runs through."""

from collections.abc import Callable, Iterator
from time import perf_counter

from ablate.rollouts.sources import Rollouts, Solutions
from ablate.system import signals
from ablate.training.metrics import StepReport, step_report
from ablate.training.schedule import Schedule
from ablate.training.trainer import Trainer


def train(
    trainer: Trainer,
    source: Rollouts | Solutions,
    schedule: Schedule,
    first: int = 1,
    record: Callable[[StepReport], None] = lambda report: None,
) -> Iterator[StepReport]:
    """Take the schedule's steps from `first` on, and yield a report after each.

    A signal may come anywhere. The trainer is then left with the weights of the last step that `record` was given.
    """
    for step in range(first, schedule.steps + 1):
        started = perf_counter()
        problems, learning_rate = schedule.problems_at(step), schedule.learning_rate_at(step)

        if isinstance(source, Solutions):
            groups = source.groups(problems)
        else:
            with trainer.sampling_policy():  # an earlier one, under train.rollout_lag
                source.engine.update_weights(trainer.weights(source.engine.shares_model))
                groups = source.generate(problems, step)
                groups = source.reward(groups, step)
                groups = source.resample(groups, step)  # DAPO's dynamic sampling
                groups = trainer.score_as_sampled(groups)
            groups = source.estimate_advantages(groups, step, len(problems))

        minibatches, updates = trainer.minibatches(groups), []
        with trainer.all_or_nothing(len(minibatches)):
            for minibatch in minibatches[:-1]:
                updates.append(trainer.forward_backward(minibatch, step) | trainer.optim_step(learning_rate))
            metrics = trainer.forward_backward(minibatches[-1], step)
            with signals.deferred():  # the last update and the step's record happen together
                updates.append(metrics | trainer.optim_step(learning_rate))
                report = step_report(step, schedule, groups, minibatches, updates, perf_counter() - started)
                record(report)
        yield report
