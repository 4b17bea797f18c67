"""Hydra's way into ablate's Slurm launcher, which submits through hydra-submitit-launcher.

Hydra imports this file at every start, so it leaves ablate's own imports to the methods.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra_plugins.hydra_submitit_launcher import submitit_launcher


class AblateSlurmLauncher(submitit_launcher.SlurmLauncher):  # type: ignore[misc]
    """submitit's launcher, with a sweep's checks before it and its summary after it."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from ablate.sweep.compose import compose_jobs
        from ablate.sweep.launchers.slurm import SlurmLauncher
        from ablate.sweep.pipeline import job_returns, run_sweep

        jobs, submit = compose_jobs(self.hydra_context.config_loader, self.config, job_overrides), super().launch
        # A Slurm job's one "override" is the file that holds its plans.
        launcher = SlurmLauncher(self.config.hydra.sweep.dir, lambda files: submit([[file] for file in files], 0))
        return job_returns(jobs, run_sweep(jobs, launcher))

    def __call__(self, files: list[str], *_: Any) -> list[str]:
        """Run a job on its node, and again after each requeue."""
        from ablate.sweep.launchers.slurm import run_job

        return run_job(files[0])
