"""Hydra's way into ablate's local launcher, which runs each cell of a sweep in a process of its own.

Hydra imports this file at every start, so it leaves ablate's own imports to its methods.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class AblateLauncherConf:
    """The keys under `hydra.launcher`."""

    _target_: str = "hydra_plugins.ablate_launcher.AblateLauncher"
    workers: int | None = None  # cells at once; null is as many as the cores, the memory or the GPUs allow


ConfigStore.instance().store(group="hydra/launcher", name="ablate", node=AblateLauncherConf, provider="ablate")


class AblateLauncher(Launcher):
    """The default launcher. It fires Hydra's callbacks around each cell."""

    def __init__(self, workers: int | None) -> None:
        self.workers = workers

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from ablate.sweep.config_cache import cache_composition

        self.context, self.task_function, self.config = hydra_context, task_function, config
        cache_composition(hydra_context.config_loader)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from ablate.sweep.compose import compose_jobs
        from ablate.sweep.launchers.local import LocalLauncher
        from ablate.sweep.pipeline import job_returns, run_sweep

        jobs = compose_jobs(self.context.config_loader, self.config, job_overrides)
        return job_returns(jobs, run_sweep(jobs, LocalLauncher(self.workers, self._on_start, self._on_end)))

    def _on_start(self, composed: DictConfig) -> None:
        self.context.callbacks.on_job_start(config=composed, task_function=self.task_function)

    def _on_end(self, composed: DictConfig, outcome: str) -> None:
        returned = JobReturn(cfg=composed, status=JobStatus.COMPLETED)
        if outcome != "done":
            returned.status, returned.return_value = JobStatus.FAILED, RuntimeError(f"The cell's outcome is: {outcome}")
        self.context.callbacks.on_job_end(config=composed, job_return=returned)
