"""`make test-slurm`. The file's name keeps it out of `make test`."""

import json
import re
import subprocess
import sys
import time

from tests.slurm.cluster import cluster, slurm, wait_for
from tests.support import BRIEF, CALLBACK, NOTING, QUICK, WHY, ablate_process, record, steps_taken_by_forks

PAUSE = """
import os, pathlib, time

def pause(completions, trainer_state):
    order = pathlib.Path(__file__).with_name(f"pause-{trainer_state.global_step + 1}")
    if order.exists():
        order.write_text(os.environ["SLURM_JOB_ID"])
        order.rename(order.with_name("paused"))
        time.sleep(600)
    return [0.0] * len(completions)
"""
# With no checkpoints by steps, only the signal can save a step.
SWEEP = (
    *QUICK,
    "objective=grpo,sft",
    "train.steps=7",
    "processes=2",
    "train.checkpoint_every=null",
    "reward.functions=[pause.py:pause]",
)
SMALL = (
    "hydra/launcher=slurm",
    *(f"hydra.launcher.{key}" for key in ("gpus_per_node=null", "cpus_per_task=1", "mem_gb=2")),
)


def requeue_by_hand(job):
    slurm("scontrol", "requeue", job)


def preempt(job):
    slurm("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")


def reach_the_time_limit(job):
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=3")


def test_a_cell_that_is_requeued_preempted_and_timed_out_ends_like_an_unbroken_one(ablate, tmp_path, monkeypatch):
    (tmp_path / "pause.py").write_text(PAUSE)
    assert ablate("-m", *SWEEP, "output_dir=unbroken").code == 0
    blows = {2: requeue_by_hand, 4: preempt, 6: reach_the_time_limit}
    for step in blows:
        (tmp_path / f"pause-{step}").touch()

    with cluster(monkeypatch):
        command = [sys.executable, "-m", "ablate", "-m", *SWEEP, *SMALL]
        sweep = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            for restarts, blow in enumerate(blows.values(), 1):
                wait_for(lambda: (tmp_path / "paused").exists() or sweep.poll() is not None)
                job = (tmp_path / "paused").read_text()
                (tmp_path / "paused").unlink()
                blow(job)
                wait_for(lambda job=job, sign=f"Restarts={restarts}": sign in slurm("scontrol", "show", "job", job))
                slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
            output = sweep.communicate(timeout=600)[0]
        finally:
            sweep.kill()

    assert (sweep.returncode, "Accuracy in percent" in output) == (0, True)
    grpo, sft = sorted(tmp_path.glob("outputs/tiny-*"))
    assert [record(cell) == record(tmp_path / "unbroken" / cell.name) for cell in (grpo, sft)] == [True, True]
    assert len(json.loads((grpo / "provenance.json").read_text())["runs"]) == 4
    logs = "".join(file.read_text() for file in tmp_path.glob("outputs/.hydra/.submitit/*/*.out"))
    assert [f"resuming after step {step - 1}" in logs for step in blows] == [True] * 3
    assert "Caught signal SIGUSR2" in logs


FATES = """
import os, pathlib, signal, time

def fate(completions, trainer_state):
    here = pathlib.Path(__file__).parent
    if "SLURM_JOB_ID" in os.environ:
        if os.environ["FATE"] == "fails":
            raise ValueError("a broken reward")
        if (order := here / os.environ["FATE"]).exists():
            order.write_text(os.environ["SLURM_JOB_ID"])
            order.rename(paused := order.with_suffix(".paused"))
            while paused.exists():
                time.sleep(0.1)
    return [0.0] * len(completions)
"""


def paused_job(folder, fate, sweep):
    wait_for(lambda: (folder / f"{fate}.paused").exists() or sweep.poll() is not None)
    return (folder / f"{fate}.paused").read_text()


def test_a_failed_a_lost_and_a_suspended_job_in_a_sweep_beyond_the_array_limit(command, tmp_path, monkeypatch):
    (tmp_path / "fates.py").write_text(FATES)
    (tmp_path / "notes.py").write_text(CALLBACK)
    for fate in ("lost", "suspended", "signalled"):
        (tmp_path / fate).touch()
    cells = (
        "label=fails,lost,signalled,suspended",
        "+hydra.job.env_set.FATE=${label}",
        "reward.functions=[fates.py:fate]",
    )
    # With the defaults beside them, sbatch would refuse each of these.
    gpu = "hydra.launcher.gres='gpu:1'", "hydra.launcher.mem_per_gpu=2G", "hydra.launcher.cpus_per_task=1"
    arguments = *BRIEF, *cells, *gpu, "hydra/launcher=slurm", "device=cpu", "wandb.mode=disabled", NOTING
    monkeypatch.setenv("SUBMITIT_PREEMPT_SIGNAL", "URG")
    with cluster(monkeypatch):
        refused = ablate_process(tmp_path, "-m", *arguments, "hydra.launcher.partition=none", "output_dir=refused")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        sweep = subprocess.Popen([sys.executable, "-m", "ablate", "-m", *arguments], **pipes)
        try:
            slurm("scancel", "--signal=KILL", "--full", paused_job(tmp_path, "lost", sweep))
            slurm("scancel", "--signal=URG", job := paused_job(tmp_path, "signalled", sweep))
            wait_for(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job))
            slurm("scontrol", "suspend", job := paused_job(tmp_path, "suspended", sweep))
            time.sleep(15)  # several polls
            assert "JobState=SUSPENDED" in slurm("scontrol", "show", "job", job)
            (tmp_path / "suspended.paused").unlink()
            slurm("scontrol", "resume", job)
            errors = sweep.communicate(timeout=600)[1]
        finally:
            sweep.kill()
        states = dict(map(str.split, slurm("squeue", "-h", "--array", "--states=all", "-o%i %T").splitlines()))
    monkeypatch.delenv("SUBMITIT_PREEMPT_SIGNAL")  # this process reads it once, and would keep it for later tests

    assert "Slurm refused the job: invalid partition specified: none" in refused.err
    assert sweep.returncode == 1
    assert [states[job] for job in sorted(states)] == ["FAILED", "CANCELLED", "COMPLETED", "COMPLETED"]
    assert len({job.partition("_")[0] for job in states}) == 2
    assert "2 of 4 cells failed" in errors
    assert re.search(r"tiny-grpo\+lost-s0-\w+: Slurm job \d+_1 ended as CANCELLED", errors)
    assert re.search(r"tiny-grpo\+fails-s0-\w+: .*a broken reward", errors)
    assert command("status").out.endswith("2 failed, 2 done\n")
    ends = sorted(line for line in (tmp_path / "notes.txt").read_text().splitlines() if line.startswith("end"))
    assert ends == ["end fails FAILED", "end lost FAILED", "end signalled COMPLETED", "end suspended COMPLETED"]


def test_a_question_has_the_same_answer_as_with_the_local_launcher(command, monkeypatch):
    here = command(*WHY, "output_dir=here")
    with cluster(monkeypatch):
        there = command(*WHY, *SMALL)
    assert (there.code, "Submitting 4 cells to Slurm" in there.err) == (0, True), there.err
    assert json.loads(there.out) | {"command": ""} == json.loads(here.out) | {"command": ""}


def test_forks_train_their_shared_steps_once(tmp_path, monkeypatch):
    with cluster(monkeypatch):
        assert steps_taken_by_forks(tmp_path, 5, 3, 2, *SMALL) == 3 + 2 * 2
