"""Hydra's way into ablate's Slurm launcher, which takes the keys of hydra-submitit-launcher.

Hydra imports this file at every start, so it leaves ablate's own imports to the methods.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from hydra.core.utils import JobReturn
from hydra_plugins.hydra_submitit_launcher import submitit_launcher

if TYPE_CHECKING:
    from ablate.sweep.pipeline import Launcher


class AblateSlurmLauncher(submitit_launcher.SlurmLauncher):  # type: ignore[misc]
    """Runs each cell of a sweep as a Slurm job."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from ablate.sweep.launch import run_batch

        return run_batch(self.hydra_context, self.config, job_overrides, self.for_cells(ExitStack()))

    def for_cells(self, stack: ExitStack) -> "Launcher":
        from ablate.sweep.launchers.slurm import SlurmLauncher

        return SlurmLauncher(self.config.hydra.sweep.dir, self.params)
