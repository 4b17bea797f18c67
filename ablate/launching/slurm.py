"""A sweep as a Slurm job array, with a job for each cell that is still to do."""

import pickle
import secrets
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ablate import interrupts
from ablate.config.schema import Config
from ablate.errors import AblateError, first_line
from ablate.files import written_whole
from ablate.progress import say
from ablate.sweep import Sweep


def run_on_slurm(configs: Sequence[Config], scratch: str, submit: Callable[[list[str]], Sequence[str]]) -> None:
    """`submit` takes a file for each job, waits for all, and returns their outcomes."""
    sweep = Sweep(configs)
    plans = [sweep.plans[index] for index in sweep.pending]
    if plans:
        if not shutil.which("sbatch"):
            raise AblateError("There is no sbatch here. Run this on a Slurm login node, or drop hydra/launcher=slurm.")
        from ablate import preflight

        preflight.check(plans, this_machine=False)
    sweep.queue()
    if plans:
        # A job gets its plan as it is now, whatever happens to the configs and the data while it waits.
        folder = Path(scratch).absolute() / "plans" / secrets.token_hex(8)
        files = [folder / f"{number}.pickle" for number in range(len(plans))]
        for plan, file in zip(plans, files, strict=True):
            with written_whole(file) as draft:
                draft.write_bytes(pickle.dumps(plan))
        sweep.outcomes |= dict(zip(sweep.pending, _waited_for(files, scratch, submit), strict=True))
        shutil.rmtree(folder)
    sweep.finish()


def _waited_for(files: Sequence[Path], scratch: str, submit: Callable[[list[str]], Sequence[str]]) -> Sequence[str]:
    from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

    logs = f"Their logs are under {scratch}/.submitit, and `python -m ablate status` shows how far they are."
    say(f"Submitting {len(files)} cells to Slurm, and waiting for them. {logs}")
    try:
        return submit([str(file) for file in files])
    except KeyboardInterrupt:
        say("The jobs go on without this command. `scancel` stops them.")
        raise
    except (FailedJobError, FailedSubmissionError, UncompletedJobError) as error:
        raise AblateError(
            f"Slurm refused or lost a job: {first_line(error)}. Check the keys under hydra.launcher. "
            f"Other jobs may still run. {logs}"
        ) from error


def run_job(file: str) -> str:
    """On SIGUSR2, submitit requeues the job once the cell is saved. After a SIGTERM that is up to Slurm."""
    try:
        with interrupts.handled():
            from ablate.cell import run_cell

            plan = pickle.loads(Path(file).read_bytes())
            say(str(plan.folder.path))
            return run_cell(plan, wait=True)
    except interrupts.Interrupted as stop:
        sys.exit(128 + stop.number)  # not an exception, which submitit would store as the job's last word
