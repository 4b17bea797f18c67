"""A sweep as Slurm job arrays, with a job for each cell that is still to do. submitit submits and requeues them."""

import json
import math
import os
import re
import secrets
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from ablate.sweep.launchers.remote import by_cell, packed, run_packed, secrets_of
from ablate.sweep.launchers.slurm_queue import UNKNOWN, array_limit, cluster_flags, ended_jobs
from ablate.sweep.pipeline import Sweep
from ablate.system import signals
from ablate.system.environment import variables
from ablate.system.errors import AblateError
from ablate.system.files import atomic_write, write_json
from ablate.system.progress import say, warn

SECRETS = "ABLATE_JOB_SECRETS"  # the variable that carries them, as a JSON list
# submitit takes these under their own names, and all others with "slurm_" before them.
_GENERAL = {"timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes", "name"}
_GENERAL |= {"stderr_to_stdout"}
_MEMORY_OPTIONS = ("mem", "mem_per_gpu", "mem_per_cpu")
MEMORY_MARGIN = 1.25  # of the request over the estimate
_FIXES = {
    "OUT_OF_MEMORY": "Raise hydra.launcher.mem_gb or mem_per_gpu.",
    "TIMEOUT": "It did not save in time: raise hydra.launcher.signal_delay_s.",
}


class SlurmLauncher:
    """Submits the pending cells and waits for them. `settings` are the keys under `hydra.launcher`."""

    _host_gigabytes: float  # the most that a pending cell takes of its node's memory, since all jobs ask for the same

    def __init__(self, scratch: str, settings: Mapping[str, Any]) -> None:
        self.scratch = scratch  # the folder for the jobs' plans
        self.settings = settings

    def check(self, sweep: Sweep) -> None:
        if not shutil.which("sbatch"):
            raise AblateError("There is no sbatch here. Run this on a Slurm login node, or drop hydra/launcher=slurm.")
        if (name := submitit.JobEnvironment.USR_SIG) != signal.Signals(signals.PREEMPTION).name.removeprefix("SIG"):
            raise AblateError(f"SUBMITIT_PREEMPT_SIGNAL={name} names no signal that can be caught. Try USR1 or USR2.")
        exported = self._sbatch_options.get("export") or os.environ.get("SBATCH_EXPORT")
        if exported and not {"ALL", SECRETS} & set(exported.split(",")) and secrets_of(sweep):
            raise AblateError(
                f"hydra.job.env_set and other secrets reach the jobs in the variable {SECRETS}, which export="
                f"{exported} holds back. Set +hydra.launcher.additional_parameters.export={SECRETS}."
            )
        cluster_flags(self._sbatch_options)
        from ablate.sweep import preflight
        from ablate.sweep.costs.estimates import estimates
        from ablate.sweep.costs.summary import shortage_on_the_usual_gpu

        preflight.check(sweep.pending_plans, this_machine=False)
        costs = estimates(sweep.pending_plans, this_machine=False)
        for shortage in shortage_on_the_usual_gpu(sweep.pending_plans, costs):
            warn(shortage)
        needed = max(cost.host_memory for cost in costs) / 1e9
        self._host_gigabytes = needed
        given = self.settings.get("mem_gb")
        if given and given < needed:
            warn(f"a cell needs about {needed:.0f} GB of the host's memory, and hydra.launcher.mem_gb is {given}.")

    def launch(self, sweep: Sweep) -> None:
        folder = Path(self.scratch).absolute() / "plans" / secrets.token_hex(8)
        cells = {folder / f"{number}.pickle": indices for number, indices in enumerate(by_cell(sweep))}
        job_secrets = secrets_of(sweep)
        for file, indices in cells.items():
            with atomic_write(file) as draft:
                draft.write_bytes(packed(sweep, indices, job_secrets))
        logs = Path(self.settings["submitit_folder"].partition("%")[0])
        say(
            f"Submitting {len(cells)} cells to Slurm, and waiting for them. Their logs are under {logs}, and "
            "`python -m ablate status` shows how far they are."
        )
        try:
            with variables({SECRETS: json.dumps(job_secrets)}):  # sbatch hands its environment on to the jobs
                jobs = self._submit(sweep, cells)
            may_still_start = False
            for job_id, state in ended_jobs(list(jobs), cluster_flags(self._sbatch_options)):
                job, file = jobs[job_id]
                may_still_start |= state == UNKNOWN and not _outcomes_file(file).exists()
                _end(sweep, cells[file], _outcomes_file(file), job, state)
        except KeyboardInterrupt:
            say("The jobs go on without this command. Wait for them, or `scancel` them, before running it again.")
            if any(plan.branching_steps for plan in sweep.pending_plans):
                say("They train only the shared first steps. The same command then submits the rest.")
            raise
        if not may_still_start:
            shutil.rmtree(folder)

    @property
    def _sbatch_options(self) -> dict[str, Any]:
        """The options under `additional_parameters`. submitit takes their names with - or with _."""
        options = self.settings.get("additional_parameters") or {}
        return {name.replace("-", "_"): value for name, value in options.items()}

    def _submit(self, sweep: Sweep, cells: Mapping[Path, list[int]]) -> dict[str, tuple[Any, Path]]:
        """Submit as many arrays as the cluster's limit takes, and return each job with its file, by its id."""
        files, size = list(cells), array_limit(cluster_flags(self._sbatch_options))
        jobs: dict[str, tuple[Any, Path]] = {}
        arrays = [files[start : start + size] for start in range(0, len(files), size)]
        executor = self._executor(len(arrays))
        for array in arrays:
            try:
                submitted = executor.map_array(SlurmJob(), map(str, array))
            except (FailedJobError, FailedSubmissionError) as error:
                refusal = f"Slurm refused the job: {_reason(error)}."
                if not jobs:
                    raise AblateError(f"{refusal} Check the keys under hydra.launcher.") from error
                for file in files[len(jobs) :]:  # as at a limit on the jobs of one user
                    sweep.record_death(cells[file], refusal)
                break
            for job, file in zip(submitted, array, strict=True):
                jobs[job.job_id] = job, file
                sweep.start(cells[file])
        return jobs

    def _executor(self, arrays: int) -> Any:
        settings = {key: value for key, value in self.settings.items() if value is not None}
        folder, requeues = settings.pop("submitit_folder"), settings.pop("max_num_timeout")
        settings["array_parallelism"] = max(settings["array_parallelism"] // arrays, 1)
        if not {"mem_gb", *_MEMORY_OPTIONS} & {*settings, *self._sbatch_options}:  # sbatch takes only one of them
            settings["mem_gb"] = math.ceil(MEMORY_MARGIN * self._host_gigabytes)
        executor = submitit.AutoExecutor(folder, cluster="slurm", slurm_max_num_timeout=requeues)
        executor.update_parameters(**{key if key in _GENERAL else f"slurm_{key}": v for key, v in settings.items()})
        return executor


class SlurmJob(submitit.helpers.Checkpointable):
    """What a job runs on its node, and again after each requeue."""

    def __call__(self, file: str) -> None:
        """On the preemption signal submitit requeues it, once the cell is saved. On SIGTERM that is up to Slurm."""
        try:
            with signals.handled():
                outcomes = run_packed(Path(file).read_bytes(), json.loads(os.environ.get(SECRETS, "[]")))
        except signals.Interrupted as stop:
            sys.exit(128 + stop.number)  # not an exception, which submitit would store as the job's last word
        write_json(_outcomes_file(Path(file)), outcomes)
        if set(outcomes) != {"done"}:
            sys.exit(1)  # Slurm then calls the job FAILED, for its mails and for jobs that depend on it


def _outcomes_file(plans: Path) -> Path:
    return plans.with_suffix(".json")


def _end(sweep: Sweep, indices: Sequence[int], outcomes: Path, job: Any, state: str) -> None:
    if outcomes.exists():
        sweep.end(indices, json.loads(outcomes.read_bytes()))
    elif state == "COMPLETED":  # the file may not show on this machine yet
        sweep.end(indices, ["done"] * len(indices))
    else:
        fix = f" {_FIXES[state]}" if state in _FIXES else ""
        log = f" Its log is {job.paths.stdout}." if job.paths.stdout.exists() else ""
        sweep.record_death(indices, f"Slurm job {job.job_id} ended as {state}.{fix}{log}")


def _reason(error: Exception) -> str:
    """Return what sbatch said, on one line."""
    return "; ".join(re.sub(r"^sbatch: (error: )?", "", line) for line in str(error).strip().splitlines()).rstrip(".")
