"""What is submitted, and how the queue is read. `make test-slurm` has a real Slurm for both."""

import os
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import submitit

from ablate.models.device import USUAL_GPU
from ablate.sweep.launchers import slurm, slurm_queue
from tests.support import BRIEF, composing


def test_a_cell_gets_one_job_for_all_that_is_asked_of_it_with_the_jobs_environment(ablate, command, monkeypatch):
    submitted = []

    def run_here(self, job, files):
        for file in files:
            submitted.append(file)
            job(file)
        return [SimpleNamespace(job_id="7")]

    monkeypatch.setattr(shutil, "which", lambda name, which=shutil.which: name if name[:2] in "sb sr" else which(name))
    monkeypatch.setattr(submitit.AutoExecutor, "map_array", run_here)
    monkeypatch.setattr(slurm, "array_limit", lambda cluster: 1001)
    monkeypatch.setattr(slurm, "ended_jobs", lambda ids, cluster: [("7", "COMPLETED")])
    monkeypatch.setenv("BONUS", "0")
    own = "hydra/launcher=slurm", "+hydra.job.env_set.BONUS=3", "objective=base", "eval=toy_validation,toy_greedy"
    outcome = ablate("-m", *BRIEF, *own)
    assert (len(list(outcome.cell.glob("eval/*"))), len(submitted), os.environ["BONUS"]) == (2, 1, "3")
    assert command("status").out.endswith("1 done\n")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("partition=any", (2, 8)),
        ("gres='gpu:a100:2'", (None, 8)),
        ("gres='scratch:10'", (2, 8)),
        ("gpus_per_task=2", (None, 8)),
        ("cpus_per_gpu=4", (2, None)),
    ],
)
def test_a_setting_drops_the_default_that_sbatch_refuses_beside_it(setting, expected):
    with composing("hydra/launcher=slurm", "processes=2", f"hydra.launcher.{setting}") as composed:
        launcher = composed.hydra.launcher
        assert (launcher.gpus_per_node, launcher.cpus_per_task) == expected


def test_too_few_gpus_in_gres_are_refused(ablate):
    outcome = ablate("-m", *BRIEF, "hydra/launcher=slurm", "processes=2", "hydra.launcher.gres='gpu:a100'")
    outcome.assert_refused("processes=2 needs a GPU for each", "gres=gpu:2")


def test_only_a_job_that_stays_ended_has_ended(monkeypatch):
    """These polls are made up, since a Slurm without cgroups and accounts never shows some of the states."""
    polls = [
        "1_0 RUNNING\n1_1 SUSPENDED\n1_2 PREEMPTED\n1_3 RUNNING",
        None,
        "1_0 OUT_OF_MEMORY\n1_1 SUSPENDED\n1_2 PENDING",
        "1_0 OUT_OF_MEMORY\n1_1 SUSPENDED\n1_2 RUNNING",
        "1_1 COMPLETED\n1_2 COMPLETED",
        "1_2 COMPLETED",
    ]
    monkeypatch.setattr(slurm_queue, "_ask", lambda name, *_: polls.pop(0) if name == "squeue" else "CANCELLED by 0")
    monkeypatch.setattr(slurm_queue, "POLL_SECONDS", (0, 0))
    ended = list(slurm_queue.ended_jobs(["1_0", "1_1", "1_2", "1_3"], []))
    assert ended == [("1_0", "OUT_OF_MEMORY"), ("1_3", "CANCELLED"), ("1_1", "COMPLETED"), ("1_2", "COMPLETED")]


SBATCH = """#!/bin/sh
cp "$1" {folder}/script
echo "Submitted batch job 7 on cluster far"
"""
# Only the cluster `far` knows the job. It waits there for three polls.
SQUEUE = """#!/bin/sh
case "$*" in *--clusters=far*) ;; *) exit 0 ;; esac
echo x >> {folder}/polls
echo "CLUSTER: far"
if [ $(wc -l < {folder}/polls) -le 3 ]; then echo "7 PENDING"; else echo "7 COMPLETED"; fi
"""


@pytest.fixture
def mock_slurm(tmp_path, monkeypatch):
    """Slurm's commands as scripts, since the real Slurm here has one cluster. Their job never runs."""
    folder = tmp_path / "bin"
    folder.mkdir()
    failing = "#!/bin/sh\nexit 1\n"
    for name, script in {
        "sbatch": SBATCH,
        "squeue": SQUEUE,
        "srun": failing,
        "scontrol": failing,
        "sacct": failing,
    }.items():
        (folder / name).write_text(script.format(folder=folder))
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm_queue, "POLL_SECONDS", (0, 0))
    return folder


def test_jobs_on_another_cluster_are_waited_for_there(ablate, mock_slurm):
    cell = "-m", *BRIEF, "hydra/launcher=slurm"
    outcome = ablate(*cell, "+hydra.launcher.additional_parameters.clusters=far")
    assert outcome.code == 0, outcome.err
    assert len((mock_slurm / "polls").read_text().split()) == 5
    assert "several Slurm clusters" in ablate(*cell, "+hydra.launcher.additional_parameters.clusters='far,near'").err


def test_the_plan_of_a_job_that_slurm_does_not_know_is_kept(ablate, mock_slurm):
    outcome = ablate("-m", *BRIEF, "hydra/launcher=slurm")
    assert "ended as UNKNOWN" in outcome.err
    assert len(list(outcome.output_dir.glob("**/plans/*/*.pickle"))) == 1


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("partition=any", ["--mem=125GB"]), ("mem_gb=200", ["--mem=200GB"]), ("mem_per_gpu=90G", ["--mem-per-gpu=90G"])],
)
def test_the_request_for_memory_follows_the_estimate_unless_it_is_set(
    ablate, mock_slurm, monkeypatch, setting, expected
):
    monkeypatch.setattr("ablate.sweep.costs.estimates.host_memory", lambda *_: 100e9)
    ablate("-m", *BRIEF, "hydra/launcher=slurm", f"hydra.launcher.{setting}")
    assert re.findall(r"--mem\S+", (mock_slurm / "script").read_text()) == expected


def test_a_cell_that_exceeds_the_usual_gpu_is_named_as_it_is_submitted(ablate, mock_slurm, monkeypatch):
    monkeypatch.setattr("ablate.sweep.costs.summary.USUAL_GPU", replace(USUAL_GPU, memory=1e6))
    assert "of GPU memory, and this estimate assumes GPUs of 1.0 MB" in ablate("-m", *BRIEF, "hydra/launcher=slurm").err
