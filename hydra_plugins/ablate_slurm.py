"""Hydra's way into ablate's Slurm launcher, which takes the keys of hydra-submitit-launcher.

Hydra imports this file at every start, so it leaves ablate's own imports to the methods.
"""

from collections.abc import Sequence

from hydra.core.utils import JobReturn
from hydra_plugins.hydra_submitit_launcher import submitit_launcher


class AblateSlurmLauncher(submitit_launcher.SlurmLauncher):  # type: ignore[misc]
    """Runs each cell of a sweep as a Slurm job."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from ablate.sweep.hydra_jobs import HydraJobs
        from ablate.sweep.launchers.slurm import SlurmLauncher

        jobs = HydraJobs(self.hydra_context, self.config, self.task_function)
        return jobs.launch(job_overrides, SlurmLauncher(self.config.hydra.sweep.dir, self.params))
