"""ablate's Hydra launcher. It composes and checks every cell first, then runs each in a process of its own.

Hydra imports this file at every start, so it leaves ablate's own imports to its methods.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class AblateLauncherConf:
    _target_: str = "hydra_plugins.ablate_launcher.AblateLauncher"
    workers: int | None = None  # cells at once; null is as many as the cores or the GPUs allow


ConfigStore.instance().store(group="hydra/launcher", name="ablate", node=AblateLauncherConf, provider="ablate")


class AblateLauncher(Launcher):
    def __init__(self, workers: int | None, instead: str | None = None) -> None:
        self.workers, self.instead = workers, instead

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.context, self.task_function, self.config = hydra_context, task_function, config
        from ablate.sweep.config_cache import compose_quickly

        compose_quickly(hydra_context.config_loader)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from ablate.sweep.jobs import compose_all, environment
        from ablate.sweep.launchers.local import Hooks, run_locally
        from ablate.sweep.queue import Sweep
        from ablate.system import signals
        from ablate.system.errors import AblateError

        if self.workers is not None and self.workers < 1:
            raise AblateError(f"hydra.launcher.workers={self.workers} is not allowed. Give a number above 0, or null.")
        with signals.handled():
            jobs, configs = compose_all(self.context, self.config, job_overrides)
            if self.instead:
                from ablate.commands.instead import instead_of_running

                instead_of_running(self.instead, configs)
                return []
            hooks = [
                Hooks(
                    environment(job),
                    partial(self.context.callbacks.on_job_start, config=job, task_function=self.task_function),
                    partial(self._on_end, job),
                )
                for job in jobs
            ]
            run_locally(Sweep(configs), self.workers, hooks)
        return [_returned(job, "done") for job in jobs]

    def _on_end(self, job: DictConfig, outcome: str) -> None:
        self.context.callbacks.on_job_end(config=job, job_return=_returned(job, outcome))


def _returned(job: DictConfig, outcome: str) -> JobReturn:
    if outcome == "done":
        return JobReturn(cfg=job, status=JobStatus.COMPLETED)
    return JobReturn(cfg=job, status=JobStatus.FAILED, _return_value=RuntimeError(f"The cell's outcome is: {outcome}"))
