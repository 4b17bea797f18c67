"""A sweep as a Slurm job array, with a job for each cell that is still to do."""

import os
import pickle
import secrets
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ablate.sweep.pipeline import Sweep
from ablate.system import signals
from ablate.system.errors import AblateError, first_line
from ablate.system.files import atomic_write
from ablate.system.progress import say

# Takes a file for each job, waits for all, and returns what `run_job` returned for each.
Submit = Callable[[list[str]], Sequence[list[str]]]


@dataclass(frozen=True)
class SlurmLauncher:
    """Submits the pending cells as one job array, and waits for it. The jobs' plans and logs go under `scratch`."""

    scratch: str
    submit: Submit

    def check(self, sweep: Sweep) -> None:
        if not shutil.which("sbatch"):
            raise AblateError("There is no sbatch here. Run this on a Slurm login node, or drop hydra/launcher=slurm.")
        from ablate.sweep import preflight

        preflight.check(sweep.pending_plans, this_machine=False)

    def launch(self, sweep: Sweep) -> None:
        # A sweep may ask several things of one cell. A second job would hold its GPU while it waited for the lock.
        by_cell: dict[Path, list[int]] = defaultdict(list)
        for index in sweep.pending:
            by_cell[sweep.plans[index].folder.path].append(index)
        # A job gets its plans as they are now, whatever happens to the configs and the data while it waits.
        folder = Path(self.scratch).absolute() / "plans" / secrets.token_hex(8)
        files = [folder / f"{number}.pickle" for number in range(len(by_cell))]
        for indices, file in zip(by_cell.values(), files, strict=True):
            plans = pickle.dumps([sweep.plans[index] for index in indices])
            with atomic_write(file) as draft:
                draft.write_bytes(pickle.dumps((sweep.jobs[indices[0]].environment, plans)))
        for indices, outcomes in zip(by_cell.values(), self._submit_and_wait(files), strict=True):
            sweep.outcomes |= dict(zip(indices, outcomes, strict=True))
        shutil.rmtree(folder)

    def _submit_and_wait(self, files: Sequence[Path]) -> Sequence[list[str]]:
        from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

        logs = f"Their logs are under {self.scratch}/.submitit, and `python -m ablate status` shows how far they are."
        say(f"Submitting {len(files)} cells to Slurm, and waiting for them. {logs}")
        try:
            return self.submit([str(file) for file in files])
        except KeyboardInterrupt:
            say("The jobs go on without this command. Wait for them, or `scancel` them, before running it again.")
            raise
        except (FailedJobError, FailedSubmissionError, UncompletedJobError) as error:
            raise AblateError(
                f"Slurm refused or lost a job: {first_line(error)}. Check the keys under hydra.launcher. "
                f"Other jobs may still run. {logs}"
            ) from error


def run_job(file: str) -> list[str]:
    """Run a job's plans. On SIGUSR2 submitit requeues it once the cell is saved. On SIGTERM that is up to Slurm."""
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
