"""Hydra's way into ablate's local launcher, and into that for Ray.

Hydra imports this file at every start, so it leaves ablate's own imports to the methods.
"""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from ablate.sweep import pipeline


@dataclass
class AblateLauncherConf:
    """The keys under `hydra.launcher`."""

    _target_: str = "hydra_plugins.ablate_launcher.AblateLauncher"
    workers: int | None = None  # cells at once; null is as many as the cores, the memory or the GPUs allow


@dataclass
class AblateRayLauncherConf:
    """The keys under `hydra.launcher`, with `hydra/launcher=ray`. conf/ has their values."""

    _target_: str = "hydra_plugins.ablate_launcher.AblateRayLauncher"
    address: str | None = None
    cpus_per_cell: int | None = None
    retries: int = 0


ConfigStore.instance().store(group="hydra/launcher", name="ablate", node=AblateLauncherConf, provider="ablate")
ConfigStore.instance().store(group="hydra/launcher", name="ablate_ray", node=AblateRayLauncherConf, provider="ablate")


class _OurLauncher(Launcher):
    """What ablate's launchers share. A question calls `for_cells` itself, for each of its sweeps."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from ablate.sweep.launch import run_batch

        with ExitStack() as stack:
            return run_batch(self.hydra_context, self.config, job_overrides, self.for_cells(stack))

    @abstractmethod
    def for_cells(self, stack: ExitStack) -> "pipeline.Launcher":
        """Return the launcher of one sweep. `stack` ends whatever that opens."""


class AblateLauncher(_OurLauncher):
    """The default launcher, which runs each cell of a sweep in a process of its own."""

    def __init__(self, workers: int | None) -> None:
        self.workers = workers

    def for_cells(self, stack: ExitStack) -> "pipeline.Launcher":
        from ablate.sweep.launchers.local import LocalLauncher

        return LocalLauncher(self.workers)


class AblateRayLauncher(_OurLauncher):
    """Runs each cell of a sweep as a Ray task."""

    def __init__(self, address: str | None, cpus_per_cell: int | None, retries: int) -> None:
        self.settings = address, cpus_per_cell, retries

    def for_cells(self, stack: ExitStack) -> "pipeline.Launcher":
        from ablate.sweep.launchers.ray import RayLauncher

        return RayLauncher(stack, *self.settings)
