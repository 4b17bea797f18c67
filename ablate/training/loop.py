"""The training loop: prompts → rollout → reward → advantage → update."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ablate.rollouts.sources import Source
from ablate.training.metrics import METRICS, rollout_metrics, sample_rows
from ablate.training.schedule import Schedule
from ablate.training.update import Updater


@dataclass(frozen=True)
class StepReport:
    metrics: dict[str, Any]
    samples: list[dict[str, Any]]


def train(schedule: Schedule, source: Source, updater: Updater, first: int = 1) -> Iterator[StepReport]:
    for step in range(first, schedule.steps + 1):
        started = time.perf_counter()
        problems, learning_rate = schedule.problems_at(step), schedule.learning_rate_at(step)
        groups = source.groups(problems, step)  # rollout, reward, advantage
        update_metrics = updater.update(groups, step, learning_rate)
        seconds = time.perf_counter() - started

        tokens = sum(len(sample.completion) for group in groups for sample in group)
        metrics = {
            **dict.fromkeys(METRICS),
            "memory_retries": 0,
            **rollout_metrics(groups),
            **update_metrics,
            "step": step,
            "learning_rate": learning_rate,
            "tokens": tokens,
            "seconds": seconds,
            "tokens_per_second": tokens / seconds,
        }
        yield StepReport(metrics, sample_rows(groups, step, schedule.config.logged_samples))
