"""hydra-submitit-launcher's Slurm launcher, with a sweep's checks before it and its summary after it.

Hydra imports this file at every start, so it leaves ablate's own imports to the methods.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher import submitit_launcher


class AblateSlurmLauncher(submitit_launcher.SlurmLauncher):  # type: ignore[misc]
    def __init__(self, instead: str | None = None, **params: Any) -> None:
        super().__init__(**params)
        self.instead = instead

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from ablate.commands.instead import instead_of_running
        from ablate.sweep.jobs import compose_all, environment
        from ablate.sweep.launchers.slurm import check_gpus, run_on_slurm
        from ablate.system import signals

        jobs, configs = compose_all(self.hydra_context, self.config, job_overrides)
        check_gpus(configs, self.params["gpus_per_node"])
        if self.instead:
            instead_of_running(self.instead, configs, this_machine=False)
            return []
        submit, scratch = super().launch, self.config.hydra.sweep.dir
        environments = [environment(job) for job in jobs]
        with signals.handled():
            # A job's one "override" is the file that holds its plans.
            run_on_slurm(configs, environments, scratch, lambda files: submit([[file] for file in files], 0))
        return [JobReturn(cfg=job, status=JobStatus.COMPLETED) for job in jobs]

    def __call__(self, files: list[str], *_: Any) -> list[str]:
        """On the node, and again after each requeue."""
        from ablate.sweep.launchers.slurm import run_job

        return run_job(files[0])
