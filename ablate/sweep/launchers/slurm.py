"""A sweep as a Slurm job array, with a job for each cell that is still to do."""

import os
import pickle
import secrets
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ablate.config.schema import Config
from ablate.sweep.queue import Sweep
from ablate.system import signals
from ablate.system.errors import AblateError, first_line
from ablate.system.files import atomic_write
from ablate.system.progress import say

# Takes a file for each job, waits for all, and returns what `run_job` returned for each.
Submit = Callable[[list[str]], Sequence[list[str]]]


def check_gpus(configs: Sequence[Config], gpus: int | None) -> None:
    """All jobs of an array ask for the same."""
    if gpus and (most := max(config.processes for config in configs)) > gpus:
        raise AblateError(f"processes={most} needs a GPU for each. Set hydra.launcher.gpus_per_node={most}.")


def run_on_slurm(
    configs: Sequence[Config], environments: Sequence[Mapping[str, str]], scratch: str, submit: Submit
) -> None:
    sweep = Sweep(configs)
    plans = [sweep.plans[index] for index in sweep.pending]
    if plans:
        if not shutil.which("sbatch"):
            raise AblateError("There is no sbatch here. Run this on a Slurm login node, or drop hydra/launcher=slurm.")
        from ablate.sweep import preflight

        preflight.check(plans, this_machine=False)
    sweep.queue()
    if plans:
        # A sweep may ask several things of one cell. A second job would hold its GPU while it waited for the lock.
        jobs: dict[Path, list[int]] = defaultdict(list)
        for index in sweep.pending:
            jobs[sweep.plans[index].folder.path].append(index)
        # A job gets its plans as they are now, whatever happens to the configs and the data while it waits.
        folder = Path(scratch).absolute() / "plans" / secrets.token_hex(8)
        files = [folder / f"{number}.pickle" for number in range(len(jobs))]
        for indices, file in zip(jobs.values(), files, strict=True):
            own = pickle.dumps([sweep.plans[index] for index in indices])
            with atomic_write(file) as draft:
                draft.write_bytes(pickle.dumps((environments[indices[0]], own)))
        for indices, outcomes in zip(jobs.values(), _waited_for(files, scratch, submit), strict=True):
            sweep.outcomes |= dict(zip(indices, outcomes, strict=True))
        shutil.rmtree(folder)
    sweep.finish()


def _waited_for(files: Sequence[Path], scratch: str, submit: Submit) -> Sequence[list[str]]:
    from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

    logs = f"Their logs are under {scratch}/.submitit, and `python -m ablate status` shows how far they are."
    say(f"Submitting {len(files)} cells to Slurm, and waiting for them. {logs}")
    try:
        return submit([str(file) for file in files])
    except KeyboardInterrupt:
        say("The jobs go on without this command. Wait for them, or `scancel` them, before running it again.")
        raise
    except (FailedJobError, FailedSubmissionError, UncompletedJobError) as error:
        raise AblateError(
            f"Slurm refused or lost a job: {first_line(error)}. Check the keys under hydra.launcher. "
            f"Other jobs may still run. {logs}"
        ) from error


def run_job(file: str) -> list[str]:
    """On SIGUSR2, submitit requeues the job once the cell is saved. After a SIGTERM that is up to Slurm."""
    try:
        with signals.handled():
            environment, pickled = pickle.loads(Path(file).read_bytes())
            os.environ.update(environment)  # before torch and a user's module read it
            from ablate.cell.run import run_cell

            plans = pickle.loads(pickled)
            say(str(plans[0].folder.path))
            return [run_cell(plan, wait=True) for plan in plans]
    except signals.Interrupted as stop:
        sys.exit(128 + stop.number)  # not an exception, which submitit would store as the job's last word
