"""A sweep as Hydra sees it: what each of our launchers in hydra_plugins/ does when a sweeper hands it jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig

from ablate.cell.plan import Plan
from ablate.sweep.compose import Overrides, compose_jobs
from ablate.sweep.composer import Job, take_over
from ablate.sweep.pipeline import Launcher, run_sweep
from ablate.sweep.search import needs_score, score
from ablate.system.progress import say


@dataclass(frozen=True)
class HydraJobs:
    """What Hydra has given a launcher. Its callbacks fire in this process, wherever the cells run."""

    context: Any
    config: DictConfig
    task_function: Any

    def __post_init__(self) -> None:
        take_over(self.context.config_loader)

    def launch(self, overrides: Overrides, launcher: Launcher) -> Sequence[JobReturn]:
        jobs = compose_jobs(self.context.config_loader, self.config, overrides)
        plans = run_sweep(jobs, launcher, self)
        if is_search := needs_score(self.config.hydra):
            (folder := Path(self.config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)  # a sweeper counts on it
            scores = ", ".join(f"{score(plan):.4g}" for plan in plans)
            say(f"The sweeper gets the validation accuracy: {scores}. It writes its pick to {folder} when it ends.")
        return [JobReturn(status=JobStatus.COMPLETED, _return_value=score(x) if is_search else x) for x in plans]

    def on_start(self, job: Job) -> None:
        if self.context.callbacks.callbacks:  # only they need the job as Hydra composes it, which is slow
            self.context.callbacks.on_job_start(config=job.composed, task_function=self.task_function)

    def on_end(self, job: Job, plan: Plan, outcome: str) -> None:
        if self.context.callbacks.callbacks:
            returned = JobReturn(cfg=job.composed, status=JobStatus.FAILED)
            returned.return_value = RuntimeError(f"The cell's outcome is: {outcome}")
            if outcome == "done":
                returned.status = JobStatus.COMPLETED
                returned.return_value = score(plan) if needs_score(self.config.hydra) else plan
            self.context.callbacks.on_job_end(config=job.composed, job_return=returned)
