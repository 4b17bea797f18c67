"""What is submitted. `make test-slurm` has a real Slurm run it."""

import os
import shutil
import sys

from hydra.core.plugins import Plugins

from tests.support import BRIEF


def test_a_cell_gets_one_job_for_all_that_is_asked_of_it_with_the_jobs_environment(ablate, command, monkeypatch):
    submitted = []

    def run_here(self, jobs, first):
        submitted.extend(jobs)
        return [self(files) for files in jobs]

    monkeypatch.setattr(shutil, "which", lambda name, which=shutil.which: name if name == "sbatch" else which(name))
    Plugins.instance()  # Hydra loads its plug-ins anew, once
    monkeypatch.setattr(sys.modules["hydra_plugins.ablate_slurm"].AblateSlurmLauncher.__base__, "launch", run_here)
    monkeypatch.setenv("BONUS", "0")
    own = "hydra/launcher=slurm", "+hydra.job.env_set.BONUS=3", "objective=base", "eval=toy_validation,toy_greedy"
    outcome = ablate("-m", *BRIEF, *own)
    assert (len(list(outcome.cell.glob("eval/*"))), len(submitted), os.environ["BONUS"]) == (2, 1, "3")
    assert command("status").out.endswith("1 done\n")
