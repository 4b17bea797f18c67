"""ablate's Hydra launcher. It composes and checks every cell before it runs the first, and ends with a summary.

Hydra imports this file at every start, so it leaves ablate's own imports to `launch`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, run_job
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class AblateLauncherConf:
    _target_: str = "hydra_plugins.ablate_launcher.AblateLauncher"
    check_only: bool = False  # set by `python -m ablate check`


ConfigStore.instance().store(group="hydra/launcher", name="ablate", node=AblateLauncherConf, provider="ablate")


class AblateLauncher(Launcher):
    def __init__(self, check_only: bool) -> None:
        self.check_only = check_only

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.context, self.config = hydra_context, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from ablate.config.loading import load
        from ablate.sweep import Sweep, name_for

        name = name_for(job_overrides)
        jobs, configs = [], []
        for number, overrides in enumerate(job_overrides, initial_job_idx):
            job = self.context.config_loader.load_sweep_config(self.config, list(overrides))
            job.hydra.job.id = job.hydra.job.num = number
            job.sweep_name = job.sweep_name or name
            HydraConfig.instance().set_config(job)  # for values that refer to ${hydra:...}
            jobs.append(job)
            configs.append(load(job))

        if self.check_only:
            from ablate.commands.check import check

            check(configs)
            return []
        sweep = Sweep(configs)
        returns = []
        for index, job in enumerate(jobs):
            # run_job applies Hydra's callbacks and `env_set` around the cell.
            def task(_: DictConfig, index: int = index) -> None:
                sweep.run(index)

            returns.append(run_job(task, job, "hydra.sweep.dir", "hydra.sweep.subdir", self.context))
        sweep.finish()
        return returns
